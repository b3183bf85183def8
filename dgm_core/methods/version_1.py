"""The methods as they were in version 1 of the model file, whose models and runs keep to them.

There `ncsn` and `ddpm` both train on EDM's loss (Karras et al., 2022), with log σ uniform for
tables and triangular for images, and sample through geometric levels:

    min of  E (1 + 1/σ²) ‖D(x + σε, σ) − x‖²
"""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from dgm_core.methods.base import Method
from dgm_core.methods.ddpm import Ddpm, DdpmSettings
from dgm_core.methods.denoising import Denoising
from dgm_core.methods.ncsn import Ncsn, NcsnSettings
from dgm_core.settings import override

LARGEST_SIGMA, SMALLEST_FOR_IMAGES = 20.0, 0.08
LATER_AIDS = {"whiten": False, "smoothing": False, "layer_norm": False}


class _Edm(Denoising[Any]):
    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return super().ignored_settings(on_images) | {"latent_size", "schedule", "sigmas"}

    def sigma(self, time: Tensor) -> Tensor:
        least = math.log(SMALLEST_FOR_IMAGES) if self.on_images else torch.log(self.resolution / 2)
        return torch.exp(least * (1 - time) + math.log(LARGEST_SIGMA) * time)

    def falling_sigmas(self) -> Tensor:
        return self.sigma(torch.linspace(1, 0, self.settings.levels, device=self.resolution.device))

    def precision(self, sigma: Tensor) -> Tensor:
        return sigma**-2

    def loss(self, points: Tensor) -> Tensor:
        times = torch.rand(2, len(points), *[1] * len(self.shape), device=points.device)
        sigma = self.sigma(times.mean(0) if self.on_images else times[0])
        error: Tensor = self.denoiser(points + sigma * torch.randn_like(points), sigma) - points
        return ((1 + sigma**-2) * error.square()).mean()


_ON_PIXELS: dict[str, Any] = {
    "batch_size": 32,
    "learning_rate": 3e-3,
    "width": 24,
    "latent_size": 0,
}


class _EdmDdpm(_Edm, Ddpm):
    for_tables = DdpmSettings(steps=4000, batch_size=512, learning_rate=4e-3, width=96, levels=100)
    for_images = DdpmSettings(steps=12_000, levels=40, eta=1.0, **_ON_PIXELS)


class _EdmNcsn(_Edm, Ncsn):
    for_tables = NcsnSettings(steps=4000, batch_size=512, learning_rate=4e-3, width=96)
    for_images = NcsnSettings(12_000, levels=30, steps_per_level=2, step_size=0.3, **_ON_PIXELS)


def as_in_version_1(method: type[Method[Any]]) -> type[Method[Any]]:
    """The class that stands for `method` in such a file or run."""
    earlier: dict[type, type[Method[Any]]] = {Ddpm: _EdmDdpm, Ncsn: _EdmNcsn}
    return earlier.get(method, method)


def version_1_settings(
    method: type[Method[Any]], on_images: bool, stored: Mapping[str, Any]
) -> Any:
    """The settings of such a file or run, in which the later aids are off."""
    defaults, known = method.defaults(on_images), LATER_AIDS | dict(stored)
    return override(defaults, {f.name: known[f.name] for f in fields(defaults) if f.name in known})
