"""A generator's last step: features to RGB, added to the stage before. The kernel only draws."""

import torch
from torch import Tensor

from dgm_core.ops.checks import at_least_float32
from dgm_core.ops.conv3x3 import conv3x3
from dgm_core.ops.kernels import use_cpu_only_kernel
from dgm_core.ops.resampling import bilinear_upsample


def image_head(
    features: Tensor, weight: Tensor, canvas: Tensor | None = None, tanh: bool = False
) -> Tensor:
    """`conv3x3` of `features` [B, C, H, W] with `weight` [3, C, 3, 3].

    Any `canvas` [B, 3, H / 2, W / 2] is enlarged by `bilinear_upsample` and added. With `tanh`,
    that comes last, in at least float32.
    """
    given = [tensor for tensor in (features, weight, canvas) if tensor is not None]
    tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
    if not tracked and use_cpu_only_kernel("image_head", "auto", features):
        fused: Tensor = torch.ops.dgm_core.image_head(features, weight, canvas, tanh)
        return fused
    drawn = conv3x3(features, weight)
    drawn = drawn if canvas is None else drawn + bilinear_upsample(canvas)
    return at_least_float32(drawn).tanh() if tanh else drawn
