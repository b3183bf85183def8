"""Noise conditional score network (Song and Ermon, 2019).

It trains on the EDM loss in `denoising.py`, exactly as `ddpm` does. That is the paper's loss, E σ²
‖S(x + σε, σ) + ε/σ‖², with a further weight of 1 + σ² and a continuous range of σ.

Annealed Langevin dynamics samples at each σ in turn, from large, where the modes merge and their
weights can be seen, to small. Between levels the noise is scaled down, or the chain would lag.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from torch import Tensor

from dgm_core.methods.denoising import Denoising, DenoisingSettings
from dgm_core.methods.langevin import langevin
from dgm_core.settings import Share, Size


@dataclass(frozen=True)
class NcsnSettings(DenoisingSettings):
    """The denoiser's settings, and those of annealed Langevin dynamics."""

    steps_per_level: Size = 10
    step_size: Share = 0.5
    """η, in units of σ²."""


class Ncsn(Denoising[NcsnSettings], name="ncsn"):
    """The shared denoiser, with annealed Langevin dynamics as its sampler."""

    for_tables = NcsnSettings(steps=4000, batch_size=512, learning_rate=4e-3, width=96)
    for_images = NcsnSettings(
        steps=12_000,
        batch_size=32,
        learning_rate=3e-3,
        width=24,
        levels=30,
        steps_per_level=2,
        step_size=0.3,
    )

    def score(self, points: Tensor, sigma: Tensor) -> Tensor:
        """The score at `points` [n, *shape], of the data under noise of deviation `sigma`."""
        scores: Tensor = (self.denoiser(points, sigma) - points) / sigma**2
        return scores

    def sample(self, count: int) -> Tensor:
        sigmas, settings = self.falling_sigmas(), self.settings
        points = sigmas[0] * self.noise(count, *self.shape)
        for sigma, following in pairwise(sigmas):
            score, step = partial(self.score, sigma=sigma), settings.step_size * sigma**2
            points = langevin(score, points, step, settings.steps_per_level, precision=sigma**-2)
            points = points + (sigma - following) * sigma * score(points)
        denoised: Tensor = self.denoiser(points, sigmas[-1])
        return denoised
