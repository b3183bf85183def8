"""Training a method on the shared loop."""

import logging
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgm_core.data.coding import CodedRows, TableCoding
from dgm_core.data.dataset import Data, load_data
from dgm_core.data.features import Features
from dgm_core.data.scaling import resolution_of
from dgm_core.errors import InputError
from dgm_core.methods import method_named
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.suite.memorisation import MAX_ROWS, QUERIES, NearestRows
from dgm_core.suite.model import Model
from dgm_core.suite.recipe import Recipe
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
from dgm_core.training.distributed import joined, on_first, rank
from dgm_core.training.run import stored_run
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
    """Train the method named `method` on `data`, and return the model.

    `data` is a table [n, d], images [n, c, h, w], or anything else that `load_data` takes. The
    budget is `minutes` or `steps`, by default the method's own steps, and a small table may end it
    early. With `out`, the run is kept in that folder and the same call resumes it. Other keywords
    change the method's settings, and `preset="paper"` gives the method as first published.
    """
    kind, loaded = method_named(method), load_data(data)
    folder = None if out is None else Path(out)
    with using_backend(backend), joined(device) as target:
        recipe = Recipe.of(kind, loaded, settings, on_first(lambda: stored_run(folder)))
        asked = Budget.chosen(minutes, steps, recipe.settings.steps)
        budget = recipe.stopping_early(asked, is_given=bool(minutes or steps))
        scaling, rows = recipe.standardised()
        shape, table = tuple(rows.centres.shape[1:]), recipe.data
        kind.check(shape)
        with claim_run(folder, recipe.identity(), seed, checkpoint_every, recipe.upgraded) as run:
            with seeded(run.seed):
                network = recipe.kind.class_for(shape)(shape, recipe.settings)
                network.resolution = resolution_of(rows.all())
            model = Model(
                network.to(target),
                scaling,
                table.columns,
                table.values.dtype == torch.float64,
                backend,
                table.column_types if isinstance(scaling, TableCoding) else None,
                tuple(name for name in loaded.identifiers if name not in (table.columns or ())),
                version=recipe.version,
            )
            task = MethodTask(model, table, rows.to(target), folder)
            position = train(task, budget, run)
            if (minutes or steps) and asked.steps > position.step >= budget.steps and not rank():
                logging.getLogger(__name__).warning(
                    "%s stopped at step %d, before it copies this small table. To train on, "
                    "raise the setting max_passes.",
                    method,
                    position.step,
                )
            with seeded(run.seed, target):
                return task.finished()


class MethodTask:
    """A method as the training loop sees it. `rows` is all of `data`, standardised."""

    def __init__(self, model: Model, data: Data, rows: CodedRows, folder: Path | None) -> None:
        self.model, self.data, self.rows, self.folder = model, data, rows, folder
        self.method, self.name, self.device = model.method, model.method.name, model.device
        settings = self.method.settings
        half_life = IMAGE_HALF_LIFE if self.method.on_images else TABLE_HALF_LIFE
        self.ema = EMA(self.method, half_life if self.method.aided else 1e-9)  # or just a copy
        self.learners = {
            role: Learner(network.parameters(), settings.learning_rate, settings.betas)
            for role, network in self.method.named_children()
            if list(network.parameters())
        }

    def parts(self) -> dict[str, Stateful]:
        optimizers = {f"{role}_optimizer": learner for role, learner in self.learners.items()}
        return {"method": self.method, "average": self.ema, **optimizers}

    def step(self, position: Position) -> dict[str, Tensor]:
        rate = warm_then_decay(position) if self.method.aided else 1.0
        losses = {
            role: self.learners[role].descend(loss, rate)
            for role, loss in self.method.losses(self._draw, position.furthest)
        }
        self.ema.update(self.method, position.step)
        return losses

    def publish(self) -> Snapshot:
        from dgm_core.suite.figures import MAX_IMAGES, MAX_POINTS, scatter, sheet

        assert self.folder is not None
        model = self.finished()
        model.save(self.folder / MODEL_FILE)
        try:
            samples = model.sample(MAX_IMAGES if self.method.on_images else MAX_POINTS)
        except InputError:  # a sampler that diverges now may not after more training
            return Snapshot()
        if self.method.on_images:
            return Snapshot(picture=sheet(samples, *model.pixel_limits))
        ratio = self._nearest_rows.ratio(self._features(samples))
        return Snapshot({"nearest_row_ratio": ratio}, scatter(samples, self.data))

    @torch.no_grad()
    def finished(self) -> Model:
        """The model with the EMA weights, calibrated for sampling."""
        method = self.ema.network
        for name, buffer in self.method.named_buffers():
            method.get_buffer(name).copy_(buffer)
        method.calibrate(self._draw)
        model = replace(self.model, method=method)
        coding = model.scaling
        if not isinstance(coding, TableCoding) or not (method.aided or method.settings.smoothing):
            return model
        standard = method.sample(QUERIES).cpu()
        if not standard.isfinite().all():
            return model
        noise, smoothing = torch.randn_like(standard), 0.0

        def coding_under(level: float) -> TableCoding:
            return coding.calibrated(standard + level * noise) if method.aided else coding

        if method.settings.smoothing:
            smoothing = self._nearest_rows.least_smoothing(
                lambda level: self._features(coding_under(level).restore(standard + level * noise))
            )
        return replace(model, scaling=coding_under(smoothing), smoothing=smoothing)

    @cached_property
    def _features(self) -> Features:
        return Features.of(self.data.values, self.data.column_types)

    @cached_property
    def _nearest_rows(self) -> NearestRows:
        with seeded(0):
            some = self.data.values[torch.randperm(len(self.data.values))[:MAX_ROWS]]
            return NearestRows(self._features(some))

    def _draw(self) -> Tensor:
        size = (self.method.settings.batch_size,)
        return self.rows.at(torch.randint(len(self.data.values), size, device=self.device))
