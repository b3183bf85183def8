"""What the backbone is shown of an image. All of it is differentiable."""

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_SHIFT = 12
"""In pixels. Crops overhang the image by up to this, so that its edges are seen often."""


def resize(images: Tensor, size: int) -> Tensor:
    current = images.shape[-1]
    if size < current:
        return F.avg_pool2d(images, current // size)
    return images if size == current else F.interpolate(images, size=size, mode="bilinear")


def augmented_view(images: Tensor, view_size: int) -> Tensor:
    """Random brightness and contrast for each image, and one random crop for the batch."""
    if 2 * view_size <= images.shape[-1]:
        images = resize(images, view_size)
    brightness, contrast = torch.rand(2, len(images), 1, 1, 1, device=images.device) - 0.5
    mean = images.mean((1, 2, 3), keepdim=True)
    images = torch.addcmul(brightness / 2 - mean * contrast / 2, images, 1 + contrast / 2)
    images = resize(images, max(view_size, images.shape[-1]))
    spare = images.shape[-1] - view_size
    left, top = torch.randint(-MAX_SHIFT, spare + MAX_SHIFT + 1, (2,)).tolist()
    cropped = F.pad(images, (-left, left - spare, -top, top - spare))
    return cropped.contiguous(memory_format=torch.channels_last)
