"""A trained transport map, and its file."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.io.model_file import ModelFormat
from dgm_core.networks.mixture import GaussianMixture
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import MODEL_FILE
from dgm_core.transport.density import AffineMap
from dgm_core.transport.flow import Flow
from dgm_core.transport.svgd import DiscreteLatentGenerator, ResidualMlp, ResidualUNet

FORMAT = ModelFormat("dgm-transport", 1, "a transport map")
MAX_SAMPLE_VALUES, VALUES_AT_ONCE = 2**29, 2**18
FEW_DIMENSIONS = 12

Kind = Literal["gaussian", "mixture", "flow", "svgd"]
FieldShape = tuple[int, int] | None


def new_generator(kind: Kind, dim: int, field_shape: FieldShape) -> nn.Module:
    """An untrained network for a map of this `kind` in `dim` dimensions."""
    if kind == "svgd":
        if field_shape:
            return ResidualUNet(field_shape)
        return DiscreteLatentGenerator(dim, 128, 768) if dim <= FEW_DIMENSIONS else ResidualMlp(dim)
    if kind == "flow":
        return Flow(dim, field_shape)
    return GaussianMixture(dim) if kind == "mixture" else nn.Identity()


@dataclass(frozen=True)
class TransportMap:
    """A sampler. Noise goes through `generator`, and then through `affine`."""

    method: Kind
    generator: nn.Module
    affine: AffineMap
    field_shape: FieldShape = None
    own_generator: bool = False
    backend: Backend = "auto"
    """In force whenever the map samples."""

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Independent samples [count, dim], on the CPU."""
        dim, device = len(self.affine.mean), self.affine.mean.device
        if not 1 <= count <= MAX_SAMPLE_VALUES // dim:
            raise InputError(
                f"one call makes 1 to {MAX_SAMPLE_VALUES // dim:,} samples, not {count:,}"
            )
        step, parts = max(1, VALUES_AT_ONCE // dim), []
        with seeded(seed, device, "map"), using_backend(self.backend):
            for size in (min(step, count - start) for start in range(0, count, step)):
                source = size if self.method == "mixture" else torch.randn(size, dim, device=device)
                parts.append(self.affine(self.generator(source)).cpu())
        return torch.cat(parts)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `load` reads. `affine` is stored as "frame"."""
        tensors = nn.ModuleDict({"generator": self.generator, "frame": self.affine}).state_dict()
        description = {
            name: getattr(self, name) for name in ("method", "field_shape", "own_generator")
        }
        FORMAT.write(Path(path), {name: t.clone() for name, t in tensors.items()}, description)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        generator: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
    ) -> "TransportMap":
        """The map in a file or a run's folder, which will run on `device` and `backend`.

        A file holds no code, so a map trained with your own `generator` needs a like one to fill.
        """
        target, file = resolve_device(device), Path(path)

        def build(description: dict[str, Any], tensors: dict[str, Tensor]) -> TransportMap:
            kind, own = description["method"], description["own_generator"]
            if own != (generator is not None):
                raise InputError(f"{path} {'needs your' if own else 'takes no'} generator=")
            affine = AffineMap(tensors.pop("frame.mean"), tensors.pop("frame.root"))
            shape = description["field_shape"] and tuple(description["field_shape"])
            network = (
                new_generator(kind, len(affine.mean), shape) if generator is None else generator
            )
            nn.ModuleDict({"generator": network}).load_state_dict(tensors)
            return cls(kind, network.eval().to(target), affine.to(target), shape, own, backend)

        return FORMAT.read(file / MODEL_FILE if file.is_dir() else file, build)
