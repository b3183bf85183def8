import io

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dgm_core.io.pictures import save_new_picture
from dgm_core.io.png import write_png


@pytest.mark.parametrize("shape", [(1, 1, 3), (37, 5, 3), (600, 70, 3), (9, 7), (4, 6, 4)])
def test_pixels_and_text_come_back_whole(shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    text, fields, stream = {"caption": "un oiseau à 红 tête", "seed": "7"}, PngInfo(), io.BytesIO()
    for key, value in text.items():
        fields.add_text(key, value)
    write_png(Image.fromarray(pixels), stream, fields)
    Image.open(stream).verify()
    image = Image.open(stream)
    assert image.info == text and np.array_equal(image, pixels)


def test_each_frame_of_a_gif_keeps_its_own_colours(tmp_path):
    ramp = Image.linear_gradient("L")
    bands = ramp, ramp.rotate(90), Image.new("L", ramp.size)
    frames = [Image.merge("RGB", bands), Image.merge("RGB", bands[::-1])]
    save_new_picture(frames, tmp_path / "two.gif")
    with Image.open(tmp_path / "two.gif") as saved:
        for number, frame in enumerate(frames):
            saved.seek(number)
            assert np.abs(np.array(saved.convert("RGB"), int) - frame).mean() < 4
