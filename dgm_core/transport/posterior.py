"""A user's density, prior and bounds, tried once and put in the form that the methods take."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal

from dgm_core.errors import InputError
from dgm_core.transport.density import (
    REFUSALS,
    AffineMap,
    LogDensity,
    Target,
    checked_values,
    guarded,
    place_of,
)
from dgm_core.transport.support import Bounds

SEARCH_DEVIATION, BOUNDED_SEARCH_DEVIATION = 10.0, 3.0


@dataclass(frozen=True)
class Posterior:
    """What a map is fitted to, in unbounded coordinates."""

    target: Target
    """Whitened by the prior, if there is one."""
    region: AffineMap
    """The Gaussian from which modes are sought: the prior, or a broad one."""
    has_prior: bool
    bounds: Bounds

    @classmethod
    def of(
        cls, log_density: LogDensity, dim: int, prior: Any, bounds: Bounds, device: torch.device
    ) -> "Posterior":
        """In float32, unless the prior or the density's own values are float64."""
        if not callable(log_density):
            raise InputError("log_density must be a function from [n, dim] to [n]")
        frame = AffineMap.of_prior(Normal(0.0, 1.0) if prior is None else prior, dim).to(device)
        bounded = list(bounds.columns)  # the prior says nothing of their unbounded forms
        frame.mean[bounded], frame.root[bounded], frame.root[:, bounded] = 0, 0, 0
        frame.root[bounded, bounded] = 1
        centre = frame.mean.expand(3, dim)
        frame.to(_working_type(log_density, centre, bounds))
        start = bounds.constrain(centre.to(frame.mean))[0]
        widths = torch.full_like(frame.mean, SEARCH_DEVIATION if prior is None else 1)
        widths[bounded] = BOUNDED_SEARCH_DEVIATION
        safe = guarded(log_density)

        def unbounded(free: Tensor) -> Tensor:
            points, log_jacobian = bounds.constrain(free)
            values = safe(points)
            return values + log_jacobian.to(values.device)

        target = Target(unbounded if bounded else safe, frame, _has_gradient(log_density, start))
        return cls(target, AffineMap(frame.mean, frame.root * widths), prior is not None, bounds)

    def seen_through(self, affine: AffineMap) -> Target:
        """The density at affine(y), as a function of y."""
        like = self.region.root
        frame = AffineMap(affine.mean.to(like), affine.root.to(like))
        return Target(self.target.log_density, frame, self.target.differentiable)


def _working_type(log_density: LogDensity, centre: Tensor, bounds: Bounds) -> torch.dtype:
    def type_of_values(dtype: torch.dtype) -> torch.dtype:
        points = bounds.constrain(centre.to(dtype).clone())[0]
        where = f"at {place_of(points[0])}"
        advice = "give support= for a bounded parameter"
        try:
            values = log_density(points)
        except REFUSALS as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"log_density fails {where} ({cause}): {advice}") from error
        if not (checked_values(values, points) < math.inf).all():
            raise InputError(f"log_density returned NaN or +inf {where}: {advice}")
        return values.dtype

    dtype = centre.dtype
    try:
        precise = type_of_values(dtype) == torch.float64
    except RuntimeError:  # a matrix product refuses mixed types
        dtype = torch.float32 if dtype == torch.float64 else torch.float64
        try:
            precise = type_of_values(dtype) == dtype == torch.float64
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"log_density fails on {list(centre.shape)}: {cause}") from error
    with suppress(RuntimeError):
        if precise:
            type_of_values(torch.float64)
            return torch.float64
    return dtype


@torch.enable_grad()
def _has_gradient(log_density: LogDensity, points: Tensor) -> bool:
    points = points.clone().requires_grad_()
    try:
        torch.autograd.grad(log_density(points).sum(), points)
    except RuntimeError:  # it left torch, or never read its input
        return False
    return True
