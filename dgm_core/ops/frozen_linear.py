"""A linear layer with fixed weights, which on the CPU are packed for oneDNN only once."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.ops.kernels import use_fused

_onednn: Any = torch.ops.mkldnn


class FrozenLinear(nn.Module):
    """`F.linear` with this `weight` [O, C] and `bias` [O]. Gradients reach its input.

    Torch's own packs the weight at each call, which for some hundred rows takes a quarter of it.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach(), persistent=False)
        self.register_buffer("bias", bias.detach(), persistent=False)
        self._packed: dict[tuple[bool, torch.dtype], Tensor] = {}

    def forward(self, rows: Tensor) -> Tensor:
        """From `rows` [..., C] to [..., O]."""
        if _packs(rows) and rows.dtype == self.weight.dtype:
            return cast(Tensor, FrozenProduct.apply(rows, self.bias, self._packed_product, False))
        return F.linear(rows, self.weight, self.bias)

    def packed(self, transposed: bool, rows: int) -> Tensor:
        """The weight in oneDNN's form, made once. Its layout suits the first call's `rows`."""
        if (key := (transposed, self.weight.dtype)) not in self._packed:
            weight = self.weight.T if transposed else self.weight
            self._packed[key] = _onednn._reorder_linear_weight(weight.contiguous(), rows)
        return self._packed[key]

    def _packed_product(self, rows: Tensor, bias: Tensor | None, transposed: bool) -> Any:
        weight = self.packed(transposed, rows.numel() // rows.shape[-1])
        return _onednn._linear_pointwise(rows.contiguous(), weight, bias, "none", [], "")

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packed": {}}  # oneDNN's tensors cannot be copied


def _packs(rows: Tensor) -> bool:
    if not rows.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    if not rows.numel() or not hasattr(_onednn, "_reorder_linear_weight"):
        return False
    bf16 = rows.dtype == torch.bfloat16 and _onednn._is_mkldnn_bf16_supported()
    return (bf16 or rows.dtype == torch.float32) and use_fused("FrozenLinear", "auto", rows)


class FrozenProduct(torch.autograd.Function):
    """`product(rows, bias, transposed)` by a fixed weight. Its gradient is the transposed one."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, bias: Tensor | None, product: Callable[..., Any], transposed: bool
    ) -> Any:
        ctx.product, ctx.transposed = product, transposed
        return product(rows, bias, transposed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        of_rows = FrozenProduct.apply(gradients[0], None, ctx.product, not ctx.transposed)
        return of_rows, None, None, None
