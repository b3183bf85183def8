"""What the autoencoders share."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from dgm_core import networks
from dgm_core.methods.base import Draw, Method, Settings
from dgm_core.networks.mixture import GaussianMixture
from dgm_core.settings import Size

CODES_TO_FIT = 6000


@dataclass(frozen=True)
class AutoencoderSettings(Settings):
    """The size of the latent space, and where samples start in it."""

    latent_size: Size = 32
    """A table with fewer columns gets that many."""
    latents: Literal["fitted", "prior"] = "fitted"
    """Where samples start: a Gaussian mixture fitted to the data's codes, or N(0, I).

    The codes never quite fill the prior, and the gaps decode to points between the modes
    (Ghosh et al., 2020).
    """


class Autoencoder[E: AutoencoderSettings](Method[E]):
    """An encoder and a decoder, which train as `networks`. A subclass gives `losses`."""

    outputs_per_latent: ClassVar[int] = 1
    """Of the encoder."""

    @classmethod
    def whitens(cls, settings: E, size: int) -> bool:
        """Not behind a bottleneck, which should keep the directions that vary most."""
        return settings.whiten and settings.latent_size >= size

    @property
    def latent_size(self) -> int:
        size = self.settings.latent_size
        return size if self.on_images else min(size, self.shape[0])

    @property
    def decoded_shape(self) -> tuple[int, ...]:
        """Of the decoder's output, which may have more than the example along its first axis."""
        return self.shape

    def build(self) -> None:
        size, width = self.latent_size, self.settings.width
        encoder = networks.encoder(self.shape, self.outputs_per_latent * size, width)
        decoder = networks.decoder(size, self.decoded_shape, width)
        self.networks = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        self.codes = GaussianMixture(size)

    def encode(self, data: Tensor) -> Tensor:
        """Codes [n, latent size] of `data` [n, *shape]. For a VAE, the posterior's means."""
        codes: Tensor = self.networks["encoder"](data)[:, : self.latent_size]
        return codes

    def decode(self, latents: Tensor) -> Tensor:
        """Data [n, *shape] from `latents` [n, latent size]."""
        data: Tensor = self.networks["decoder"](latents)[:, : self.shape[0]]
        return data

    def training_codes(self, data: Tensor) -> Tensor:
        """What the decoder is given in training."""
        return self.encode(data)

    def calibrate(self, draw: Draw) -> None:
        if self.settings.latents == "prior":
            return
        batches = -(-CODES_TO_FIT // self.settings.batch_size)
        self.codes.fit(torch.cat([self.training_codes(draw()) for _ in range(batches)]))

    def latents(self, count: int) -> Tensor:
        """Codes [count, latent size] to decode into samples."""
        fitted = self.settings.latents == "fitted"
        return self.codes.forward(count) if fitted else self.noise(count, self.latent_size)

    def sample(self, count: int) -> Tensor:
        return self.decode(self.latents(count))
