"""f-GAN (Nowozin et al., 2016).

    D_f(p ‖ q)  =  sup over T of  E_p T(x) − E_q f*(T(x)),  attained at T = f′(p/q)

As in that paper, the generator raises E_q T, which has the same fixed point but a stronger
gradient. The estimate of log(p/q) levels off at ±12, so that exponentials stay finite.

Aids: those of `adversarial.py`, and a zero-centred gradient penalty, which keeps T finite.
"""

from dataclasses import dataclass

from torch import Tensor

from dgm_core.distances.f_divergences import DIVERGENCES, DivergenceName
from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings


@dataclass(frozen=True)
class FGanSettings(AdversarialSettings):
    """A GAN's settings, and the divergence to minimise."""

    divergence: DivergenceName = "kl"


class FGan(Adversarial[FGanSettings], name="f-gan"):
    """A critic that raises the variational bound of the chosen f-divergence."""

    for_tables = FGanSettings(penalty_weight=0.1)
    for_images = FGanSettings(
        steps=10_000, batch_size=32, learning_rate=1.5e-3, width=16, penalty_weight=0.5
    )
    as_published = PLAIN_GAN

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        bound = DIVERGENCES[self.settings.divergence].lower_bound(*self.critic_on_both(real, fake))
        # Where p and q hardly overlap, several of the divergences are infinite, and T would be too.
        return self.slope_penalty(self.critic, real, fake) - bound

    def generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return -DIVERGENCES[self.settings.divergence].activation(self.critic(fake)).mean()
