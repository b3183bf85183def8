"""GAN (Goodfellow et al., 2014).

    max over D of  E log D(x) + E log(1 − D(G(z)))  =  2 JS(p ‖ q) − log 4

The generator has the non-saturating loss: it raises log D(G(z)), whose gradient does not vanish
when the critic is sure.

Aids: those of `adversarial.py`, and on images a zero-centred gradient penalty against lost modes.
"""

from torch import Tensor
from torch.nn.functional import softplus

from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings


class Gan(Adversarial[AdversarialSettings], name="gan"):
    """A logistic discriminator, and the non-saturating generator loss."""

    for_tables = AdversarialSettings()
    for_images = AdversarialSettings(
        steps=10_000, batch_size=32, learning_rate=1.5e-3, width=16, penalty_weight=0.5
    )
    as_published = PLAIN_GAN

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        on_real, on_fake = self.critic_on_both(real, fake)
        penalty = self.slope_penalty(self.critic, real, fake)
        return softplus(-on_real).mean() + softplus(on_fake).mean() + penalty

    def generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(-self.critic(fake)).mean()
