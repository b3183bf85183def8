"""Parameters' number, names and bounds. Maps are fitted in unbounded coordinates."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint
from torch.nn import functional as F

from dgm_core.errors import InputError

Support = Constraint | Sequence[Constraint] | Mapping[Any, Constraint] | None
MAX_DIM = 10_000
INTERVALS = (
    type(constraints.real),
    constraints.greater_than,
    constraints.greater_than_eq,
    constraints.less_than,
    constraints.interval,
    constraints.half_open_interval,
)


def checked_dim(dim: Any) -> int:
    """`dim`, if it is a number of parameters that a map can have."""
    if not isinstance(dim, Integral) or not 1 <= int(dim) <= MAX_DIM:
        raise InputError(f"dim must be a whole number from 1 to {MAX_DIM:,}, not {dim!r}")
    return int(dim)


def labels_of(names: tuple[str, ...] | None, dim: int) -> tuple[str, ...]:
    """`names`, or else x[0], x[1] and so on."""
    return names or tuple(f"x[{index}]" for index in range(dim))


def checked_names(names: Iterable[str] | None, dim: int) -> tuple[str, ...] | None:
    """`names` as a tuple, if they are `dim` different strings."""
    if names is None:
        return None
    given = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else ()
    if not all(isinstance(name, str) for name in given) or not len(given) == len({*given}) == dim:
        raise InputError(f"names must be a list of {dim} different strings")
    return given


@dataclass(frozen=True)
class Bounds:
    """The limits of the bounded coordinates. One limit is met by exp, and two by a sigmoid."""

    columns: tuple[int, ...] = ()
    lower: tuple[float | None, ...] = ()
    upper: tuple[float | None, ...] = ()

    @classmethod
    def of(cls, support: Support, dim: int, names: tuple[str, ...] | None = None) -> "Bounds":
        """From one constraint for all coordinates, one for each, or some by index or name."""
        limits = torch.tensor([[-math.inf], [math.inf]], dtype=torch.float64).repeat(1, dim)
        for columns, constraint in _by_columns(support, dim, names or ()):
            while isinstance(constraint, constraints.independent):
                constraint = constraint.base_constraint
            if not isinstance(constraint, INTERVALS):
                raise InputError(
                    "support takes real, positive, greater_than, less_than and interval from "
                    f"torch.distributions.constraints, not {constraint!r}"
                )
            for row, side in zip(limits, ("lower_bound", "upper_bound"), strict=True):
                limit = torch.as_tensor(getattr(constraint, side, row[columns]), dtype=row.dtype)
                if limit.numel() not in (1, len(row[columns])):
                    raise InputError(f"the support's {side} has {limit.numel()} values")
                row[columns] = limit.detach().cpu().flatten()
        if not (limits[0] < limits[1]).all():
            raise InputError("each lower bound in support must be under its upper bound")
        bounded = limits.isfinite().any(0).nonzero()[:, 0]
        lower, upper = (
            tuple(limit if math.isfinite(limit) else None for limit in row)
            for row in limits[:, bounded].tolist()
        )
        return cls(tuple(bounded.tolist()), lower, upper)

    @cached_property
    def _limits(self) -> Tensor:
        sides = ((self.lower, -math.inf), (self.upper, math.inf))
        rows = [[far if limit is None else limit for limit in side] for side, far in sides]
        return torch.tensor(rows, dtype=torch.float64)

    def _parts(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The columns, which have two limits, and x = origin + reach · (exp or sigmoid)(y)."""
        lower, upper = self._limits.to(like)
        both, below = lower.isfinite() & upper.isfinite(), lower.isfinite()
        reach = (upper - lower).where(both, 2 * below.to(like) - 1)
        columns = torch.tensor(self.columns, device=like.device)
        return columns, both, lower.where(below, upper), reach

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """Points [n, dim] strictly inside the bounds, and the log Jacobian [n], from `free`."""
        if not self.columns:
            return free, free.new_zeros(len(free))
        columns, both, origin, reach = self._parts(free)
        chosen = free[:, columns]
        log_share = F.logsigmoid(chosen).where(both, chosen)
        log_slope = log_share + F.logsigmoid(-chosen).where(both, 0) + reach.abs().log()
        (lower, upper), tiny = self._limits.to(free), torch.finfo(free.dtype).tiny
        inside = (origin + reach * log_share.exp()).clamp(
            (lower.nextafter(upper) + tiny).where(lower.isfinite(), lower),
            (upper.nextafter(lower) - tiny).where(upper.isfinite(), upper),
        )
        return free.index_copy(1, columns, inside), log_slope.sum(1)

    def unconstrain(self, points: Tensor) -> Tensor:
        """The inverse of `constrain`. It is not finite outside the bounds."""
        if not self.columns:
            return points
        columns, both, origin, reach = self._parts(points)
        chosen, upper = points[:, columns], self._limits[1].to(points)
        rest = ((upper.nan_to_num(posinf=0) - chosen) / reach).where(both, 1)
        return points.index_copy(1, columns, ((chosen - origin) / reach).log() - rest.log())


def _by_columns(support: Any, dim: int, names: tuple[str, ...]) -> list[tuple[slice, Any]]:
    if support is None:
        return []
    if isinstance(support, Mapping):
        indices = {key: names.index(key) if key in names else key for key in support}
        for key, index in indices.items():
            if not isinstance(index, int) or not 0 <= index < dim:
                raise InputError(f"support has {key!r}, which is no name or index of a parameter")
        return [(slice(index, index + 1), support[key]) for key, index in indices.items()]
    if not isinstance(support, list | tuple):
        return [(slice(dim), support)]
    if len(support) != dim:
        raise InputError(f"support needs {dim} constraints, one for each, not {len(support)}")
    return [(slice(index, index + 1), each) for index, each in enumerate(support)]
