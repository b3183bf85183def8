"""The generator's blocks, and their folded forms for inference."""

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights, fuse_linear_bn_eval

from dgm_core.ops import (
    FrozenConv3x3,
    FrozenLinear,
    GatedBatchNorm,
    LeakyBatchNorm,
    conv3x3,
    image_head,
)


class Stem(nn.Sequential):
    """A linear layer, batch norm and a GLU gate."""

    def __init__(self, inputs: int, outputs: int) -> None:
        linear = nn.Linear(inputs, 2 * outputs, bias=False)
        super().__init__(linear, nn.BatchNorm1d(2 * outputs), nn.GLU())

    def folded(self) -> nn.Module:
        """The same for inference, without the norm."""
        linear, norm, gate = self.eval()
        assert isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d)
        fused = fuse_linear_bn_eval(linear, norm)
        return nn.Sequential(FrozenLinear(fused.weight, fused.bias), gate)


class ConvBlock(nn.Module):
    """Optional 2× nearest upsampling, 3×3 convolution, batch norm, then a GLU gate or a skip."""

    def __init__(self, inputs: int, outputs: int, *, gated: bool, upsample: bool = False) -> None:
        super().__init__()
        self.gated, self.upsample = gated, upsample
        channels = 2 * outputs if gated else outputs
        self.weight = nn.Parameter(torch.zeros(channels, inputs, 3, 3))
        self.norm = GatedBatchNorm(channels) if gated else LeakyBatchNorm(channels)

    def forward(self, features: Tensor, skip: Tensor | None = None) -> Tensor:
        """From `features` [B, inputs, H, W] to [B, outputs, H, W], or twice that size."""
        out: Tensor = self.norm(conv3x3(features, self.weight, upsample=self.upsample), skip)
        return out

    def folded(self) -> FrozenConv3x3:
        """The same block for inference, in one pass."""
        weight, bias = fold_batch_norm(self.weight, self.norm)
        return FrozenConv3x3(weight, bias, "glu" if self.gated else "none", self.upsample)


class ImageHead(nn.Module):
    """A 3×3 convolution to RGB."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, inputs, 3, 3))

    def forward(self, features: Tensor, canvas: Tensor | None = None, tanh: bool = False) -> Tensor:
        """From `features` [B, inputs, H, W] to [B, 3, H, W], over any `canvas` of half the size."""
        return image_head(features, self.weight, canvas, tanh).float()


class ResidualBlock(nn.Module):
    """A gated block and a plain one, added to their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvBlock(channels, channels, gated=True)
        self.second = ConvBlock(channels, channels, gated=False)

    def forward(self, features: Tensor) -> Tensor:
        """`features` and the result are [B, channels, H, W]."""
        out: Tensor = self.second(self.first(features), features)
        return out


def fold_batch_norm(weight: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that equals this one followed by `norm`."""
    assert norm.running_mean is not None and norm.running_var is not None
    weight, bias = fuse_conv_bn_weights(
        weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return weight.detach(), bias.detach()


def fold_blocks(network: nn.Module) -> None:
    """Replace each block inside `network` by its one-pass inference form."""
    for name, child in network.named_children():
        if isinstance(child, ConvBlock | Stem):
            setattr(network, name, child.folded())
        else:
            fold_blocks(child)
