"""Built-in 2-d sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.randomness import seeded

ROWS = 10_000


@dataclass(frozen=True)
class Mixture:
    """Isotropic Gaussians at `centres` [k, d], with one deviation and relative `weights`."""

    centres: Tensor
    deviation: float
    weights: Sequence[float] | None = None

    @property
    def shares(self) -> Tensor:
        """The modes' probabilities [k]."""
        weights = torch.tensor(self.weights or [1.0] * len(self.centres))
        return weights / weights.sum()

    def sample(self, count: int) -> Tensor:
        """Points [count, d]."""
        centres = self.centres[torch.multinomial(self.shares, count, replacement=True)]
        return centres + self.deviation * torch.randn_like(centres)

    def log_density(self, points: Tensor) -> Tensor:
        """[n] at `points` [n, d], up to a constant."""
        squares = (points[:, None] - self.centres.to(points)).square().sum(2)
        return (self.shares.to(points).log() - squares / (2 * self.deviation**2)).logsumexp(1)

    def shares_in(self, points: Tensor) -> Tensor:
        """The share [k] of `points` [n, d] within the ball that holds 99.9% of each mode."""
        distance, nearest = torch.cdist(points.double(), self.centres.double()).min(1)
        radius = (points.shape[1] ** 0.5 + 2.3) * self.deviation
        return nearest[distance < radius].bincount(minlength=len(self.centres)) / len(points)


def ring(count: int, radius: float) -> Tensor:
    """`count` evenly spaced points [count, 2] on a circle."""
    angles = 2 * math.pi * torch.arange(count) / count
    return radius * torch.stack([angles.cos(), angles.sin()], 1)


MIXTURES = {
    "8-gaussians": Mixture(ring(8, 2.0), 0.1),
    "25-gaussians": Mixture(torch.cartesian_prod(*[torch.linspace(-2, 2, 5)] * 2), 0.05),
    "unequal-gaussians": Mixture(ring(3, 2.0), 0.2, (0.7, 0.2, 0.1)),
}
TOY_SETS = (*MIXTURES, "moons", "circles", "swiss-roll")


def toy_set(name: str, count: int = ROWS, seed: int = 0) -> Tensor:
    """Points [count, 2] of the set `name`, one of TOY_SETS."""
    if name in MIXTURES:
        with seeded(seed):
            return MIXTURES[name].sample(count)
    from sklearn import datasets

    if name == "swiss-roll":
        return torch.tensor(
            datasets.make_swiss_roll(count, noise=0.4, random_state=seed)[0][:, ::2] / 5
        ).float()
    if name == "moons":
        return torch.tensor(datasets.make_moons(count, noise=0.05, random_state=seed)[0]).float()
    return torch.tensor(
        datasets.make_circles(count, noise=0.03, factor=0.5, random_state=seed)[0]
    ).float()
