"""What the methods that train a generator against a critic (or discriminator) share.

Aids, on tables: both batches get annealed instance noise (Sønderby et al., 2017), the generator has
a discrete latent beside its Gaussian one, and the critic has Fourier features.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from dgm_core import networks
from dgm_core.methods.base import Codes, Draw, Losses, Method, Settings
from dgm_core.networks.tables import CODES
from dgm_core.ops.gradient_penalty import Critic, gradient_penalty
from dgm_core.settings import Decay, Steps, Weight

PLAIN_GAN: dict[str, Any] = {
    "learning_rate": 5e-4,
    "betas": (0.5, 0.999),
    "critic_steps": 1,
    "penalty_weight": 0.0,
    "instance_noise": False,
    "codes": 0,
}
"""Where each GAN's paper preset starts."""


@dataclass(frozen=True)
class AdversarialSettings(Settings):
    """`penalty_weight` weighs the method's gradient penalty."""

    steps: Steps = 2000
    betas: tuple[Decay, Decay] = (0.0, 0.99)
    critic_steps: Steps = 1
    """For each step of the generator."""
    penalty_weight: Weight = 0.0
    instance_noise: bool = True
    """For tables: add the same, slowly falling, noise to real and generated rows."""
    codes: Codes = CODES
    """For tables: the values of the generator's discrete latent. 0 gives a plain MLP."""


class Adversarial[A: AdversarialSettings](Method[A]):
    """A GAN. A subclass gives `critic_loss`, and may change `generator_loss`."""

    critic_outputs: ClassVar[int] = 1
    scale: Tensor
    """The annealed scale at this step."""

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        own = {"instance_noise", "codes"} if on_images else set()
        return super().ignored_settings(on_images) | own

    def build(self) -> None:
        width = self.settings.width
        self.generator = networks.generator(self.shape, width, self.settings.codes)
        self.critic = networks.critic(self.shape, self.critic_outputs, width, not self.aided)

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        """The scalar that the critic lowers, from two batches [n, *shape]."""
        raise NotImplementedError

    def generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        """The scalar that the generator lowers. By default, minus the critic's mean on `fake`."""
        value: Tensor = -self.critic(fake).mean()
        return value

    def after_critic_step(self) -> None:
        """A place to constrain the critic's weights."""

    def losses(self, draw: Draw, progress: float) -> Losses:
        noisy = self.settings.instance_noise and not self.on_images
        self.scale = self.annealed_scale(progress)
        self.critic.noise_level = self.scale if noisy else torch.zeros_like(self.scale)

        def with_noise(batch: Tensor) -> Tensor:
            return batch + self.scale * torch.randn_like(batch) if noisy else batch

        for remaining in reversed(range(self.settings.critic_steps)):
            real = with_noise(draw())
            with torch.set_grad_enabled(not remaining):  # the last batch serves the generator too
                fake = with_noise(self.sample(len(real)))
            yield "critic", self.critic_loss(real, fake.detach())
            self.after_critic_step()
        yield "generator", self.generator_loss(real, fake)

    def sample(self, count: int) -> Tensor:
        samples: Tensor = self.generator(count)
        return samples

    def slope_penalty(self, critic: Critic, real: Tensor, fake: Tensor) -> Tensor | float:
        """The weighted zero-centred gradient penalty (Thanh-Tung et al., 2019), or 0.

        On tables it relaxes with the instance noise, as the critic needs finer detail.
        """
        if not self.settings.penalty_weight:
            return 0.0
        slope = gradient_penalty(critic, real, fake, target=0.0)
        return self.settings.penalty_weight * (1.0 if self.on_images else self.scale**2) * slope

    def critic_on_both(self, real: Tensor, fake: Tensor) -> tuple[Tensor, ...]:
        """The critic's outputs [n, critic_outputs] on `real` and on `fake`, from one pass."""
        values: tuple[Tensor, ...] = self.critic(torch.cat([real, fake])).chunk(2)
        return values
