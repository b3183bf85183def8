"""The discriminators' 4×4 convolution of stride 2. The kernel is float32, CPU only."""

from torch import Tensor
from torch.nn import functional as F

from dgm_core.ops.convolution_kernels import Halving, layout_of
from dgm_core.ops.kernels import Backend, use_cpu_only_kernel


def halving_conv(images: Tensor, weight: Tensor, *, backend: Backend = "auto") -> Tensor:
    """Convolve `images` [B, C, H, W] with `weight` [O, C, 4, 4] at stride 2 and padding 1.

    Returns [B, O, H // 2, W // 2].
    """
    obstacle = "a side is odd" if any(side % 2 for side in images.shape[-2:]) else None
    if use_cpu_only_kernel("halving_conv", backend, images, obstacle):
        return Halving(weight_layout=layout_of(weight))(images, weight)
    return reference(images, weight)


def reference(images: Tensor, weight: Tensor) -> Tensor:
    """`halving_conv` in plain torch."""
    return F.conv2d(images, weight, stride=2, padding=1)
