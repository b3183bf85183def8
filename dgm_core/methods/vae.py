"""Variational autoencoder (Kingma and Welling, 2014).

    ELBO  =  E_q(z|x) log p(x|z) − KL(q(z|x) ‖ N(0, I))  =  log p(x) − KL(q(z|x) ‖ p(z|x))

q is a diagonal Gaussian. In the paper, p is a Gaussian with a learned variance for rows, and
Bernoulli for pixels. Samples of a table include p's noise.

Aids: latents from a fitted mixture, and a Gaussian p of fixed variance. A learned one grows to
cover a mode that the mean has missed, and then never finds it.
"""

import math
from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.methods.autoencoder import Autoencoder, AutoencoderSettings
from dgm_core.methods.base import Draw, Losses
from dgm_core.settings import Weight

LEAST_LOG_DEVIATION = -7.0

Gaussian = tuple[Tensor, Tensor]
"""Mean and log standard deviation."""


@dataclass(frozen=True)
class VaeSettings(AutoencoderSettings):
    """An autoencoder's settings, and the decoder's noise."""

    pixel_deviation: Weight = 0.5
    """p's, for images in [-1, 1], or 0 for a Bernoulli p. A larger one blurs more."""


def elbo(data: Tensor, posterior: Gaussian, likelihood: Gaussian) -> Tensor:
    """The ELBO [n] of `data` [n, ...]. `likelihood` is the decoder at a draw from `posterior`."""
    centre, log_spread = likelihood
    errors = (data - centre) * (-log_spread).exp()
    log_likelihood = -(errors.square() / 2 + log_spread + math.log(2 * math.pi) / 2)
    return log_likelihood.flatten(1).sum(1) - _kl_from_prior(*posterior)


def _kl_from_prior(mean: Tensor, log_sd: Tensor) -> Tensor:
    return ((mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd).sum(1)


class Vae(Autoencoder[VaeSettings], name="vae"):
    """An autoencoder whose encoder gives a mean and a log deviation for each latent."""

    for_tables = VaeSettings(steps=4000, learning_rate=4e-3, width=64)
    for_images = VaeSettings(steps=6_000, batch_size=64, width=16, latent_size=12)
    as_published = MappingProxyType(
        {"latents": "prior", "pixel_deviation": 0.0, "learning_rate": 1e-3}
    )
    outputs_per_latent = 2

    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return super().ignored_settings(on_images) | (set() if on_images else {"pixel_deviation"})

    @property
    def decoded_shape(self) -> tuple[int, ...]:
        return self.shape if self.on_images or self.aided else (2 * self.shape[0],)

    def losses(self, draw: Draw, progress: float) -> Losses:
        data = draw()
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        latents = mean + log_sd.exp() * torch.randn_like(mean)
        if self.on_images and not self.settings.pixel_deviation:
            chances = (self.decode(latents) + 1) / 2
            cost = F.binary_cross_entropy(chances, (data.clamp(-1, 1) + 1) / 2, reduction="sum")
            yield "networks", cost / len(data) + _kl_from_prior(mean, log_sd).mean()
        else:
            yield "networks", -elbo(data, (mean, log_sd), self.likelihood(latents)).mean()

    def likelihood(self, latents: Tensor) -> Gaussian:
        """A Gaussian p(x|z) at `latents` [n, latent size]."""
        decoded = self.networks["decoder"](latents)
        if self.on_images:
            return decoded, decoded.new_full((), math.log(self.settings.pixel_deviation))
        if self.aided:
            return decoded, self.resolution.log()
        mean, log_sd = decoded.chunk(2, 1)
        return mean, log_sd.clamp(min=LEAST_LOG_DEVIATION)

    def training_codes(self, data: Tensor) -> Tensor:
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        return torch.normal(mean, log_sd.exp())

    def sample(self, count: int) -> Tensor:
        if self.on_images:
            return super().sample(count)
        mean, log_sd = self.likelihood(self.latents(count))
        return mean + log_sd.exp() * torch.randn_like(mean)
