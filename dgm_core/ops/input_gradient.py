"""A network's gradient in its input, recorded so that differentiating it again is cheap.

Torch's own record has two costs. Convolutions get a generic double backward, and piecewise-linear
layers send zeros back through the whole forward pass. Without them, a ReLU-family network takes
four passes in all. Every other layer keeps torch's own derivatives, so any network stays right.
On the CPU, convolutions run on the fused kernels where those are faster.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from dgm_core.ops.conv2d import faster_kernel
from dgm_core.ops.layouts import BorrowedLayouts

_FLAT_BACKWARD_NODES = {
    f"{name}BackwardBackward0"
    for name in ("Threshold", "LeakyRelu", "Hardtanh", "MaxPool2DWithIndices", "AvgPool2D")
}
"""Their second input is the layer's activation, in which their derivative is zero."""

_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)


def lean_input_gradient(
    network: Callable[[Tensor], Tensor], points: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradient of `network(points).sum()`, and a zero to add to any loss made from it.

    The zero gives a zero gradient, rather than none, to the parameters that drop out.
    """
    mode = _LeanConvolutions(points)
    if points.dim() > 2:
        with mode:
            total = network(points).sum()
    else:
        total = network(points).sum()
    (gradient,) = torch.autograd.grad(total, points, create_graph=True)
    mode.inputs_only = False
    earlier = set(_nodes(total))
    flat = [n for n in _nodes(gradient) if n not in earlier and n.name() in _FLAT_BACKWARD_NODES]
    if not flat:
        return gradient, total.new_zeros(())
    for node in flat:
        node.register_hook(lambda of_inputs, _: (of_inputs[0], None))
    leaves = [node.variable for node in earlier if hasattr(node, "variable")]
    return gradient, _Zero.apply(total.detach(), *(leaf for leaf in leaves if leaf is not points))


def _nodes(tensor: Tensor) -> Iterator[Node]:
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [following for following, _ in node.next_functions]


class _Zero(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, like: Tensor, *leaves: Tensor) -> Tensor:
        ctx.zeros = [leaf.new_zeros(()).expand_as(leaf) for leaf in leaves]
        return torch.zeros_like(like)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        return None, *ctx.zeros


class _LeanConvolutions(TorchFunctionMode):
    def __init__(self, points: Tensor) -> None:
        super().__init__()
        self.points, self.inputs_only = points, True
        self.layouts = BorrowedLayouts()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lean = self._convolve(*args, **kwargs or {}) if func in _CONVOLUTIONS else None
        return self.layouts.call(func, args, kwargs or {}) if lean is None else lean

    def _convolve(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        """None where torch's own must run."""
        from_points = any(
            tensor is self.points
            or any(getattr(n, "variable", None) is self.points for n in _nodes(tensor))
            for tensor in (weight, bias)
            if tensor is not None
        )
        if from_points or isinstance(padding, str) or input.dim() != weight.dim():
            return None
        if torch.is_autocast_enabled(input.device.type):
            dtype = torch.get_autocast_dtype(input.device.type)
            input, weight, bias = (
                input.to(dtype),
                weight.to(dtype),
                None if bias is None else bias.to(dtype),
            )
        axes = input.dim() - 2
        geometry = [
            (([size] if isinstance(size, int) else list(size)) * axes)[:axes]
            for size in (stride, padding, dilation)
        ]
        kernel = faster_kernel(input, weight, geometry, groups)
        output: Tensor = _Convolution.apply(input, weight, bias, geometry, groups, kernel, self)
        self.layouts.note_convolution(input, weight, output)
        return output


class _Convolution(torch.autograd.Function):
    """Its input's gradient is a transposed convolution, whose own backward is an ordinary one."""

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
    ) -> Any:
        ctx.save_for_backward(images, weight)
        ctx.set_materialize_grads(False)
        ctx.geometry, ctx.groups, ctx.kernel, ctx.mode = settings
        if ctx.kernel:
            return ctx.kernel(images, weight, bias=bias)
        no_extra = [0] * (images.dim() - 2)
        return torch.ops.aten.convolution(
            images, weight, bias, *ctx.geometry, False, no_extra, ctx.groups
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        (gradient,), (images, weight) = gradients, ctx.saved_tensors
        wanted = (True, False, False) if ctx.mode.inputs_only else ctx.needs_input_grad[:3]
        if gradient is None:
            found = [None] * 3
        elif ctx.kernel:
            found = ctx.kernel.gradients(
                (images, weight, gradient), (*wanted[:2], False, wanted[2])
            )
            del found[2]
        elif ctx.mode.inputs_only:
            found = [_transposed(ctx, images, weight, gradient), None, None]
        else:
            no_extra = [0] * (images.dim() - 2)
            settings = [len(weight)], *ctx.geometry, False, no_extra, ctx.groups, wanted
            found = torch.ops.aten.convolution_backward(gradient, images, weight, *settings)
        return *(g if needed else None for g, needed in zip(found, wanted, strict=True)), *[
            None
        ] * 4


def _transposed(ctx: Any, images: Tensor, weight: Tensor, gradient: Tensor) -> Any:
    axes = zip(images.shape[2:], weight.shape[2:], *ctx.geometry, strict=True)
    extra = [(size + 2 * pad - gap * (taps - 1) - 1) % step for size, taps, step, pad, gap in axes]
    return torch.ops.aten.convolution(
        gradient, weight, None, *ctx.geometry, True, extra, ctx.groups
    )
