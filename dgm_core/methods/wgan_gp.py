"""Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017).

    max over f of  E_p f − E_q f − λ E (‖∇f(x̂)‖ − 1)²,  with x̂ between a real and a generated point

The paper has λ = 10 and five critic steps.

Aids: those of `adversarial.py`. On tables only slopes above 1 are penalised (Petzka et al., 2018):
in few dimensions, a slope held at 1 cannot turn round.
"""

from torch import Tensor

from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings
from dgm_core.ops import gradient_penalty


class WganGp(Adversarial[AdversarialSettings], name="wgan-gp"):
    """A critic with a gradient penalty. λ is `penalty_weight`."""

    for_tables = AdversarialSettings(penalty_weight=0.3)
    for_images = AdversarialSettings(
        steps=10_000, batch_size=32, learning_rate=1.5e-3, width=16, penalty_weight=10.0
    )
    as_published = PLAIN_GAN | {"betas": (0.0, 0.9), "critic_steps": 5, "penalty_weight": 10.0}

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        on_real, on_fake = self.critic_on_both(real, fake)
        one_sided = self.aided and not self.on_images
        penalty = gradient_penalty(self.critic, real, fake, one_sided=one_sided)
        return on_fake.mean() - on_real.mean() + self.settings.penalty_weight * penalty
