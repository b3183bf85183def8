"""Training a method on the shared loop."""

import json
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgm_core.data.dataset import Data, load_data
from dgm_core.data.scaling import Scaling, resolution_of
from dgm_core.errors import InputError
from dgm_core.methods import method_named
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.settings import merged, override
from dgm_core.suite.memorisation import default_steps, nearest_row_ratio
from dgm_core.suite.model import Model
from dgm_core.training import (
    EMA,
    MODEL_FILE,
    Budget,
    Learner,
    Position,
    Snapshot,
    Stateful,
    claim_run,
    train,
)
from dgm_core.training.distributed import joined
from dgm_core.training.schedules import warm_then_decay

IMAGE_HALF_LIFE, TABLE_HALF_LIFE = 100, 5
"""Of the EMA of the weights, in steps. Averaging centres that wander within a mode narrows it."""


def fit(
    method: str,
    data: Any,
    seed: int | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    out: str | PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    device: str | torch.device = "cpu",
    backend: Backend = "auto",
    **settings: Any,
) -> Model:
    """Train the method named `method` on `data`, and return the model with its EMA weights.

    `data` is a table [n, d], images [n, c, h, w], or anything else that `load_data` takes. The
    budget is `minutes` or `steps`: by default the method's own steps, or fewer on a small table.
    With `out`, the run is kept in that folder and the same call resumes it. Other keywords change
    the method's settings.
    """
    kind, loaded = method_named(method), load_data(data)
    on_images = loaded.values.dim() > 2
    defaults = kind.for_images if on_images else kind.for_tables
    ignored = kind.ignored_settings(on_images)
    if refused := sorted(ignored & settings.keys()):
        raise InputError(
            f"{method} does not use {refused[0]} on {'images' if on_images else 'tables'}: "
            "leave that setting out"
        )
    chosen = override(defaults, settings)
    usual_steps = chosen.steps
    if not on_images:  # at the default batch size, so that a larger one does not cut the steps
        usual_steps = default_steps(chosen.steps, defaults.batch_size, len(loaded.values))
    budget = Budget.chosen(minutes, steps, usual_steps)
    scaling = Scaling.of(loaded.values)
    standard = scaling.standardise(loaded.values)
    shape = tuple(standard.shape[1:])
    kind.check(shape)
    folder = None if out is None else Path(out)
    recipe = {k: value for k, value in asdict(chosen).items() if k not in {"steps", *ignored}}
    identity = {"method": method, "dataset": loaded.digest(), "setting": recipe}

    def with_newer_settings(stored: dict[str, Any], _: dict[str, Any]) -> dict[str, Any]:
        """A run from before a setting existed used its default."""
        return merged({"setting": json.loads(json.dumps(asdict(defaults)))}, stored)

    with (
        using_backend(backend),
        joined(device) as target,
        claim_run(folder, identity, seed, checkpoint_every, with_newer_settings) as run,
    ):
        with seeded(run.seed):
            network = kind.class_for(shape)(shape, chosen)
            network.resolution = resolution_of(standard)
        double = loaded.values.dtype == torch.float64
        model = Model(network.to(target), scaling, loaded.columns, double, backend)
        task = MethodTask(model, loaded, standard.to(target), folder)
        train(task, budget, run)
        with seeded(run.seed, target):
            return task.averaged()


class MethodTask:
    """A method as the training loop sees it. `standard` is all the data, standardised."""

    def __init__(self, model: Model, data: Data, standard: Tensor, folder: Path | None) -> None:
        self.model, self.data, self.standard, self.folder = model, data, standard, folder
        self.method, self.name, self.device = model.method, model.method.name, model.device
        settings = self.method.settings
        self.ema = EMA(self.method, IMAGE_HALF_LIFE if self.method.on_images else TABLE_HALF_LIFE)
        self.learners = {
            role: Learner(network.parameters(), settings.learning_rate, settings.betas)
            for role, network in self.method.named_children()
            if list(network.parameters())
        }

    def parts(self) -> dict[str, Stateful]:
        optimizers = {f"{role}_optimizer": learner for role, learner in self.learners.items()}
        return {"method": self.method, "average": self.ema, **optimizers}

    def step(self, position: Position) -> dict[str, Tensor]:
        rate = warm_then_decay(position)
        losses = {
            role: self.learners[role].descend(loss, rate)
            for role, loss in self.method.losses(self._draw, position.furthest)
        }
        self.ema.update(self.method, position.step)
        return losses

    def publish(self) -> Snapshot:
        from dgm_core.suite.figures import MAX_IMAGES, MAX_POINTS, scatter, sheet

        assert self.folder is not None
        model = self.averaged()
        model.save(self.folder / MODEL_FILE)
        try:
            samples = model.sample(MAX_IMAGES if self.method.on_images else MAX_POINTS)
        except InputError:  # a sampler that diverges now may not after more training
            return Snapshot()
        if self.method.on_images:
            return Snapshot(picture=sheet(samples, *model.scaling.limits))
        ratio = nearest_row_ratio(model.scaling.standardise(samples), self.standard.cpu())
        return Snapshot({"nearest_row_ratio": ratio}, scatter(samples, self.data))

    @torch.no_grad()
    def averaged(self) -> Model:
        """The model with the EMA weights, calibrated for sampling."""
        method = self.ema.network
        for name, buffer in self.method.named_buffers():
            method.get_buffer(name).copy_(buffer)
        method.calibrate(self._draw)
        return replace(self.model, method=method)

    def _draw(self) -> Tensor:
        size = (self.method.settings.batch_size,)
        return self.standard[torch.randint(len(self.standard), size, device=self.device)]
