"""A pose: where the subject's keypoints are, and a rough sketch of what lies behind it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.pose.skeleton import Skeleton
from dgm_core.ops import average_pool

BACKGROUND_SHAPE = (5, 4, 4)
SUBJECT_MARGIN = 0.09
"""How far the subject may reach past its keypoints' convex hull, as a share of the image's side."""
HULL_DIRECTIONS = 16
MEASURED_SIZE = 128
"""Texture depends on resolution, so photos are always measured at this one."""


class Pose(NamedTuple):
    """A batch of B poses, of K keypoints each."""

    keypoints: Tensor
    """[B, K, 3]: x and y as shares of the image's side, from the top left; then 1 if visible."""
    background: Tensor
    """[B, 5, 4, 4]: each cell's RGB in [-1, 1], then its contrast across and its contrast down."""

    def to(self, device: torch.device) -> "Pose":
        """The same poses on `device`."""
        return Pose(*(tensor.to(device, non_blocking=True) for tensor in self))

    def mirrored(self, rows: Tensor, skeleton: Skeleton) -> "Pose":
        """With the images for which `rows` [B] is true flipped left to right."""
        flipped = mirror_keypoints(self.keypoints, skeleton)
        return Pose(
            torch.where(rows[:, None, None], flipped, self.keypoints),
            torch.where(rows[:, None, None, None], self.background.flip(3), self.background),
        )


def mirror_keypoints(keypoints: Tensor, skeleton: Skeleton) -> Tensor:
    """`keypoints` [B, K, 3] flipped left to right, with left and right parts exchanged."""
    swapped = torch.stack([keypoints[:, index] for index in skeleton.mirrored], 1)
    return torch.cat([1 - swapped[..., :1], swapped[..., 1:]], 2)


def pixel_centres(size: int, device: torch.device) -> Tensor:
    """[size], as shares of the side."""
    return (torch.arange(size, device=device) + 0.5) / size


def centre_of(keypoints: Tensor) -> Tensor:
    """[B, 1, 2]: the mean of the visible keypoints."""
    points, visible = keypoints[..., :2], keypoints[..., 2:]
    return (points * visible).sum(1, keepdim=True) / visible.sum(1, keepdim=True).clamp(min=1e-3)


def hull_distance(keypoints: Tensor, size: int) -> Tensor:
    """[B, 1, size, size]: how far each pixel is outside the visible keypoints' convex hull.

    It is negative inside, and at least 1 everywhere if no keypoint is visible.
    """
    device, visible, centre = keypoints.device, keypoints[..., 2:], centre_of(keypoints)
    angles = torch.arange(HULL_DIRECTIONS, device=device) * (2 * math.pi / HULL_DIRECTIONS)
    across, down = angles.cos(), angles.sin()
    points = centre + (keypoints[..., :2] - centre) * visible
    reach = (points[..., :1] * across + points[..., 1:] * down).amax(1)
    reach = reach - (1 - visible.sum(1)).clamp(min=0)
    centres = pixel_centres(size, device)
    along = across[:, None, None] * centres + down[:, None, None] * centres[:, None]
    return (along - reach[..., None, None]).amax(1, keepdim=True)


def subject_mask(keypoints: Tensor, size: int, margin: float | Tensor = SUBJECT_MARGIN) -> Tensor:
    """[B, 1, size, size]: 1 on the subject, falling to 0 at about `margin` outside its hull.

    Margins [M, 1, 1] give M channels.
    """
    return torch.sigmoid((margin - hull_distance(keypoints, size)) * 60)


def background_means(maps: Tensor, keypoints: Tensor) -> Tensor:
    """The mean of `maps` [B, C, S, S] away from the subject, in each cell: [B, C, 4, 4].

    A cell that the subject covers takes the whole background's mean.
    """
    cells, size = BACKGROUND_SHAPE[-1], 32
    weights = 1 - subject_mask(keypoints, size) + 1e-4
    weighted = average_pool(maps, maps.shape[-1] // size) * weights
    sums, shares = (F.avg_pool2d(tensor, size // cells) for tensor in (weighted, weights))
    overall = sums.sum((2, 3), keepdim=True) / shares.sum((2, 3), keepdim=True)
    return (sums + 0.05 * overall) / (shares + 0.05)


def pose_of(photos: Tensor, keypoints: Tensor) -> Pose:
    """`photos` is [B, 3, S, S] in [-1, 1], with S a multiple of 128."""
    photos = average_pool(photos, photos.shape[-1] // MEASURED_SIZE)
    grey = photos.mean(1, keepdim=True)
    steps = [F.pad(grey.diff(dim=3), (0, 1)), F.pad(grey.diff(dim=2), (0, 0, 0, 1))]
    means = background_means(torch.cat([photos, *(step.abs() for step in steps)], 1), keypoints)
    contrast = (means[:, 3:] / 0.04 + 0.1).log() / 2  # about -1 for a clear sky, 1 for gravel
    return Pose(keypoints, torch.cat([means[:, :3], contrast], 1))


def blend_poses(pair: Pose, share: float) -> Pose:
    """The pose that lies `share` of the way from the first of two to the second, twice."""
    visible = pair.keypoints[..., 2:]
    points = torch.where(visible > 0, pair.keypoints[..., :2], pair.keypoints[..., :2].flip(0))
    ends = torch.cat([points, visible], 2), pair.background
    return Pose(*(torch.lerp(both[0], both[1], share).expand_as(both) for both in ends))
