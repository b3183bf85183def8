"""Batch norm and a GLU gate in one. The kernel is for training in float32 on the CPU."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.ops.autograd import differentiable_gradients
from dgm_core.ops.kernels import Backend, use_cpu_only_kernel


def glu(images: Tensor) -> Tensor:
    """The first half of the channels, gated by the second. Channels-last stays channels-last."""
    return F.glu(images.permute(0, 2, 3, 1), -1).permute(0, 3, 1, 2)


class GatedBatchNorm(nn.BatchNorm2d):
    """`glu` of a `BatchNorm2d`, with the same parameters and running statistics."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int, backend: Backend = "auto") -> None:
        super().__init__(channels)
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and use_cpu_only_kernel("gated_norm", self.backend, input)):
            return glu(super().forward(input))
        out, mean, variance = _Fused.apply(input, self.weight, self.bias, self.eps)
        self.num_batches_tracked += 1
        rate = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        count = input.numel() // self.num_features
        self.running_mean.lerp_(mean, rate)
        self.running_var.lerp_(variance * (count / (count - 1)), rate)
        return cast(Tensor, out)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Any:
        out, mean, variance = torch.ops.dgm_core.gated_norm(images, weight, bias, epsilon)
        ctx.save_for_backward(images, weight, bias, mean, variance)
        ctx.mark_non_differentiable(mean, variance)
        ctx.epsilon = epsilon
        return out, mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        saved, gradient = ctx.saved_tensors, gradients[0]
        if not torch.is_grad_enabled():
            return *torch.ops.dgm_core.gated_norm_backward(gradient, *saved, ctx.epsilon), None

        def reference(images: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
            return [glu(F.batch_norm(images, None, None, weight, bias, True, eps=ctx.epsilon))]

        return *differentiable_gradients(reference, saved[:3], [gradient]), None
