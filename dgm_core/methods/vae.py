"""Variational autoencoder (Kingma and Welling, 2014).

    ELBO  =  E_q(z|x) log p(x|z) − KL(q(z|x) ‖ N(0, I))  =  log p(x) − KL(q(z|x) ‖ p(z|x))

Both q and p are diagonal Gaussians. For tables the decoder predicts its variance, and samples
include that noise. For images the variance is fixed, and samples are the decoder's mean.
"""

import math

import torch
from torch import Tensor, nn

from dgm_core import networks
from dgm_core.methods.autoencoder import Autoencoder, AutoencoderSettings
from dgm_core.methods.base import Draw, Losses

PIXEL_DEVIATION = 0.5
Gaussian = tuple[Tensor, Tensor]
"""Mean and log standard deviation."""


def elbo(data: Tensor, posterior: Gaussian, likelihood: Gaussian, kl_weight: float = 1.0) -> Tensor:
    """For each example. `likelihood` is the decoder at a draw from `posterior`."""
    (mean, log_sd), (centre, log_spread) = posterior, likelihood
    errors = (data - centre) * (-log_spread).exp()
    log_likelihood = -(errors.square() / 2 + log_spread + math.log(2 * math.pi) / 2)
    kl = (mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd
    return log_likelihood.flatten(1).sum(1) - kl_weight * kl.sum(1)


class Vae(Autoencoder[AutoencoderSettings], name="vae"):
    for_tables = AutoencoderSettings(steps=4000, learning_rate=4e-3, width=64)
    for_images = AutoencoderSettings(steps=3000, batch_size=64, width=24, latent_size=12)

    def build(self) -> None:
        super().build()
        width, shape = self.settings.width, self.shape
        outputs = shape if self.on_images else (2 * shape[0],)
        self.networks = nn.ModuleDict(
            {
                "encoder": networks.encoder(shape, 2 * self.latent_size, width),
                "decoder": networks.decoder(self.latent_size, outputs, width),
            }
        )

    def losses(self, draw: Draw, progress: float) -> Losses:
        data = draw()
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        likelihood = self.likelihood(mean + log_sd.exp() * torch.randn_like(mean))
        warmed = min(1.0, 0.1 + 5 * progress)  # or the decoder learns to ignore z
        yield "networks", -elbo(data, (mean, log_sd), likelihood, warmed).mean()

    def likelihood(self, latents: Tensor) -> Gaussian:
        decoded = self.networks["decoder"](latents)
        if self.on_images:
            return decoded, decoded.new_full((), math.log(PIXEL_DEVIATION))
        centre, spread = decoded.chunk(2, 1)
        return centre, torch.log(self.resolution / 2 + spread.sigmoid())

    def encode(self, data: Tensor) -> Tensor:
        mean: Tensor = self.networks["encoder"](data)[:, : self.latent_size]
        return mean

    def training_codes(self, data: Tensor) -> Tensor:
        mean, log_sd = self.networks["encoder"](data).chunk(2, 1)
        return torch.normal(mean, log_sd.exp())

    def decode(self, latents: Tensor) -> Tensor:
        return self.likelihood(latents)[0]

    def sample(self, count: int) -> Tensor:
        centre, log_spread = self.likelihood(self.latents(count))
        return centre if self.on_images else centre + log_spread.exp() * torch.randn_like(centre)
