"""Targets that can be sampled exactly, to check maps against."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from dgm_core.data.toy import MIXTURES
from dgm_core.randomness import seeded
from dgm_core.transport.density import LogDensity

BEND = 0.5


@dataclass(frozen=True)
class ExactTarget:
    """A log density, and `exact`, which gives true samples [count, dim] of it."""

    dim: int
    log_density: LogDensity
    exact: Callable[[int], Tensor]
    prior: MultivariateNormal | None = None


def gaussians() -> ExactTarget:
    """Eight Gaussians on a ring."""
    mixture = MIXTURES["8-gaussians"]
    prior = MultivariateNormal(torch.zeros(2), 4 * torch.eye(2))
    return ExactTarget(2, mixture.log_density, mixture.sample, prior)


def banana() -> ExactTarget:
    """x ~ N(0, 2²), and y ~ N(x²/2, ½²)."""

    def log_density(points: Tensor) -> Tensor:
        x, y = points.unbind(1)
        return -((x / 2) ** 2 + (2 * (y - BEND * x**2)) ** 2) / 2

    def exact(count: int) -> Tensor:
        x = 2 * torch.randn(count)
        return torch.stack([x, BEND * x**2 + torch.randn(count) / 2], 1)

    return ExactTarget(2, log_density, exact)


class LinearGaussian:
    """A smooth signal on a line, seen through half as many blurred, noisy readings."""

    def __init__(self, dim: int, noise: float = 0.1) -> None:
        places, sensors = (
            torch.linspace(0, 1, n, dtype=torch.float64) for n in (dim, (dim + 1) // 2)
        )
        covariance = (-(places[:, None] - places).abs() / 0.2).exp()
        blur = (-((sensors[:, None] - places) * dim / 3).square()).softmax(1)
        self.prior = MultivariateNormal(
            torch.zeros(dim), scale_tril=torch.linalg.cholesky(covariance).float()
        )
        with seeded(0):
            readings = blur @ self.prior.sample().double() + noise * torch.randn(len(sensors))
        gain = torch.linalg.solve(
            blur @ covariance @ blur.T + noise**2 * torch.eye(len(sensors)), blur @ covariance
        ).T
        spread = torch.linalg.cholesky(covariance - gain @ blur @ covariance)
        self.posterior = MultivariateNormal((gain @ readings).float(), scale_tril=spread.float())
        self.blur, self.readings = (blur / noise).float(), (readings / noise).float()

    def log_likelihood(self, points: Tensor) -> Tensor:
        return -(points @ self.blur.T.to(points) - self.readings.to(points)).square().sum(1) / 2

    def log_density(self, points: Tensor) -> Tensor:
        log_prior: Tensor = self.prior.log_prob(points.cpu())
        return self.log_likelihood(points) + log_prior.to(points)

    def known(self) -> ExactTarget:
        """The problem, with its closed-form posterior as the exact sampler."""
        dim = len(self.prior.mean)
        return ExactTarget(
            dim, self.log_density, lambda count: self.posterior.sample((count,)), self.prior
        )
