"""Wasserstein autoencoder (Tolstikhin et al., 2018).

    min of  E ‖x − G(E(x))‖² + λ · D(law of E(x), N(0, I))

Only the codes' overall law must match the prior, so codes need not overlap, as a VAE's do.
D is an MMD or a critic's estimate of Jensen-Shannon. The paper has λ = 10, and for d latents the
kernel 2d/(2d + r²).

Aids: latents from a fitted mixture; inverse multiquadric kernels of three widths; instance noise
for the critic; and the mean of the squared errors in place of their sum, which only rescales λ.
"""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

import torch
from torch.nn import functional as F

from dgm_core.methods.autoencoder import Autoencoder, AutoencoderSettings
from dgm_core.methods.base import Draw, Losses
from dgm_core.networks.tables import mlp
from dgm_core.ops import mmd2
from dgm_core.settings import Weight

CODE_NOISE = 0.5
"""Instance noise on what the critic sees. Without it, critic and encoder chase each other."""


@dataclass(frozen=True)
class WaeSettings(AutoencoderSettings):
    """An autoencoder's settings, and the penalty on its codes."""

    penalty: Literal["mmd", "adversarial"] = "mmd"
    penalty_weight: Weight = 1.0


class Wae(Autoencoder[WaeSettings], name="wae"):
    """WAE-MMD or WAE-GAN, with a deterministic encoder. λ is `penalty_weight`."""

    for_tables = WaeSettings(
        steps=3000, learning_rate=3e-3, betas=(0.5, 0.99), width=64, penalty_weight=0.03
    )
    for_images = WaeSettings(
        steps=4_000, batch_size=128, latent_size=8, width=16, penalty_weight=0.5
    )
    as_published = MappingProxyType(
        {"latents": "prior", "penalty_weight": 10.0, "learning_rate": 1e-3, "betas": (0.5, 0.999)}
    )

    def build(self) -> None:
        super().build()
        if self.settings.penalty == "adversarial":
            self.critic = mlp(self.latent_size, 1, 64, smooth=False)

    def losses(self, draw: Draw, progress: float) -> Losses:
        data = draw()
        codes = self.encode(data)
        prior = torch.randn_like(codes)
        if self.settings.penalty == "adversarial":
            level, weight = (CODE_NOISE, 0.3) if self.aided else (0.0, 1.0)
            noisy = codes + level * torch.randn_like(codes)
            prior, seen = (1 + level**2) ** 0.5 * prior, noisy.detach()
            on_prior, on_codes = self.critic(torch.cat([prior, seen])).chunk(2)
            yield "critic", F.softplus(-on_prior).mean() + F.softplus(on_codes).mean()
            mismatch = weight * F.softplus(-self.critic(noisy)).mean()
        elif self.aided:
            bandwidths = [factor * self.latent_size**0.5 for factor in (0.05, 0.2, 1.0)]
            mismatch = mmd2(codes, prior, bandwidths, "inverse_multiquadric")
        else:
            mismatch = mmd2(codes, prior, self.latent_size**0.5, "rational_quadratic")
        error = F.mse_loss(self.decode(codes), data) * (1 if self.aided else data[0].numel())
        yield "networks", error + self.settings.penalty_weight * mismatch
