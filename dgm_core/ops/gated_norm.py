"""Batch norm and what follows it in one: a GLU gate, a leaky ReLU or a skip.

The kernels are for training. The CPU's is float32, and has only the gate.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.ops.autograd import differentiable_gradients
from dgm_core.ops.kernels import Backend, use_cpu_only_kernel, use_cuda_only_kernel

CUDA_PACK = 4
"""The CUDA kernel takes output channels in groups of this many."""


def glu(images: Tensor) -> Tensor:
    """The first half of the channels, gated by the second. Channels-last stays channels-last."""
    return F.glu(images.permute(0, 2, 3, 1), -1).permute(0, 3, 1, 2)


def activated(images: Tensor, skip: Tensor | None, gated: bool, slope: float) -> Tensor:
    """In plain torch: gate, add `skip`, and multiply negative values by `slope`."""
    images = glu(images) if gated else images
    images = images if skip is None else images + skip
    return images if slope == 1 else F.leaky_relu(images, slope) if slope else images.relu()


class LeakyBatchNorm(nn.BatchNorm2d):
    """A `BatchNorm2d` and then a leaky ReLU. With a `slope` of 1, a skip may be added instead."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    gated = False

    def __init__(self, channels: int, slope: float = 1.0, backend: Backend = "auto") -> None:
        super().__init__(channels)
        self.slope, self.backend = slope, backend

    def forward(self, input: Tensor, skip: Tensor | None = None) -> Tensor:
        if not (self.training and self._fuses(input, skip)):
            return activated(super().forward(input), skip, self.gated, self.slope)
        out, mean, variance = _Fused.apply(
            input, self.weight, self.bias, skip, self.eps, self.gated, self.slope
        )
        self.num_batches_tracked += 1
        rate = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        count = input.numel() // self.num_features
        self.running_mean.lerp_(mean, rate)
        self.running_var.lerp_(variance * (count / (count - 1)), rate)
        return cast(Tensor, out)

    def _fuses(self, input: Tensor, skip: Tensor | None) -> bool:
        if not input.is_cuda:
            gate_only = self.gated and skip is None
            return gate_only and use_cpu_only_kernel("gated_norm", self.backend, input)
        takes = (
            self.num_features % (CUDA_PACK << self.gated) == 0
            and input.numel() > self.num_features
            and self.weight.dtype == torch.float32
            and (skip is None or (skip.dtype == input.dtype and self.slope == 1))
        )
        return takes and use_cuda_only_kernel("gated_norm", self.backend, input)


class GatedBatchNorm(LeakyBatchNorm):
    """`glu` of a `BatchNorm2d`, with the same parameters and running statistics."""

    gated = True

    def __init__(self, channels: int, backend: Backend = "auto") -> None:
        super().__init__(channels, backend=backend)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, skip: Tensor | None, *options: Any
    ) -> Any:
        out, mean, variance = torch.ops.dgm_core.gated_norm(images, weight, bias, skip, *options)
        ctx.save_for_backward(images, weight, bias, mean, variance)
        ctx.mark_non_differentiable(mean, variance)
        ctx.set_materialize_grads(False)
        ctx.options = options
        return out, mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        saved, gradient, (epsilon, gated, slope) = ctx.saved_tensors, gradients[0], ctx.options

        def reference(images: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
            normed = F.batch_norm(images, None, None, weight, bias, True, eps=epsilon)
            return [activated(normed, None, gated, slope)]

        if gradient is None:
            return (None,) * 7
        if torch.is_grad_enabled():
            found = differentiable_gradients(reference, saved[:3], [gradient])
        else:
            found = torch.ops.dgm_core.gated_norm_backward(gradient, *saved, *ctx.options)
        return *found, gradient if ctx.needs_input_grad[3] else None, None, None, None
