"""Noise conditional score network (Song and Ermon, 2019). Over a geometric series of σ,

    min of  E σ² ‖S(x + σε, σ) + ε/σ‖² / 2

Annealed Langevin dynamics samples at each σ in turn, from large, where the modes merge and their
weights can be seen, to small. The paper has ten levels from 1 to 0.01 of the pixels' range, and
takes 100 steps of size σ²/5 at each, from uniform noise.

Aids: those of `diffusion.py`; more levels, from a larger σ, and a last denoising step (Song and
Ermon, 2020); and a step between levels that scales the noise down, or the chain would lag.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import MappingProxyType

import torch
from torch import Tensor

from dgm_core.methods.diffusion import Diffusion, DiffusionSettings, one_for_each
from dgm_core.methods.langevin import langevin
from dgm_core.settings import Positive, Share, Size


@dataclass(frozen=True)
class NcsnSettings(DiffusionSettings):
    """The denoiser's settings, and those of annealed Langevin dynamics."""

    steps_per_level: Size = 10
    step_size: Share = 0.5
    """η, in units of σ²."""
    sigmas: tuple[Positive, Positive] = (5.0, 0.02)
    """The first and the last, in standardised units, in which pixels span 2."""


class Ncsn(Diffusion[NcsnSettings], name="ncsn"):
    """Denoising score matching at a series of noise levels, and annealed Langevin dynamics."""

    for_tables = NcsnSettings(steps=4000, batch_size=512, learning_rate=4e-3, width=96)
    for_images = NcsnSettings(
        steps=8_000, batch_size=64, learning_rate=3e-3, width=16, levels=30, sigmas=(5.0, 0.2)
    )
    as_published = MappingProxyType(
        {"sigmas": (2.0, 0.02), "levels": 10, "steps_per_level": 100, "step_size": 0.2}
        | {"latent_size": 0, "learning_rate": 1e-3}
    )

    def falling_sigmas(self) -> Tensor:
        """The noise levels [levels], for training and sampling alike."""
        first, last = map(math.log, sorted(self.settings.sigmas, reverse=True))
        return torch.linspace(first, last, self.settings.levels).exp().to(self.resolution.device)

    def score(self, points: Tensor, sigma: Tensor) -> Tensor:
        """The score at `points` [n, *point_shape], of the data under noise of deviation `sigma`."""
        return -self.denoiser.noise(points, sigma) / sigma

    def loss(self, points: Tensor) -> Tensor:
        sigma, noise = one_for_each(points, self.falling_sigmas()), torch.randn_like(points)
        error = self.score(points + sigma * noise, sigma) + noise / sigma
        return (sigma**2 * error.square()).mean() / 2

    def generate(self, count: int) -> Tensor:
        sigmas, noise = self.falling_sigmas(), self.noise(count, *self.point_shape)
        if not self.aided:
            points = torch.empty_like(noise).uniform_(-1, 1)
            for sigma in sigmas:
                points = self._mixed(points, sigma, 0.0)
            return points
        points = sigmas[0] * noise
        for sigma, following in pairwise(sigmas):
            points = self._mixed(points, sigma, self.precision(sigma))
            points = points + (sigma - following) * sigma * self.score(points, sigma)
        denoised: Tensor = self.denoiser(points, sigmas[-1])
        return denoised

    def precision(self, sigma: Tensor) -> Tensor:
        """Of the Gaussian for which Langevin's finite steps are made exact."""
        return 1 / (1 + sigma**2)

    def _mixed(self, points: Tensor, sigma: Tensor, precision: Tensor | float) -> Tensor:
        score, step = partial(self.score, sigma=sigma), self.settings.step_size * sigma**2
        return langevin(score, points, step, self.settings.steps_per_level, precision)
