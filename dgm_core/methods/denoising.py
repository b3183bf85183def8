"""A base for denoising methods: a denoiser D with EDM's preconditioning (Karras et al., 2022).

    min of  E (1 + 1/σ²) ‖D(x + σε, σ) − x‖²

This is EDM's weighting for data of unit variance. log σ is uniform for tables, and triangular for
images. The error is denoising score matching's (Vincent, 2011), since at a noisy point x̃ the score
is (D − x̃)/σ² and the noise is (x̃ − D)/σ.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.methods.base import Draw, Losses, Method, Settings
from dgm_core.networks import Denoiser
from dgm_core.settings import Size

LARGEST_SIGMA = 20.0


@dataclass(frozen=True)
class DenoisingSettings(Settings):
    """What denoising methods share."""

    levels: Size = 50
    """The noise levels that the sampler passes through."""


class Denoising[D: DenoisingSettings](Method[D]):
    """A denoiser, trained at many noise levels. A subclass gives `sample`."""

    def build(self) -> None:
        self.denoiser = Denoiser(self.shape, self.settings.width)

    def sigma(self, time: Tensor) -> Tensor:
        """Geometric, from below the data's resolution at time 0 to far above its extent at 1."""
        smallest = math.log(0.08) if self.on_images else torch.log(self.resolution / 2)
        return torch.exp(smallest * (1 - time) + math.log(LARGEST_SIGMA) * time)

    def falling_sigmas(self) -> Tensor:
        """The sampler's noise levels [levels], largest first."""
        return self.sigma(torch.linspace(1, 0, self.settings.levels, device=self.resolution.device))

    def losses(self, draw: Draw, progress: float) -> Losses:
        data = draw()
        times = torch.rand(2, len(data), *[1] * len(self.shape), device=data.device)
        sigma = self.sigma(times.mean(0) if self.on_images else times[0])  # shapes form midway
        error = self.denoiser(data + sigma * torch.randn_like(data), sigma) - data
        yield "denoiser", (self.weight(sigma) * error.square()).mean()

    def weight(self, sigma: Tensor) -> Tensor:
        """1/σ² makes it the error in ε. The 1 keeps the coarse levels, which set modes' shares."""
        return 1 + sigma**-2
