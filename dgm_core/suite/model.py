"""A trained method, working in its data's own units, and its file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor

from dgm_core.data.coding import ColumnCoding, TableCoding
from dgm_core.data.columns import ColumnType, Role
from dgm_core.data.dataset import Data, read_data
from dgm_core.data.scaling import Scaling
from dgm_core.data.tables import NO_HINTS, TableHints
from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.io.model_file import ModelFormat
from dgm_core.io.progress import track
from dgm_core.methods import METHODS, Method
from dgm_core.methods.autoencoder import Autoencoder
from dgm_core.methods.version_1 import as_in_version_1, version_1_settings
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.settings import override
from dgm_core.training.run import MODEL_FILE

FORMAT = ModelFormat("dgm", 2, "a model from dgm train")
MAX_SAMPLE_VALUES = 2**29
DIVERGED = 1e9
"""In standardised units. Decoding would hide such values at the edge of the data's range."""
ROWS_AT_ONCE, IMAGES_AT_ONCE = 4096, 64


@dataclass(frozen=True)
class Model:
    """A trained method. On any device, it takes and gives CPU tensors in the data's units.

    In a tensor, a label is its place in the column's `labels`, a date is seconds since 1970, and a
    missing cell is NaN. `to_frame` gives each column its own type again.
    """

    method: Method[Any]
    scaling: Scaling | TableCoding
    columns: tuple[str, ...] | None
    double: bool
    """Whether the data was float64, as samples then are."""
    backend: Backend = "auto"
    """In force whenever the model runs."""
    types: tuple[ColumnType, ...] | None = None
    """Of a table's columns."""
    identifiers: tuple[str, ...] = ()
    """The columns that were left out."""
    smoothing: float = 0.0
    """The deviation of the noise that is added to standardised samples, against copying."""
    version: int = FORMAT.version
    """Of the model file."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        if isinstance(self.scaling, TableCoding):
            return (len(self.scaling.columns),)
        return self.method.shape if self.method.on_images else (len(self.scaling.scale),)

    @property
    def pixel_limits(self) -> tuple[float, float]:
        """The least and greatest value of images."""
        assert isinstance(self.scaling, Scaling)
        return self.scaling.limits

    @property
    def device(self) -> torch.device:
        return self.method.resolution.device

    @overload
    def sample(
        self, count: int, seed: int | None = None, *, as_frame: Literal[False] = False
    ) -> Tensor: ...

    @overload
    def sample(self, count: int, seed: int | None = None, *, as_frame: Literal[True]) -> Any: ...

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None, *, as_frame: bool = False) -> Any:
        """Samples [count, *shape], or `as_frame` a pandas data frame of them.

        Without `seed`, they come from torch's random state.
        """
        most = MAX_SAMPLE_VALUES // torch.Size(self.shape).numel()
        if not 1 <= count <= most:
            raise InputError(f"one call makes 1 to {most:,} of these samples, not {count:,}")
        starts = range(0, count, self._batch_size)
        sizes = (
            min(self._batch_size, count - start) for start in track(starts, "samples", len(starts))
        )
        with seeded(seed, self.device), using_backend(self.backend):
            samples = torch.cat([self._restore(self._draw(size)) for size in sizes])
        return self.to_frame(samples) if as_frame else samples

    def to_frame(self, rows: Tensor) -> Any:
        """`rows` [n, d] from this model as a pandas data frame, with the data's names and types."""
        return Data(rows, self.columns, self.types).to_frame()

    def read(self, data: Any, hints: TableHints = NO_HINTS) -> Tensor:
        """`data` as a tensor [n, *shape]. A frame's or file's columns and labels match by name."""
        names = self.columns or map(str, range(1, self.shape[0] + 1))
        named = zip(names, self.types or (), strict=False)
        roles: dict[str, Role] = {
            name: "category" for name, kind in named if str in map(type, kind.labels)
        }
        roles |= dict.fromkeys(self.identifiers, "identifier")
        is_array = isinstance(data, Tensor | np.ndarray)
        hints = NO_HINTS if is_array else replace(hints, roles={**roles, **hints.roles})
        loaded = read_data(data, self.shape[-1], hints).in_order_of(self.columns)
        if (shape := loaded.values.shape[1:]) != self.shape:
            raise InputError(f"the model takes examples of {list(self.shape)}, not {list(shape)}")
        if self.method.on_images:
            return loaded.values
        types = self.types or (ColumnType(),) * self.shape[0]
        if is_array and not any(kind.labels for kind in loaded.column_types):
            return loaded.values  # whose labels are numbered already
        return loaded.with_types(types).values

    def encode(self, data: Any) -> Tensor:
        """Latent codes [n, latent size] of `data`, as for `read`. Only autoencoders have them."""
        encoder = self._autoencoder.encode
        standard = self.scaling.standardise(self.read(data))
        if standard.isnan().any():
            raise InputError("a cell is missing in a column where the training data had none")
        return self._in_batches(encoder, standard).cpu()

    def decode(self, latents: Any) -> Tensor:
        """Examples [n, *shape] from `latents` [n, latent size]."""
        codes, size = read_data(latents, 0, NO_HINTS).values.float(), self._autoencoder.latent_size
        if codes.shape[1:] != (size,) or codes.isnan().any():
            raise InputError(f"the latents must be [n, {size}] numbers, not {list(codes.shape)}")
        return self._restore(self._in_batches(self._autoencoder.decode, codes))

    def reconstruct(self, data: Any) -> Tensor:
        """`data`, encoded and decoded again."""
        return self.decode(self.encode(data))

    def manifold(self, side: int = 16) -> Tensor:
        """The decoder on a grid of the prior's quantiles, row by row: [side², *shape].

        The grid spans the two latent axes that move the output most, and the others are zero.
        """
        size = self._autoencoder.latent_size
        ends = [self._in_batches(self._autoencoder.decode, s * torch.eye(size)) for s in (1, -1)]
        moves = (ends[0] - ends[1]).cpu()
        axes = moves.flatten(1).norm(dim=1).argsort(descending=True)[:2]
        quantiles = torch.special.ndtri((torch.arange(side) + 0.5) / side)
        latents = torch.zeros(side**2, size)
        latents[:, axes] = torch.cartesian_prod(quantiles, quantiles)[:, : len(axes)]
        return self.decode(latents)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `load` reads."""
        tensors = {f"method.{name}": value for name, value in self.method.state_dict().items()}
        description: dict[str, Any] = {
            "method": self.method.name,
            "settings": asdict(self.method.settings),
            "shape": self.method.shape,
            "columns": self.columns,
            "double": self.double,
        }
        if isinstance(self.scaling, TableCoding):
            description["types"] = list(map(asdict, self.types or ()))
            description["coding"] = list(map(asdict, self.scaling.columns))
            description["identifiers"] = self.identifiers
            description["smoothing"] = self.smoothing
            if self.scaling.whitening is not None:
                tensors["whitening"] = self.scaling.whitening
        else:
            tensors |= asdict(self.scaling)
        replace(FORMAT, version=self.version).write(Path(path), tensors, description)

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

    def _draw(self, count: int) -> Tensor:
        standard = self.method.sample(count)
        if not (standard.abs() < DIVERGED).all():
            raise InputError(
                f"the sampler of this {self.method.name} model diverges: train it with another "
                "budget or seed, or use another method"
            )
        return (
            standard + self.smoothing * torch.randn_like(standard) if self.smoothing else standard
        )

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
        kind, shape, stored = METHODS[name], tuple(description["shape"]), description["settings"]
        if (version := description["format_version"]) == 1:
            kind = as_in_version_1(kind)
            settings = version_1_settings(kind, len(shape) > 1, stored)
        else:
            settings = override(kind.for_tables, stored)
        method, scaling = kind.class_for(shape)(shape, settings), _scaling(description, tensors)
        method.load_state_dict({key.removeprefix("method."): t for key, t in tensors.items()})
        method.requires_grad_(False).eval().to(target)
        types = [own | {"labels": tuple(own["labels"])} for own in description.get("types", ())]
        return Model(
            method,
            scaling,
            tuple(description["columns"] or ()) or None,
            description["double"],
            backend,
            tuple(ColumnType(**own) for own in types) or None,
            tuple(description.get("identifiers", ())),
            description.get("smoothing", 0.0),
            version,
        )

    return FORMAT.read(file, build)


def _scaling(description: dict[str, Any], tensors: dict[str, Tensor]) -> Scaling | TableCoding:
    """A file's scaling, whose tensors are taken out of `tensors`."""
    if "coding" not in description:
        return Scaling(tensors.pop("offset"), tensors.pop("scale"))
    columns = tuple(map(ColumnCoding.from_json, description["coding"]))
    return TableCoding(columns, tensors.pop("whitening", None))
