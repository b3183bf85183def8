"""What `ncsn` and `ddpm` share: a network that estimates the noise ε in x + σε.

That estimate gives the score too, as −ε/σ (Vincent, 2011). Each method has its own noise levels,
loss and sampler.

Aids: the network is preconditioned, and images are modelled through the codes of an autoencoder,
which trains alongside (latent diffusion: Rombach et al., 2022).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.methods.base import Codes, Draw, Losses
from dgm_core.methods.denoising import Denoising, DenoisingSettings
from dgm_core.networks import CodeAutoencoder, Denoiser

CODE_NOISE = 0.2
CODE_WIDTH, DRAWS_PER_CODE, UPDATES_ON_CODES = 12, 4, 2
"""A denoiser of codes costs little, so it is wider, and sees each code under several noises."""


@dataclass(frozen=True)
class DiffusionSettings(DenoisingSettings):
    """The sampler's levels, and what is modelled of an image."""

    latent_size: Codes = 16
    """For images: the size of the codes that are modelled. 0 models the pixels, with a U-net."""


class Diffusion[D: DiffusionSettings](Denoising[D]):
    """A denoiser of rows, pixels or codes. A subclass gives `loss` and `generate`."""

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return super().ignored_settings(on_images) | (set() if on_images else {"latent_size"})

    def build(self) -> None:
        size, width = self.settings.latent_size, self.settings.width
        self.on_codes = self.on_images and size > 0
        self.point_shape = (size,) if self.on_codes else self.shape
        if self.on_codes:
            self.autoencoder = CodeAutoencoder(self.shape, size, width, CODE_NOISE)
            width *= CODE_WIDTH
        self.denoiser = Denoiser(self.point_shape, width, plain=not self.aided)

    def loss(self, points: Tensor) -> Tensor:
        """The denoiser's scalar loss on clean `points` [n, *point_shape]."""
        raise NotImplementedError

    def generate(self, count: int) -> Tensor:
        """New points [count, *point_shape]."""
        raise NotImplementedError

    def losses(self, draw: Draw, progress: float) -> Losses:
        if not self.on_codes:
            yield "denoiser", self.loss(draw())
            return
        codes, error = self.autoencoder(draw())
        yield "autoencoder", error
        for _ in range(UPDATES_ON_CODES):
            yield "denoiser", self.loss(codes.repeat(DRAWS_PER_CODE, 1))

    def sample(self, count: int) -> Tensor:
        points = self.generate(count)
        samples: Tensor = self.autoencoder.decoder(points) if self.on_codes else points
        return samples


def one_for_each(points: Tensor, sigmas: Tensor) -> Tensor:
    """A uniform draw from `sigmas` [levels] for each of `points` [n, ...], as [n, 1, ...]."""
    shape = (len(points), *[1] * (points.dim() - 1))
    return sigmas[torch.randint(len(sigmas), shape, device=sigmas.device)]
