"""Resampling that stays fast on the CPU for channels-last images with few channels.

Torch's runs along the channels, so on RGB it fills three lanes of a vector.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops.convolution_kernels import MOST_THIN_CHANNELS, FromThin
from dgm_core.ops.kernels import use_cpu_only_kernel
from dgm_core.ops.layouts import is_channels_last


def average_pool(images: Tensor, factor: int) -> Tensor:
    """`F.avg_pool2d(images, factor)` for `images` [B, C, H, W]."""
    if factor < 1 or not _fuses("average_pool", images):
        return F.avg_pool2d(images, factor)
    weight = _channel_by_channel(images.new_full((factor,), 1 / factor), images.shape[1])
    return FromThin(images.shape[2:], factor, factor, 0)(images, weight)


def bilinear_upsample(images: Tensor) -> Tensor:
    """`F.interpolate(images, scale_factor=2, mode="bilinear")` for `images` [B, C, H, W]."""
    if not _fuses("bilinear_upsample", images):
        return F.interpolate(images, scale_factor=2, mode="bilinear")
    pixels = images.permute(0, 2, 3, 1)
    for axis in (1, 2):
        pixels = torch.cat([pixels.narrow(axis, 0, 1), pixels, pixels.narrow(axis, -1, 1)], axis)
    taps = 1 - torch.linspace(-0.75, 0.75, 4, dtype=images.dtype, device=images.device).abs()
    weight = _channel_by_channel(taps, images.shape[1])
    size = [2 * side for side in images.shape[2:]]
    return FromThin(size, 4, 2, 3)(None, weight, pixels.permute(0, 3, 1, 2))


def _fuses(operator: str, images: Tensor) -> bool:
    thin = is_channels_last(images) and images.shape[1] <= MOST_THIN_CHANNELS
    return thin and use_cpu_only_kernel(operator, "auto", images)


def _channel_by_channel(taps: Tensor, channels: int) -> Tensor:
    """The weight that filters each channel alone by `taps`, down and across."""
    return taps.new_ones(channels).diag()[..., None, None] * taps.outer(taps)
