"""Drawing keypoints as maps that a convolution can read, as in GAWWN (Reed et al., 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.pose.pose import pixel_centres, subject_mask
from attngan.pose.skeleton import Skeleton
from dgm_core.ops.kernels import use_cpu_only_kernel

FINE, NARROW, WIDE, BONE = 0.014, 0.025, 0.07, 0.03
"""Standard deviations, as shares of the image's side."""
HULL_MARGINS = (0.0, 0.07)
FINE_GAIN = 3.0


def blobs(keypoints: Tensor, size: int, deviation: float) -> Tensor:
    """[B, K, size, size]: a Gaussian of height 1 on each visible one of `keypoints` [B, K, 3]."""
    offsets = pixel_centres(size, keypoints.device) - keypoints[..., :2, None]
    profiles = _bell(offsets.square(), deviation)
    return (profiles[:, :, 1] * keypoints[..., 2:])[..., None] * profiles[:, :, :1]


def _bell(squared_distance: Tensor, deviation: float) -> Tensor:
    """It reaches exactly zero, since products of a Gaussian's far tail are denormal, and slow."""
    return ((squared_distance / (-2 * deviation**2)).clamp(min=-11).exp() - 2e-5).clamp(min=0)


class Heatmaps(nn.Module):
    """Two blobs for each part, a line for each kind of bone, and the keypoints' convex hull.

    Left and right share their channels.
    """

    keypoint_parts: Tensor
    bone_kinds: Tensor
    bone_ends: Tensor
    margins: Tensor
    strokes: Tensor
    """For the kernel: each blob's and bone's two keypoints, and its channel."""
    deviations: Tensor
    fine_deviations: Tensor

    def __init__(self, skeleton: Skeleton) -> None:
        super().__init__()
        parts = skeleton.part_indices
        kinds = [frozenset((parts[a], parts[b])) for a, b in skeleton.bone_indices]
        distinct = list(dict.fromkeys(kinds))
        count = len(skeleton.parts)
        strokes = [(k, k, first + part) for first in (0, count) for k, part in enumerate(parts)]
        for ends, kind in zip(skeleton.bone_indices, kinds, strict=True):
            strokes.append((*ends, 2 * count + distinct.index(kind)))
        deviations = [NARROW] * len(parts) + [WIDE] * len(parts) + [BONE] * len(kinds)
        for name, table in {
            "strokes": torch.tensor(strokes),
            "deviations": torch.tensor(deviations),
            "fine_deviations": torch.full((len(parts),), FINE),
            "keypoint_parts": torch.eye(len(skeleton.parts))[parts].T,
            "bone_kinds": torch.eye(len(distinct))[[distinct.index(kind) for kind in kinds]].T,
            "bone_ends": torch.tensor(skeleton.bone_indices, dtype=torch.int64).view(-1, 2).T,
            "margins": torch.tensor(HULL_MARGINS).view(-1, 1, 1),
        }.items():
            self.register_buffer(name, table.contiguous(), persistent=False)
        self.channels = 2 * len(skeleton.parts) + len(distinct) + len(HULL_MARGINS)

    def forward(self, keypoints: Tensor, size: int, background: Tensor | None = None) -> Tensor:
        """From `keypoints` [B, K, 3] to maps [B, channels, size, size] in [0, 1].

        Any `background` [B, C, 4, 4] is enlarged, and follows them as C more channels.
        """
        if _fuses(keypoints, background):
            strokes = self.strokes, self.deviations, self.channels - len(HULL_MARGINS), 1.0
            return _kernel(keypoints, *strokes, self.margins, background, size)
        maps = [
            self._parts(keypoints, size, NARROW),
            self._parts(keypoints, size, WIDE),
            _merged(self.bone_kinds, self._bones(keypoints, size)),
            F.threshold(subject_mask(keypoints, size, self.margins), 1e-4, 0),
        ]
        return _beside(maps, background)

    def fine(self, keypoints: Tensor, size: int, background: Tensor) -> Tensor:
        """[B, parts + C, size, size]: a small, tall blob for each part, and the `background`."""
        if _fuses(keypoints, background):
            part_count, count = self.keypoint_parts.shape
            strokes = self.strokes[:count], self.fine_deviations, part_count, FINE_GAIN
            return _kernel(keypoints, *strokes, self.margins[:0], background, size)
        return _beside([FINE_GAIN * self._parts(keypoints, size, FINE)], background)

    def _parts(self, keypoints: Tensor, size: int, deviation: float) -> Tensor:
        return _merged(self.keypoint_parts, blobs(keypoints, size, deviation))

    def _bones(self, keypoints: Tensor, size: int) -> Tensor:
        start, end = keypoints[:, self.bone_ends, :, None, None].unbind(1)
        centres = pixel_centres(size, keypoints.device)
        (left, top, visible), (dx, dy, _) = start.unbind(2), (end - start).unbind(2)
        x, y = centres - left, centres[:, None] - top
        along = ((x * dx + y * dy) / (dx.square() + dy.square() + 1e-6)).clamp(0, 1)
        squared_distance = (x - along * dx).square() + (y - along * dy).square()
        return _bell(squared_distance, BONE) * (visible * end[:, :, 2])


def _merged(groups: Tensor, maps: Tensor) -> Tensor:
    return (groups @ maps.flatten(2)).clamp(max=1).view(maps.shape[0], len(groups), *maps.shape[2:])


def _beside(maps: list[Tensor], background: Tensor | None) -> Tensor:
    if background is not None:
        maps = [*maps, F.interpolate(background, maps[0].shape[2:], mode="bilinear")]
    return torch.cat(maps, 1).contiguous(memory_format=torch.channels_last)


def _fuses(keypoints: Tensor, background: Tensor | None) -> bool:
    tracked = keypoints.requires_grad or (background is not None and background.requires_grad)
    return not tracked and use_cpu_only_kernel("pose_maps", "auto", keypoints)


def _kernel(*arguments: object) -> Tensor:
    maps: Tensor = torch.ops.dgm_core.pose_maps(*arguments)
    return maps
