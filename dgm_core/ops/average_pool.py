"""Average pooling that stays fast on the CPU for channels-last images with few channels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops.convolution_kernels import MOST_THIN_CHANNELS, FromThin
from dgm_core.ops.kernels import use_cpu_only_kernel
from dgm_core.ops.layouts import is_channels_last


def average_pool(images: Tensor, factor: int) -> Tensor:
    """`F.avg_pool2d(images, factor)` for `images` [B, C, H, W].

    Torch's runs along the channels, so on RGB it fills three lanes of a vector.
    """
    thin = is_channels_last(images) and images.shape[1] <= MOST_THIN_CHANNELS
    if not (thin and factor > 0 and use_cpu_only_kernel("average_pool", "auto", images)):
        return F.avg_pool2d(images, factor)
    means = torch.eye(images.shape[1], dtype=images.dtype, device=images.device) / factor**2
    weight = means[..., None, None].expand(-1, -1, factor, factor)
    return FromThin(images.shape[2:], factor, factor, 0)(images, weight)
