"""Generative moment matching network (Li, Swersky and Zemel, 2015). It needs no critic.

MMD²(p, q)  =  E k(x, x′) − 2 E k(x, y) + E k(y, y′),  with k a mixture of Gaussians
"""

import torch
from torch import Tensor

from dgm_core import networks
from dgm_core.methods.base import Draw, Losses, Method, Settings
from dgm_core.ops import mmd2


class Gmmn(Method[Settings], name="gmmn"):
    for_tables = Settings(steps=3000, batch_size=512, learning_rate=3e-3)
    for_images = Settings(steps=1500, batch_size=256, learning_rate=3e-3, width=24)

    def build(self) -> None:
        self.generator = networks.generator(self.shape, self.settings.width)

    def losses(self, draw: Draw, progress: float) -> Losses:
        real = draw().flatten(1)
        finest = 0.15 if self.on_images else self.annealed_scale(progress)
        bandwidths = finest * real.shape[1] ** 0.5 * 2 ** torch.arange(5.0, device=real.device)
        fake = self.sample(len(real)).flatten(1)
        yield "generator", mmd2(real, fake, bandwidths, backend=self.backend)

    def sample(self, count: int) -> Tensor:
        samples: Tensor = self.generator(count)
        return samples
