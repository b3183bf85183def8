"""Keeping images channels-last between fused convolutions, unseen by the network around them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_ANY_LAYOUT = {
    *(F.relu, F.leaky_relu, F.leaky_relu_, F.hardtanh, F.elu, F.gelu, F.silu, F.softplus),
    *(torch.relu, torch.relu_, torch.tanh, Tensor.relu, Tensor.relu_, Tensor.tanh),
    *(F.batch_norm, F.avg_pool2d, F.max_pool2d, Tensor.dim, Tensor.size, Tensor.shape.__get__),  # type: ignore[attr-defined]
}
"""They read one image batch, and what they return has its layout or none."""


def is_channels_last(batch: Tensor) -> bool:
    """Whether `batch` is [B, C, H, W] with adjacent channels."""
    return batch.dim() == 4 and batch.stride(1) == 1


class BorrowedLayouts:
    """Tensors that are channels-last where torch's own would be contiguous.

    Each becomes contiguous before it meets a function that could tell, such as `view`.
    """

    def __init__(self) -> None:
        self.tensors = WeakIdKeyDictionary()

    def note_convolution(self, images: Tensor, weight: Tensor, output: Tensor) -> None:
        """Torch's `output` is channels-last only if `images` or `weight` is."""
        given = is_channels_last(images) and images not in self.tensors
        if is_channels_last(output) and not given and not is_channels_last(weight):
            self.tensors[output] = None

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`function(*args, **kwargs)`, as if no layout had been changed."""
        if self.tensors and args and function in _ANY_LAYOUT and args[0] in self.tensors:
            if isinstance(result := function(*args, **kwargs), Tensor):
                self.tensors[result] = None
            return result
        for leaf in tree_leaves((args, kwargs)) if self.tensors else ():
            if isinstance(leaf, Tensor) and leaf in self.tensors:
                del self.tensors[leaf]
                leaf.data = leaf.data.contiguous()  # in place, so that views of it stay views
        return function(*args, **kwargs)
