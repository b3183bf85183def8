"""The Laplace approximation: a Gaussian at the mode. Exact for a Gaussian, otherwise a start."""

import torch
from torch import Tensor

from dgm_core.transport.density import Target

MAX_ROUNDS, ASCENT_STEPS = 8, 100
CHECK_POINTS, TOLERANCE = 64, 0.02


def laplace_approximation(target: Target, within_prior: bool) -> Target:
    """The target in coordinates where its mode is 0 and its curvature there is I.

    Curvature comes from differences of gradients one deviation apart, so the density needs no
    second derivative. Each round corrects the last, which copes with any conditioning.

    `within_prior` says that `target` is already whitened by its prior.
    """
    eye = torch.eye(target.dim).to(target.affine.root)
    target = target.within(_mode(target), eye)
    for round_ in range(MAX_ROUNDS):
        centre, ahead, behind = (
            target.score(points)[1].double() for points in (0 * eye[:1], eye, -eye)
        )
        slope = (behind - ahead) / 2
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
    return target


def is_standard_normal(target: Target) -> bool:
    """Whether the score is −y wherever N(0, I) puts points."""
    points = torch.randn(CHECK_POINTS, target.dim, device=target.device)
    return bool((target.score(points)[1] + points).square().mean(0).max() < TOLERANCE**2)


def _mode(target: Target) -> Tensor:
    point = target.affine.mean.new_zeros(1, target.dim)
    search = torch.optim.LBFGS(
        [point], max_iter=ASCENT_STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> float:
        value, gradient = target.score(point)
        point.grad = -gradient
        return -float(value)

    search.step(objective)
    return point[0].detach()
