"""Finding keypoints in an image, from a frozen backbone's last three feature maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.pose.heatmaps import blobs
from attngan.pose.pose import pixel_centres
from dgm_core.ops import Conv2d

WIDTH = 64
TARGET_DEVIATION = 0.02


class KeypointDetector(nn.Module):
    """A small feature pyramid that gives each keypoint a softmax over places."""

    def __init__(self, channels: Sequence[int], keypoints: int, image_size: int) -> None:
        """`image_size` is the size at which it sees a whole crop, in px."""
        super().__init__()
        self.image_size = image_size
        self.laterals = nn.ModuleList(nn.Conv2d(count, WIDTH, 1) for count in channels[-3:])
        self.mixers = nn.ModuleList(Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(3))
        self.places = nn.Conv2d(WIDTH, keypoints, 1)
        self.visibility = nn.Linear(2 * WIDTH, keypoints)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Log-probabilities of places [B, K, S, S], and logits of being visible [B, K]."""
        features = None
        for index in (2, 1, 0):
            level = maps[index - 3]
            pixels = level.permute(0, 2, 3, 1)  # so that the maps stay channels-last
            normalised = F.layer_norm(pixels, pixels.shape[1:]).permute(0, 3, 1, 2)
            lateral = self.laterals[index](normalised)
            if features is not None:
                lateral = lateral + F.interpolate(features, level.shape[2:], mode="bilinear")
            features = lateral + self.mixers[index](lateral.relu())
        assert features is not None
        features = features.relu()
        places = self.places(features).float().contiguous()
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)
        return places.flatten(2).log_softmax(2).view_as(places), self.visibility(pooled).float()


def place_loss(log_places: Tensor, keypoints: Tensor) -> Tensor:
    """The KL divergence from a small Gaussian on each visible keypoint to its predicted places."""
    size = log_places.shape[-1]
    targets = blobs(keypoints, size, max(TARGET_DEVIATION, 0.6 / size))
    totals = targets.sum((2, 3), keepdim=True)
    present = totals > 0.5  # neither hidden nor outside the image
    targets = targets * present / totals.clamp(min=0.5)
    return F.kl_div(log_places, targets, reduction="sum") / present.sum().clamp(min=1)


def most_likely_places(log_places: Tensor) -> Tensor:
    """[B, K, 2]: x and y, as the mean of the places around each map's peak."""
    size = log_places.shape[-1]
    peaks = (log_places == log_places.amax((2, 3), keepdim=True)).float()
    weights = log_places.exp() * F.max_pool2d(peaks, 3, 1, 1)
    weights = weights / weights.sum((2, 3), keepdim=True)
    centres = pixel_centres(size, log_places.device)
    return torch.stack([weights.sum(2) @ centres, weights.sum(3) @ centres], 2)
