"""Cutting a square out of a photo, around its keypoints."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image


def crop_around(
    photo: Image.Image, keypoints: NDArray[np.float32], zoom: float, shift: ArrayLike, size: int
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """The square's pixels [size, size, 3], and `keypoints` [K, 3] as shares of its side.

    `keypoints` come in the photo's pixels. The side is `zoom` times the photo's short one, and the
    centre lies `shift` sides from the keypoints', as far as the photo allows.
    """
    extent, visible = np.array(photo.size), keypoints[keypoints[:, 2] > 0, :2]
    side = zoom * min(photo.size)
    centre = (visible.min(0) + visible.max(0)) / 2 if len(visible) else extent / 2
    corner = np.clip(centre + side * (np.asarray(shift) - 0.5), 0, extent - side)
    (left, top), (right, bottom) = corner, np.minimum(corner + side, extent)
    square = photo.resize((size, size), Image.Resampling.BICUBIC, (left, top, right, bottom))
    moved = np.column_stack([(keypoints[:, :2] - corner) / side, keypoints[:, 2]])
    return np.asarray(square), (moved * keypoints[:, 2:]).astype(np.float32)
