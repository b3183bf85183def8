"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), with Hamiltonian moves.

Its weights see how much mass each mode has, which no method that only follows gradients can.
"""

import math

import torch
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.transport.density import AffineMap, Target
from dgm_core.transport.hamiltonian import Hamiltonian, State, metric_of
from dgm_core.transport.importance import effective_size, log_mean

KEPT_SHARE = 0.6
"""Each fall in temperature leaves this effective share of the particles."""
TRAJECTORIES, MAX_TEMPERATURES, FARTHEST = 2, 2000, 1e18


def tempered_particles(target: Target, start: AffineMap, count: int) -> tuple[Tensor, float]:
    """Points [count, dim] of the target p, carried from the Gaussian `start` through start¹⁻ᵝ · pᵝ.

    A rough log of p's integral comes with them.
    """
    start, points = _inside_support(target, start, count)
    inverse, kernel = start.root.inverse(), Hamiltonian(target.differentiable)
    beta = log_evidence = 0.0

    def tempered(points: Tensor) -> tuple[Tensor, Tensor]:
        values, scores = target.evaluate(points)
        whitened = (points - start.mean) @ inverse.T
        return (
            beta * values - (1 - beta) * whitened.square().sum(1) / 2,
            torch.addmm(scores, whitened, inverse, beta=beta, alpha=beta - 1),
        )

    for _ in range(MAX_TEMPERATURES):
        log_weights = target.values(points) - start.log_prob(points)
        rise = _largest_rise(log_weights[log_weights.isfinite()], 1 - beta)
        beta, log_evidence = beta + rise, log_evidence + log_mean(rise * log_weights)
        cumulative = (rise * log_weights).softmax(0).cumsum(0)
        marks = (torch.arange(count) + torch.rand(()).double()) / count * cumulative[-1]
        state = State.at(tempered, points[torch.searchsorted(cumulative, marks.to(cumulative))])
        done = beta > 1 - 1e-15
        moves = TRAJECTORIES * (3 if done else 1)
        points = kernel.advance(tempered, state, metric_of(state), moves).points
        if done:
            return require_settling(points), log_evidence
        require_settling(points)
    raise _unsettled()


def require_settling(points: Tensor) -> Tensor:
    """`points`, unless they are running off to infinity."""
    if not points.abs().max() < FARTHEST:
        raise _unsettled()
    return points


def _unsettled() -> InputError:
    return InputError(
        "the samples do not settle: the density may have no finite integral, or a bounded "
        "parameter may need support="
    )


def _inside_support(target: Target, start: AffineMap, count: int) -> tuple[AffineMap, Tensor]:
    """`start`, narrowed until enough of its samples have a density, and those samples."""
    for scale in (1, 0.3, 0.1, 0.03, 0.01, 1e-3):
        narrowed = AffineMap(start.mean, scale * start.root)
        points = narrowed.sample(count)
        if target.values(points).isfinite().sum() >= min(count // 4, 4 * target.dim):
            return narrowed, points
    raise InputError(
        "log_density is -inf or NaN nearly everywhere: give support=, or a prior that covers it"
    )


def _largest_rise(log_weights: Tensor, most: float) -> float:
    low, high = math.log(most) - 200, math.log(most)
    if effective_size(most * log_weights) >= KEPT_SHARE * len(log_weights):
        return most
    for _ in range(14):
        middle = (low + high) / 2
        kept = effective_size(math.exp(middle) * log_weights) >= KEPT_SHARE * len(log_weights)
        low, high = (middle, high) if kept else (low, middle)
    return math.exp(low)
