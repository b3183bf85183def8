"""DiffAugment (Zhao et al., 2020): differentiable changes to what a discriminator sees."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops import average_pool

MAX_SHIFT = 12
"""In pixels. Crops overhang the image by up to this, so that its edges are seen often."""


def resize(images: Tensor, size: int) -> Tensor:
    """From `images` [B, C, S, S] to [B, C, size, size]. A smaller `size` must divide S."""
    current = images.shape[-1]
    if size < current:
        return average_pool(images, current // size)
    return images if size == current else F.interpolate(images, size=size, mode="bilinear")


def canvas_for(image_size: int, view_size: int) -> int:
    """The size that images take before a view is cropped from them."""
    return image_size if view_size < image_size < 2 * view_size else view_size


class Augmentation(NamedTuple):
    """A brightness and a contrast for each image, and one crop for the batch."""

    brightness: Tensor
    contrast: Tensor
    canvas_size: int
    """Images are resized to this, and then cropped to `view_size`."""
    view_size: int
    corner: Tensor
    """[2]: the crop's left and top. On the device, so that a captured step draws its own."""

    @classmethod
    def random(cls, images: Tensor, view_size: int) -> "Augmentation":
        """For batches of the shape of `images` [B, 3, S, S]."""
        canvas_size = canvas_for(images.shape[-1], view_size)
        brightness, contrast = torch.rand(2, len(images), 1, 1, 1, device=images.device) - 0.5
        spare = canvas_size - view_size
        corner = torch.randint(-MAX_SHIFT, spare + MAX_SHIFT + 1, (2,), device=images.device)
        return cls(brightness / 2, contrast / 2, canvas_size, view_size, corner)

    def of_images(self, images: Tensor) -> Tensor:
        """From `images` [B, 3, S, S] to [B, 3, view_size, view_size]."""
        images = resize(images, min(self.canvas_size, images.shape[-1]))
        mean = images.mean((1, 2, 3), keepdim=True)
        images = torch.addcmul(self.brightness - mean * self.contrast, images, 1 + self.contrast)
        canvas = F.pad(resize(images, self.canvas_size), [MAX_SHIFT] * 4).permute(0, 2, 3, 1)
        places = MAX_SHIFT + torch.arange(self.view_size, device=images.device)
        columns, rows = self.corner[:, None] + places
        pixels = (rows[:, None] * canvas.shape[2] + columns).view(1, -1, 1)
        cropped: Tensor = canvas.flatten(1, 2).gather(1, pixels.expand(len(images), -1, 3))
        return cropped.view(-1, self.view_size, self.view_size, 3).permute(0, 3, 1, 2)

    def of_keypoints(self, keypoints: Tensor) -> Tensor:
        """[B, K, 3], from shares of the image's side to shares of the crop's."""
        points = (keypoints[..., :2] * self.canvas_size - self.corner) / self.view_size
        return torch.cat([points, keypoints[..., 2:]], 2)
