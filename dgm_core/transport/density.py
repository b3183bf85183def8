"""A user's log density, checked at every call, and the affine maps that whiten it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Independent, Normal

from dgm_core.errors import InputError

LogDensity = Callable[[Tensor], Tensor]
ROWS_AT_ONCE = 512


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

    def forward(self, whitened: Tensor) -> Tensor:
        return torch.addmm(self.mean, whitened.to(self.root), self.root.T)

    def then(self, mean: Tensor, root: Tensor) -> "AffineMap":
        """The composition y ↦ self(mean + root · y)."""
        return AffineMap(self.forward(mean[None])[0], self.root @ root.to(self.root))


class Target:
    """The log density in whitened coordinates: y [n, dim] ↦ log_density(affine(y)) [n]."""

    def __init__(self, log_density: LogDensity, affine: AffineMap) -> None:
        self.log_density, self.affine = log_density, affine
        self.dim, self.device = len(affine.mean), affine.mean.device

    def within(self, mean: Tensor, root: Tensor) -> "Target":
        """The same density, whitened further by y ↦ mean + root · y."""
        return Target(self.log_density, self.affine.then(mean, root))

    def __call__(self, whitened: Tensor) -> Tensor:
        """−∞ is allowed here, for a point outside the support."""
        points = self.affine(whitened)
        values = self.log_density(points)
        if not isinstance(values, Tensor) or values.shape != (len(points),):
            found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"log_density must map {list(points.shape)} to [{len(points)}], not to {found}"
            )
        _refuse(values.isnan() | values.isposinf(), points, "log_density returned NaN or +inf")
        return values

    @torch.enable_grad()
    def score(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The log density [n] and its gradient [n, dim] at `whitened`, both detached."""
        parts = []
        for rows in whitened.detach().split(ROWS_AT_ONCE):
            values = self(rows.requires_grad_())
            if not values.requires_grad:
                raise InputError(
                    "log_density must be differentiable: write it with torch operations"
                )
            (gradient,) = torch.autograd.grad(values.sum(), rows)
            if not (finite := values.isfinite() & gradient.isfinite().all(1)).all():
                _refuse(
                    ~finite, self.affine(rows), "log_density or its gradient is NaN or infinite"
                )
            parts.append((values.detach(), gradient))
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def _refuse(faulty: Tensor, points: Tensor, complaint: str) -> None:
    if faulty.any():
        first = [f"{value:.4g}" for value in points[faulty][0, :6].tolist()]
        place = ", ".join([*first, "…"] if points.shape[1] > 6 else first)
        raise InputError(f"{complaint} at ({place}): it must be defined everywhere")
