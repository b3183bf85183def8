"""The trained part of DAMSM's image encoder: backbone features into the text's code space."""

from typing import NamedTuple

from torch import Tensor, nn


class ImageCodes(NamedTuple):
    """An image in the text's code space: R regions, and the whole."""

    regions: Tensor
    """[B, R, D]"""
    image: Tensor
    """[B, D]"""


class ImageProjections(nn.Module):
    """Two linear maps, from a backbone's last two feature maps."""

    def __init__(self, region_channels: int, pooled_channels: int, code_size: int) -> None:
        super().__init__()
        self.regions = nn.Linear(region_channels, code_size, bias=False)
        self.image = nn.Linear(pooled_channels, code_size)

    def forward(self, regions: Tensor, pooled: Tensor) -> ImageCodes:
        """From `regions` [B, R, region_channels] and `pooled` [B, pooled_channels]."""
        return ImageCodes(self.regions(regions), self.image(pooled))
