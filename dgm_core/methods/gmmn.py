"""Generative moment matching network (Li, Swersky and Zemel, 2015). It needs no critic.

    min over G of  MMD²(p, q)  =  E k(x, x′) − 2 E k(x, y) + E k(y, y′)

k is a sum of Gaussian kernels. The paper descends the root of the biased estimate, under fixed
bandwidths. Tables use its data-space form, and images its code-space form, GMMN+AE, whose
autoencoder here trains alongside.

Aids: the unbiased square as the loss, and on tables a discrete latent and narrowing kernels.
"""

from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor

from dgm_core import networks
from dgm_core.methods.base import Codes, Draw, Losses, Method, Settings
from dgm_core.networks.images import Shape
from dgm_core.networks.tables import CODES, mlp
from dgm_core.ops import mmd2
from dgm_core.ops.kernel_sums import Bandwidths

GENERATED = 512
"""Samples in each step, whatever the batch size."""
CODE_SIZE, CODE_NOISE, FINEST_FIXED_SCALE = 12, 0.05, 0.25


@dataclass(frozen=True)
class GmmnSettings(Settings):
    """The settings of both forms of GMMN."""

    codes: Codes = CODES
    """For tables: the values of the generator's discrete latent. 0 gives a plain MLP."""


def root_mmd(real: Tensor, fake: Tensor, bandwidths: Bandwidths) -> Tensor:
    """The root of the biased MMD² between rows, whose gradient stays large as it nears 0."""
    return mmd2(real, fake, bandwidths, unbiased=False).clamp(min=1e-12).sqrt()


def _moment_loss(
    real: Tensor, fake: Tensor, finest: Tensor | float, octaves: int, aided: bool
) -> Tensor:
    """The loss between rows, under bandwidths that double from `finest` for each coordinate."""
    bandwidths = finest * real.shape[1] ** 0.5 * 2.0 ** torch.arange(octaves, device=real.device)
    return mmd2(real, fake, bandwidths) if aided else root_mmd(real, fake, bandwidths)


class Gmmn(Method[GmmnSettings], name="gmmn"):
    """For tables: matches the moments of the rows."""

    for_tables = GmmnSettings(steps=3000, batch_size=512, learning_rate=3e-3)
    for_images = GmmnSettings(steps=4_000, batch_size=128, width=16)
    as_published = MappingProxyType({"codes": 0, "learning_rate": 1e-3})

    @classmethod
    def class_for(cls, shape: Shape) -> type[Method[GmmnSettings]]:
        return CodeSpaceGmmn if len(shape) > 1 else cls

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return super().ignored_settings(on_images) | ({"codes"} if on_images else set())

    def build(self) -> None:
        self.generator = networks.generator(self.shape, self.settings.width, self.settings.codes)

    def losses(self, draw: Draw, progress: float) -> Losses:
        finest = self.annealed_scale(progress) if self.aided else FINEST_FIXED_SCALE
        yield "generator", _moment_loss(draw(), self.sample(GENERATED), finest, 5, self.aided)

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
        self.autoencoder = networks.CodeAutoencoder(self.shape, CODE_SIZE, width, CODE_NOISE)
        self.generator = mlp(CODE_SIZE, CODE_SIZE, 6 * width)

    def losses(self, draw: Draw, progress: float) -> Losses:
        codes, error = self.autoencoder(draw())
        yield "autoencoder", error
        generated = self.generator(self.noise(GENERATED, CODE_SIZE))
        yield "generator", _moment_loss(codes, generated, FINEST_FIXED_SCALE, 3, self.aided)

    def sample(self, count: int) -> Tensor:
        images: Tensor = self.autoencoder.decoder(self.generator(self.noise(count, CODE_SIZE)))
        return images
