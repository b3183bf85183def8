"""The 3×3 convolution on a GPU: in the forms that cuDNN is fast at, then one fused pass."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

LEAST_OUTPUTS = 8
"""Tensor cores take channels in eights, so an RGB filter is padded with zeros."""


def compute_dtype(images: Tensor) -> torch.dtype:
    """What a convolution of `images` runs in."""
    kind = images.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype


def cudnn_filter(weight: Tensor, upsample: bool, dtype: torch.dtype) -> Tensor:
    """`weight` [O, C, 3, 3] as `convolve` takes it.

    Nearest upsampling and a 3×3 filter equal a transposed 4×4 one of stride 2. That takes 4
    multiplications in place of 9, and never writes the enlarged input.
    """
    if len(weight) < LEAST_OUTPUTS:
        weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, LEAST_OUTPUTS - len(weight)))
    if upsample:
        weight = F.avg_pool2d(weight, 2, 1, 1, divisor_override=1).flip(2, 3).transpose(0, 1)
    return weight.to(dtype, memory_format=torch.channels_last)


def convolve(images: Tensor, filter_: Tensor, upsample: bool, outputs: int) -> Tensor:
    """`conv3x3` with the `cudnn_filter` of a weight that has so many `outputs`."""
    if upsample:
        out = F.conv_transpose2d(images, filter_, stride=2, padding=1)
    else:
        out = F.conv2d(images, filter_, padding=1)
    return out if out.shape[1] == outputs else out[:, :outputs]


class BiasActivation(torch.autograd.Function):
    """`activated(images + bias, skip, gated, slope)`, for a slope of 0 or 1.

    Without a gate, gradients reach `images` and `skip`.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, bias: Tensor, skip: Tensor | None, gated: bool, slope: float
    ) -> Any:
        out = torch.ops.dgm_core.bias_activation(images, bias, skip, gated, slope)
        ctx.save_for_backward(None if slope else out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (gradient,), (rectified,) = gradients, ctx.saved_tensors
        if rectified is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, rectified, 0)
        return gradient, None, gradient if ctx.needs_input_grad[2] else None, None, None
