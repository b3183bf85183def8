"""A user's log density, guarded at every call, and the affine maps that whiten it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal

from dgm_core.errors import InputError

LogDensity = Callable[[Tensor], Tensor]
MANY_DIMENSIONS = 100
"""Beyond this, a population of particles costs too much."""
ROWS_AT_ONCE, STRAY_SHARE = 512, 0.05
REFUSALS = (ValueError, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
"""What a density raises for a point at which it is not defined."""


class AffineMap(nn.Module):
    """x = mean + root · y, from y [n, d] to x [n, d], with `mean` [d] and `root` [d, d].

    y ~ N(0, I) gives a Gaussian with covariance root · rootᵀ.
    """

    mean: Tensor
    root: Tensor

    def __init__(self, mean: Tensor, root: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("root", root)

    @classmethod
    def of_prior(cls, prior: Any, dim: int) -> "AffineMap":
        """The map from N(0, I) to `prior`: a torch Gaussian, or a mean and a covariance."""
        prior = prior.base_dist if isinstance(prior, Independent) else prior
        try:
            if isinstance(prior, Normal):
                mean, root = prior.mean, prior.stddev.expand(dim).diag()
            elif isinstance(prior, tuple):
                mean, root = (
                    torch.as_tensor(prior[0]),
                    torch.linalg.cholesky(torch.as_tensor(prior[1])),
                )
            else:
                mean, root = prior.mean, prior.scale_tril
            return cls(
                mean.detach().to(root).expand(dim).clone(), root.detach().view(dim, dim).clone()
            )
        except (AttributeError, IndexError, RuntimeError, TypeError):
            raise InputError(
                f"the prior must be a torch Normal or MultivariateNormal in {dim} dimensions, or a "
                "pair of a mean and a positive definite covariance"
            ) from None

    @classmethod
    def of_points(cls, points: Tensor) -> "AffineMap":
        """The Gaussian with the mean and covariance of `points` [n, d]. Its root is triangular."""
        mean, scale = points.mean(0), points.std(0).clamp(min=1e-30)
        scaled = (points - mean) / scale
        jitter = 1e-12 * torch.eye(len(mean)).to(points)
        correlation = scaled.T @ scaled / (len(points) - 1) + jitter
        return cls(mean, scale[:, None] * torch.linalg.cholesky(correlation))

    def forward(self, whitened: Tensor) -> Tensor:
        return torch.addmm(self.mean, whitened.to(self.root), self.root.T)

    def invert(self, points: Tensor) -> Tensor:
        """y [n, d] for `points` x [n, d]."""
        whitened: Tensor = torch.linalg.solve(self.root, (points.to(self.root) - self.mean).T).T
        return whitened

    def log_jacobian(self) -> float:
        """log |det root|."""
        return float(torch.linalg.slogdet(self.root)[1])

    def sample(self, count: int) -> Tensor:
        """[count, d], from the Gaussian."""
        return self.forward(torch.randn(count, len(self.mean), device=self.mean.device))

    def log_prob(self, points: Tensor) -> Tensor:
        """The Gaussian's log density [n] at `points` [n, d]."""
        return standard_log_prob(self.invert(points)).sum(1) - self.log_jacobian()

    def then(self, mean: Tensor, root: Tensor) -> "AffineMap":
        """The composition y ↦ self(mean + root · y)."""
        return AffineMap(self.forward(mean[None])[0], self.root @ root.to(self.root))


def standard_log_prob(values: Tensor) -> Tensor:
    """The log density of N(0, 1), elementwise."""
    return -(values.square() + math.log(2 * math.pi)) / 2


