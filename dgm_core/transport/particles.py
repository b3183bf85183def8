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
    """Carries `count` points from N(0, I) to the target, through N(0, I)¹⁻ᵝ · pᵝ."""

    def gains_at(points: Tensor) -> Tensor:
        return target(points).double() + points.square().sum(1) / 2

    points = torch.randn(count, target.dim, dtype=torch.float64, device=target.device)
    gains, beta = gains_at(points), 0.0
    if gains.isfinite().sum() < 10 * target.dim:
        raise InputError(
            "log_density is -inf nearly everywhere: give a prior that covers its support"
        )
    for _ in range(MAX_TEMPERATURES):
        rise = _largest_rise(gains[gains.isfinite()], 1 - beta)
        beta += rise
        cumulative = (rise * gains).softmax(0).cumsum(0)
        marks = (torch.arange(count, device=target.device) + torch.rand(()).double()) / count
        chosen = torch.searchsorted(cumulative, marks * cumulative[-1]).clamp(max=count - 1)
        points, gains = points[chosen], gains[chosen]
        done = beta > 1 - 1e-12
        for _ in range(MOVES * (8 if done else 1)):
            proposed = points + _differences(points)
            proposed_gains = gains_at(proposed)
            log_odds = (
                beta * (proposed_gains - gains) + (points.square() - proposed.square()).sum(1) / 2
            )
            accepted = torch.rand_like(gains).log() < log_odds
            points, gains = (
                proposed.where(accepted[:, None], points),
                proposed_gains.where(accepted, gains),
            )
        if done:
            return points
        if points.abs().max() > 1e9:
            break
    raise InputError("the samples do not settle: the density may have no finite integral")


def _largest_rise(gains: Tensor, most: float) -> float:
    rises = most * 0.7 ** torch.arange(120, dtype=torch.float64, device=gains.device)
    low, high = 0, len(rises) - 1
    while low < high:
        middle = (low + high) // 2
        kept = 1 / (rises[middle] * gains).softmax(0).square().sum() >= KEPT_SHARE * len(gains)
        low, high = (low, middle) if kept else (middle + 1, high)
    return float(rises[low])


def _differences(points: Tensor) -> Tensor:
    """Steps along the gap between two other points, which suits any scale and correlation.

    A whole gap carries a point from one mode to another.
    """
    first, second = torch.randint(len(points), (2, len(points)), device=points.device)
    lengths = (10 ** (0.4 - 2.4 * torch.rand_like(points[:, :1]))).clamp(max=1)
    return lengths * (points[first] - points[second])
