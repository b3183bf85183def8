"""Langevin dynamics: x ← x + (η/2) S(x) + √η ε, whose stationary law has the score S as η → 0."""

from collections.abc import Callable

import torch
from torch import Tensor


def langevin(
    score: Callable[[Tensor], Tensor],
    points: Tensor,
    step_size: Tensor | float,
    steps: int,
    precision: Tensor | float = 0.0,
) -> Tensor:
    """`points` [n, ...] after `steps` steps of size η, under `score`, which keeps their shape.

    Finite steps widen the law. Less noise undoes that exactly for a Gaussian of `precision`.
    """
    deviation = (step_size * (1 - step_size * precision / 4)) ** 0.5
    for _ in range(steps):
        points = points + step_size / 2 * score(points) + deviation * torch.randn_like(points)
    return points
