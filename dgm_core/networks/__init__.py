"""Small networks by role. Each suits the shape of one example: (d,) or (c, h, w)."""

import math

import torch
from torch import Tensor, nn

from dgm_core.networks import images, tables
from dgm_core.networks.images import Shape


def generator(shape: Shape, width: int, codes: int = tables.CODES) -> nn.Module:
    """A network from a count to samples [count, *shape]. Only tables use `codes`."""
    return (
        images.Generator(shape, width)
        if len(shape) > 1
        else tables.Generator(shape[0], width, codes)
    )


def critic(shape: Shape, outputs: int, width: int) -> nn.Module:
    """A network from [n, *shape] to [n, outputs]. For tables it has Fourier features."""
    if len(shape) > 1:
        return images.Encoder(shape, outputs, width)
    return tables.Critic(shape[0], outputs, width)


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


class Denoiser(nn.Module):
    """Estimates x from x + σε, with EDM's preconditioning for unit variance (Karras et al., 2022).

    The body is an MLP or a U-net, which is also given Fourier features of log σ.
    """

    LEVEL_FREQUENCIES = 8

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        conditions = 2 * self.LEVEL_FREQUENCIES
        self.body: nn.Module = (
            images.UNet(shape[0], conditions, width, overview=True)
            if len(shape) > 1
            else tables.NoiseConditionalMlp(shape[0], conditions, width)
        )

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """The estimate [n, *shape] from `noisy` [n, *shape]. `sigma` is [n, 1, ...] or a scalar."""
        rates = torch.linspace(0.1, math.pi / 2, self.LEVEL_FREQUENCIES, device=noisy.device)
        angles = sigma.log().reshape(-1, 1).expand(len(noisy), 1) * rates
        shrink = (1 + sigma**2).rsqrt()
        inputs = shrink * noisy, torch.cat([angles.sin(), angles.cos()], 1)
        change: Tensor = self.body(*inputs) if noisy.dim() > 2 else self.body(*inputs, sigma)
        return shrink**2 * noisy + sigma * shrink * change
