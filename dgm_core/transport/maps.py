"""A trained transport map, and its file."""

import math
from dataclasses import asdict, dataclass, field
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
from dgm_core.transport.autoregressive import Autoregressive, AutoregressiveMixture
from dgm_core.transport.checking import Diagnosis
from dgm_core.transport.density import AffineMap, standard_log_prob
from dgm_core.transport.flow import Flow
from dgm_core.transport.support import Bounds, labels_of
from dgm_core.transport.svgd import svgd_generator

FORMAT = ModelFormat("dgm-transport", 2, "a transport map")
MAX_SAMPLE_VALUES, VALUES_AT_ONCE = 2**29, 2**18

Kind = Literal["gaussian", "mixture", "flow", "svgd"]
FieldShape = tuple[int, int] | None


class UnreliableMapError(InputError):
    """A map failed its check. It is kept as `transport`, with its `diagnosis`."""

    def __init__(self, transport: "TransportMap") -> None:
        super().__init__(transport)
        self.transport = transport

    def __str__(self) -> str:
        diagnosis = self.transport.diagnosis
        assert diagnosis is not None
        text = f"the {self.transport.method} map failed its check: {'; '.join(diagnosis.faults)}"
        if diagnosis.pareto_k is None:
            return text
        return (
            f"{text} (Pareto k {diagnosis.pareto_k:.2f}, effective sample size "
            f"{diagnosis.effective_size:,.0f} of {diagnosis.samples:,})"
        )


