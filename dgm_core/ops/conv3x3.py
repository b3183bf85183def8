"""3×3 convolution with its upsampling and activation fused. The CPU kernel is float32."""

from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.ops.convolution_kernels import (
    PLAIN,
    UPSAMPLE_INPUT,
    Winograd3x3,
    kernel_for,
    layout_of,
)
from dgm_core.ops.cuda_conv3x3 import BiasActivation, compute_dtype, convolve, cudnn_filter
from dgm_core.ops.gated_norm import CUDA_PACK, activated
from dgm_core.ops.kernels import Backend, use_cpu_only_kernel, use_cuda_only_kernel

Activation = Literal["none", "relu", "glu"]

_ACTIVATION_CODES = {"none": 0, "relu": 1, "glu": 2}


def conv3x3(
    images: Tensor, weight: Tensor, *, upsample: bool = False, backend: Backend = "auto"
) -> Tensor:
    """The zero-padded convolution of `images` [B, C, H, W] with `weight` [O, C, 3, 3].

    Returns [B, O, H, W], or with `upsample` [B, O, 2H, 2W]: 2× nearest upsampling comes first.
    """
    if use_cpu_only_kernel("conv3x3", backend, images):
        plain = not upsample and weight.shape[2:] == (3, 3) and images.numel()
        kernel = kernel_for(images, weight, 1, 1) if plain else None
        return (kernel or Winograd3x3(upsample, weight_layout=layout_of(weight)))(images, weight)
    if use_cuda_only_kernel("conv3x3", backend, images):
        filter_ = cudnn_filter(weight, upsample, compute_dtype(images))
        return convolve(images, filter_, upsample, len(weight))
    return reference(images, weight, upsample=upsample)


def reference(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    activation: Activation = "none",
    upsample: bool = False,
) -> Tensor:
    """In plain torch: upsample, convolve, add `bias` [O], gate, add `skip`, rectify."""
    if upsample:  # CUDA's autocast would widen it to float32, only to copy values
        with torch.autocast("cuda", enabled=False) if images.is_cuda else nullcontext():
            images = F.interpolate(images, scale_factor=2.0)
    out = F.conv2d(images, weight, bias, padding=1)
    return activated(out, skip, *_gate_and_slope(activation))


def _gate_and_slope(activation: Activation) -> tuple[bool, float]:
    return activation == "glu", float(activation != "relu")


class FrozenConv3x3(nn.Module):
    """`reference` with fixed weights, in one pass. Gradients reach its input and its skip."""

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        activation: Activation = "none",
        upsample: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.activation, self.upsample, self.backend = activation, upsample, backend
        self.register_buffer("weight", weight.detach(), persistent=False)
        self.register_buffer("bias", bias.detach(), persistent=False)
        self._filters: dict[object, Tensor] = {}

    def forward(self, images: Tensor, skip: Tensor | None = None) -> Tensor:
        tracked = images.requires_grad or (skip is not None and skip.requires_grad)
        gated_gradient = self.activation == "glu" and tracked and torch.is_grad_enabled()
        obstacle = "its gate has no gradient" if gated_gradient else None
        if use_cpu_only_kernel("conv3x3", self.backend, images, obstacle):
            out: Tensor = _Frozen.apply(images, skip, self) if tracked else self.fused(images, skip)
            return out
        if not obstacle and use_cuda_only_kernel("conv3x3", self.backend, images):
            return self._on_cuda(images, skip)
        return reference(images, self.weight, self.bias, skip, self.activation, self.upsample)

    def fused(self, images: Tensor, skip: Tensor | None) -> Any:
        """The CPU kernel, with no gradient."""
        resample = UPSAMPLE_INPUT if self.upsample else PLAIN
        activation = _ACTIVATION_CODES[self.activation]
        return torch.ops.dgm_core.conv3x3(
            images, self.filter(False), self.bias, skip, len(self.weight), resample, activation
        )

    def _on_cuda(self, images: Tensor, skip: Tensor | None) -> Tensor:
        dtype, (gated, slope) = compute_dtype(images), _gate_and_slope(self.activation)
        if (key := (dtype, images.device)) not in self._filters:
            with torch.inference_mode(False):  # a later backward pass may save it
                self._filters[key] = cudnn_filter(self.weight, self.upsample, dtype)
        out = convolve(images, self._filters[key], self.upsample, len(self.weight))
        if len(self.weight) % (CUDA_PACK << gated):
            return activated(out + self.bias.to(dtype)[:, None, None], skip, gated, slope)
        skip = None if skip is None else skip.to(dtype)
        fused: Tensor = BiasActivation.apply(out, self.bias.float(), skip, gated, slope)
        return fused

    def filter(self, transposed: bool) -> Tensor:
        """The weight in the kernel's form, made once."""
        if transposed not in self._filters:
            self._filters[transposed] = torch.ops.dgm_core.conv3x3_filter(
                self.weight, self.upsample, self.activation == "glu", transposed
            )
        return self._filters[transposed]


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, skip: Tensor | None, layer: FrozenConv3x3) -> Any:
        out = layer.fused(images, skip)
        ctx.save_for_backward(out)
        ctx.layer = layer
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError('FrozenConv3x3 has second derivatives only with backend="torch"')
        layer, (gradient,) = ctx.layer, gradients
        if layer.activation == "relu":
            gradient = torch.ops.aten.threshold_backward(gradient, *ctx.saved_tensors, 0)
        of_images = Winograd3x3(layer.upsample).input_gradient(
            gradient, layer.weight, layer.filter(True)
        )
        return of_images, gradient if ctx.needs_input_grad[1] else None, None
