"""The float32 CPU convolution kernels behind one interface, and their derivatives of any order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

PLAIN, UPSAMPLE_INPUT, SUM_POOL_OUTPUT = range(3)
MOST_THIN_CHANNELS, LEAST_WIDE_CHANNELS = 4, 8

_kernels: Any = torch.ops.dgm_core


def is_thin(few: int, many: int) -> bool:
    """Whether a convolution between these channel counts suits the thin kernel."""
    return few <= MOST_THIN_CHANNELS and many >= LEAST_WIDE_CHANNELS


@dataclass(frozen=True)
class Kernel:
    """A convolution's three products. Images come out channels-last."""

    weight_layout: torch.memory_format = field(default=torch.contiguous_format, kw_only=True)

    def output(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The convolution itself."""
        raise NotImplementedError

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Tensor:
        """The transposed convolution of the output's `gradient`."""
        raise NotImplementedError

    def weight_gradient(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The correlation of `images` with the output's `gradient`."""
        raise NotImplementedError

    def __call__(
        self,
        images: Tensor | None,
        weight: Tensor | None,
        gradient: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Given two of the first three, the differentiable product that has the other's shape."""
        product: Tensor = _Product.apply(images, weight, gradient, bias, self)
        return product

    def gradients(self, factors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        """Of ⟨convolution(images, weight) + bias, gradient⟩, in the three factors and the bias."""
        images, weight, gradient = factors
        return [
            self(None, weight, gradient) if wanted[0] else None,
            self(images, None, gradient) if wanted[1] else None,
            self(images, weight) if wanted[2] else None,
            gradient.sum((0, 2, 3)) if wanted[3] else None,
        ]


class _Product(torch.autograd.Function):
    """The three products are the gradients of one trilinear form, so each derives from the rest."""

    @staticmethod
    def forward(ctx: Any, images: Any, weight: Any, gradient: Any, bias: Any, kernel: Any) -> Any:
        ctx.save_for_backward(images, weight, gradient)
        ctx.set_materialize_grads(False)
        ctx.kernel = kernel
        if images is None:
            product = kernel.input_gradient(gradient, weight)
        elif weight is None:
            product = kernel.weight_gradient(images, gradient)
            product = product.contiguous(memory_format=kernel.weight_layout)
        else:
            product = kernel.output(images, weight, bias)
        return product.detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        if gradients[0] is None:
            return (None,) * 5
        factors = [gradients[0] if factor is None else factor for factor in ctx.saved_tensors]
        return *ctx.kernel.gradients(factors, ctx.needs_input_grad), None


@dataclass(frozen=True)
class Winograd3x3(Kernel):
    """3×3 taps at stride 1 and padding 1, optionally after 2× nearest upsampling."""

    upsample: bool = False

    def output(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        resample = UPSAMPLE_INPUT if self.upsample else PLAIN
        return _kernels.conv3x3(images, weight, bias, None, len(weight), resample, 0)

    def input_gradient(self, gradient: Tensor, weight: Tensor, packed: Tensor | None = None) -> Any:
        """`packed` is the transposed filter, if it has been made already."""
        given = weight if packed is None else packed
        resample = SUM_POOL_OUTPUT if self.upsample else PLAIN
        return _kernels.conv3x3(gradient, given, None, None, weight.shape[1], resample, 0, True)

    def weight_gradient(self, images: Tensor, gradient: Tensor) -> Any:
        last = self.weight_layout == torch.channels_last
        return _kernels.conv3x3_weight_gradient(images, gradient, self.upsample, last)


class Halving(Kernel):
    """4×4 taps at stride 2 and padding 1, on even sides."""

    def output(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        return _kernels.halving_conv(images, weight, bias)

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Any:
        return _kernels.halving_conv_input_gradient(gradient, weight)

    def weight_gradient(self, images: Tensor, gradient: Tensor) -> Any:
        last = self.weight_layout == torch.channels_last
        return _kernels.halving_conv_weight_gradient(images, gradient, last)


@dataclass(frozen=True)
class FromThin(Kernel):
    """Any square taps, from images of `size` with a few channels."""

    size: Sequence[int]
    taps: int
    stride: int
    padding: int

    def output(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        return _kernels.thin_conv(images, weight, bias, self.stride, self.padding)

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Any:
        return _kernels.thin_conv_input_gradient(
            gradient, weight, *self.size, self.stride, self.padding
        )

    def weight_gradient(self, images: Tensor, gradient: Tensor) -> Any:
        return _kernels.thin_conv_weight_gradient(
            images, gradient, self.taps, self.stride, self.padding
        )


@dataclass(frozen=True)
class ToThin(Kernel):
    """To a few channels, keeping the size: the transpose of `reverse`, with its taps reversed."""

    reverse: FromThin

    def output(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        out = self.reverse.input_gradient(images, _reversed(weight))
        return out if bias is None else out.add_(bias[:, None, None])

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Any:
        return self.reverse.output(gradient, _reversed(weight), None)

    def weight_gradient(self, images: Tensor, gradient: Tensor) -> Any:
        return _reversed(self.reverse.weight_gradient(gradient, images))


def _reversed(weight: Tensor) -> Tensor:
    return weight.transpose(0, 1).flip(2, 3)


def layout_of(weight: Tensor) -> torch.memory_format:
    """The layout that its gradient should have."""
    return torch.contiguous_format if weight.is_contiguous() else torch.channels_last


def kernel_for(images: Tensor, weight: Tensor, stride: int, padding: int) -> Kernel | None:
    """The kernel for this plain convolution of `images` [B, C, H, W], if there is one."""
    if images.dim() != 4 or weight.dim() != 4 or weight.shape[2] != weight.shape[3]:
        return None
    (outputs, inputs, taps, _), size = weight.shape, images.shape[2:]
    layout = layout_of(weight)
    if is_thin(inputs, outputs):
        return FromThin(size, taps, stride, padding, weight_layout=layout)
    if (taps, stride, padding) == (3, 1, 1):
        if is_thin(outputs, inputs):
            return ToThin(FromThin(size, taps, stride, padding), weight_layout=layout)
        return Winograd3x3(weight_layout=layout)
    if (taps, stride, padding) == (4, 2, 1) and not any(side % 2 for side in size):
        return Halving(weight_layout=layout)
    return None
