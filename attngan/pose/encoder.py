"""The generator's pose input: it scales and shifts features, as in SPADE (Park et al., 2019)."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from attngan.models.architecture import Architecture
from attngan.models.blocks import ConvBlock
from attngan.pose.heatmaps import Heatmaps
from attngan.pose.pose import BACKGROUND_SHAPE, Pose
from attngan.pose.skeleton import Skeleton

SIZES = (32, 16, 8, 4)
FINE_SIZE = 64


class PoseEncoder(nn.Module):
    """Convolutions over a pose's heatmaps and background, gated by the sentence code."""

    def __init__(self, architecture: Architecture, skeleton: Skeleton) -> None:
        super().__init__()
        self.heatmaps = Heatmaps(skeleton)
        self.blocks, self.captions, self.outputs = (nn.ModuleDict() for _ in range(3))
        inputs = self.heatmaps.channels + BACKGROUND_SHAPE[0]
        for size in SIZES:
            target = architecture.width_at(size)
            width = min(target, max(architecture.width_at(SIZES[0]), target // 2))
            self.blocks[str(size)] = ConvBlock(inputs, width, gated=True)
            self.captions[str(size)] = nn.Linear(architecture.code_size, width, bias=False)
            self.outputs[str(size)] = nn.Conv2d(width, 2 * target, 1)
            inputs = width
        fine_inputs = len(skeleton.parts) + BACKGROUND_SHAPE[0]
        self.fine = nn.Conv2d(fine_inputs, architecture.width_at(FINE_SIZE), 1)

    def forward(self, pose: Pose, sentence: Tensor) -> dict[int, tuple[Tensor | None, Tensor]]:
        """By feature map size, the scale (less 1) and the shift [B, width, size, size]."""
        background = pose.background / 2
        features = self.heatmaps(pose.keypoints, SIZES[0], background)
        found: dict[int, tuple[Tensor | None, Tensor]] = {}
        for size in SIZES:
            features = features if size == SIZES[0] else F.avg_pool2d(features, 2)
            features = self.blocks[str(size)](features)
            features = features * (1 + self.captions[str(size)](sentence)[..., None, None])
            scale, shift = _pointwise(self.outputs[str(size)], features).chunk(2, 1)
            found[size] = scale, shift
        parts = self.heatmaps.fine(pose.keypoints, FINE_SIZE, background)
        found[FINE_SIZE] = None, _pointwise(self.fine, parts)
        return found


def _pointwise(conv: Any, features: Tensor) -> Tensor:
    """A 1×1 convolution as a product of pixel rows, which costs less to set up."""
    rows = F.linear(features.permute(0, 2, 3, 1), conv.weight.flatten(1), conv.bias)
    return rows.permute(0, 3, 1, 2)
