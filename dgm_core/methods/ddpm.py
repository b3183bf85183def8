"""Denoising diffusion (Ho et al., 2020), sampled by DDIM (Song et al., 2021).

It trains on the EDM loss in `denoising.py`, exactly as `ncsn` does, and not on the paper's β
schedule and unweighted error in ε. The paper's x_t = √ᾱ x + √(1 − ᾱ) ε is kept divided by √ᾱ, which
makes it x + σε. The sampler steps through geometric levels, from σ to σ′:

    x ← D + √(σ′² − s²) (x − D)/σ + sε,    s = η σ′ √(1 − σ′²/σ²)
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from dgm_core.methods.denoising import Denoising, DenoisingSettings
from dgm_core.settings import Share


@dataclass(frozen=True)
class DdpmSettings(DenoisingSettings):
    """The denoiser's settings, and the sampler's."""

    eta: Share = 0.0
    """0 is DDIM's deterministic sampler, and 1 is DDPM's ancestral one."""


class Ddpm(Denoising[DdpmSettings], name="ddpm"):
    """The shared denoiser, with DDIM's sampler."""

    for_tables = DdpmSettings(steps=4000, batch_size=512, learning_rate=4e-3, width=96, levels=100)
    for_images = DdpmSettings(
        steps=12_000, batch_size=32, learning_rate=3e-3, width=24, levels=40, eta=1.0
    )

    def sample(self, count: int) -> Tensor:
        sigmas = self.falling_sigmas()
        points = (1 + sigmas[0] ** 2).sqrt() * self.noise(count, *self.shape)
        for sigma, following in pairwise(sigmas):
            clean = self.denoiser(points, sigma)
            fresh = self.settings.eta * following * (1 - (following / sigma) ** 2).sqrt()
            kept = (following**2 - fresh**2).sqrt()
            points = clean + kept * (points - clean) / sigma + fresh * torch.randn_like(points)
        denoised: Tensor = self.denoiser(points, sigmas[-1])
        return denoised
