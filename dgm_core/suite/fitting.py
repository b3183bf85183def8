"""Training a method on the shared loop."""

from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgm_core.data.dataset import Data, load_data
from dgm_core.data.scaling import Scaling, resolution_of
from dgm_core.methods import method_named
from dgm_core.ops import Backend
from dgm_core.randomness import seeded
from dgm_core.settings import override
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
"""Of the weight average, in steps. Averaging centres that wander within a mode narrows it."""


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
    """Train `method` on `data`, which is anything that `load_data` takes.

    With `out`, the run is kept in that folder and the same call resumes it. Other keywords change
    the method's settings.
    """
    kind, loaded = method_named(method), load_data(data)
    chosen = override(kind.for_images if loaded.values.dim() > 2 else kind.for_tables, settings)
    budget = Budget.chosen(minutes, steps, chosen.steps)
    scaling = Scaling.of(loaded.values)
    standard = scaling.standardise(loaded.values)
    kind.check(tuple(standard.shape[1:]))
    folder = None if out is None else Path(out)
    recipe = {name: value for name, value in asdict(chosen).items() if name != "steps"}
    identity = {"method": method, "dataset": loaded.digest(), "setting": recipe}
    with joined(device) as target, claim_run(folder, identity, seed, checkpoint_every) as run:
        with seeded(run.seed):
            network = kind(tuple(standard.shape[1:]), chosen, backend)
            network.resolution = resolution_of(standard)
        double = loaded.values.dtype == torch.float64
        model = Model(network.to(target), scaling, loaded.columns, double)
        task = MethodTask(model, loaded, standard.to(target), folder)
        train(task, budget, run)
        with seeded(run.seed, target):
            return task.averaged()


class MethodTask:
    def __init__(self, model: Model, data: Data, standard: Tensor, folder: Path | None) -> None:
        self.model, self.data, self.standard, self.folder = model, data, standard, folder
        self.method, self.name, self.device = model.method, model.method.name, model.device
        settings = self.method.settings
        self.average = EMA(
            self.method, IMAGE_HALF_LIFE if self.method.on_images else TABLE_HALF_LIFE
        )
        self.learners = {
            role: Learner(network.parameters(), settings.learning_rate, settings.betas)
            for role, network in self.method.named_children()
            if list(network.parameters())
        }

    def parts(self) -> dict[str, Stateful]:
        optimizers = {f"{role}_optimizer": learner for role, learner in self.learners.items()}
        return {"method": self.method, "average": self.average, **optimizers}

    def step(self, position: Position) -> dict[str, Tensor]:
        rate = warm_then_decay(position)
        losses = {
            role: self.learners[role].descend(loss, rate)
            for role, loss in self.method.losses(self._draw, position.furthest)
        }
        self.average.update(self.method, position.step)
        return losses

    def publish(self) -> Snapshot:
        from dgm_core.suite.figures import preview

        assert self.folder is not None
        model = self.averaged()
        model.save(self.folder / MODEL_FILE)
        return Snapshot(picture=preview(model, self.data))

    @torch.no_grad()
    def averaged(self) -> Model:
        method = self.average.network
        for name, buffer in self.method.named_buffers():
            method.get_buffer(name).copy_(buffer)
        method.calibrate(self._draw)
        return replace(self.model, method=method)

    def _draw(self) -> Tensor:
        size = (self.method.settings.batch_size,)
        return self.standard[torch.randint(len(self.standard), size, device=self.device)]
