"""The feature extractors under the scores. No training uses DINOv2, so it is independent."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from attngan.models import pretrained
from dgm_core.batching import MAX_WORKERS, map_batches
from dgm_core.io.pictures import to_tensor

Extractor = Callable[[list[Image.Image]], Tensor]
"""From images to a row of features for each."""

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 128
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def inception(device: torch.device) -> Extractor:
    """2,048 pool features and then 1,000 logits, by the protocol of the published CUB table."""
    network: Any = pretrained.inception_v3().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    classifier, network.fc = network.fc, nn.Identity()
    mean, std = _imagenet_moments(device)

    def extract(images: list[Image.Image]) -> Tensor:
        pixels = _pixels(images, 299, BILINEAR, device)
        pooled = network(pixels * std / 0.5 + (mean - 0.5) / 0.5)  # odd, but what the table used
        return torch.cat([pooled, classifier(pooled)], 1)

    return extract


def dinov2(device: torch.device) -> Extractor:
    """The class token of ViT-S/14, for the whole image at 224 px."""
    tokens = _dinov2_tokens(device)
    return lambda images: tokens(images)[:, 0]


def dinov2_patches(device: torch.device) -> Extractor:
    """Its other tokens, as a map [384, 16, 16]."""
    tokens = _dinov2_tokens(device)
    return lambda images: tokens(images)[:, 1:].mT.unflatten(2, (16, 16))


def _dinov2_tokens(device: torch.device) -> Extractor:
    network: Any = pretrained.dinov2_small().to(device)
    mean, std = _imagenet_moments(device)

    def extract(images: list[Image.Image]) -> Tensor:
        pixels = _pixels(images, 224, BICUBIC, device)
        tokens: Tensor = network.forward_features((pixels - mean) / std)
        return tokens

    return extract


def extract_all(
    images: Iterable[Image.Image], extractors: Mapping[str, Extractor], device: torch.device
) -> dict[str, Tensor]:
    """Each extractor's features, on the CPU, in one pass over `images`."""

    @torch.inference_mode()
    def extract(batch: list[Image.Image]) -> dict[str, Tensor]:
        # Cloned, since a view would hold its base.
        return {name: each(batch).float().cpu().clone() for name, each in extractors.items()}

    size = CPU_BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE
    total = length_hint(images)
    found = list(map_batches(extract, images, total, size, device)) if extractors else []
    return {name: torch.cat([batch[name] for batch in found]) for name in extractors}


def _pixels(
    images: list[Image.Image], size: int, resample: Image.Resampling, device: torch.device
) -> Tensor:
    """[B, 3, size, size] in [0, 1]. One thread's resizing would keep a GPU waiting."""
    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_WORKERS)) as pool:
        resized = list(
            pool.map(lambda image: np.asarray(image.resize((size, size), resample)), images)
        )
    return (to_tensor(resized, device) + 1) / 2


def _imagenet_moments(device: torch.device) -> Tensor:
    moments = [pretrained.IMAGENET_MEAN, pretrained.IMAGENET_STD]
    return torch.tensor(moments, device=device)[..., None, None]
