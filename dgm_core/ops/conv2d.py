"""Torch's 2-D convolution, on a fused float32 CPU kernel where one is faster."""

from collections.abc import Sequence

from torch import Tensor, nn

from dgm_core.ops.convolution_kernels import FromThin, Kernel, ToThin, kernel_for
from dgm_core.ops.kernels import use_cpu_only_kernel

LEAST_TILES = 16
"""With fewer 4×4 output tiles, transforming the filter costs more than Winograd's method saves."""


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`. Where a fused kernel runs, the output is channels-last."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros" and not isinstance(self.padding, str):
            geometry = self.stride, self.padding, self.dilation
            if kernel := faster_kernel(input, weight, geometry, self.groups):
                return kernel(input, weight, bias=bias)
        out: Tensor = super()._conv_forward(input, weight, bias)
        return out


def faster_kernel(
    images: Tensor, weight: Tensor, geometry: Sequence[Sequence[int]], groups: int
) -> Kernel | None:
    """One that beats torch's, if any. `geometry` is the stride, padding and dilation by axis."""
    if images.dim() != 4 or groups != 1 or not use_cpu_only_kernel("conv2d", "auto", images):
        return None
    (stride, *_), (padding, *_), _ = geometry
    if [set(sizes) for sizes in geometry] != [{stride}, {padding}, {1}]:
        return None
    kernel = kernel_for(images, weight, stride, padding)
    if isinstance(kernel, FromThin | ToThin):
        return kernel
    down, across = (side // stride for side in images.shape[2:])
    tiles = len(images) * -(-down // 4) * -(-across // 4)
    return kernel if min(down, across) >= 4 and tiles >= LEAST_TILES else None
