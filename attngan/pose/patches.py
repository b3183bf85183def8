"""Reading an image at its subject's parts."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.pose.skeleton import Skeleton

INWARDS, SPREAD = 0.25, 0.17
"""As shares of the way from a keypoint to the mean of those that bones join it to."""


def part_patches(keypoints: Tensor, skeleton: Skeleton, jitter: Tensor) -> tuple[Tensor, Tensor]:
    """Points on each part [B, K, N, 2], and 1 where the part is in the image [B, K].

    Keypoints often lie on the outline, so the points are moved inwards. `jitter` [B, K, N, 2] is
    standard normal noise, which spreads them over the part.
    """
    points, visible = keypoints[..., :2], keypoints[..., 2]
    bones, count = tuple(skeleton.bone_indices), len(skeleton.keypoints)
    weights = _adjacency(bones, count, keypoints.device) * visible[:, None]
    totals = weights.sum(2, keepdim=True)
    inwards = (weights @ points - totals * points) / totals.clamp(min=1)
    centres = points + INWARDS * inwards
    spread = SPREAD * inwards.norm(dim=2)[..., None, None]
    return centres[:, :, None] + spread * jitter, visible * in_image(centres)


def in_image(points: Tensor) -> Tensor:
    """[B, K]: whether each of `points` [B, K, 2], as shares of the side, lies in the image."""
    return (points - 0.5).abs().amax(2) < 0.5


@cache
@torch.inference_mode(False)
def _adjacency(bones: tuple[tuple[int, int], ...], count: int, device: torch.device) -> Tensor:
    """Kept on the device, since a captured step cannot copy it from the host."""
    joined = torch.zeros(count, count)
    for start, end in bones:
        joined[start, end] = joined[end, start] = 1
    return joined.to(device, non_blocking=True)


def sample_at(maps: Tensor, points: Tensor) -> Tensor:
    """`maps` [B, C, S, S] at `points` [B, K, N, 2], given as shares of the side: [B, K, N, C]."""
    values = F.grid_sample(maps, 2 * points - 1, padding_mode="border", align_corners=False)
    return values.permute(0, 2, 3, 1)
