"""A frozen linear layer in 16-bit integers: the CPU's stand-in for bfloat16, which AVX2 lacks."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops.frozen_linear import FrozenLinear, FrozenProduct
from dgm_core.ops.kernels import ISA_NAMES, resolved, use_cpu_only_kernel

PANEL = 16
"""`kPanel` in the kernel's source."""

_kernels: Any = torch.ops.dgm_core


class Int16Linear(FrozenLinear):
    """`FrozenLinear` to about 12 bits of each row's norm, where that is faster.

    That is for float32 on a CPU whose best instruction set is AVX2. The "fused" backend takes the
    kernel on any CPU.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__(weight, bias)
        self._rounded: dict[bool, tuple[Tensor, Tensor]] = {}

    def forward(self, rows: Tensor) -> Tensor:
        fits = rows.dtype == self.weight.dtype and rows.shape[-1] == self.weight.shape[1]
        if fits and use_cpu_only_kernel("Int16Linear", "auto", rows) and _pays():
            return cast(Tensor, FrozenProduct.apply(rows, self.bias, self._rounded_product, False))
        return super().forward(rows)

    def rounded(self, transposed: bool) -> tuple[Tensor, Tensor]:
        """The weight in the kernel's form, and its scales, made once."""
        if transposed not in self._rounded:
            integers, scales = _kernels.int16_rows(self.weight.T if transposed else self.weight)
            padded = F.pad(integers, (0, 0, 0, -len(integers) % PANEL))
            panels = padded.view(-1, PANEL, padded.shape[1] // 2, 2).transpose(1, 2)
            self._rounded[transposed] = panels.contiguous(), scales
        return self._rounded[transposed]

    def _rounded_product(self, rows: Tensor, bias: Tensor | None, transposed: bool) -> Any:
        flat = rows.reshape(-1, rows.shape[-1])
        product = _kernels.int16_linear(flat, *self.rounded(transposed), bias)
        return product.view(*rows.shape[:-1], product.shape[1]).detach()


def _pays() -> bool:
    return resolved("auto") == "fused" or ISA_NAMES[_kernels.cpu_isa()] == "AVX2"
