"""Training a transport map from an unnormalised log density."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgm_core.errors import InputError
from dgm_core.networks.mixture import GaussianMixture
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
from dgm_core.training.schedules import warm_then_decay
from dgm_core.transport.density import AffineMap, LogDensity, Target
from dgm_core.transport.fingerprint import fingerprint, up_to_rounding
from dgm_core.transport.flow import Flow, flow_loss
from dgm_core.transport.laplace import is_standard_normal, laplace_approximation
from dgm_core.transport.maps import FEW_DIMENSIONS, FieldShape, TransportMap, new_generator
from dgm_core.transport.particles import tempered_particles
from dgm_core.transport.svgd import svgd_loss

MethodName = Literal["auto", "svgd", "flow", "mixture"]
Observer = Callable[[Position, TransportMap], None]

MAX_DIM = 10_000
PARTICLES, SEARCH_DEVIATION = 16_384, 10.0
DEFAULT_STEPS = 3000
BATCH_SIZES = {"mixture": PARTICLES, "svgd": 512, "flow": 256}


def fit_transport_map(
    log_density: LogDensity,
    dim: int,
    seed: int | None = None,
    *,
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
    """Train and return a map from noise to the law of `log_density`, from [n, dim] to [n].

    `prior` is a Gaussian to whiten by: `log_density` is still the whole posterior. `generator` is
    your own network, from noise [n, dim] to whitened samples. `field_shape` (height, width) says
    that a sample is a field, for a U-net. `method` "auto" is "svgd" for your own generator,
    "mixture" up to 12 dimensions, and otherwise "flow".

    The budget is `steps` or `minutes`. With `out`, the run is kept in that folder and the same call
    resumes it. `observer` is called before each step, with the position and the map so far.
    """
    started = time.monotonic()
    kind = _chosen(method, dim, generator, field_shape)
    budget = Budget.chosen(minutes, steps, DEFAULT_STEPS)
    folder = None if out is None else Path(out)
    size = batch_size or BATCH_SIZES[kind] // (8 if field_shape else 1)
    if not 2 <= size <= 2**20 or not 0 < learning_rate < math.inf:
        raise InputError("the batch size must be 2 to 1,048,576, and the learning rate positive")
    with using_backend(backend), joined(device) as place:
        target = _first_target(log_density, dim, prior, kind, place)
        settings = {"method": kind, "batch size": size, "learning rate": learning_rate}
        identity = settings | fingerprint(target, with_gradient=kind != "mixture")
        with claim_run(folder, identity, seed, upgrade=up_to_rounding) as run:
            with seeded(run.seed, place):
                target, found = _starting_map(
                    target, kind, size, prior is not None, generator, field_shape
                )
            if found.method in ("svgd", "flow"):
                budget = replace(budget, seconds=budget.seconds - (time.monotonic() - started))
                _train(target, found, budget, run, size, learning_rate, observer)
            elif folder:
                on_first(lambda: found.save(folder / MODEL_FILE))
    found.generator.eval()
    return replace(found, backend=backend)


def _chosen(
    method: MethodName, dim: int, generator: nn.Module | None, field_shape: FieldShape
) -> Literal["svgd", "flow", "mixture"]:
    if not 1 <= dim <= MAX_DIM:
        raise InputError(f"dim must be 1 to {MAX_DIM:,}, not {dim}")
    if field_shape and (len(field_shape) != 2 or math.prod(field_shape) != dim or dim < 16):
        raise InputError(f"field_shape {field_shape} must be a grid of {dim} values, 16 or more")
    if method not in ("auto", "svgd", "flow", "mixture"):
        raise InputError(f"the method must be auto, svgd, flow or mixture, not {method!r}")
    if generator is not None and method not in ("auto", "svgd"):
        raise InputError("only svgd can train your own generator, whose density is unknown")
    if method == "mixture" and dim > FEW_DIMENSIONS:
        raise InputError(f"the mixture method takes up to {FEW_DIMENSIONS} dimensions: use flow")
    if method != "auto":
        return method
    if generator is not None:
        return "svgd"
    return "mixture" if dim <= FEW_DIMENSIONS else "flow"


def _first_target(
    log_density: LogDensity, dim: int, prior: Any, kind: str, device: torch.device
) -> Target:
    """In float32, unless the prior or the density's own values are float64."""
    deviation = SEARCH_DEVIATION if kind == "mixture" else 1.0
    affine = AffineMap.of_prior(
        torch.distributions.Normal(0.0, deviation) if prior is None else prior, dim
    )
    target, origin = Target(log_density, affine.to(device)), torch.zeros(3, dim, device=device)
    try:
        precise = target(origin).dtype == torch.float64
    except RuntimeError:  # a matrix product refuses mixed types
        affine.to(torch.float32 if affine.mean.dtype == torch.float64 else torch.float64)
        precise = target(origin).dtype == affine.mean.dtype == torch.float64
    with suppress(RuntimeError):
        if precise:
            Target(log_density, copy.deepcopy(affine).double())(origin)
            affine.double()
    return target


def _starting_map(
    target: Target,
    kind: Literal["svgd", "flow", "mixture"],
    size: int,
    within_prior: bool,
    generator: nn.Module | None,
    field_shape: FieldShape,
) -> tuple[Target, TransportMap]:
    own = generator is not None
    network = new_generator(kind, target.dim, field_shape) if generator is None else generator
    network.to(target.device)
    if isinstance(network, GaussianMixture):
        points = tempered_particles(target, size)
        mean, root = points.mean(0), torch.linalg.cholesky(torch.atleast_2d(points.T.cov()))
        network.fit(torch.linalg.solve(root, (points - mean).T).T)
        target = target.within(mean, root)
    elif isinstance(network, Flow):
        prior, target = target.affine, laplace_approximation(target, within_prior)
        if is_standard_normal(target):
            return target, TransportMap("gaussian", nn.Identity(), target.affine)
        network.aim_at(target, prior if within_prior else None)
    return target, TransportMap(kind, network, target.affine, field_shape, own)


def _train(
    target: Target,
    found: TransportMap,
    budget: Budget,
    run: Run,
    size: int,
    learning_rate: float,
    observer: Observer | None,
) -> None:
    network = found.generator.train()
    trainable = (weight for weight in network.parameters() if weight.requires_grad)
    learner = Learner(trainable, learning_rate, (0.9, 0.99), max_gradient_norm=100.0)

    def step(position: Position) -> dict[str, Tensor]:
        if observer:
            observer(position, found)
        if isinstance(network, Flow):
            loss, report = flow_loss(target, network, size)
        else:
            loss, report = svgd_loss(target, network, size, position.furthest)
        learner.descend(loss, warm_then_decay(position))
        return report

    def publish() -> Snapshot:
        assert run.folder is not None
        found.save(run.folder / MODEL_FILE)
        return Snapshot()

    parts: dict[str, Stateful] = {"generator": network, "frame": found.affine, "optimizer": learner}
    task = SimpleTask("transport", target.device, step, lambda: parts, publish)
    if train(task, budget, run).step == 0:
        raise InputError("the minutes ran out before the first step: give it more")
