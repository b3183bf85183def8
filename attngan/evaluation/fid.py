"""FID by the protocol of the published CUB table."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from attngan.models import pretrained

INPUT_SIZE = 299
BATCH_SIZE = 8


@torch.inference_mode()
def inception_features(images: Iterable[Image.Image], device: torch.device) -> Tensor:
    """Pool features [n, 2048] of torchvision's Inception v3."""
    network = pretrained.inception_v3()
    network.fc = nn.Identity()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    mean = torch.tensor(pretrained.IMAGENET_MEAN, device=device)
    std = torch.tensor(pretrained.IMAGENET_STD, device=device)
    resized = (
        image.resize((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BILINEAR) for image in images
    )
    features = []
    while batch := list(islice(resized, BATCH_SIZE)):
        pixels = torch.from_numpy(np.array(batch)).to(device) / 255
        scaled = pixels * std / 0.5 + (mean - 0.5) / 0.5  # odd, but what the published table used
        features.append(network(scaled.permute(0, 3, 1, 2)).cpu())
    return torch.cat(features)


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """|μ1 − μ2|² + tr(Σ1 + Σ2 − 2(Σ1 Σ2)^½), between Gaussians fitted to the rows of each."""
    first, second = first.double(), second.double()
    covariance, other = first.T.cov(), second.T.cov()
    values, vectors = torch.linalg.eigh(covariance)
    root = vectors * values.clamp(min=0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ other @ root).clamp(min=0).sqrt().sum()
    shift = (first.mean(0) - second.mean(0)).square().sum()
    return float(shift + covariance.trace() + other.trace() - 2 * overlap)
