"""A loss on the whole distribution of images, which no single batch can show a discriminator."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attngan.models.discriminators import Discriminator, Observation
from attngan.training.context import Context
from attngan.training.losses.base import FeatureLoss, Step
from dgm_core.training import Stateful
from dgm_core.training.distributed import gather

REAL_MEMORY, FAKE_MEMORY = 16_000, 1_500
"""In images. The generator changes, so its moments must forget sooner."""
LEAST_MEMORY_STEPS = 100
"""Large batches are remembered for this long, since more images give truer moments."""
LEAST_IMAGES = 600
STEPS_BETWEEN_MAPS = 16
SHRINKAGE = 0.02
"""Of the mean variance, added to each, so that directions seen too seldom are left alone."""
POLAR_ITERATIONS = 32
STEEPEST_AT = 0.25
"""Past this distance the pull grows no more: the moments lag, so a strong one overshoots."""


class RunningGaussian(nn.Module):
    """The mean and covariance of about the last `memory` rows."""

    count: Tensor
    mean: Tensor
    covariance: Tensor

    def __init__(self, size: int, memory: int) -> None:
        super().__init__()
        self.memory = memory
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("covariance", torch.zeros(size, size))

    def add(self, rows: Tensor) -> None:
        """Take in `rows` [N, size]."""
        self.count.add_(len(rows)).clamp_(max=max(self.memory, len(rows)))
        share, offsets = len(rows) / self.count, rows - self.mean
        shift = share * offsets.mean(0)
        self.mean += shift
        self.covariance.lerp_(offsets.T @ offsets / len(rows), share).addr_(shift, -shift)


def transport_matrix(source: Tensor, target: Tensor) -> Tensor:
    """The symmetric A with A·source·A = target: the cheapest map between two Gaussians.

    A = T·U·S⁻¹ for Cholesky factors S and T, with U the polar factor of TᵀS. Newton-Schulz
    finds U, since an eigendecomposition would wait for the GPU.
    """
    start, end = (torch.linalg.cholesky_ex(matrix).L for matrix in (source, target))
    polar = end.T @ start
    polar = polar / polar.norm()
    for _ in range(POLAR_ITERATIONS):
        polar = torch.addmm(polar, polar, polar.T @ polar, beta=1.5, alpha=-0.5)
    matrix: Tensor = torch.linalg.solve_triangular(start, end @ polar, upper=False, left=False)
    return matrix


class _Transport(nn.Module):
    matrix: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.real = RunningGaussian(size, REAL_MEMORY)
        self.fake = RunningGaussian(size, FAKE_MEMORY)
        self.register_buffer("matrix", torch.eye(size))

    @torch.no_grad()
    def observe(self, real: Tensor, fake: Tensor) -> None:
        self.real.add(gather(real))
        fake = gather(fake)
        self.fake.memory = max(FAKE_MEMORY, LEAST_MEMORY_STEPS * len(fake))
        self.fake.add(fake)

    def renew(self) -> None:
        source, target = self.fake.covariance, self.real.covariance
        floor = SHRINKAGE * (source + target).diagonal().mean() / 2 + 1e-12
        padding = floor * torch.eye(len(source), device=source.device)
        self.matrix.copy_(transport_matrix(source + padding, target + padding))

    def cost(self, fake: Tensor) -> Tensor:
        destination = self.real.mean + (fake.detach() - self.fake.mean) @ self.matrix
        distance = (fake - destination).square().sum(1).mean()
        variance = self.real.covariance.trace().clamp(min=1e-12)
        return distance / variance * (self.real.count >= LEAST_IMAGES)


class MomentMatching(nn.Module):
    """The Fréchet distance between real and generated pooled features, for each backbone map.

    Each image is pulled to where the optimal map between the two running Gaussians sends it,
    which is the distance's gradient. Distances are in units of the photos' total variance.
    """

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.transports = [_Transport(size) for size in channels]
        self.held = nn.ModuleList(self.transports)

    def forward(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        """The scalar loss, from maps [B, C, H, W] of photos and of images. It records both."""
        costs = []
        for transport, *maps in zip(self.transports, real, fake, strict=True):
            photos, images = (features.mean((2, 3), dtype=torch.float32) for features in maps)
            transport.observe(photos, images)
            costs.append(transport.cost(images))
        distance = torch.stack(costs).mean()
        return distance / (distance.detach() / STEEPEST_AT).clamp(min=1).sqrt()

    def renew(self) -> None:
        """Find the optimal maps for the Gaussians as they are now."""
        for transport in self.transports:
            transport.renew()


class MomentLoss(FeatureLoss):
    """`MomentMatching` on the backbone's maps. Recoloured images are left out."""

    part_name = "moments"

    def __init__(self, context: Context, discriminator: Discriminator) -> None:
        super().__init__(context, discriminator)
        self.matching = MomentMatching(self.channels()).to(context.device)

    def channels(self) -> tuple[int, ...]:
        """Of each map that it reads."""
        return self.context.backbone.channels

    def maps(self, seen: Observation) -> list[Tensor]:
        """The feature maps [B, C, H, W] that it reads."""
        assert seen.features is not None
        return seen.features.maps

    def parts(self) -> dict[str, Stateful]:
        return {self.part_name: self.matching}

    def __call__(self, step: Step) -> Tensor:
        # Pooled first, and with channels last, so that the gradient has the backbone's layout.
        pixels = (features.permute(0, 2, 3, 1) for features in self.maps(step.fake))
        means = (rows.mean((1, 2), dtype=torch.float32) for rows in pixels)
        fake = [mean[: step.matched, :, None, None] for mean in means]
        return self.matching.forward(self.maps(step.real), fake)

    def after_step(self, number: int) -> None:
        if number % STEPS_BETWEEN_MAPS == 0:
            self.matching.renew()


class DinoMomentLoss(MomentLoss):
    """The same on DINO's last two outputs."""

    part_name = "dino_moments"

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return context.dino is not None

    def channels(self) -> tuple[int, ...]:
        assert self.context.dino is not None
        return self.context.dino.channels[-2:]

    def maps(self, seen: Observation) -> list[Tensor]:
        assert seen.dino_features is not None
        return seen.dino_features.maps[-2:]
