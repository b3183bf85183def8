"""Langevin dynamics: x ← x + (η/2) S(x) + √η ε, whose stationary law has the score S as η → 0."""

from collections.abc import Callable

import torch
from torch import Tensor


def langevin(
    score: Callable[[Tensor], Tensor], points: Tensor, step_size: Tensor | float, steps: int
) -> Tensor:
    for _ in range(steps):
        points = points + step_size / 2 * score(points) + step_size**0.5 * torch.randn_like(points)
    return points
