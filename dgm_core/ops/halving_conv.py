"""The discriminators' 4×4 convolution of stride 2. The kernel is float32, CPU only."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops.autograd import differentiable_gradients
from dgm_core.ops.kernels import Backend, use_cpu_only_kernel


def halving_conv(images: Tensor, weight: Tensor, *, backend: Backend = "auto") -> Tensor:
    """Convolve `images` [B, C, H, W] with `weight` [O, C, 4, 4] at stride 2 and padding 1.

    Returns [B, O, H // 2, W // 2].
    """
    obstacle = "a side is odd" if any(side % 2 for side in images.shape[-2:]) else None
    if use_cpu_only_kernel("halving_conv", backend, images, obstacle):
        out: Tensor = _Fused.apply(images, weight)
        return out
    return reference(images, weight)


def reference(images: Tensor, weight: Tensor) -> Tensor:
    """`halving_conv` in plain torch."""
    return F.conv2d(images, weight, stride=2, padding=1)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(images, weight)
        return torch.ops.dgm_core.halving_conv(images, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        images, weight = saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return (*differentiable_gradients(lambda *both: [reference(*both)], saved, gradients),)
        of_images = of_weight = None
        if ctx.needs_input_grad[0]:
            of_images = torch.ops.dgm_core.halving_conv_input_gradient(*gradients, weight)
        if ctx.needs_input_grad[1]:
            of_weight = torch.ops.dgm_core.halving_conv_weight_gradient(images, *gradients)
        return of_images, of_weight
