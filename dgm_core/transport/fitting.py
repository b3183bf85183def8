"""Fitting a transport map to an unnormalised log density, and checking it."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgm_core.errors import InputError
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import (
    MODEL_FILE,
    Budget,
    Learner,
    Position,
    Run,
    Snapshot,
    Stateful,
    claim_run,
    train,
)
from dgm_core.training.distributed import joined, on_first
from dgm_core.training.loop import SimpleTask
from dgm_core.training.run import stored_run
from dgm_core.training.schedules import warm_then_decay
from dgm_core.transport.checking import check
from dgm_core.transport.density import MANY_DIMENSIONS, AffineMap, LogDensity, Target, validation
from dgm_core.transport.fingerprint import fingerprint, up_to_rounding
from dgm_core.transport.flow import Flow, flow_loss
from dgm_core.transport.laplace import best_start, is_standard_normal
from dgm_core.transport.maps import FieldShape, TransportMap
from dgm_core.transport.posterior import Posterior
from dgm_core.transport.refinement import Refinement
from dgm_core.transport.support import Bounds, Support, checked_dim, checked_names
from dgm_core.transport.svgd import svgd_generator, svgd_loss

MethodName = Literal["auto", "svgd", "flow", "mixture"]
Observer = Callable[[Position, TransportMap], None]

TASK = "transport"
DEFAULT_STEPS = {"mixture": 40, "svgd": 3000, "flow": 3000}
BATCH_SIZES = {"mixture": 16_384, "svgd": 512, "flow": 256}


def fit_transport_map(
    log_density: LogDensity,
    dim: int,
    seed: int | None = None,
    *,
    support: Support = None,
    names: Iterable[str] | None = None,
    prior: Any = None,
    generator: nn.Module | None = None,
    field_shape: FieldShape = None,
    method: MethodName = "auto",
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    learning_rate: float = 3e-3,
    out: str | PathLike[str] | None = None,
    observer: Observer | None = None,
    device: str | torch.device = "cpu",
    backend: Backend = "auto",
) -> TransportMap:
    """Fit, check and return a map from noise to the law of `log_density`, from [n, dim] to [n].

    A map that fails its check raises `UnreliableMapError`, which holds it.

    `support` bounds the parameters by `torch.distributions.constraints`: one for all, a list, or a
    dict by index or by one of `names`. `prior` is a Gaussian to start from: `log_density` is still
    the whole posterior. `generator` is your own network, from noise [n, dim] to whitened samples.
    `field_shape` (height, width) says that a sample is a field, for a U-net. `method` "auto" is
    "svgd" for your own generator, "flow" for a field or beyond 100 dimensions, and else "mixture".

    The budget is `steps` or `minutes`; "mixture" ends sooner when it converges. With `out`, the run
    is kept in that folder and the same call resumes it. `observer` is called before each step, with
    the position and the map so far.
    """
    started, folder = time.monotonic(), None if out is None else Path(out)
    dim = checked_dim(dim)
    kind = _chosen(method, dim, generator, field_shape)
    labels = checked_names(names, dim)
    bounds = Bounds.of(support, dim, labels)
    with using_backend(backend), joined(device) as place:
        if method == "auto" and kind == "mixture" and on_first(lambda: _is_flow_run(folder)):
            kind = "flow"
        budget = Budget.chosen(minutes, steps, DEFAULT_STEPS[kind])
        size = batch_size or BATCH_SIZES[kind] // (8 if field_shape and kind != "mixture" else 1)
        if not 2 <= size <= 2**20 or not 0 < learning_rate < math.inf:
            raise InputError(
                "the batch size must be 2 to 1,048,576, and the learning rate positive"
            )
        # Unless the mixture was asked for, a small batch size was meant for gradient steps.
        enough = max(size, BATCH_SIZES[kind]) if (method, kind) == ("auto", "mixture") else size
        posterior = Posterior.of(log_density, dim, prior, bounds, place)
        if kind != "mixture" and not posterior.target.differentiable:
            raise InputError(
                f"the {kind} method needs log_density's gradient: write it with torch operations"
            )
        probed = posterior.seen_through(posterior.region) if kind == "mixture" else posterior.target
        with validation(False):
            identity = {"method": kind, "batch size": size, "learning rate": learning_rate}
            identity |= fingerprint(probed, with_gradient=kind != "mixture")
            with claim_run(folder, identity, seed, upgrade=up_to_rounding) as run:
                new_map = partial(TransportMap, backend=backend, bounds=bounds, names=labels)
                job = _Job(
                    posterior, new_map, run, budget, started, enough, learning_rate, observer
                )
                if kind == "mixture":
                    found = job.mixture()
                elif kind == "flow":
                    found = job.flow(field_shape)
                else:
                    found = job.svgd(generator, field_shape)
                if folder:
                    on_first(lambda: found.save(folder / MODEL_FILE))
    return found.approved()


def _chosen(method: MethodName, dim: int, generator: nn.Module | None, shape: FieldShape) -> str:
    if shape and (len(shape) != 2 or math.prod(shape) != dim or dim < 16):
        raise InputError(f"field_shape {shape} must be a grid of {dim} values, 16 or more")
    if method not in ("auto", "svgd", "flow", "mixture"):
        raise InputError(f"the method must be auto, svgd, flow or mixture, not {method!r}")
    if generator is not None and method not in ("auto", "svgd"):
        raise InputError("only svgd can train your own generator, whose density is unknown")
    if method == "mixture" and dim > MANY_DIMENSIONS:
        raise InputError(f"the mixture method takes up to {MANY_DIMENSIONS} dimensions: use flow")
    if method != "auto":
        return method
    if generator is not None:
        return "svgd"
    return "flow" if shape or dim > MANY_DIMENSIONS else "mixture"


def _is_flow_run(folder: Path | None) -> bool:
    """Earlier releases chose the flow from 13 dimensions up, and their runs go on with it."""
    return stored_run(folder).get("method") == "flow"


@dataclass(frozen=True)
class _UntilConverged(Budget):
    converged: Callable[[], bool] = bool

    def spent(self, position: Position) -> float:
        return 1.0 if self.converged() else super().spent(position)


@dataclass(frozen=True)
class _Job:
    """One call's settings. Each method returns its map, checked."""

    posterior: Posterior
    new_map: Callable[..., TransportMap]
    run: Run
    budget: Budget
    started: float
    size: int
    learning_rate: float
    observer: Observer | None

    def mixture(self) -> TransportMap:
        posterior, device = self.posterior, self.posterior.target.device
        with seeded(self.run.seed, device):
            laplace = best_start(posterior.target, posterior.has_prior)
            gaussian = self._if_gaussian(laplace)
        if gaussian and not gaussian.faults:
            return gaussian
        dim, start = laplace.dim, posterior.region
        if not posterior.has_prior:  # reach a posterior that is far away, or very wide
            reach = laplace.affine.mean.abs().maximum(laplace.affine.root.norm(dim=1))
            start = AffineMap(start.mean, start.root.maximum(reach.diag()))
        target = posterior.seen_through(AffineMap(torch.zeros(dim), torch.eye(dim)))
        refinement = Refinement(target, start, self.size, self.learning_rate)
        found: TransportMap | None = None

        def so_far() -> TransportMap:
            generator = copy.deepcopy(refinement.mixture()).to(device)
            return self.new_map("mixture", generator, target.affine)

        def step(position: Position) -> dict[str, Tensor]:
            nonlocal found
            if self.observer and refinement.populations:
                self.observer(position, so_far())
            with seeded(self.run.seed, device, f"round {position.step}"):  # alike in all processes
                report = refinement.advance()
            found = self._checked(so_far()) if refinement.done else None
            if found and found.faults:
                refinement.try_again()
            return report

        budget = _UntilConverged(self.budget.steps, self.budget.seconds, lambda: refinement.done)
        self._train(SimpleTask(TASK, device, step, lambda: {"refinement": refinement}), budget)
        return found or self._checked(so_far())

    def flow(self, field_shape: FieldShape) -> TransportMap:
        prior, has_prior = self.posterior.target, self.posterior.has_prior
        with seeded(self.run.seed, prior.device):
            network = Flow(prior.dim, field_shape).to(prior.device)
            target = best_start(prior, has_prior)
            if gaussian := self._if_gaussian(target):
                return gaussian
            network.aim_at(target, prior.affine if has_prior else None)
        found = self.new_map("flow", network, target.affine, field_shape)
        return self._descend(found, lambda _: flow_loss(target, network, self.size))

    def svgd(self, generator: nn.Module | None, field_shape: FieldShape) -> TransportMap:
        target = self.posterior.target
        with seeded(self.run.seed, target.device):
            network = svgd_generator(target.dim, field_shape) if generator is None else generator
        own = generator is not None
        found = self.new_map("svgd", network.to(target.device), target.affine, field_shape, own)
        return self._descend(found, lambda at: svgd_loss(target, network, self.size, at.furthest))

    def _if_gaussian(self, target: Target) -> TransportMap | None:
        if not is_standard_normal(target):
            return None
        return self._checked(self.new_map("gaussian", nn.Identity(), target.affine))

    def _descend(
        self, found: TransportMap, loss_at: Callable[[Position], tuple[Tensor, dict[str, Tensor]]]
    ) -> TransportMap:
        network = found.generator.train()
        trainable = (weight for weight in network.parameters() if weight.requires_grad)
        learner = Learner(trainable, self.learning_rate, (0.9, 0.99), max_gradient_norm=100.0)

        def step(position: Position) -> dict[str, Tensor]:
            if self.observer:
                self.observer(position, found)
            loss, report = loss_at(position)
            learner.descend(loss, warm_then_decay(position))
            return report

        def publish() -> Snapshot:
            assert self.run.folder is not None
            found.save(self.run.folder / MODEL_FILE)
            return Snapshot()

        parts: dict[str, Stateful] = {"generator": network, "frame": found.affine}
        parts["optimizer"] = learner
        device = found.affine.mean.device
        self._train(SimpleTask(TASK, device, step, lambda: parts, publish), self.budget)
        return self._checked(found)

    def _train(self, task: SimpleTask, budget: Budget) -> None:
        left = replace(budget, seconds=budget.seconds - (time.monotonic() - self.started))
        if train(task, left, self.run).step == 0:
            raise InputError("the minutes ran out before the first step: give it more")

    def _checked(self, found: TransportMap) -> TransportMap:
        found.generator.eval()
        log_prob = None if found.method == "svgd" else found.log_prob_whitened
        with seeded(self.run.seed, found.affine.mean.device, "check"), torch.no_grad():
            diagnosis = check(
                self.posterior, found.affine, found.sample_whitened, log_prob, found.labels
            )
        return replace(found, diagnosis=diagnosis)
