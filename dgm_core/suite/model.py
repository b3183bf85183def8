"""A trained method, working in its data's own units, and its file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgm_core.data.scaling import Scaling
from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.io.model_file import ModelFormat
from dgm_core.io.progress import track
from dgm_core.methods import METHODS, Method
from dgm_core.methods.autoencoder import Autoencoder
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.settings import override
from dgm_core.training.run import MODEL_FILE

FORMAT = ModelFormat("dgm", 1, "a model from dgm train")
MAX_SAMPLE_VALUES = 2**29
ROWS_AT_ONCE, IMAGES_AT_ONCE = 4096, 64


@dataclass(frozen=True)
class Model:
    """A trained method. On any device, it takes and gives CPU tensors in the data's units."""

    method: Method[Any]
    scaling: Scaling
    columns: tuple[str, ...] | None
    double: bool
    """Whether the data was float64, as samples then are."""
    backend: Backend = "auto"
    """In force whenever the model runs."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        return self.method.shape if self.method.on_images else (len(self.scaling.scale),)

    @property
    def device(self) -> torch.device:
        return self.method.resolution.device

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Samples [count, *shape]. Without `seed`, they come from torch's random state."""
        most = MAX_SAMPLE_VALUES // torch.Size(self.shape).numel()
        if not 1 <= count <= most:
            raise InputError(f"one call makes 1 to {most:,} of these samples, not {count:,}")
        starts = range(0, count, self._batch_size)
        sizes = (
            min(self._batch_size, count - start) for start in track(starts, "samples", len(starts))
        )
        with seeded(seed, self.device), using_backend(self.backend):
            samples = torch.cat([self._restore(self.method.sample(size)) for size in sizes])
        if not samples.isfinite().all():
            raise InputError(
                f"the sampler of this {self.method.name} model diverges: train it with another "
                "budget or seed, or use another method"
            )
        return samples

    def encode(self, data: Any) -> Tensor:
        """Latent codes [n, latent size] of `data` [n, *shape]. Only autoencoders have them."""
        values = torch.as_tensor(data).cpu()
        if values.shape[1:] != self.shape:
            raise InputError(
                f"the model takes examples of {list(self.shape)}, not {list(values.shape[1:])}"
            )
        return self._in_batches(self._autoencoder.encode, self.scaling.standardise(values)).cpu()

    def decode(self, latents: Any) -> Tensor:
        """Examples [n, *shape] from `latents` [n, latent size]."""
        codes, size = torch.as_tensor(latents).float(), self._autoencoder.latent_size
        if codes.shape[1:] != (size,):
            raise InputError(f"the latents must be [n, {size}], not {list(codes.shape)}")
        return self._restore(self._in_batches(self._autoencoder.decode, codes))

    def reconstruct(self, data: Any) -> Tensor:
        """`data` [n, *shape], encoded and decoded again."""
        return self.decode(self.encode(data))

    def manifold(self, side: int = 16) -> Tensor:
        """The decoder on a grid of the prior's quantiles, row by row: [side², *shape].

        The grid spans the two latent axes that move the output most, and the others are zero.
        """
        size = self._autoencoder.latent_size
        moves = self.decode(torch.eye(size)) - self.decode(-torch.eye(size))
        axes = moves.flatten(1).norm(dim=1).argsort(descending=True)[:2]
        quantiles = torch.special.ndtri((torch.arange(side) + 0.5) / side)
        latents = torch.zeros(side**2, size)
        latents[:, axes] = torch.cartesian_prod(quantiles, quantiles)[:, : len(axes)]
        return self.decode(latents)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `load` reads."""
        tensors = {f"method.{name}": value for name, value in self.method.state_dict().items()}
        description = {
            "method": self.method.name,
            "settings": asdict(self.method.settings),
            "shape": self.method.shape,
            "columns": self.columns,
            "double": self.double,
        }
        FORMAT.write(Path(path), tensors | asdict(self.scaling), description)

    @property
    def _batch_size(self) -> int:
        return IMAGES_AT_ONCE if self.method.on_images else ROWS_AT_ONCE

    @property
    def _autoencoder(self) -> Autoencoder[Any]:
        if not isinstance(self.method, Autoencoder):
            raise InputError(f"{self.method.name} is not an autoencoder, as vae and wae are")
        return self.method

    @torch.no_grad()
    def _in_batches(self, network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        batches = inputs.split(self._batch_size)
        with using_backend(self.backend):
            return torch.cat([network(rows.to(self.device)) for rows in batches])

    def _restore(self, standard: Tensor) -> Tensor:
        values = self.scaling.restore(standard.cpu())
        return values.to(torch.float64 if self.double else torch.float32).contiguous()


def load(
    path: str | PathLike[str], device: str | torch.device = "cpu", backend: Backend = "auto"
) -> Model:
    """The model in a model file or a run's folder, which will run on `device` and `backend`."""
    file, target = Path(path), resolve_device(device)
    file = file / MODEL_FILE if file.is_dir() else file

    def build(description: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
        if (name := description["method"]) not in METHODS:
            raise InputError(f"{file} needs the method {name!r}: import its file, or use --plugin")
        kind, columns = METHODS[name], description["columns"]
        settings = override(kind.for_tables, description["settings"])
        shape = tuple(description["shape"])
        method = kind.class_for(shape)(shape, settings)
        scaling = Scaling(tensors.pop("offset"), tensors.pop("scale"))
        method.load_state_dict({key.removeprefix("method."): t for key, t in tensors.items()})
        method.requires_grad_(False).eval().to(target)
        return Model(method, scaling, columns and tuple(columns), description["double"], backend)

    return FORMAT.read(file, build)
