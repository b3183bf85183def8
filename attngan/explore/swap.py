"""A grid that changes chosen words, with the noise held along each row."""

import math
import re
from itertools import product

from PIL import Image

from attngan.limits import MAX_FIGURE_IMAGES
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
from dgm_core.errors import InputError
from dgm_core.io.pictures import image_grid


def expand_template(template: str) -> list[str]:
    """Every caption that "a {red,blue} bird with {long,short} legs" stands for."""
    parts = re.split(r"\{([^{}]*)\}", template)
    if len(parts) == 1 or any(set(part) & set("{}") for part in parts):
        raise InputError('put the words to swap in braces, as in "a {red,blue} bird"')
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_FIGURE_IMAGES:
        raise InputError(f"the template stands for more than {MAX_FIGURE_IMAGES:,} captions")
    return [" ".join("".join(chosen).split()) for chosen in product(*choices)]


def swap_grid(pipeline: TextToImage, captions: list[Caption], rows: int, seed: int) -> Image.Image:
    """A column for each caption. Row r uses `seed` + r."""
    if not 1 <= rows * len(captions) <= MAX_FIGURE_IMAGES:
        raise InputError(f"a grid holds 1 to {MAX_FIGURE_IMAGES:,} images")
    columns = [[s.image for s in pipeline.stream([caption], rows, seed)] for caption in captions]
    pictures = [picture for row in zip(*columns, strict=True) for picture in row]
    return image_grid(pictures, [" ".join(caption.words) for caption in captions])
