"""The score, on a painter that draws toy birds exactly as it is told, or with colours swapped."""

import random
from types import SimpleNamespace

import pytest
import torch

from attngan.evaluation import features, part_colours, part_finder
from attngan.evaluation.colour_swap import COLOURS
from attngan.evaluation.reference import reference_photos
from attngan.samples import Sample
from attngan.text.encoding import Caption
from attngan.text.tokenizer import tokenize
from data_scripts.draw_toy_set import SIDE, draw_bird
from dgm_core.io.pictures import to_tensor

PARTS = part_colours.PARTS


class Painter:
    model, device = SimpleNamespace(vocabulary={*COLOURS, *PARTS}), torch.device("cpu")

    def __init__(self, order):
        self.order = order

    def read(self, text):
        return Caption(text, tuple(tokenize(text)), ())

    def stream(self, captions, count, seed, attention):
        for number, caption in enumerate(captions):
            parts = [word for word in caption.words if word in PARTS][:: self.order]
            colours = dict(zip(parts, (w for w in caption.words if w in COLOURS), strict=True))
            image, places = draw_bird(
                dict.fromkeys(PARTS, "red") | colours, "large", random.Random(number)
            )
            grid = torch.cartesian_prod(*[torch.arange(64.0)] * 2).flip(1) * SIDE / 64
            nearest = torch.cdist(grid, torch.tensor(places[1:4])).argmin(1).view(64, 64)
            own = dict(zip(parts[:: self.order], parts, strict=True))
            weights = [nearest == (PARTS.index(own[w]) if w in own else -1) for w in caption.words]
            yield Sample(caption, number, {256: image}, {128: torch.stack(weights).float()})


def outlines(images):
    """In place of DINOv2: which pixels around each cell differ from the background."""
    pixels = to_tensor([image.resize((32, 32)) for image in images])
    shape = (pixels - pixels[..., :1, :1]).abs().amax(1, keepdim=True).gt(0.3).float()
    return torch.nn.functional.unfold(shape, 12, padding=5, stride=2).unflatten(2, (16, 16))


@pytest.mark.parametrize(("order", "expected"), [(1, 1), (-1, 0)])
def test_it_tells_right_colours_from_swapped_ones(parts_dataset, monkeypatch, order, expected):
    monkeypatch.setattr(features, "dinov2_patches", lambda device: outlines)
    monkeypatch.setattr(part_finder, "FITTING_STEPS", 150)
    monkeypatch.setattr(part_colours, "PHRASINGS", part_colours.PHRASINGS[:1])
    reference, training = reference_photos(parts_dataset, "test")
    found = part_colours.part_colours(Painter(order), training, reference)
    assert (found.both, found.each, found.attention) == pytest.approx([expected] * 3, abs=0.05)
    assert found.real > 0.95 and found.trials == 120


def test_it_is_left_out_without_keypoints(toy_dataset):
    assert (
        part_colours.part_colours(Painter(1), reference_photos(toy_dataset, "test")[1], None)
        is None
    )
