"""A discriminator's trained networks. Each scores an image alone and with a caption."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from dgm_core.ops import Conv2d, LeakyBatchNorm, average_pool, conv3x3, halving_conv

SLOPE = 0.2
POSE_GAIN = 3
GRID = 4
"""Heads reduce their input to about this many patches a side."""


class Logits(NamedTuple):
    """One head's scores, each [B, patches]. High means real."""

    unconditional: Tensor
    conditional: Tensor
    mismatched: Tensor | None
    """For the same images with another class's captions."""


class Head(nn.Module):
    """Reads one tensor: a stage's image, or one of a backbone's feature maps."""

    def forward(
        self,
        inputs: Tensor,
        sentence: Tensor,
        wrong: Tensor | None = None,
        pose_maps: Tensor | None = None,
    ) -> Logits:
        """Score `inputs` [B, C, H, W] alone, with `sentence` and with `wrong`, both [B, D]."""
        code = self.encode(inputs, pose_maps)
        alone = self.score(code)
        mismatched = None if wrong is None else self.score_with(code, alone, wrong)
        return Logits(alone, self.score_with(code, alone, sentence), mismatched)

    def encode(self, inputs: Tensor, pose_maps: Tensor | None) -> Tensor:
        """The code that both scores read. `pose_maps` is [B, channels, S, S]."""
        raise NotImplementedError

    def score(self, code: Tensor) -> Tensor:
        """The unconditional logits [B, patches] of a `code`."""
        raise NotImplementedError

    def score_with(self, code: Tensor, alone: Tensor, sentence: Tensor) -> Tensor:
        """The logits [B, patches] given `sentence` [B, D]. `alone` is `score`'s result."""
        raise NotImplementedError


