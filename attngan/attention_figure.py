"""The paper's figure: for each stage, where its most attended words fall."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from attngan.samples import Sample
from dgm_core.io.pictures import image_grid, stacked

TOP_WORDS = 5
DIMMED = 0.2
"""The brightness of pixels that give a word no attention."""


def attention_figure(sample: Sample) -> Image.Image:
    """A row for each attending stage: its image, then that image lit by each top word."""
    size = sample.image.size
    rows = []
    for stage, weights in sample.attention.items():
        image = sample.stages.get(stage, sample.image).resize(size, Image.Resampling.BICUBIC)
        cells, titles = [image], [f"{stage} px: {' '.join(sample.caption.words)}"]
        for index in most_attended(weights):
            cells.append(lit_by(image, weights[index]))
            titles.append(f"{index}: {sample.caption.words[index]}")
        rows.append(image_grid(cells, titles))
    return stacked(rows)


def mean_attention(sample: Sample) -> Tensor:
    """[words, S, S]: each word's weights, averaged over the stages at the finest one's size."""
    size = max(sample.attention) // 2
    stages = [
        F.interpolate(maps[None], size, mode="bilinear") for maps in sample.attention.values()
    ]
    return torch.cat(stages).mean(0)


def lit_by(image: Image.Image, weights: Tensor) -> Image.Image:
    """`image`, dimmed except where one word's `weights` [h, w] are high."""
    heat = (255 * weights / weights.quantile(0.98).clamp(min=1e-12)).clamp(max=255).byte().numpy()
    mask = Image.fromarray(heat).resize(image.size, Image.Resampling.BILINEAR)
    return Image.composite(image, image.point(lambda value: int(value * DIMMED)), mask)


def most_attended(weights: Tensor) -> list[int]:
    """Words by the attention they get above an even share."""
    excess = (weights - 1 / len(weights)).clamp(min=0).sum((1, 2))
    return excess.argsort(descending=True, stable=True)[:TOP_WORDS].tolist()
