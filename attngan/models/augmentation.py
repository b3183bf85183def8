"""DiffAugment (Zhao et al., 2020): differentiable changes to what a discriminator sees."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_SHIFT = 12
"""In pixels. Crops overhang the image by up to this, so that its edges are seen often."""


def resize(images: Tensor, size: int) -> Tensor:
    """From `images` [B, C, S, S] to [B, C, size, size]. A smaller `size` must divide S."""
    current = images.shape[-1]
    if size < current:
        return F.avg_pool2d(images, current // size)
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
    left: int
    top: int

    @classmethod
    def random(cls, images: Tensor, view_size: int) -> "Augmentation":
        """For batches of the shape of `images` [B, 3, S, S]."""
        canvas_size = canvas_for(images.shape[-1], view_size)
        brightness, contrast = torch.rand(2, len(images), 1, 1, 1, device=images.device) - 0.5
        spare = canvas_size - view_size
        left, top = torch.randint(-MAX_SHIFT, spare + MAX_SHIFT + 1, (2,)).tolist()
        return cls(brightness / 2, contrast / 2, canvas_size, view_size, left, top)

    def of_images(self, images: Tensor) -> Tensor:
        """From `images` [B, 3, S, S] to [B, 3, view_size, view_size]."""
        images = resize(images, min(self.canvas_size, images.shape[-1]))
        mean = images.mean((1, 2, 3), keepdim=True)
        images = torch.addcmul(self.brightness - mean * self.contrast, images, 1 + self.contrast)
        spare, left, top = self.canvas_size - self.view_size, self.left, self.top
        cropped = F.pad(resize(images, self.canvas_size), (-left, left - spare, -top, top - spare))
        return cropped.contiguous(memory_format=torch.channels_last)

    def of_keypoints(self, keypoints: Tensor) -> Tensor:
        """[B, K, 3], from shares of the image's side to shares of the crop's."""
        x, y, visible = keypoints.unbind(2)
        x, y = x * self.canvas_size - self.left, y * self.canvas_size - self.top
        return torch.stack([x / self.view_size, y / self.view_size, visible], 2)
