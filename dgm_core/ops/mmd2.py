"""The squared maximum mean discrepancy (Gretton et al., 2012)."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dgm_core.ops.autograd import differentiable_gradients, register, run_kernel
from dgm_core.ops.checks import at_least_float32, nan_unless_finite
from dgm_core.ops.kernel_sums import (
    KERNELS,
    Bandwidths,
    Kernel,
    bandwidth_obstacle,
    check_points,
    kernel_matrix,
    resolve_bandwidths,
    row_chunks,
)
from dgm_core.ops.kernels import Backend, use_fused


def mmd2(
    x: Tensor,
    y: Tensor,
    bandwidths: Bandwidths = None,
    kernel: Kernel = "gaussian",
    unbiased: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """E k(x, x′) + E k(y, y′) − 2 E k(x, y) for `x` [n, d] and `y` [m, d], in at least float32.

    With r = ‖a − b‖, and sums over the bandwidths σ, k is one of:
    gaussian Σ exp(−r²/2σ²); rational_quadratic Σ 1/(1 + r²/2σ²);
    inverse_multiquadric Σ 1/√(1 + r²/σ²); energy −r; polynomial (a·b/d + 1)³.
    The default bandwidths are ¼, ½, 1, 2 and 4 times the median distance, without a gradient.
    """
    check_points("mmd2", x, y, kernel)
    if unbiased and min(len(x), len(y)) < 2:
        raise ValueError("mmd2 needs two points in each sample to be unbiased")
    x, y = at_least_float32(x), at_least_float32(y)
    sigmas = resolve_bandwidths(bandwidths, x, y, kernel)
    points = torch.cat([x, y])
    if use_fused("mmd2", backend, x, bandwidth_obstacle(sigmas)):
        tracked = [torch.is_grad_enabled() and sample.requires_grad for sample in (x, y)]
        options = KERNELS.index(kernel), unbiased, *tracked
        value: Tensor = torch.ops.dgm_core.mmd2(points, len(x), sigmas, *options)[0]
    else:
        with torch.autocast(x.device.type, enabled=False):
            value = reference(x, y, sigmas, kernel, unbiased)
    return value + nan_unless_finite(points)  # a kernel alone is just 0 at an infinite distance


def reference(x: Tensor, y: Tensor, sigmas: Tensor, kernel: Kernel, unbiased: bool) -> Tensor:
    """`mmd2` in plain torch, with the bandwidths `sigmas`."""

    def total(rows: Tensor, b: Tensor, skip: int | None) -> Tensor:
        return kernel_matrix(rows, b, sigmas, kernel, skip=skip).sum()

    def mean(a: Tensor, b: Tensor, within: bool) -> Tensor:
        # A point's distance from itself is exactly zero, which rounding would blur.
        skips = within and (unbiased or kernel != "polynomial")
        chunks = [(rows, b, start if skips else None) for start, rows in row_chunks(a, b)]
        if len(chunks) == 1:
            whole = total(*chunks[0])
        else:
            whole = torch.stack([checkpoint(total, *c, use_reentrant=False) for c in chunks]).sum()
        if skips and not unbiased:
            whole = whole + len(a) * len(sigmas)
        partners = len(b) - 1 if within and unbiased else len(b)
        return whole / (len(a) * partners)

    return mean(x, x, True) + mean(y, y, True) - 2 * mean(x, y, False)


class _Differentiated(torch.autograd.Function):
    """The forward pass finds the gradient too, for the samples that its flags name."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, split: int, sigmas: Tensor, *options: int) -> Any:
        value, gradient = run_kernel("mmd2", points, split, sigmas, *options)
        ctx.save_for_backward(points, sigmas, gradient)
        ctx.mark_non_differentiable(gradient)
        ctx.set_materialize_grads(False)
        ctx.split, ctx.kernel, ctx.unbiased = split, KERNELS[options[0]], options[1]
        return value, gradient

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        points, sigmas, gradient = ctx.saved_tensors
        if ctx.needs_input_grad[2] or not len(gradient):
            raise RuntimeError("dgm_core::mmd2 was not asked for this gradient")
        if gradients[0] is None:
            return (None,) * 7

        def exact(points: Tensor) -> list[Tensor]:
            return [
                reference(
                    points[: ctx.split], points[ctx.split :], sigmas, ctx.kernel, ctx.unbiased
                )
            ]

        if torch.is_grad_enabled():
            return *differentiable_gradients(exact, [points], gradients[:1]), *[None] * 6
        return gradients[0] * gradient, *[None] * 6


def _fake(points: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    rows = points.shape[0] if any(options[-2:]) else 0
    return points.new_empty(()), points.new_empty(rows, points.shape[1])


register("mmd2", _fake, _Differentiated)
