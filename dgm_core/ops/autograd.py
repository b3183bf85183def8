"""What the operators' autograd functions share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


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
