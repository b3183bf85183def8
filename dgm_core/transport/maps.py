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
from dgm_core.ops import Backend
from dgm_core.randomness import seeded
from dgm_core.training import MODEL_FILE
from dgm_core.transport.density import Frame
from dgm_core.transport.flow import Flow
from dgm_core.transport.svgd import Coded, ResidualMlp, ResidualUNet

FORMAT = ModelFormat("dgm-transport", 1, "a transport map")
MAX_SAMPLE_VALUES, VALUES_AT_ONCE = 2**29, 2**18
FEW_DIMENSIONS = 12

Kind = Literal["gaussian", "mixture", "flow", "svgd"]
FieldShape = tuple[int, int] | None


def new_generator(kind: Kind, dim: int, field_shape: FieldShape, backend: Backend) -> nn.Module:
    if kind == "svgd":
        if field_shape:
            return ResidualUNet(field_shape, backend)
        return Coded(dim, 128, 768) if dim <= FEW_DIMENSIONS else ResidualMlp(dim)
    if kind == "flow":
        return Flow(dim, field_shape, backend)
    return {"mixture": GaussianMixture, "gaussian": nn.Identity}[kind](dim)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class TransportMap:
    """Noise goes through the generator and then through an affine frame."""

    method: Kind
    generator: nn.Module
    frame: Frame
    field_shape: FieldShape = None
    own_generator: bool = False

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Independent samples [count, dim], on the CPU."""
        dim, device = len(self.frame.mean), self.frame.mean.device
        if not 1 <= count <= MAX_SAMPLE_VALUES // dim:
            raise InputError(
                f"one call makes 1 to {MAX_SAMPLE_VALUES // dim:,} samples, not {count:,}"
            )
        step, parts = max(1, VALUES_AT_ONCE // dim), []
        with seeded(seed, device, "map"):
            for size in (min(step, count - start) for start in range(0, count, step)):
                source = size if self.method == "mixture" else torch.randn(size, dim, device=device)
                parts.append(self.frame(self.generator(source)).cpu())
        return torch.cat(parts)

    def save(self, path: str | PathLike[str]) -> None:
        tensors = nn.ModuleDict({"generator": self.generator, "frame": self.frame}).state_dict()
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
        """A file holds no code, so a map with your own `generator` needs a like one to fill."""
        target, file = resolve_device(device), Path(path)

        def build(description: dict[str, Any], tensors: dict[str, Tensor]) -> TransportMap:
            kind, own = description["method"], description["own_generator"]
            if own != (generator is not None):
                raise InputError(f"{path} {'needs your' if own else 'takes no'} generator=")
            frame = Frame(tensors.pop("frame.mean"), tensors.pop("frame.root"))
            shape = description["field_shape"] and tuple(description["field_shape"])
            network = (
                new_generator(kind, len(frame.mean), shape, backend)
                if generator is None
                else generator
            )
            nn.ModuleDict({"generator": network}).load_state_dict(tensors)
            return cls(kind, network.eval().to(target), frame.to(target), shape, own)

        return FORMAT.read(file / MODEL_FILE if file.is_dir() else file, build)
