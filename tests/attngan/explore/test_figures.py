from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from attngan.explore import expand_template, interpolate, swap_grid, tsne_mosaic
from dgm_core.errors import InputError
from tests.support import pixel_difference


def test_templates():
    assert expand_template("a {red, dark blue} bird{, in flight}") == [
        "a red bird",
        "a red bird in flight",
        "a dark blue bird",
        "a dark blue bird in flight",
    ]
    for template in ("a bird", "a {red,{blue}} bird", "{a,b}" * 40):
        with pytest.raises(InputError):
            expand_template(template)


def test_a_swap_row_holds_its_noise(pipeline):
    grid = swap_grid(pipeline, [pipeline.read("a red bird"), pipeline.read("a blue bird")], 2, 7)
    last = grid.crop((256, grid.height - 256, 512, grid.height))
    assert pixel_difference(last, pipeline.generate("a blue bird", seed=8).images[0]).max() <= 1


@pytest.mark.parametrize("seeds", [(3, 3), (3, 9)])
def test_an_interpolation_joins_the_two_generated_images(pipeline, seeds):
    texts = "a red bird", "this small bird is blue with a white belly"
    frames = interpolate(pipeline, tuple(map(pipeline.read, texts)), seeds, 12)
    for frame, text, seed in zip((frames[0], frames[-1]), texts, seeds, strict=True):
        assert pixel_difference(frame, pipeline.generate(text, seed=seed).images[0]).max() <= 1
    largest_step = max(pixel_difference(*pair).mean() for pair in pairwise(frames))
    assert largest_step < 0.6 * pixel_difference(frames[0], frames[-1]).mean()


def test_the_mosaic_keeps_every_image_and_puts_like_with_like():
    colours = [(200 * (k % 2), k, 0) for k in range(36)]
    cells = np.array(tsne_mosaic(Image.new("RGB", (256, 256), c) for c in colours))[48::96, 48::96]
    assert sorted(map(tuple, cells.reshape(-1, 3))) == sorted(colours)
    red = cells[..., 0] > 0
    assert np.diff(red, axis=0).sum() + np.diff(red, axis=1).sum() <= 12  # of 60 neighbours
