"""Does the image follow the caption? Hold the noise, swap the colour word, and count pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from attngan.text_to_image import TextToImage

COLOURS = ("red", "yellow", "blue", "black", "white")
PHRASINGS = (
    "a {} bird",
    "this bird is {} with a short beak",
    "a small bird with a {0} belly and {0} wings",
    "this bird has {} feathers all over its body",
    "the bird is mostly {} and has a long tail",
)
SEEDS = 10


@dataclass(frozen=True)
class ColourSwap:
    """The result of `colour_swap`."""

    accuracy: float
    """How often the matching caption gives the most of a colour, among the five captions."""
    trials: int
    centre_gain: float
    """The share of the central half-size square that turns a colour because the caption says it."""
    border_gain: float
    """The same for the outer eighth on each side, which is mostly background."""


def colour_masks(image: Image.Image) -> NDArray[np.bool_]:
    """[colours, H, W]: the pixels of each of COLOURS."""
    hue, saturation, value = np.moveaxis(np.asarray(image.convert("HSV")) / 255, 2, 0)
    hue, vivid = hue * 360, (saturation > 0.4) & (value > 0.3)
    return np.stack(
        [
            vivid & ((hue < 18) | (hue > 335)),
            vivid & (hue > 40) & (hue < 68) & (value > 0.5),
            vivid & (hue > 190) & (hue < 260),
            value < 0.22,
            (saturation < 0.18) & (value > 0.75),
        ]
    )


def colour_swap(
    pipeline: TextToImage, phrasings: Sequence[str] = PHRASINGS, seeds: int = SEEDS, seed: int = 0
) -> ColourSwap | None:
    """None if the model does not know all the colours."""
    if not all(colour in pipeline.model.vocabulary for colour in COLOURS):
        return None
    shares = np.array(
        [
            [
                [*map(_shares, pipeline.generate(caption, seeds, seed + row * seeds).images)]
                for caption in map(phrasing.format, COLOURS)
            ]
            for row, phrasing in enumerate(phrasings)
        ]
    ).transpose(3, 0, 2, 4, 1)  # region, phrasing, seed, colour counted, colour named
    matching = shares.diagonal(axis1=3, axis2=4)
    others = np.where(np.eye(len(COLOURS), dtype=bool), np.nan, shares)
    wins = matching[0] > np.nanmax(others[0], axis=-1)
    _, centre, border = (matching - np.nanmean(others, axis=-1)).mean((1, 2, 3))
    return ColourSwap(float(wins.mean()), wins.size, float(centre), float(border))


def _shares(image: Image.Image) -> NDArray[np.float64]:
    """[3, colours]: each colour's share of the whole image, its centre and its border."""
    masks, eighth = colour_masks(image), image.width // 8
    border = np.ones(masks.shape[1:], bool)
    border[eighth:-eighth, eighth:-eighth] = False
    centre = masks[:, 2 * eighth : -2 * eighth, 2 * eighth : -2 * eighth]
    return np.stack([masks.mean((1, 2)), centre.mean((1, 2)), masks[:, border].mean(1)])
