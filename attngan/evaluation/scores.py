"""Scoring a model, or a folder of images, against a dataset's photos."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from attngan.evaluation import features, metrics
from attngan.evaluation.colour_swap import ColourSwap, colour_swap
from attngan.evaluation.part_colours import PartColours, part_colours
from attngan.evaluation.reference import Photos, fixed_order, reference_photos
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
from dgm_core.distances.gaussian import frechet_distance
from dgm_core.errors import InputError
from dgm_core.io.pictures import open_photo, photos_in
from dgm_core.io.progress import track

POOLED = 2048
"""Inception's logits follow this many pool features."""


class Measure(NamedTuple):
    """A score that compares two sets of one network's features."""

    network: str
    protocol: str
    score: Callable[[Tensor, Tensor], float]
    """From the features of the images and of the reference photos."""


def _pooled(score: Callable[[Tensor, Tensor], float]) -> Callable[[Tensor, Tensor], float]:
    return lambda images, photos: score(images[:, :POOLED], photos[:, :POOLED])


def _precision(images: Tensor, photos: Tensor) -> float:
    count = min(len(images), len(photos))  # the balls shrink as a set grows
    return metrics.covered_share(images[:count], photos[:count])


MEASURES = {
    "fid": Measure(
        "inception", "Inception v3, as the published CUB table", _pooled(frechet_distance)
    ),
    "fd_dinov2": Measure("dinov2", "the same distance on DINOv2 ViT-S/14", frechet_distance),
    "kid": Measure(
        "inception", "unbiased, cubic kernel, all pairs", _pooled(metrics.kernel_distance)
    ),
    "precision": Measure("inception", "3 neighbours, sets cut to one size", _pooled(_precision)),
    "recall": Measure("inception", "as precision", _pooled(lambda a, b: _precision(b, a))),
    "inception_score": Measure(
        "inception",
        "ImageNet classes, 10 parts: not the paper's classifier",
        lambda images, _: metrics.inception_score(images[:, POOLED:]),
    ),
}
PROTOCOLS = {name: measure.protocol for name, measure in MEASURES.items()} | {
    "r_precision": "1 in 100, by the model's own DAMSM; real: the reference photos",
    "colour_swap": "the colour word swapped at fixed noise; chance is 0.2",
    "part_colours": "both of two named parts have their colour; real: by the photos' captions",
}


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation. Scores are by their names in PROTOCOLS."""

    generated: dict[str, float]
    real: dict[str, float]
    """What `real_samples` training photos get in place of the generated images."""
    samples: int
    real_samples: int
    photos: int
    """In the reference set."""
    colour_swap: ColourSwap | None = None
    part_colours: PartColours | None = None


def evaluate(
    pipeline: TextToImage,
    dataset: Path,
    samples: int,
    names: Collection[str] = tuple(PROTOCOLS),
    split: str = "test",
    with_real: bool = True,
) -> Scores:
    """Scores that need what the model or data lacks (DAMSM, a word, keypoints) are left out."""
    _check(names)
    reference, training = reference_photos(dataset, split, pipeline.model)
    places, captions = zip(*islice(reference.captions(pipeline), samples), strict=True)
    images = (sample.image for sample in pipeline.stream(list(captions), count=1, seed=0))
    ranks = "r_precision" in names and pipeline.model.image_projections is not None
    ranker = {"damsm": features.damsm(pipeline)} if ranks else {}
    others = training.first(samples if with_real else 0)
    generated, real, found = _compare(
        images, samples, reference, others, names, pipeline.device, ranker
    )
    if ranks:
        labels = torch.from_numpy(reference.split.labels[reference.indices])[list(places)]
        codes = _sentence_codes(pipeline, captions)
        generated["r_precision"] = metrics.r_precision(found["damsm"], codes, labels)
        if with_real:
            photos = reference.first(max(places) + 1).features(ranker, pipeline.device)["damsm"]
            real["r_precision"] = metrics.r_precision(photos[list(places)], codes, labels)
    swap = colour_swap(pipeline) if "colour_swap" in names else None
    if swap:
        generated["colour_swap"] = swap.accuracy
    parts = None
    if "part_colours" in names:
        parts = part_colours(pipeline, training, reference if with_real else None)
    if parts:
        generated["part_colours"] = parts.both
    if parts and parts.real is not None:
        real["part_colours"] = parts.real
    return Scores(generated, real, samples, len(others), len(reference), swap, parts)


def evaluate_folder(
    folder: Path,
    dataset: Path,
    samples: int,
    device: torch.device,
    names: Collection[str] = tuple(MEASURES),
    split: str = "test",
    with_real: bool = True,
) -> Scores:
    """Score up to `samples` of the images below `folder`, taken in a fixed random order."""
    _check(names)
    if not MEASURES.keys() & names:
        raise InputError(f"{' and '.join(names)} needs a model, not a folder of images")
    files, (reference, others) = photos_in(folder), reference_photos(dataset, split)
    order = fixed_order(len(files))[:samples]
    images = (open_photo(files[index]) for index in order)
    others = others.first(len(order) if with_real else 0)
    generated, real, _ = _compare(images, len(order), reference, others, names, device, {})
    return Scores(generated, real, len(order), len(others), len(reference))


def _check(names: Collection[str]) -> None:
    if unknown := [name for name in names if name not in PROTOCOLS]:
        raise InputError(f"there is no score {unknown[0]}: choose from {', '.join(PROTOCOLS)}")


def _compare(
    images: Iterable[Image.Image],
    count: int,
    reference: Photos,
    others: Photos,
    names: Collection[str],
    device: torch.device,
    extra: dict[str, features.Extractor],
) -> tuple[dict[str, float], dict[str, float], dict[str, Tensor]]:
    """The scores of `images` and of `others`, and the images' features."""
    chosen = {name: measure for name, measure in MEASURES.items() if name in names}
    builders = {"inception": features.inception, "dinov2": features.dinov2}
    needed = {measure.network for measure in chosen.values()}
    extractors = {name: build(device) for name, build in builders.items() if name in needed}
    photos = reference.features(extractors, device)

    def scores(found: dict[str, Tensor]) -> dict[str, float]:
        return {name: m.score(found[m.network], photos[m.network]) for name, m in chosen.items()}

    real = scores(others.features(extractors, device)) if len(others) else {}
    found = features.extract_all(track(images, "images", count), extractors | extra, device)
    return scores(found), real, found


def _sentence_codes(pipeline: TextToImage, captions: tuple[Caption, ...]) -> Tensor:
    batches = (captions[start : start + 256] for start in range(0, len(captions), 256))
    encoder = pipeline.model.text_encoder  # DAMSM's, which the generator may not read
    return F.normalize(torch.cat([encoder(*pipeline.tokens(b)).sentence.cpu() for b in batches]))
