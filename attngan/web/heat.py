"""A word's attention as a translucent layer to lay over its picture.

The layer adds light where attention is high, so a region shows on black plumage too.
"""

import numpy as np
from PIL import Image
from torch import Tensor

RAMP = ((12, 8, 60, 165), (110, 30, 140, 150), (240, 95, 50, 165), (255, 250, 130, 205))
"""RGBA, at even steps from no attention to the word's peak."""
_LEVELS = np.arange(256, dtype=np.uint8)
_PALETTE = np.stack(
    [np.interp(_LEVELS, np.linspace(0, 255, len(RAMP)), stops) for stops in np.transpose(RAMP)], 1
).astype(np.uint8)


def heat_layer(weights: Tensor) -> tuple[Image.Image, float]:
    """A palette image of `weights` [h, w], and the weight that its index 255 stands for."""
    peak = float(weights.max())
    return _coloured((255 * weights / max(peak, 1e-12)).round().byte().numpy()), peak


def legend() -> Image.Image:
    """The colour scale that the attention pictures use."""
    return _coloured(_LEVELS[None])


def _coloured(levels: np.ndarray) -> Image.Image:
    image = Image.fromarray(levels)
    image.putpalette(_PALETTE.tobytes(), "RGBA")
    return image
