"""Amortised Stein variational gradient descent (Feng, Wang and Liu, 2017).

Each sample x_i = G(z_i) is pushed along φ(x_i) = Σ_j k(x_i, x_j) ∇log p(x_j) + ∇_j k(x_i, x_j),
and the chain rule carries that to G's weights.
"""

import math

import torch
from torch import Tensor, nn

from dgm_core.errors import InputError
from dgm_core.networks.images import UNet
from dgm_core.networks.tables import Generator, mlp
from dgm_core.ops import kernel_sums
from dgm_core.transport.density import Target

FIRST_TEMPERATURE, COOLED_BY = 1e-3, 0.6
MEDIAN_POINTS, FEW_DIMENSIONS = 128, 12


def svgd_generator(dim: int, field_shape: tuple[int, int] | None) -> nn.Module:
    """The untrained network that suits samples of this size and shape."""
    if field_shape:
        return ResidualUNet(field_shape)
    return DiscreteLatentGenerator(dim, 128, 768) if dim <= FEW_DIMENSIONS else ResidualMlp(dim)


def stein_direction(points: Tensor, scores: Tensor) -> Tensor:
    """φ [n, d] at `points` [n, d] with these `scores` [n, d], over the mean kernel sum.

    The kernel is Gaussian, at three widths. A point's term with itself is left out: in high
    dimension it outweighs all the others, and the points collapse onto the mode.
    """
    median = torch.pdist(points[:MEDIAN_POINTS]).median().clamp(min=1e-6)
    widest = median / math.sqrt(2 * math.log(len(points)))
    sigmas = widest * torch.tensor([2.0, 0.5, 0.125], device=points.device)
    points, ones = points - points.mean(0), torch.ones_like(points[:, :1])
    drift, push = (
        kernel_sums(points, points, torch.cat([values, ones], 1), sigmas, "gaussian", order, True)
        for order, values in enumerate((scores, points))
    )
    return (drift[:, :-1] + 2 * (push[:, :-1] - points * push[:, -1:])) / drift[:, -1].mean()


def svgd_loss(
    target: Target, generator: nn.Module, count: int, progress: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """A scalar whose gradient moves `count` samples along φ, and the values to log.

    As `progress` goes from 0 to 1 the target is annealed from N(0, I), so that samples spread over
    the modes before those part.
    """
    samples = generator(torch.randn(count, target.dim, device=target.device))
    if not isinstance(samples, Tensor) or samples.shape != (count, target.dim):
        raise InputError(f"the generator must map noise [n, {target.dim}] to the same shape")
    points, weight = samples.detach(), FIRST_TEMPERATURE ** max(0.0, 1 - progress / COOLED_BY)
    values, scores = target.score(points)
    direction = stein_direction(points, weight * scores - (1 - weight) * points)
    return -(direction * samples).sum(1).mean(), {"log_density": values.mean()}


class DiscreteLatentGenerator(Generator):
    """For few dimensions, where the modes may be separate. It draws its own noise and codes."""

    def forward(self, noise: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(len(noise))


class ResidualMlp(nn.Module):
    """From noise [n, dim] to the scaled noise plus an MLP of it."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(dim)), mlp(dim, dim, 128, smooth=False)

    def forward(self, noise: Tensor) -> Tensor:
        shift: Tensor = self.shift(noise)
        return self.scale * noise + shift


class ResidualUNet(nn.Module):
    """From noise [n, height · width] to the noise plus a U-net of it."""

    def __init__(self, field_shape: tuple[int, int]) -> None:
        super().__init__()
        self.field_shape, self.unet = field_shape, UNet(1, 1, 8)
        self.shift = nn.Parameter(torch.zeros(math.prod(field_shape)))

    def forward(self, noise: Tensor) -> Tensor:
        change: Tensor = self.unet(noise.view(-1, 1, *self.field_shape), noise.new_ones(1, 1))
        return noise + self.shift + change.flatten(1)