class Target:
    """The log density in whitened coordinates: y [n, dim] ↦ log_density(affine(y)) [n].

    A search visits points so extreme that any formula overflows, so NaN counts as −∞ here. The
    final check reports a NaN that lies beside the posterior's mass.
    """

    def __init__(self, log_density: LogDensity, affine: AffineMap, differentiable: bool) -> None:
        self.log_density, self.affine, self.differentiable = log_density, affine, differentiable
        self.dim, self.device = len(affine.mean), affine.mean.device
        self.rows = ROWS_AT_ONCE * (4 if self.dim <= MANY_DIMENSIONS else 1)

    def within(self, mean: Tensor, root: Tensor) -> "Target":
        """The same density, whitened further by y ↦ mean + root · y."""
        affine = self.affine.then(mean, root)
        return Target(self.log_density, affine, self.differentiable)

    def __call__(self, whitened: Tensor) -> Tensor:
        return _defined(self.log_density(self.affine(whitened)))

    @torch.no_grad()
    def raw_values(self, whitened: Tensor) -> Tensor:
        """The log density [n], with any NaN or +∞, in the type and on the device of `whitened`."""
        parts = [self.log_density(self.affine(rows)) for rows in whitened.split(self.rows)]
        return torch.cat(parts).to(whitened)

    def values(self, whitened: Tensor) -> Tensor:
        """The log density [n], in the type and on the device of `whitened`."""
        return _defined(self.raw_values(whitened))

    @torch.enable_grad()
    def evaluate(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The log density [n] and its gradient [n, dim], which is zero where there is none."""
        if not self.differentiable:
            return self.values(whitened), torch.zeros_like(whitened)
        values, gradients = [], []
        for rows in whitened.detach().split(self.rows):
            found = self.log_density(self.affine(rows.requires_grad_()))
            values.append(_defined(found.detach()))
            some = found.requires_grad  # not if every row failed
            gradients.append(torch.autograd.grad(found.sum(), rows)[0] if some else 0 * rows.data)
        return torch.cat(values).to(whitened), torch.cat(gradients).nan_to_num(0.0, 0.0, 0.0)

    def score(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """As `evaluate`, for training by gradients. A few stray rows are left out, as zeros."""
        values, gradients = self.evaluate(whitened)
        stray = ~values.isfinite()
        if stray.float().mean() > STRAY_SHARE:
            point = self.affine(whitened[stray][:1])[0]
            if not point.isfinite().all():
                raise InputError("training diverged: lower the learning rate")
            raise InputError(
                f"log_density is NaN or infinite at {place_of(point)}, where the map puts samples: "
                "give support= for a bounded parameter"
            )
        return values.masked_fill(stray, 0), gradients.masked_fill(stray[:, None], 0)


def _defined(values: Tensor) -> Tensor:
    return values.nan_to_num(-math.inf, -math.inf, -math.inf)


def checked_values(values: object, points: Tensor) -> Tensor:
    """`values`, if they are a tensor with one entry for each row of `points`."""
    if not isinstance(values, Tensor) or values.shape != (len(points),):
        found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(
            f"log_density must map {list(points.shape)} to [{len(points)}], not to {found}"
        )
    return values if values.is_floating_point() else values.to(points.dtype)


def guarded(log_density: LogDensity) -> LogDensity:
    """`log_density`, spared every point that is not finite, and NaN at points that it refuses."""

    def halved_until_accepted(points: Tensor) -> Tensor:
        try:
            values = log_density(points)
        except REFUSALS:
            if len(points) == 1:
                return points.new_full((1,), math.nan)
            return torch.cat([halved_until_accepted(half) for half in points.chunk(2)])
        return checked_values(values, points)

    def at(points: Tensor) -> Tensor:
        if points.detach().sum().isfinite():
            return halved_until_accepted(points)
        finite = points.isfinite().all(1)
        values = halved_until_accepted(points[finite]) if finite.any() else points.new_empty(0)
        return values.new_full((len(points),), -math.inf).masked_scatter(finite, values)

    return at


@contextmanager
def validation(enabled: bool) -> Iterator[None]:
    """Whether `torch.distributions` checks its arguments, and so refuses a whole batch for one."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(enabled)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def place_of(point: Tensor) -> str:
    """The first coordinates of `point` [dim], for a message."""
    first = [f"{value:.4g}" for value in point[:6].tolist()]
    return f"({', '.join([*first, '…'] if len(point) > 6 else first)})"
