"""Generative moment matching network (Li, Swersky and Zemel, 2015). It needs no critic.

MMD²(p, q)  =  E k(x, x′) − 2 E k(x, y) + E k(y, y′),  with k a mixture of Gaussians

Between pixels a fixed kernel sees too little, so for images the moments are matched among an
autoencoder's codes, as in that paper.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core import networks
from dgm_core.methods.base import Draw, Losses, Method, Settings
from dgm_core.networks.tables import mlp
from dgm_core.ops import mmd2

CODE_SIZE, CODE_NOISE = 12, 0.05
GENERATED = 512


class Gmmn(Method[Settings], name="gmmn"):
    for_tables = Settings(steps=3000, batch_size=512, learning_rate=3e-3)
    for_images = Settings(steps=4_000, batch_size=128, width=16)

    def build(self) -> None:
        width = self.settings.width
        if not self.on_images:
            self.generator = networks.generator(self.shape, width)
            return
        encoder = nn.Sequential(
            networks.encoder(self.shape, CODE_SIZE, width),
            nn.LayerNorm(CODE_SIZE, elementwise_affine=False),
        )
        decoder = networks.decoder(CODE_SIZE, self.shape, width)
        self.autoencoder = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        self.generator = mlp(CODE_SIZE, CODE_SIZE, 6 * width)

    def losses(self, draw: Draw, progress: float) -> Losses:
        real, finest = draw(), 0.25 if self.on_images else self.annealed_scale(progress)
        if self.on_images:
            codes = self.autoencoder["encoder"](real)
            decoded = self.autoencoder["decoder"](codes + CODE_NOISE * torch.randn_like(codes))
            yield "autoencoder", F.mse_loss(decoded, real)
            real = codes.detach()
        bandwidths = (
            finest
            * real.shape[1] ** 0.5
            * 2 ** torch.arange(3.0 if self.on_images else 5.0, device=real.device)
        )
        yield "generator", mmd2(real, self.generate(GENERATED), bandwidths, backend=self.backend)

    def generate(self, count: int) -> Tensor:
        rows: Tensor = self.generator(self.noise(count, CODE_SIZE) if self.on_images else count)
        return rows

    def sample(self, count: int) -> Tensor:
        rows = self.generate(count)
        samples: Tensor = self.autoencoder["decoder"](rows) if self.on_images else rows
        return samples
