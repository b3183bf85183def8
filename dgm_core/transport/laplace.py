"""The Laplace approximation: a Gaussian at the mode. Exact for a Gaussian, otherwise a start."""

import math

import torch
from torch import Tensor

from dgm_core.transport.density import Target

MAX_ROUNDS, ASCENT_STEPS = 8, 100
CHECK_POINTS, TOLERANCE = 64, 0.02


def laplace_approximation(target: Target, within_prior: bool) -> Target | None:
    """The target in coordinates where its mode is 0 and its curvature there is I, if it has both.

    Curvature comes from differences of gradients one deviation apart, so the density needs no
    second derivative. Each round corrects the last, which copes with any conditioning.

    `within_prior` says that `target` is already whitened by its prior.
    """
    if not target.differentiable or (mode := _mode(target)) is None:
        return None
    eye = torch.eye(target.dim).to(target.affine.root)
    target = target.within(mode, eye)
    for round_ in range(MAX_ROUNDS):
        centre, ahead, behind = (
            target.evaluate(points)[1].double() for points in (0 * eye[:1], eye, -eye)
        )
        slope = (behind - ahead) / 2
        if not slope.norm().isfinite():
            return None
        quadratic = bool((ahead + behind - 2 * centre).norm() <= 1e-3 * slope.norm())
        values, vectors = torch.linalg.eigh((slope + slope.T) / 2)
        # Data seldom widens a prior, so little curvature at the mode is a poor guide there.
        least = 0.7 if within_prior else 0.01
        values = values.abs().clamp(min=1e-4 if quadratic else least)
        newton = vectors @ (centre[0] @ vectors / values) if quadratic else torch.zeros_like(values)
        target = target.within(newton, vectors * values.rsqrt() @ vectors.T)
        settled = values.log().abs().max() < (0.1 if quadratic else 1) and newton.abs().max() < 0.1
        if settled or (not quadratic and (within_prior or round_ >= 2)):
            break
    usable = target.affine.mean.isfinite().all() and math.isfinite(target.affine.log_jacobian())
    return target if usable else None


def best_start(target: Target, within_prior: bool) -> Target:
    """The Laplace approximation, unless `target`'s own frame gives typical samples more weight.

    A funnel's mode lies far down its neck, where there is no mass.
    """
    laplace = laplace_approximation(target, within_prior)
    if laplace is None:
        return target
    random = torch.Generator().manual_seed(0)
    points = torch.randn(CHECK_POINTS, target.dim, generator=random).double()
    return max(
        laplace, target, key=lambda t: float(t.values(points).median()) + t.affine.log_jacobian()
    )


def is_standard_normal(target: Target) -> bool:
    """Whether the score is −y wherever N(0, I) puts points."""
    points = torch.randn(CHECK_POINTS, target.dim, device=target.device)
    return bool((target.evaluate(points)[1] + points).square().mean(0).max() < TOLERANCE**2)


def _mode(target: Target) -> Tensor | None:
    point = target.affine.mean.new_zeros(1, target.dim)
    search = torch.optim.LBFGS(
        [point], max_iter=ASCENT_STEPS, history_size=20, line_search_fn="strong_wolfe"
    )
    first = -float(target.values(point))

    def objective() -> float:
        value, gradient = target.evaluate(point)
        point.grad = -gradient
        # The line search backs away from a high value, but not from an infinite one.
        return -float(value) if value.isfinite() else first + 1e3 * (1 + abs(first))

    if not math.isfinite(first):
        return None
    try:
        search.step(objective)
    except (OverflowError, RuntimeError, ZeroDivisionError):  # the density has no highest point
        return None
    return point[0].detach() if target.values(point).isfinite() else None
