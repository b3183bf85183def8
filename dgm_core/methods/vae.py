"""Variational autoencoder (Kingma and Welling, 2014).

    ELBO  =  E_q(z|x) log p(x|z) − KL(q(z|x) ‖ N(0, I))  =  log p(x) − KL(q(z|x) ‖ p(z|x))

Both q and p are diagonal Gaussians, and p's variance is fixed: a learned one grows to cover a
mode that the mean has missed, and then never finds it. Samples of a table include p's noise.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.methods.autoencoder import Autoencoder, AutoencoderSettings
from dgm_core.methods.base import Draw, Losses
from dgm_core.settings import Positive

Gaussian = tuple[Tensor, Tensor]
"""Mean and log standard deviation."""


@dataclass(frozen=True)
class VaeSettings(AutoencoderSettings):
    """An autoencoder's settings, and the decoder's noise."""

    pixel_deviation: Positive = 0.5
    """p's, for images in [-1, 1]. The larger it is, the more the codes overlap, and blur."""


def elbo(data: Tensor, posterior: Gaussian, likelihood: Gaussian) -> Tensor:
    """The ELBO [n] of `data` [n, ...]. `likelihood` is the decoder at a draw from `posterior`."""
    (mean, log_sd), (centre, log_spread) = posterior, likelihood
    errors = (data - centre) * (-log_spread).exp()
    log_likelihood = -(errors.square() / 2 + log_spread + math.log(2 * math.pi) / 2)
    kl = (mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd
    return log_likelihood.flatten(1).sum(1) - kl.sum(1)


class Vae(Autoencoder[VaeSettings], name="vae"):
    """An autoencoder whose encoder gives a mean and a log deviation for each latent."""

    for_tables = VaeSettings(steps=4000, learning_rate=4e-3, width=64)
    for_images = VaeSettings(steps=6_000, batch_size=64, width=16, latent_size=12)
    outputs_per_latent = 2

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return set() if on_images else {"pixel_deviation"}

    def losses(self, draw: Draw, progress: float) -> Losses:
        data = draw()
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        decoded = self.decode(mean + log_sd.exp() * torch.randn_like(mean))
        yield "networks", -elbo(data, (mean, log_sd), (decoded, self.deviation.log())).mean()

    @property
    def deviation(self) -> Tensor:
        """The standard deviation of p(x|z)."""
        if self.on_images:
            return self.resolution.new_full((), self.settings.pixel_deviation)
        return self.resolution

    def training_codes(self, data: Tensor) -> Tensor:
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        return torch.normal(mean, log_sd.exp())

    def sample(self, count: int) -> Tensor:
        means = super().sample(count)
        return means if self.on_images else means + self.deviation * torch.randn_like(means)