class _NormedConv(nn.Module):
    """A 4×4 convolution that halves the size, or else a 3×3 one, with batch norm and leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, *, halve: bool) -> None:
        super().__init__()
        self.convolve = halving_conv if halve else conv3x3
        taps = 4 if halve else 3
        self.weight = nn.Parameter(torch.zeros(outputs, inputs, taps, taps))
        self.norm = LeakyBatchNorm(outputs, SLOPE)

    def forward(self, features: Tensor) -> Tensor:
        out: Tensor = self.norm(self.convolve(features, self.weight))
        return out


class PaperHead(Head):
    """The paper's discriminator for `size` px images."""

    def __init__(self, size: int, width: int, code_size: int) -> None:
        super().__init__()
        widths = [width << level for level in range((size // GRID).bit_length() - 1)]
        top = widths[3]
        self.body = nn.Sequential(
            Conv2d(3, width, 4, 2, padding=1, bias=False),
            nn.LeakyReLU(SLOPE, inplace=True),
            *(_NormedConv(a, b, halve=True) for a, b in pairwise(widths)),
            *(_NormedConv(a, b, halve=False) for a, b in pairwise(widths[:2:-1])),
        )
        self.alone = nn.Conv2d(top, 1, GRID)
        self.joint = nn.Sequential(
            _NormedConv(top + code_size, top, halve=False), nn.Conv2d(top, 1, GRID)
        )
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.orthogonal_(weight)

    def encode(self, inputs: Tensor, pose_maps: Tensor | None) -> Tensor:
        code: Tensor = self.body(inputs)
        return code

    def score(self, code: Tensor) -> Tensor:
        logits: Tensor = self.alone(code)
        return logits.flatten(1)

    def score_with(self, code: Tensor, alone: Tensor, sentence: Tensor) -> Tensor:
        tiled = sentence[:, :, None, None].expand(-1, -1, GRID, GRID).to(code.dtype)
        logits: Tensor = self.joint(torch.cat([code, tiled], 1))
        return logits.flatten(1)


def _normalised_projection(features: Tensor, norm: Any, projection: Any) -> Tensor:
    """A group norm and a 1×1 convolution, into whose weights the norm's own are folded.

    Training those then needs no gradient in the features.
    """
    weight = projection.weight
    bias = projection.bias + (weight.flatten(1) * norm.bias).sum(1)
    normalised = F.group_norm(features, norm.num_groups, eps=norm.eps)
    return F.conv2d(normalised, weight * norm.weight[:, None, None], bias)


def resized_pose_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """From `maps` [B, C, S, S] to [B, C, *size]."""
    if maps.shape[2:] == tuple(size):
        return maps
    return F.interpolate(maps, size, mode="bilinear", antialias=True)


class _GridPool(nn.Module):
    """Adaptive average pooling to GRID × GRID. On MPS, torch's own needs sizes that divide."""

    def forward(self, features: Tensor) -> Tensor:
        for axis in (2, 3):
            size = features.shape[axis]
            bounds = [(k * size // GRID, -(-(k + 1) * size // GRID)) for k in range(GRID)]
            cells = [features.narrow(axis, start, end - start).mean(axis) for start, end in bounds]
            features = torch.stack(cells, axis)
        return features


class FeatureHead(Head):
    """A small spectral-norm head: a logit per patch, plus a projection on the sentence code.

    The projection is pooled over patches, so the background need not show what the caption says.
    With `whole_image`, one logit sees all patches in place, and can tell two heads from one.
    """

    def __init__(
        self,
        channels: int,
        halvings: int,
        width: int,
        code_size: int,
        pose_channels: int = 0,
        whole_image: bool = False,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = [] if channels == 3 else [nn.GroupNorm(8, channels)]
        layers.append(spectral_norm(nn.Conv2d(channels, width, 1)))
        self.pose_at = len(layers)
        self.pose_input = nn.Conv2d(pose_channels, width, 1, bias=False) if pose_channels else None
        layers.append(nn.LeakyReLU(SLOPE, inplace=True))
        for stride in [2] * halvings or [1]:
            layers.append(spectral_norm(Conv2d(width, width, 3, stride, padding=1)))
            layers.append(nn.LeakyReLU(SLOPE, inplace=True))
        if whole_image:
            layers.append(_GridPool())
            layers.append(spectral_norm(nn.Conv2d(width, 2 * width, GRID)))
            layers.append(nn.LeakyReLU(SLOPE, inplace=True))
            width *= 2
        self.body = nn.Sequential(*layers)
        self.alone = nn.Linear(width, 1)
        self.projection = nn.Linear(code_size, width, bias=False)

    def encode(self, inputs: Tensor, pose_maps: Tensor | None) -> Tensor:
        layers = list(self.body)
        first, later = layers[: self.pose_at], layers[self.pose_at :]
        inputs = _normalised_projection(inputs, *first) if len(first) > 1 else first[0](inputs)
        if self.pose_input is not None and pose_maps is not None:
            maps = resized_pose_maps(pose_maps, inputs.shape[2:])
            inputs = inputs.add(self.pose_input(maps), alpha=POSE_GAIN)
        for layer in later:
            inputs = layer(inputs)
        return inputs.flatten(2).mT

    def score(self, code: Tensor) -> Tensor:
        logits: Tensor = self.alone(code)
        return logits.flatten(1)

    def score_with(self, code: Tensor, alone: Tensor, sentence: Tensor) -> Tensor:
        match: Tensor = (code.mean(1) * self.projection(F.normalize(sentence))).sum(1, keepdim=True)
        return alone + match


THUMBNAIL_SIZE = 32
THUMBNAIL_GAIN = 16
"""Without it, spectral norm leaves the pixel head a hundredth of the other heads' gradient."""


def feature_heads(
    channels: Sequence[int], width: int, code_size: int, pose_channels: int = 0
) -> list[FeatureHead]:
    """One head for each tensor of `feature_head_inputs`."""
    halvings = range(len(channels) - 1, -1, -1)
    return [
        FeatureHead(3, 3, width // 2, code_size),
        *(
            FeatureHead(
                count,
                times,
                width if times > 1 else 2 * width,
                code_size,
                pose_channels if times < 3 else 0,
            )
            for count, times in zip(channels, halvings, strict=True)
        ),
        FeatureHead(channels[-2], 1, width, code_size, pose_channels, whole_image=True),
    ]


def feature_head_inputs(images: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
    """A thumbnail of `images` [B, 3, S, S], each of a backbone's `maps`, and one again."""
    thumbnails = average_pool(images, images.shape[-1] // THUMBNAIL_SIZE)
    return [THUMBNAIL_GAIN * thumbnails, *maps, maps[-2]]
