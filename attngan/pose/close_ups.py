"""Small crops around keypoints, in which a backbone can make out an eye or a beak."""

from typing import NamedTuple

import torch
from torch import Tensor

from attngan.pose.patches import in_image, sample_at
from attngan.pose.pose import pixel_centres

SIDE = 0.36
"""As a share of the image's."""


class CloseUps(NamedTuple):
    """One square for each of B images."""

    centres: Tensor
    """[B, 1, 2], as shares of the image's side."""

    @classmethod
    def random(cls, keypoints: Tensor) -> "CloseUps":
        """Each is on one of its image's `keypoints` [B, K, 3], so most fall where those crowd."""
        shown = keypoints[..., 2] * in_image(keypoints[..., :2])
        chosen = (shown + torch.rand_like(shown)).argmax(1)
        centres = keypoints.take_along_dim(chosen[:, None, None], 1)[..., :2]
        return cls(centres.clamp(SIDE / 2, 1 - SIDE / 2))

    def of_images(self, images: Tensor, size: int) -> Tensor:
        """From `images` [B, 3, S, S] to [B, 3, size, size]."""
        offsets = SIDE * (pixel_centres(size, images.device) - 0.5)
        square = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"), 2)
        return sample_at(images, self.centres[:, None] + square).permute(0, 3, 1, 2)

    def of_keypoints(self, keypoints: Tensor) -> Tensor:
        """[B, K, 3], from shares of the image's side to shares of the square's."""
        return torch.cat([(keypoints[..., :2] - self.centres) / SIDE + 0.5, keypoints[..., 2:]], 2)
