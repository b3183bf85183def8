"""A mosaic in which similar images lie side by side."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from dgm_core.errors import InputError
from dgm_core.io.pictures import tile

CELL_SIZE = 96
THUMBNAIL_SIZE = 6
MIN_IMAGES = 4


def tsne_mosaic(images: Iterable[Image.Image]) -> Image.Image:
    """Embeds the colours of each image's centre by t-SNE, then gives each the nearest free cell."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.manifold import TSNE

    cells = [image.resize((CELL_SIZE, CELL_SIZE), Image.Resampling.LANCZOS) for image in images]
    if len(cells) < MIN_IMAGES:
        raise InputError(f"a map needs at least {MIN_IMAGES} images")
    centre = (CELL_SIZE // 4, CELL_SIZE // 4, 3 * CELL_SIZE // 4, 3 * CELL_SIZE // 4)
    thumbnails = [cell.crop(centre).reduce(CELL_SIZE // 2 // THUMBNAIL_SIZE) for cell in cells]
    colours = np.array(thumbnails, float).reshape(len(cells), -1)
    points = TSNE(perplexity=min(30, len(cells) / 4), random_state=0).fit_transform(colours)
    ranks = points.argsort(0).argsort(0) / (len(cells) - 1)

    columns = math.ceil(math.sqrt(len(cells)))
    places = np.stack(np.divmod(np.arange(len(cells)), columns), 1)
    distances = np.square(places[:, None] / places.max(0) - ranks).sum(2)
    return tile([cells[index] for index in linear_sum_assignment(distances)[1]], columns)
