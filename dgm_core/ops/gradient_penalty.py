"""The gradient penalty of WGAN-GP (Gulrajani et al., 2017) and its variants."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgm_core.ops.autograd import differentiable_gradients, register, run_kernel
from dgm_core.ops.checks import at_least_float32, check_floats
from dgm_core.ops.input_gradient import lean_input_gradient
from dgm_core.ops.kernels import Backend, resolved, use_fused
from dgm_core.ops.layouts import is_channels_last

Critic = Callable[[Tensor], Tensor]

MIN_IMAGE_VALUES, MIN_VECTOR_PRODUCTS = 2**15, 2**26
"""For less work than this, "auto" uses torch: Python's overhead would outweigh the savings."""


def gradient_penalty(
    critic: Critic,
    real: Tensor,
    fake: Tensor,
    mix: Tensor | None = None,
    target: float = 1.0,
    one_sided: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """The mean of (‖∇ critic‖ − target)² at mix·real + (1 − mix)·fake, in at least float32.

    `real` and `fake` are [B, ...], and `critic` maps such a batch to a value for each example. The
    scalar result is differentiable in the critic's parameters. `mix` [B] defaults to uniform.
    `target=0` is the zero-centred penalty, and `one_sided` leaves norms under the target alone.
    """
    if torch.compiler.is_compiling():  # a compiled critic cannot be differentiated twice
        uncompiled = torch.compiler.disable(_penalty)
        penalty: Tensor = uncompiled(critic, real, fake, mix, target, one_sided, backend)
        return penalty
    return _penalty(critic, real, fake, mix, target, one_sided, backend)


def _penalty(
    critic: Critic,
    real: Tensor,
    fake: Tensor,
    mix: Tensor | None,
    target: float,
    one_sided: bool,
    backend: Backend,
) -> Tensor:
    if real.shape != fake.shape or not real.dim() or not real.numel():
        raise ValueError(
            f"gradient_penalty needs two batches of one shape, "
            f"not {list(real.shape)} and {list(fake.shape)}"
        )
    if mix is None:
        mix = torch.rand(
            len(real), dtype=torch.promote_types(real.dtype, torch.float32), device=real.device
        )
    if mix.numel() != len(real):
        raise ValueError(f"gradient_penalty needs mix [{len(real)}], not {list(mix.shape)}")
    check_floats("gradient_penalty", real, fake)
    dtype = torch.promote_types(real.dtype, fake.dtype)
    first, second = at_least_float32(real.detach()), at_least_float32(fake.detach())
    mix = mix.detach().to(first).flatten()
    pays = resolved(backend) == "fused" or _pays(critic, real)
    with torch.enable_grad():
        if use_fused("gradient_penalty", backend, real) and pays:
            points = _interpolate(first, second, mix).to(dtype).requires_grad_()
            gradient, zero = lean_input_gradient(critic, points)
            rows = _rows(gradient.float(), is_channels_last(gradient))
            penalties: Tensor = torch.ops.dgm_core.norm_penalties(rows, target, one_sided)[0]
            return penalties.mean() + zero
        points = torch.lerp(second, first, mix.view(-1, *[1] * (real.dim() - 1)))
        points = points.to(dtype).requires_grad_()
        (gradient,) = torch.autograd.grad(critic(points).sum(), points, create_graph=True)
        return norm_penalties(at_least_float32(gradient), target, one_sided).mean()


def _pays(critic: Critic, batch: Tensor) -> bool:
    if batch.dim() > 2:
        return batch.numel() >= MIN_IMAGE_VALUES
    weights = critic.parameters() if isinstance(critic, torch.nn.Module) else ()
    return len(batch) * sum(weight.numel() for weight in weights) >= MIN_VECTOR_PRODUCTS


def norm_penalties(gradients: Tensor, target: float, one_sided: bool) -> Tensor:
    """(‖g‖ − target)² [B] for each g in `gradients` [B, ...], in plain torch."""
    excess: Tensor = torch.linalg.vector_norm(gradients.reshape(len(gradients), -1), dim=1) - target
    return (excess.relu() if one_sided else excess).square()


def _rows(batch: Tensor, channels_last: bool) -> Tensor:
    return (batch.permute(0, 2, 3, 1) if channels_last else batch).reshape(len(batch), -1)


def _interpolate(real: Tensor, fake: Tensor, mix: Tensor) -> Tensor:
    last = is_channels_last(real)
    rows: Tensor = torch.ops.dgm_core.mix_rows(_rows(real, last), _rows(fake, last), mix)
    return (
        rows.view(len(real), *real.shape[2:], -1).permute(0, 3, 1, 2)
        if last
        else rows.view(real.shape)
    )


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, *options: Any) -> Any:
        penalties, slopes = run_kernel("norm_penalties", rows, *options)
        ctx.save_for_backward(rows, slopes)
        ctx.mark_non_differentiable(slopes)
        ctx.options = options
        return penalties, slopes

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        rows, slopes = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return torch.ops.dgm_core.mix_rows(rows, None, gradients[0] * slopes), None, None
        found = differentiable_gradients(
            lambda x: [norm_penalties(x, *ctx.options)], [rows], gradients[:1]
        )
        return *found, None, None


def _fake_penalties(rows: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return rows.new_empty(rows.shape[0]), rows.new_empty(rows.shape[0])


register("norm_penalties", _fake_penalties, _Differentiated)
register("mix_rows", lambda first, *_: first.new_empty(first.shape))
