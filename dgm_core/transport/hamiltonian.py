"""Hamiltonian Monte Carlo (Neal, 2011) on many chains at once.

Where the density has no gradient, each leapfrog step becomes a random-walk Metropolis step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgm_core.transport.density import AffineMap

Evaluate = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From points [n, dim] to the log density [n] and its gradient [n, dim]."""

LEAPS = 6
ACCEPTANCE, WALK_ACCEPTANCE = 0.7, 0.35


class State(NamedTuple):
    """Each chain's point [n, dim], with the log density [n] and its gradient [n, dim] there."""

    points: Tensor
    values: Tensor
    scores: Tensor

    @classmethod
    def at(cls, evaluate: Evaluate, points: Tensor) -> "State":
        """The chains at `points`."""
        return cls(points, *evaluate(points))


def enough_for_covariance(dim: int) -> int:
    """The fewest points whose covariance is worth using."""
    return 4 * dim + 16


def principal_axes(points: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Axes [dim, dim], as columns, along which both `points` and `scores` are uncorrelated.

    Points have variance 1 along each. The scores' variances [dim] are returned too: 1 for a
    Gaussian, and more where the density is narrower locally than it is overall.
    """
    root = AffineMap.of_points(points).root
    whitened = scores @ root
    sizes = whitened.norm(dim=1, keepdim=True).clamp(min=1e-30)
    whitened = whitened * (sizes.quantile(0.9) / sizes).clamp(max=1)  # or outliers would decide
    variances, vectors = torch.linalg.eigh(whitened.T @ whitened / len(points))
    return root @ vectors, variances.clamp(min=1)


def metric_of(state: State) -> Tensor | None:
    """A root [dim, dim] of the inverse mass matrix, or None, the identity, for too few chains.

    It is the geometric mean of the points' covariance and the inverse of the scores'.
    """
    if len(state.points) < enough_for_covariance(state.points.shape[1]):
        return None
    axes, variances = principal_axes(state.points, state.scores)
    return axes * variances**-0.25


def trajectory(
    evaluate: Evaluate,
    state: State,
    metric: Tensor | None,
    steps: Tensor,
    leaps: int,
    temperature: float = 1.0,
) -> tuple[State, Tensor]:
    """Each chain after `leaps` leapfrog steps of size `steps` [n, 1], and whether it moved [n]."""

    def force(scores: Tensor) -> Tensor:
        return scores if metric is None else scores @ metric

    momentum = torch.randn(state.points.shape).to(state.points) * math.sqrt(temperature)
    energy, end = momentum.square().sum(1) / 2 - state.values, state
    for leap in range(leaps):
        momentum.addcmul_(steps, force(end.scores), value=1 if leap else 0.5)
        velocity = momentum if metric is None else momentum @ metric.T
        # A trajectory that has left the support is lost, and costs no more evaluations.
        points = end.points.addcmul(steps, velocity)
        end = State.at(evaluate, points.where(end.values.isfinite()[:, None], math.nan))
    momentum.addcmul_(steps, force(end.scores), value=0.5)
    fall = energy - (momentum.square().sum(1) / 2 - end.values)
    moved = temperature * torch.rand_like(fall).log() < fall
    return State(
        end.points.where(moved[:, None], state.points),
        end.values.where(moved, state.values),
        end.scores.where(moved[:, None], state.scores),
    ), moved


@dataclass
class Hamiltonian:
    """A kernel whose step size is tuned to the whole population's acceptance rate.

    Each trajectory takes a random share of that size, so that some fit where the density narrows.
    """

    differentiable: bool
    step: float = 1.0

    def advance(
        self, evaluate: Evaluate, state: State, metric: Tensor | None, trajectories: int
    ) -> State:
        """The chains after this many `trajectories`."""
        leaps, aim = (LEAPS, ACCEPTANCE) if self.differentiable else (1, WALK_ACCEPTANCE)
        for _ in range(trajectories * (1 if self.differentiable else 2 * LEAPS)):
            steps = self.step * torch.rand_like(state.points[:, :1])
            state, moved = trajectory(evaluate, state, metric, steps, leaps)
            self.step = min(10.0, self.step * math.exp(2 * (float(moved.float().mean()) - aim)))
        return state
