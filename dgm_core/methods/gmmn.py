"""Generative moment matching network (Li, Swersky and Zemel, 2015). It needs no critic.

    min over G of  MMD²(p, q)  =  E k(x, x′) − 2 E k(x, y) + E k(y, y′)

k is a sum of Gaussian kernels. The paper descends the square root of this loss; here it is the
unbiased square. Tables use the paper's data-space form, and images its code-space form, GMMN+AE.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core import networks
from dgm_core.methods.base import Draw, Losses, Method, Settings
from dgm_core.networks.images import Shape
from dgm_core.networks.tables import CODES, mlp
from dgm_core.ops import mmd2
from dgm_core.settings import Size

GENERATED = 512
"""Samples in each step, whatever the batch size."""
CODE_SIZE, CODE_NOISE, FINEST_CODE_SCALE = 12, 0.05, 0.25


@dataclass(frozen=True)
class GmmnSettings(Settings):
    """The settings of both forms of GMMN."""

    codes: Size = CODES
    """For tables: the values of the generator's discrete latent. 1 leaves a plain Gaussian one."""


def _moment_loss(real: Tensor, fake: Tensor, finest: Tensor | float, octaves: int) -> Tensor:
    """MMD² between rows, under bandwidths that double from `finest` for each coordinate."""
    bandwidths = finest * real.shape[1] ** 0.5 * 2.0 ** torch.arange(octaves, device=real.device)
    return mmd2(real, fake, bandwidths)


class Gmmn(Method[GmmnSettings], name="gmmn"):
    """For tables: matches the moments of the rows, under kernels that narrow during training."""

    for_tables = GmmnSettings(steps=3000, batch_size=512, learning_rate=3e-3)
    for_images = GmmnSettings(steps=4_000, batch_size=128, width=16)

    @classmethod
    def class_for(cls, shape: Shape) -> type[Method[GmmnSettings]]:
        return CodeSpaceGmmn if len(shape) > 1 else cls

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return {"codes"} if on_images else set()

    def build(self) -> None:
        self.generator = networks.generator(self.shape, self.settings.width, self.settings.codes)

    def losses(self, draw: Draw, progress: float) -> Losses:
        finest = self.annealed_scale(progress)
        yield "generator", _moment_loss(draw(), self.sample(GENERATED), finest, octaves=5)

    def sample(self, count: int) -> Tensor:
        rows: Tensor = self.generator(count)
        return rows


class CodeSpaceGmmn(Method[GmmnSettings]):
    """For images: matches the moments of the codes of an autoencoder, which trains alongside.

    Between pixels, a fixed kernel sees too little.
    """

    name = Gmmn.name

    def build(self) -> None:
        width = self.settings.width
        encoder = nn.Sequential(
            networks.encoder(self.shape, CODE_SIZE, width),
            nn.LayerNorm(CODE_SIZE, elementwise_affine=False),
        )
        decoder = networks.decoder(CODE_SIZE, self.shape, width)
        self.autoencoder = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        self.generator = mlp(CODE_SIZE, CODE_SIZE, 6 * width)

    def losses(self, draw: Draw, progress: float) -> Losses:
        images = draw()
        codes = self.autoencoder["encoder"](images)
        decoded = self.autoencoder["decoder"](codes + CODE_NOISE * torch.randn_like(codes))
        yield "autoencoder", F.mse_loss(decoded, images)
        generated = self.generator(self.noise(GENERATED, CODE_SIZE))
        yield "generator", _moment_loss(codes.detach(), generated, FINEST_CODE_SCALE, octaves=3)

    def sample(self, count: int) -> Tensor:
        images: Tensor = self.autoencoder["decoder"](self.generator(self.noise(count, CODE_SIZE)))
        return images
