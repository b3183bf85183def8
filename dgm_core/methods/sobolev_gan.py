"""Sobolev GAN (Mroueh et al., 2017).

    max over f of  E_p f − E_q f,  subject to  Ω = E_μ ‖∇f‖² = 1,  with μ = (p + q)/2

An augmented Lagrangian holds the constraint: the critic raises the gap + λ(1 − Ω) − ρ(Ω − 1)²/2,
and then λ moves by ρ(Ω − 1).

Aids: those of `adversarial.py`, and λ moves at a hundredth of that rate.
"""

import torch
from torch import Tensor

from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings
from dgm_core.ops import gradient_penalty
from dgm_core.training import distributed

MULTIPLIER_RATE = 0.01


class SobolevGan(Adversarial[AdversarialSettings], name="sobolev-gan"):
    """A critic whose mean squared slope is held at 1. ρ is `penalty_weight`."""

    for_tables = AdversarialSettings(penalty_weight=0.03)
    for_images = AdversarialSettings(
        steps=10_000, batch_size=32, learning_rate=1.5e-3, width=16, penalty_weight=2.0
    )
    as_published = PLAIN_GAN | {"critic_steps": 2, "penalty_weight": 0.03}
    multiplier: Tensor

    def build(self) -> None:
        super().build()
        self.register_buffer("multiplier", torch.zeros(()))

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        on_real, on_fake = self.critic_on_both(real, fake)
        from_p = (torch.arange(len(real), device=real.device) % 2).float()
        excess = gradient_penalty(self.critic, real, fake, from_p, 0.0) - 1
        rho = self.settings.penalty_weight
        rate = MULTIPLIER_RATE * rho if self.aided else rho
        self.multiplier = self.multiplier + rate * distributed.mean(excess)
        return on_fake.mean() - on_real.mean() + self.multiplier * excess + rho / 2 * excess**2
