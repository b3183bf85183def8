"""Networks for images [n, c, h, w] in [-1, 1], of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgm_core.ops import conv3x3

Shape = tuple[int, ...]
SMALLEST_SIDE, GLOBAL_GRID = 8, 4
DENSE = 12
"""Dense layers are this many times as wide as the first convolution. They cost little time."""


def _levels(shape: Shape) -> tuple[int, int, int]:
    """How many halvings bring the image to 8 px or less, and its height and width there."""
    count = max(1, (-(-max(shape[1:]) // SMALLEST_SIDE) - 1).bit_length())
    return count, -(-shape[1] >> count), -(-shape[2] >> count)


def _padded(images: Tensor, multiple: int) -> Tensor:
    below, right = (-side % multiple for side in images.shape[2:])
    padded = F.pad(images, (0, right, 0, below)) if below or right else images
    return padded.contiguous(memory_format=torch.channels_last)


class Encoder(nn.Module):
    """From images [n, *shape] to [n, outputs]: DCGAN's discriminator, without its batch norm.

    Its owner may set `layer_norm`, which normalises each example's last maps and hidden layer.
    """

    def __init__(self, shape: Shape, outputs: int, width: int) -> None:
        super().__init__()
        self.layer_norm = False
        self.levels, rows, columns = _levels(shape)
        channels = [shape[0], *(width << min(level, 2) for level in range(self.levels))]
        self.body = nn.Sequential()
        for level in range(self.levels):
            self.body += nn.Sequential(
                nn.Conv2d(channels[level], channels[level + 1], 4, 2, 1), nn.LeakyReLU(0.2)
            )
        hidden = nn.Linear(channels[-1] * rows * columns, DENSE * width)
        for layer in (*self.body[::2], hidden):  # torch's default would shrink the signal each time
            nn.init.kaiming_normal_(layer.get_parameter("weight"), 0.2)
        self.head = nn.Sequential(hidden, nn.LeakyReLU(0.2), nn.Linear(DENSE * width, outputs))

    def features(self, images: Tensor) -> Tensor:
        """The last hidden layer [n, DENSE · width]."""
        features = self.body(_padded(images, 1 << self.levels)).permute(0, 2, 3, 1).flatten(1)
        hidden: Tensor = self.head[1](self._normalised(self.head[0](self._normalised(features))))
        return hidden

    def _normalised(self, rows: Tensor) -> Tensor:
        return F.layer_norm(rows, rows.shape[1:]) if self.layer_norm else rows

    def forward(self, images: Tensor) -> Tensor:
        values: Tensor = self.head[2](self.features(images))
        return values


class Decoder(nn.Module):
    """From latents [n, inputs] to images [n, *shape], by transposed convolutions."""

    def __init__(self, inputs: int, shape: Shape, width: int) -> None:
        super().__init__()
        levels, rows, columns = _levels(shape)
        channels = [*(width << min(level, 2) for level in reversed(range(levels))), shape[0]]
        self.shape, self.grid = shape, (rows, columns, channels[0])
        hidden = nn.Linear(DENSE * width, rows * columns * channels[0])
        self.stem = nn.Sequential(nn.Linear(inputs, DENSE * width), nn.SiLU(), hidden)
        self.body = nn.Sequential()
        for level in range(levels):
            doubling = nn.ConvTranspose2d(channels[level], channels[level + 1], 4, 2, 1)
            self.body += nn.Sequential(nn.GroupNorm(1, channels[level]), nn.ReLU(), doubling)

    def forward(self, latents: Tensor) -> Tensor:
        images: Tensor = self.body(self.stem(latents).unflatten(1, self.grid).permute(0, 3, 1, 2))
        return images[:, :, : self.shape[1], : self.shape[2]].tanh()


class Generator(Decoder):
    """From a count to images [count, *shape]: a decoder that draws its own Gaussian latents."""

    latent_size = 16

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(self.latent_size, shape, width)

    def forward(self, count: int) -> Tensor:  # type: ignore[override]
        return super().forward(
            torch.randn(count, self.latent_size, device=next(self.parameters()).device)
        )


class _Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5)

    def forward(self, features: Tensor, upsample: bool = False) -> Tensor:
        return conv3x3(features, self.weight, upsample=upsample)


class _Residual(nn.Module):
    def __init__(self, channels: int, conditions: int) -> None:
        super().__init__()
        self.first, self.second = (_Conv(channels, channels, gain) for gain in (1, 0.1))
        self.shift = nn.Linear(conditions, channels)

    def forward(self, features: Tensor, conditions: Tensor) -> Tensor:
        hidden = self.first(F.silu(features)) + self.shift(conditions)[..., None, None]
        change: Tensor = self.second(F.silu(hidden))
        return features + change


class UNet(nn.Module):
    """A U-net (Ronneberger et al., 2015) from images [n, c, h, w] to the same shape.

    It is conditioned on a vector [n, conditions]. It works on 2×2 patches, and halves twice more.
    """

    def __init__(self, channels: int, conditions: int, width: int, overview: bool = False) -> None:
        """`overview` adds dense layers at the bottleneck, which learn whole shapes quickly."""
        super().__init__()
        widths = (width, 2 * width, 2 * width)
        self.embed = nn.Sequential(nn.Linear(conditions, 2 * width), nn.SiLU())
        self.enter = _Conv(4 * channels, width)
        self.leave = _Conv(width, 4 * channels, gain=0.01)
        self.down = nn.ModuleList(_Residual(w, 2 * width) for w in widths)
        self.up = nn.ModuleList(_Residual(w, 2 * width) for w in widths[:-1])
        whole = widths[-1] * GLOBAL_GRID**2
        self.overview = (
            nn.Sequential(
                nn.LayerNorm(whole),
                nn.Linear(whole, 8 * width),
                nn.SiLU(),
                nn.Linear(8 * width, whole),
            )
            if overview
            else None
        )
        self.halve = nn.ModuleList(_Conv(widths[i], widths[i + 1]) for i in (0, 1))
        self.double_ = nn.ModuleList(_Conv(widths[i + 1], widths[i]) for i in (0, 1))

    def forward(self, images: Tensor, conditions: Tensor) -> Tensor:
        conditions = self.embed(conditions)
        features, skips = self.enter(F.pixel_unshuffle(_padded(images, 2), 2)), []
        for level, halve in enumerate(self.halve):
            skips.append(self.down[level](features, conditions))
            features = halve(F.avg_pool2d(skips[-1], 2, ceil_mode=True))
        features = self.down[-1](features, conditions)
        if self.overview is not None:
            coarse = F.adaptive_avg_pool2d(features, GLOBAL_GRID)
            features = features + F.interpolate(
                self.overview(coarse.flatten(1)).view_as(coarse), features.shape[2:]
            )
        for level, skip in reversed(list(enumerate(skips))):
            doubled = self.double_[level](features, upsample=True)
            features = self.up[level](
                skip + doubled[..., : skip.shape[2], : skip.shape[3]], conditions
            )
        return F.pixel_shuffle(self.leave(features), 2)[..., : images.shape[2], : images.shape[3]]
