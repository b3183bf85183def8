"""Denoising diffusion (Ho et al., 2020). With t uniform in 1…1,000, and ᾱ_t = Π (1 − β_s) to t,

    min of  E ‖ε − ε̂(√ᾱ_t x + √(1 − ᾱ_t) ε, t)‖²

In the paper β rises linearly from 10⁻⁴ to 0.02. The code keeps x_t divided by √ᾱ_t, which makes it
x + σε with σ² = (1 − ᾱ)/ᾱ. The sampler steps from σ to σ′, where D = x − σε̂:

    x ← D + √(σ′² − s²) ε̂ + sε,    s = η σ′ √(1 − σ′²/σ²)

With η = 1 at every t, that is the paper's ancestral sampler.

Aids: those of `diffusion.py`, the cosine β schedule (Nichol and Dhariwal, 2021), with a larger β₁
on codes, and DDIM's sampler (Song et al., 2021), which visits fewer t.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from types import MappingProxyType
from typing import Literal

import torch
from torch import Tensor

from dgm_core.methods.diffusion import Diffusion, DiffusionSettings, one_for_each
from dgm_core.settings import Share

TIMESTEPS = 1000
FIRST_BETA_ON_CODES = 0.1
"""The decoder undoes less noise than this, so the denoiser need not learn to."""
Schedule = Literal["cosine", "linear"]


@dataclass(frozen=True)
class DdpmSettings(DiffusionSettings):
    """The denoiser's settings, the β schedule, and the sampler's noise."""

    eta: Share = 0.0
    """0 is DDIM's deterministic sampler, and 1 is DDPM's ancestral one."""
    schedule: Schedule = "cosine"


def betas(schedule: Schedule) -> Tensor:
    """β_t [TIMESTEPS] in float64."""
    if schedule == "linear":
        return torch.linspace(1e-4, 0.02, TIMESTEPS, dtype=torch.float64)
    times = torch.linspace(0, 1, TIMESTEPS + 1, dtype=torch.float64)
    kept = torch.cos((times + 0.008) / 1.008 * math.pi / 2).square()
    return (1 - kept[1:] / kept[:-1]).clamp(max=0.999)


class Ddpm(Diffusion[DdpmSettings], name="ddpm"):
    """A denoiser that predicts the noise at each step of a β schedule."""

    for_tables = DdpmSettings(steps=6000, learning_rate=4e-3, width=96, levels=100, max_passes=1500)
    for_images = DdpmSettings(
        steps=8_000, batch_size=64, learning_rate=3e-3, width=16, levels=100, eta=1.0
    )
    as_published = MappingProxyType(
        {"schedule": "linear", "levels": TIMESTEPS, "eta": 1.0, "latent_size": 0}
        | {"learning_rate": 1e-3}
    )
    sigmas: Tensor
    """σ at each t."""

    def build(self) -> None:
        super().build()
        schedule = betas(self.settings.schedule)
        if self.on_codes:
            schedule[0] = FIRST_BETA_ON_CODES
        kept = (1 - schedule).cumprod(0)
        self.register_buffer("sigmas", (1 / kept - 1).sqrt().float(), persistent=False)

    def loss(self, points: Tensor) -> Tensor:
        sigma, noise = one_for_each(points, self.sigmas), torch.randn_like(points)
        return (self.denoiser.noise(points + sigma * noise, sigma) - noise).square().mean()

    def falling_sigmas(self) -> Tensor:
        """The sampler's noise levels, largest first. Where it skips, it skips most at large t."""
        count = min(self.settings.levels, TIMESTEPS)
        places = torch.linspace(1, 0, count, device=self.sigmas.device)
        times = (count - 1) * places + (TIMESTEPS - count) * places**2
        return self.sigmas[times.round().long()]

    def generate(self, count: int) -> Tensor:
        sigmas = self.falling_sigmas()
        points = (1 + sigmas[0] ** 2).sqrt() * self.noise(count, *self.point_shape)
        for sigma, following in pairwise(sigmas):
            clean = self.denoiser(points, sigma)
            fresh = self.settings.eta * following * (1 - (following / sigma) ** 2).sqrt()
            kept = (following**2 - fresh**2).sqrt()
            points = clean + kept * (points - clean) / sigma + fresh * torch.randn_like(points)
        denoised: Tensor = self.denoiser(points, sigmas[-1])
        return denoised
