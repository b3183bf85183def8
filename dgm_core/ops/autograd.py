"""What the operators' autograd functions share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgm_core.ops.kernels import HAVE_SCHEMAS

_library = torch.library.Library("dgm_core", "IMPL")


def differentiable_gradients(
    reference: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradients of `inputs` through `reference`, for a backward pass that is itself recorded.

    The fused backward kernels have no derivative, so second derivatives take this route.
    """
    # Views keep each gradient partial when one input was computed from another.
    inputs = [tensor.view_as(tensor) for tensor in inputs]
    pairs = [(a, b) for a, b in zip(reference(*inputs), gradients, strict=True) if b is not None]
    outputs, given = zip(*pairs, strict=True)
    tracked = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(outputs, tracked, given, create_graph=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


def register(
    name: str, fake: Callable[..., Any], function: type[torch.autograd.Function] | None = None
) -> None:
    """Give a compiled operator its output shapes, and `function` as its derivative.

    Unlike `torch.library.register_autograd`, a Function raises in forward mode, not gives zeros.
    """
    if HAVE_SCHEMAS:
        _library.impl(name, fake, "Meta")
        _library.impl(name, (function or _without_derivative(name)).apply, "Autograd")


def run_kernel(name: str, *arguments: Any) -> Any:
    """Call a compiled operator from inside its own Function."""
    with torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.dgm_core, name)(*arguments)


def _without_derivative(name: str) -> type[torch.autograd.Function]:
    class NoDerivative(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            return run_kernel(name, *arguments)

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Any:
            raise RuntimeError(f"dgm_core::{name} has no derivative")

    return NoDerivative
