"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra, 2006), for few dimensions.

Its weights see how much mass each mode has, which no method that follows gradients can.
"""

import torch
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.transport.density import Target

KEPT_SHARE = 0.8
"""Each fall in temperature leaves this effective share of the particles."""
MOVES, MAX_TEMPERATURES = 12, 2000


@torch.no_grad()
def tempered_particles(target: Target, count: int) -> Tensor:
    """Points [count, dim] of the target, carried from N(0, I) through N(0, I)¹⁻ᵝ · pᵝ."""

    def log_weights_at(points: Tensor) -> Tensor:
        return target(points).double() + points.square().sum(1) / 2

    points = torch.randn(count, target.dim, dtype=torch.float64, device=target.device)
    log_weights, beta = log_weights_at(points), 0.0
    if log_weights.isfinite().sum() < 10 * target.dim:
        raise InputError(
            "log_density is -inf nearly everywhere: give a prior that covers its support"
        )
    for _ in range(MAX_TEMPERATURES):
        rise = _largest_rise(log_weights[log_weights.isfinite()], 1 - beta)
        beta += rise
        cumulative = (rise * log_weights).softmax(0).cumsum(0)
        marks = (torch.arange(count, device=target.device) + torch.rand(()).double()) / count
        chosen = torch.searchsorted(cumulative, marks * cumulative[-1]).clamp(max=count - 1)
        points, log_weights = points[chosen], log_weights[chosen]
        done = beta > 1 - 1e-12
        for _ in range(MOVES * (8 if done else 1)):
            proposed = points + _differences(points)
            proposed_weights = log_weights_at(proposed)
            log_odds = (
                beta * (proposed_weights - log_weights)
                + (points.square() - proposed.square()).sum(1) / 2
            )
            accepted = torch.rand_like(log_weights).log() < log_odds
            points = proposed.where(accepted[:, None], points)
            log_weights = proposed_weights.where(accepted, log_weights)
        if done:
            return points
        if points.abs().max() > 1e9:
            break
    raise InputError("the samples do not settle: the density may have no finite integral")


def _largest_rise(log_weights: Tensor, most: float) -> float:
    rises = most * 0.7 ** torch.arange(120, dtype=torch.float64, device=log_weights.device)
    low, high = 0, len(rises) - 1
    while low < high:
        middle = (low + high) // 2
        kept = 1 / (rises[middle] * log_weights).softmax(0).square().sum() >= KEPT_SHARE * len(
            log_weights
        )
        low, high = (low, middle) if kept else (middle + 1, high)
    return float(rises[low])


def _differences(points: Tensor) -> Tensor:
    """Steps along the gap between two other points, which suits any scale and correlation.

    A whole gap carries a point from one mode to another.
    """
    first, second = torch.randint(len(points), (2, len(points)), device=points.device)
    lengths = (10 ** (0.4 - 2.4 * torch.rand_like(points[:, :1]))).clamp(max=1)
    return lengths * (points[first] - points[second])
