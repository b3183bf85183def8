"""Wasserstein GAN (Arjovsky et al., 2017).

    W₁(p, q)  =  sup over 1-Lipschitz f of  E_p f − E_q f

Clipping the critic's weights bounds its Lipschitz constant, which scales the distance and no more.
The paper clips at 0.01, takes five critic steps, and uses RMSProp, which is Adam without momentum.
For images its critic has batch norm, for which layer norm stands in here.

Aids: those of `adversarial.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings
from dgm_core.networks.images import Encoder
from dgm_core.settings import Positive


@dataclass(frozen=True)
class WganSettings(AdversarialSettings):
    """A GAN's settings, and the bound on the critic's weights."""

    clip: Positive = 0.05
    layer_norm: bool = True
    """For images: normalise in the critic, whose signal fades under clipping alone."""


class Wgan(Adversarial[WganSettings], name="wgan"):
    """A critic whose weights are clipped to ±`clip` after each step."""

    for_tables = WganSettings(critic_steps=2)
    for_images = WganSettings(
        steps=9_000, batch_size=32, learning_rate=1e-3, width=16, critic_steps=2, clip=0.05
    )
    as_published = PLAIN_GAN | {"betas": (0.0, 0.99), "critic_steps": 5, "clip": 0.01}

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        own = {"penalty_weight"} if on_images else {"penalty_weight", "layer_norm"}
        return super().ignored_settings(on_images) | own

    def build(self) -> None:
        super().build()
        if isinstance(self.critic, Encoder):
            self.critic.layer_norm = self.settings.layer_norm

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        on_real, on_fake = self.critic_on_both(real, fake)
        return on_fake.mean() - on_real.mean()

    @torch.no_grad()
    def after_critic_step(self) -> None:
        for weight in self.critic.parameters():
            weight.clamp_(-self.settings.clip, self.settings.clip)