@dataclass(frozen=True)
class TransportMap:
    """A sampler. Noise goes through `generator`, then through `affine`, then into `bounds`."""

    method: Kind
    generator: nn.Module
    affine: AffineMap
    field_shape: FieldShape = None
    own_generator: bool = False
    backend: Backend = "auto"
    """In force whenever the map samples."""
    bounds: Bounds = field(default_factory=Bounds)
    names: tuple[str, ...] | None = None
    diagnosis: Diagnosis | None = None
    """None for a map that is still training, or whose file is of version 1."""

    @property
    def dim(self) -> int:
        """The number of parameters."""
        return len(self.affine.mean)

    @property
    def labels(self) -> tuple[str, ...]:
        """The parameters' names, or else x[0], x[1] and so on."""
        return labels_of(self.names, self.dim)

    @property
    def faults(self) -> tuple[str, ...]:
        """Why the map failed its check, if it did."""
        return self.diagnosis.faults if self.diagnosis else ()

    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Independent samples [count, dim], on the CPU."""
        if not 1 <= count <= MAX_SAMPLE_VALUES // self.dim:
            raise InputError(
                f"one call makes 1 to {MAX_SAMPLE_VALUES // self.dim:,} samples, not {count:,}"
            )
        step = max(1, VALUES_AT_ONCE // self.dim)
        with seeded(seed, self.affine.mean.device, "map"):
            parts = (self.sample_whitened(min(step, count - i)) for i in range(0, count, step))
            return torch.cat([self.bounds.constrain(self.affine(y))[0].cpu() for y in parts])

    @torch.no_grad()
    def sample_whitened(self, count: int) -> Tensor:
        """The generator's own output [count, dim]."""
        step, device = max(1, VALUES_AT_ONCE // self.dim), self.affine.mean.device
        with using_backend(self.backend):
            sizes = (min(step, count - start) for start in range(0, count, step))
            if self.method == "mixture":
                return torch.cat([self.generator(size) for size in sizes])
            return torch.cat(
                [self.generator(torch.randn(n, self.dim, device=device)) for n in sizes]
            )

    def log_prob(self, points: Any) -> Tensor:
        """The map's normalised log density [...] at `points` [..., dim], on their device.

        It is −∞ outside the bounds, and differentiable in `points`. SVGD's maps have no density.
        """
        points = torch.as_tensor(points)
        if points.shape[-1:] != (self.dim,):
            raise InputError(f"the points must be [..., {self.dim}], not {list(points.shape)}")
        if points.isnan().any():
            raise InputError("the points hold NaN")
        with torch.set_grad_enabled(torch.is_grad_enabled() and points.requires_grad):
            free = self.bounds.unconstrain(points.reshape(-1, self.dim).to(self.affine.root))
            inside = free.isfinite().all(1)
            free = free.where(inside[:, None], 0)
            log_probs = self.log_prob_whitened(self.affine.invert(free)).to(free)
            log_probs = log_probs - self.affine.log_jacobian() - self.bounds.constrain(free)[1]
            log_probs = log_probs.where(inside & ~log_probs.isnan(), -math.inf)
        return log_probs.view(points.shape[:-1]).to(points.device)

    def log_prob_whitened(self, whitened: Tensor) -> Tensor:
        """The log density [n] of the generator's own output, at `whitened` [n, dim]."""
        if self.method == "svgd":
            raise InputError("a map trained by svgd has no density: use the mixture or flow method")
        generator, parts = self.generator, []
        with using_backend(self.backend):
            for rows in whitened.to(self.affine.mean.device).split(VALUES_AT_ONCE // self.dim // 4):
                if isinstance(generator, AutoregressiveMixture | Flow):
                    parts.append(generator.log_prob(rows))
                elif isinstance(generator, GaussianMixture):
                    parts.append(generator.log_density(rows.float()))
                else:
                    parts.append(standard_log_prob(rows).sum(1))
        return torch.cat(parts)

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> Any:
        """New samples as a `DataTree` for ArviZ: a variable for each name, or one vector x.

        The samples are independent, so the `chains` only give them the shape that ArviZ expects.
        """
        try:
            import arviz
        except ImportError:
            raise InputError("this needs ArviZ: install the arviz extra") from None
        if min(draws, chains) < 1:
            raise InputError("draws and chains must be at least 1")
        samples = self.sample(chains * draws, seed).view(chains, draws, -1).numpy()
        named = {name: samples[..., index] for index, name in enumerate(self.names or ())}
        found = asdict(self.diagnosis) if self.diagnosis else {}
        found["faults"] = "; ".join(found.get("faults", ()))
        data = arviz.from_dict({"posterior": named or {"x": samples}})
        data["posterior"].attrs |= {key: item for key, item in found.items() if item is not None}
        return data

    def approved(self) -> "TransportMap":
        """This map, unless it failed its check: that raises `UnreliableMapError`."""
        if self.faults:
            raise UnreliableMapError(self)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `load` reads. `affine` is stored as "frame"."""
        tensors = nn.ModuleDict({"generator": self.generator, "frame": self.affine}).state_dict()
        description = {
            name: getattr(self, name)
            for name in ("method", "field_shape", "own_generator", "names")
        }
        description["bounds"] = asdict(self.bounds)
        description["diagnosis"] = self.diagnosis and asdict(self.diagnosis)
        if isinstance(self.generator, AutoregressiveMixture):
            description["networks"] = [model.network is not None for model in self.generator.models]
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
        A map that failed its check raises `UnreliableMapError` again.
        """
        target, file = resolve_device(device), Path(path)

        def build(description: dict[str, Any], tensors: dict[str, Tensor]) -> TransportMap:
            own = description["own_generator"]
            if own != (generator is not None):
                raise InputError(f"{path} {'needs your' if own else 'takes no'} generator=")
            affine = AffineMap(tensors.pop("frame.mean"), tensors.pop("frame.root"))
            stored = _with_tuples(description)
            network = _generator(stored, len(affine.mean)) if generator is None else generator
            nn.ModuleDict({"generator": network}).load_state_dict(tensors)
            return cls(
                stored["method"],
                network.eval().to(target),
                affine.to(target),
                stored["field_shape"],
                own,
                backend,
                Bounds(**stored.get("bounds", {})),
                stored.get("names"),
                Diagnosis(**stored["diagnosis"]) if stored.get("diagnosis") else None,
            )

        return FORMAT.read(file / MODEL_FILE if file.is_dir() else file, build).approved()


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value


def _generator(description: dict[str, Any], dim: int) -> nn.Module:
    """An untrained network, of the kind that a file describes."""
    kind, networks = description["method"], description.get("networks")
    if kind in ("svgd", "flow"):
        return (Flow if kind == "flow" else svgd_generator)(dim, description["field_shape"])
    if networks:
        models = [Autoregressive(dim, with_network) for with_network in networks]
        return AutoregressiveMixture(models, torch.zeros(len(models)))
    return GaussianMixture(dim) if kind == "mixture" else nn.Identity()  # the former is version 1's
