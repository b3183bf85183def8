"""MMD GAN (Li et al., 2017): the kernel is learned.

    min over G, max over E of  MMD²(E(x), E(G(z))) − λ · reconstruction error

A decoder must be able to undo E, which keeps the kernel k(E(x), E(x′)) characteristic. The paper
has Gaussian kernels, clips E's weights at 0.01, and reconstructs both batches. Like its authors'
code, that preset takes the MMD's root, and penalises features whose mean is lower on the data.
The paper's E has batch norm, without which clipped features vanish. Here it acts on E's output.

Aids: those of `adversarial.py`. As in Bińkowski et al. (2018), k is rational quadratic and a
gradient penalty replaces clipping. That penalty is zero-centred, on a random projection of E.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core import networks
from dgm_core.methods.adversarial import PLAIN_GAN, Adversarial, AdversarialSettings
from dgm_core.methods.gmmn import root_mmd
from dgm_core.ops import mmd2
from dgm_core.settings import Weight

BANDWIDTHS = (0.5, 1.0, 2.0, 4.0, 8.0)
PAPER_BANDWIDTHS, PAPER_CLIP, PAPER_SIGN_WEIGHT = (1.0, 2.0, 4.0, 8.0, 16.0), 0.01, 16.0


@dataclass(frozen=True)
class MmdGanSettings(AdversarialSettings):
    """A GAN's settings, and the weight of the critic's reconstruction."""

    reconstruction_weight: Weight = 1.0


class MmdGan(Adversarial[MmdGanSettings], name="mmd-gan"):
    """A critic that maps examples to 16 features, between which the MMD is taken."""

    critic_outputs = 16
    for_tables = MmdGanSettings(penalty_weight=0.1)
    for_images = MmdGanSettings(
        steps=8_000, batch_size=32, learning_rate=1.5e-3, width=16, penalty_weight=5.0
    )
    as_published = PLAIN_GAN | {"betas": (0.0, 0.99), "critic_steps": 5, "reconstruction_weight": 8}

    def build(self) -> None:
        super().build()
        decoder = networks.decoder(self.critic_outputs, self.shape, self.settings.width // 2)
        self.critic.add_module("decoder", decoder)  # so that one optimiser trains both

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        codes = self.critic_on_both(real, fake)
        decoder: nn.Module = self.critic.get_submodule("decoder")
        error = F.mse_loss(decoder(codes[0]), real)
        if not self.aided:
            error = error + F.mse_loss(decoder(codes[1]), fake)
        direction = F.normalize(self.noise(len(real), self.critic_outputs))

        def along_direction(points: Tensor) -> Tensor:
            return torch.linalg.vecdot(self.critic(points), direction)  # type: ignore[no-any-return]

        penalties = self.settings.reconstruction_weight * error
        penalties = penalties + self.slope_penalty(along_direction, real, fake)
        return penalties - self.discrepancy(*codes)

    @torch.no_grad()
    def after_critic_step(self) -> None:
        for name, weight in self.critic.named_parameters():
            if not self.aided and not name.startswith("decoder."):
                weight.clamp_(-PAPER_CLIP, PAPER_CLIP)

    def generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        with torch.no_grad():
            target = self.critic(real)
        return self.discrepancy(target, self.critic(fake))

    def discrepancy(self, real_codes: Tensor, fake_codes: Tensor) -> Tensor:
        """What the critic raises and the generator lowers, from its features [n, 16] of each."""
        if self.aided:
            return mmd2(real_codes, fake_codes, BANDWIDTHS, "rational_quadratic")
        both = torch.cat([real_codes, fake_codes])
        real_codes, fake_codes = F.batch_norm(both, None, None, training=True, eps=1e-20).chunk(2)
        wrong_sign = F.relu(fake_codes.mean(0) - real_codes.mean(0)).mean()
        return root_mmd(real_codes, fake_codes, PAPER_BANDWIDTHS) - PAPER_SIGN_WEIGHT * wrong_sign
