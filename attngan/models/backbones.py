"""Frozen image networks. DAMSM reads their features, and so can the discriminator."""

from itertools import pairwise
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.models import pretrained
from attngan.models.blocks import fold_batch_norm
from dgm_core.ops import Conv2d, FrozenConv3x3, FrozenLinear


class Features(NamedTuple):
    """What a backbone makes of a batch of images."""

    maps: list[Tensor]
    """Feature maps [B, C, H, W], from fine to coarse."""

    @property
    def regions(self) -> Tensor:
        """DAMSM's local features [B, R, C]: the map before the last."""
        return self.maps[-2].flatten(2).mT

    @property
    def pooled(self) -> Tensor:
        """DAMSM's global features [B, C]: the mean of the last map."""
        return self.maps[-1].mean((2, 3))


class Backbone(nn.Module):
    """Maps images in [-1, 1] to `Features`. It never trains, and never leaves evaluation mode."""

    channels: tuple[int, ...]
    """Of each feature map."""
    repository: str | None = None
    """Where its weights come from."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def _folded_conv(conv: Any, norm: nn.BatchNorm2d) -> Conv2d:
    sizes = conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding
    folded = Conv2d(*sizes, device="meta")
    folded.weight, folded.bias = map(nn.Parameter, fold_batch_norm(conv.weight, norm))
    return folded


class _Standardisation(nn.Module):
    """From images in [-1, 1] to ImageNet's standard scores."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor([pretrained.IMAGENET_MEAN, pretrained.IMAGENET_STD])
        self.register_buffer("scale", 0.5 / std, persistent=False)
        self.register_buffer("shift", (0.5 - mean) / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # Whole rows of pixels, since a CPU would otherwise work on three values at a time.
        rows, width = images.permute(0, 2, 3, 1).flatten(2), images.shape[-1]
        rows = torch.addcmul(self.shift.repeat(width), rows, self.scale.repeat(width))
        return torch.unflatten(rows, 2, (width, 3)).permute(0, 3, 1, 2)


class _FoldedResNetBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.first: nn.Module
        self.shortcut: nn.Module = nn.Identity()
        if block.downsample is None:
            weight, bias = fold_batch_norm(block.conv1.weight, block.bn1)
            self.first = FrozenConv3x3(weight, bias, "relu")
        else:
            self.first = nn.Sequential(_folded_conv(block.conv1, block.bn1), nn.ReLU(inplace=True))
            self.shortcut = _folded_conv(*block.downsample)
        weight, bias = fold_batch_norm(block.conv2.weight, block.bn2)
        self.second = FrozenConv3x3(weight, bias, "relu")

    def forward(self, features: Tensor) -> Tensor:
        out: Tensor = self.second(self.first(features), self.shortcut(features))
        return out


class ResNet18(Backbone):
    """ResNet-18 (He et al., 2016): the maps of its four layers, on the fused convolution."""

    channels, repository = (64, 128, 256, 512), pretrained.RESNET18

    def __init__(self) -> None:
        super().__init__()
        source: Any = pretrained.resnet18()
        self.standardise = _Standardisation()
        # Pooling before the ReLU gives the same values with a quarter of the work.
        self.stem = nn.Sequential(_folded_conv(source.conv1, source.bn1), source.maxpool, nn.ReLU())
        self.layers = nn.ModuleList(
            nn.Sequential(*(_FoldedResNetBlock(block) for block in layer))
            for layer in (source.layer1, source.layer2, source.layer3, source.layer4)
        )

    def forward(self, images: Tensor) -> Features:
        return _run_layers(self.layers, self.stem(self.standardise(images)))


class InceptionV3(Backbone):
    """The paper's choice: the 17×17×768 map and the last one, of the image at 299 px."""

    channels, repository = (768, 2048), pretrained.INCEPTION_V3

    def __init__(self) -> None:
        super().__init__()
        children = dict(pretrained.inception_v3().named_children())
        names = list(children)
        middle, end = names.index("Mixed_7a"), names.index("avgpool")
        self.layers = nn.ModuleList(
            nn.Sequential(*(children[name] for name in part))
            for part in (names[:middle], names[middle:end])
        )

    def forward(self, images: Tensor) -> Features:
        return _run_layers(self.layers, F.interpolate(images, size=299, mode="bilinear"))


class Dino(Backbone):
    """DINO's ViT-S/16 (Caron et al., 2021): three blocks' patch tokens, then the class token.

    It sees shapes where a ResNet sees textures. It is not DINOv2, which only evaluation uses.
    """

    TAPPED_BLOCKS = (3, 7, 11)
    CLOSE_UP_SIZE = 96
    """That of the small crops on which it was trained."""
    close_up_positions: Tensor
    channels, repository = (384,) * 4, pretrained.DINO_SMALL

    def __init__(
        self, size: int, dtype: torch.dtype, linear: type[FrozenLinear] = FrozenLinear
    ) -> None:
        from timm.layers import resample_abs_pos_embed  # slow to import

        super().__init__()
        self.size, self.dtype = size, dtype
        self.network: Any = pretrained.vision_transformer(pretrained.DINO_SMALL, size).to(dtype)
        blocks: Any = self.network.blocks
        for block in blocks:
            for part in (block.attn, block.mlp):
                for name, layer in part.named_children():
                    if isinstance(layer, nn.Linear):
                        setattr(part, name, linear(layer.weight, layer.bias))
        patches: Any = self.network.get_submodule("patch_embed.proj")
        self.embed = linear(patches.weight.permute(0, 2, 3, 1).flatten(1), patches.bias)
        self.standardise = _Standardisation()
        positions = resample_abs_pos_embed(self.network.pos_embed, [self.CLOSE_UP_SIZE // 16] * 2)
        self.register_buffer("close_up_positions", positions, persistent=False)

    def forward(self, images: Tensor, close_up: bool = False) -> Features:
        size = self.CLOSE_UP_SIZE if close_up else self.size
        positions = self.close_up_positions if close_up else self.network.pos_embed
        with torch.autocast(images.device.type, enabled=False):  # it would widen every norm
            return self._features(images, size, positions)

    def _features(self, images: Tensor, size: int, positions: Tensor) -> Features:
        network, side = self.network, size // 16
        if images.shape[-1] != size:
            images = F.interpolate(images, size, mode="bilinear")
        pixels = self.standardise(images).to(self.dtype).permute(0, 2, 3, 1)
        patches = pixels.reshape(-1, side, 16, side, 16 * 3).transpose(2, 3).flatten(3)
        first = network.cls_token.expand(len(images), -1, -1)
        tokens = torch.cat([first, self.embed(patches.flatten(1, 2))], 1) + positions
        maps = []
        for number, block in enumerate(network.blocks):
            block.attn.fused_attn = images.is_cuda  # on a CPU, plain products are six times faster
            tokens = block(tokens)
            if number in self.TAPPED_BLOCKS:
                normalised = network.norm(tokens).float()
                maps.append(normalised[:, 1:].contiguous().mT.unflatten(2, (side, side)))
        return Features([*maps, normalised[:, 0, :, None, None]])


class RandomBackbone(Backbone):
    """Small, with seeded random weights: enough for toy data, with nothing to download."""

    channels = (16, 32, 64)

    def __init__(self) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise((3, *self.channels)):
            conv = nn.Conv2d(inputs, outputs, 4, stride=2, padding=1, bias=False)
            nn.init.kaiming_normal_(conv.weight, generator=random)
            self.layers.append(nn.Sequential(conv, nn.LeakyReLU(0.2)))

    def forward(self, images: Tensor) -> Features:
        return _run_layers(self.layers, images)


def _run_layers(layers: nn.ModuleList, features: Tensor) -> Features:
    maps = []
    for layer in layers:
        features = layer(features)
        maps.append(features)
    return Features(maps)


BACKBONES: dict[str, type[Backbone]] = {
    "resnet18": ResNet18,
    "inception_v3": InceptionV3,
    "random": RandomBackbone,
}


def load_backbone(name: str, device: torch.device) -> Backbone:
    """The one of BACKBONES called `name`, frozen, on `device`."""
    backbone = BACKBONES[name]().requires_grad_(False).eval()
    backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return backbone
