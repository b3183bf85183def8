"""Small networks by role. Each suits the shape of one example: (d,) or (c, h, w)."""

import math

import torch
from torch import Tensor, nn

from dgm_core.networks import images, tables
from dgm_core.networks.images import Shape


def generator(shape: Shape, width: int, codes: int = tables.CODES) -> nn.Module:
    """A network from a count to samples [count, *shape]. Only tables use `codes`, if not 0."""
    if len(shape) > 1:
        return images.Generator(shape, width)
    if codes:
        return tables.Generator(shape[0], width, codes)
    return tables.PlainGenerator(shape[0], width)


def critic(shape: Shape, outputs: int, width: int, plain: bool = False) -> nn.Module:
    """A network from [n, *shape] to [n, outputs], for tables on Fourier features unless `plain`."""
    if len(shape) > 1:
        return images.Encoder(shape, outputs, width)
    return tables.Critic(shape[0], outputs, width, plain)


def encoder(shape: Shape, outputs: int, width: int) -> nn.Module:
    """A network from [n, *shape] to [n, outputs]."""
    if len(shape) > 1:
        return images.Encoder(shape, outputs, width)
    return tables.mlp(shape[0], outputs, width)


def decoder(inputs: int, shape: Shape, width: int) -> nn.Module:
    """A network from [n, inputs] to [n, *shape]."""
    if len(shape) > 1:
        return images.Decoder(inputs, shape, width)
    return tables.mlp(inputs, shape[0], width)


class CodeAutoencoder(nn.Module):
    """Between images [n, *shape] and codes [n, size] of unit variance, for a model of the codes.

    The decoder learns to undo Gaussian `noise` on the codes, so it forgives that model's errors.
    """

    def __init__(self, shape: Shape, size: int, width: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.encoder = nn.Sequential(
            encoder(shape, size, width), nn.LayerNorm(size, elementwise_affine=False)
        )
        self.decoder = decoder(size, shape, width)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The detached codes of `images`, and the mean squared error of decoding them."""
        codes = self.encoder(images)
        decoded = self.decoder(codes + self.noise * torch.randn_like(codes))
        return codes.detach(), nn.functional.mse_loss(decoded, images)


class Denoiser(nn.Module):
    """Estimates ε, and so x, from x + σε. The body is an MLP or a U-net, and is also given log σ.

    With EDM's preconditioning (Karras et al., 2022) the body only corrects the estimate that is
    best for N(0, I). A `plain` one gives ε itself, and has no Fourier features or dense layers.
    """

    LEVEL_FREQUENCIES = 8

    def __init__(self, shape: Shape, width: int, plain: bool = False) -> None:
        super().__init__()
        self.plain, conditions = plain, 2 * self.LEVEL_FREQUENCIES
        self.body: nn.Module = (
            images.UNet(shape[0], conditions, width, overview=not plain)
            if len(shape) > 1
            else tables.NoiseConditionalMlp(shape[0], conditions, width, 0 if plain else 24)
        )

    def noise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The estimate of ε from `noisy` [n, *shape]. `sigma` is [n, 1, ...] or a scalar."""
        shrink, change = self._body(noisy, sigma)
        return change if self.plain else shrink * (sigma * shrink * noisy - change)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The estimate of x, from the same."""
        shrink, change = self._body(noisy, sigma)
        return noisy - sigma * change if self.plain else shrink**2 * noisy + sigma * shrink * change

    def _body(self, noisy: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        rates = torch.linspace(0.1, math.pi / 2, self.LEVEL_FREQUENCIES, device=noisy.device)
        angles = sigma.log().reshape(-1, 1).expand(len(noisy), 1) * rates
        shrink = (1 + sigma**2).rsqrt()
        inputs = shrink * noisy, torch.cat([angles.sin(), angles.cos()], 1)
        return shrink, self.body(*inputs) if noisy.dim() > 2 else self.body(*inputs, sigma)
