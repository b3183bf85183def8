"""The trained part of DAMSM's image encoder: backbone features into the text's code space."""

from typing import NamedTuple

from torch import Tensor, nn


class ImageCodes(NamedTuple):
    regions: Tensor
    """[B, R, D]"""
    image: Tensor
    """[B, D]"""


class ImageProjections(nn.Module):
    def __init__(self, region_channels: int, pooled_channels: int, code_size: int) -> None:
        super().__init__()
        self.regions = nn.Linear(region_channels, code_size, bias=False)
        self.image = nn.Linear(pooled_channels, code_size)

    def forward(self, regions: Tensor, pooled: Tensor) -> ImageCodes:
        return ImageCodes(self.regions(regions), self.image(pooled))
