"""Does each colour land on its part? Name two parts in two colours, and look at both."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations

import numpy as np
from torch import Tensor

from attngan.attention_figure import mean_attention
from attngan.evaluation.colour_swap import COLOURS
from attngan.evaluation.part_finder import PartFinder, agreed_colours, marked_square
from attngan.evaluation.reference import Photos
from attngan.samples import Sample
from attngan.text_to_image import TextToImage
from dgm_core.io.progress import track

PARTS = ("crown", "belly", "wings")
PHRASINGS = (
    "a bird whose {1} should be {0} and whose {3} should be {2}",
    "{0} {1} and {2} {3} on a little bird",
    "here we see a bird showing {0} {1} together with {2} {3}",
    "the bird's {1} looks {0} while its {3} looks {2}",
    "a pretty bird, {0} across the {1} but {2} across the {3}",
)
"""None is a template of training's, though its random rewordings use these linking words."""
REAL_PHOTOS, CHUNK = 400, 32

Request = tuple[tuple[str, str], tuple[str, str]]
"""A colour and a part word, twice."""
Trial = tuple[str, Request]
"""A phrasing, and what it asks for."""


@dataclass(frozen=True)
class PartColours:
    """The result of `part_colours`."""

    both: float
    """The share of images in which both parts have their colour."""
    each: float
    """The share of parts that do."""
    attention: float | None
    """The share of parts at which the most attended word is their own, or their colour."""
    trials: int
    real: float | None = None
    """`both` for reference photos, with the colours that their captions agree on."""


def part_colours(
    pipeline: TextToImage, training: Photos, reference: Photos | None, seed: int = 0
) -> PartColours | None:
    """None unless the photos have keypoints on PARTS, and the model knows those and COLOURS."""
    skeleton, known = training.split.skeleton, pipeline.model.vocabulary
    if skeleton is None or not all(word in skeleton.words and word in known for word in PARTS):
        return None
    if not all(colour in known for colour in COLOURS):
        return None
    finder = PartFinder(training, skeleton, pipeline.device)
    trials = [(phrasing, request) for phrasing in PHRASINGS for request in requests()]
    found = judge(finder, track(draw(pipeline, trials, seed), "parts", len(trials)), trials)
    return replace(found, real=_on_photos(finder, reference) if reference else None)


def draw(pipeline: TextToImage, trials: Sequence[Trial], seed: int) -> Iterator[Sample]:
    """An image for each trial, with its attention."""
    captions = [pipeline.read(text.format(*first, *second)) for text, (first, second) in trials]
    return pipeline.stream(captions, 1, seed, attention=True)


def judge(finder: PartFinder, samples: Iterable[Sample], trials: Sequence[Trial]) -> PartColours:
    """The scores of `draw`'s samples."""
    right, attended, words = [], [], finder.skeleton.words
    remaining, asked = iter(samples), (request for _, request in trials)
    while chunk := list(islice(remaining, CHUNK)):
        images = [sample.image for sample in chunk]
        keypoints = finder.keypoints(images)
        for sample, points, names in zip(
            chunk, keypoints, finder.colours(images, keypoints), strict=True
        ):
            request = next(asked)
            right.append([names[words[part][0]] == colour for colour, part in request])
            attended += _attended(finder, sample, points, request)
    return PartColours(
        float(np.all(right, 1).mean()),
        float(np.mean(right)),
        float(np.mean(attended)) if attended else None,
        len(trials),
    )


def requests() -> Iterator[Request]:
    """Each ordered pair of PARTS, in each pair of different colours."""
    for first, second in permutations(PARTS, 2):
        for colours in permutations(COLOURS, 2):
            yield (colours[0], first), (colours[1], second)


def _attended(
    finder: PartFinder, sample: Sample, keypoints: Tensor, request: Request
) -> list[bool]:
    if not sample.attention:
        return []
    weights = finder.read_at(mean_attention(sample)[None], keypoints[None])[0].nan_to_num()
    places = [finder.skeleton.words[part][0] for _, part in request]
    return [
        sample.caption.words[weights[k].argmax()] in own
        for k, own in zip(places, request, strict=True)
    ]


def _on_photos(finder: PartFinder, photos: Photos) -> float | None:
    parts = [finder.skeleton.words[word][0] for word in PARTS]

    def pairs(index: int) -> list[dict[int, str]]:
        said = agreed_colours(photos.split.entry(index), finder.skeleton)
        named = [(part, said[part]) for part in parts if said.get(part) in COLOURS]
        return [dict(pair) for pair in combinations(named, 2)]

    indices = list(islice(filter(pairs, photos.indices), REAL_PHOTOS))
    if not indices:
        return None
    images = [marked_square(photos, index)[0] for index in indices]
    found = finder.colours(images, finder.keypoints(images))
    right = [
        all(names[part] == colour for part, colour in pair.items())
        for index, names in zip(indices, found, strict=True)
        for pair in pairs(index)
    ]
    return float(np.mean(right))
