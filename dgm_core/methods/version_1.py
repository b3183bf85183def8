"""The methods as they were in version 1 of the model file, whose models and runs keep to them.

There `ncsn` and `ddpm` both keep the EDM loss and the noise levels of `denoising.py`.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor

from dgm_core.methods.base import Draw, Losses, Method
from dgm_core.methods.ddpm import Ddpm, DdpmSettings
from dgm_core.methods.denoising import Denoising
from dgm_core.methods.diffusion import Diffusion
from dgm_core.methods.ncsn import Ncsn, NcsnSettings
from dgm_core.settings import override

LATER_AIDS = {"whiten": False, "smoothing": False, "layer_norm": False}


class _Edm(Diffusion[Any]):
    @classmethod
    def ignored_settings(cls, on_images: bool) -> set[str]:
        return super().ignored_settings(on_images) | {"latent_size", "schedule", "sigmas"}

    def losses(self, draw: Draw, progress: float) -> Losses:
        return Denoising.losses(self, draw, progress)

    def falling_sigmas(self) -> Tensor:
        return Denoising.falling_sigmas(self)

    def precision(self, sigma: Tensor) -> Tensor:
        return sigma**-2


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
