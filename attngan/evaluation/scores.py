"""Scoring a model, or a folder of images, against a dataset's photos."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from attngan.evaluation import features, metrics
from attngan.evaluation.colour_swap import ColourSwap, colour_swap
from attngan.evaluation.intervals import Interval, jackknife, wilson
from attngan.evaluation.part_colours import PartColours, part_colours
from attngan.evaluation.r_precision import caption_of, image_codes, r_precision
from attngan.evaluation.reference import Photos, fixed_order, reference_photos
from attngan.limits import MAX_IMAGES
from attngan.matching import Matcher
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
    "r_precision": "1 in 100, by a model's DAMSM; real: the reference photos",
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
    dataset: str
    dataset_sha256: str
    """Of the reference split's names and captions."""
    split: str
    intervals: dict[str, Interval] = field(default_factory=dict)
    """95%, for `generated`."""
    model: str | None = None
    folder: str | None = None
    """The images that were scored, in place of a model's."""
    damsm: str | None = None
    """The model whose DAMSM gave the R-precision."""
    seed: int = 0
    colour_swap: ColourSwap | None = None
    part_colours: PartColours | None = None

    def with_share(
        self, name: str, share: float, trials: int, real: float | None = None
    ) -> "Scores":
        """These scores and one more, which is a share of some trials."""
        return replace(
            self,
            generated=self.generated | {name: share},
            intervals=self.intervals | {name: wilson(share, trials)},
            real=self.real | ({} if real is None else {name: real}),
        )


def evaluate(
    pipeline: TextToImage,
    dataset: Path,
    samples: int,
    names: Collection[str] = tuple(PROTOCOLS),
    split: str = "test",
    with_real: bool = True,
    seed: int = 0,
    judge: TextToImage | None = None,
) -> Scores:
    """Scores that need what the model or data lacks (DAMSM, a word, keypoints) are left out.

    R-precision is by the DAMSM of `judge`, or else the model's own. Each `seed` has its own images.
    """
    _check(names)
    first_seed, judge = seed * MAX_IMAGES % 2**32, judge or pipeline
    reference, training = reference_photos(dataset, split, pipeline.model)
    places, captions = zip(*islice(reference.captions(pipeline), samples), strict=True)
    images = (sample.image for sample in pipeline.stream(list(captions), 1, first_seed))
    others, matcher = training.first(samples if with_real else 0), _matcher(judge, names)
    found, codes = _compare(images, samples, reference, others, names, pipeline.device, matcher)
    found = replace(found, model=pipeline.name, seed=seed)
    texts = [caption.text for caption in captions]
    if matcher and (ranking := r_precision(matcher, codes, texts, reference)):
        real = None
        if with_real:
            extractors = {"damsm": image_codes(matcher)}
            photos = reference.first(max(places) + 1).features(extractors, pipeline.device)
            real = r_precision(matcher, photos["damsm"][list(places)], texts, reference)
        found = replace(found, damsm=judge.name)
        found = found.with_share("r_precision", *ranking, real[0] if real else None)
    if "colour_swap" in names and (swap := colour_swap(pipeline, seed=first_seed)):
        found = replace(found, colour_swap=swap)
        found = found.with_share("colour_swap", swap.accuracy, swap.trials)
    if "part_colours" in names and (
        parts := part_colours(pipeline, training, reference if with_real else None, first_seed)
    ):
        found = replace(found, part_colours=parts)
        found = found.with_share("part_colours", parts.both, parts.trials, parts.real)
    return found


def evaluate_folder(
    folder: Path,
    dataset: Path,
    samples: int,
    device: torch.device,
    names: Collection[str] = tuple(MEASURES),
    split: str = "test",
    with_real: bool = True,
    seed: int = 0,
    judge: TextToImage | None = None,
) -> Scores:
    """Score up to `samples` of the images below `folder`, which `seed` picks.

    Images with captions also get an R-precision, if there is a `judge` to lend its DAMSM.
    """
    _check(names)
    matcher = _matcher(judge, names)
    if not (MEASURES.keys() & names or matcher):
        raise InputError(f"{' and '.join(names)} needs a model, not a folder of images")
    files, (reference, others) = photos_in(folder), reference_photos(dataset, split)
    files = [files[index] for index in fixed_order(len(files), seed)[:samples]]
    others = others.first(len(files) if with_real else 0)
    images = map(open_photo, files)
    found, codes = _compare(images, len(files), reference, others, names, device, matcher)
    found = replace(found, folder=str(folder), seed=seed)
    if judge and matcher:
        ranking = r_precision(matcher, codes, [caption_of(path) for path in files], reference)
        if ranking:
            found = replace(found, damsm=judge.name).with_share("r_precision", *ranking)
    return found


def _matcher(judge: TextToImage | None, names: Collection[str]) -> Matcher | None:
    wanted = "r_precision" in names and judge and judge.model.image_projections is not None
    return judge.matcher if judge and wanted else None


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
    matcher: Matcher | None,
) -> tuple[Scores, Tensor]:
    """The MEASURES of `images` and of `others`; and with a `matcher`, its codes for the images."""
    chosen = {name: measure for name, measure in MEASURES.items() if name in names}
    builders = {"inception": features.inception, "dinov2": features.dinov2}
    needed = {measure.network for measure in chosen.values()}
    extractors = {name: build(device) for name, build in builders.items() if name in needed}
    photos = reference.features(extractors, device)

    def scores(found: dict[str, Tensor]) -> dict[str, float]:
        return {name: m.score(found[m.network], photos[m.network]) for name, m in chosen.items()}

    real = scores(others.features(extractors, device)) if len(others) else {}
    extractors |= {"damsm": image_codes(matcher)} if matcher else {}
    found = features.extract_all(track(images, "images", count), extractors, device)
    generated, intervals = scores(found), {}
    for name, (network, _, score) in track(chosen.items(), "intervals", len(chosen)):
        against_photos = partial(_against, score, photos[network])
        if interval := jackknife(against_photos, found[network], generated[name]):
            intervals[name] = interval
    source = str(reference.dataset), reference.split.digest, reference.name
    result = Scores(generated, real, count, len(others), len(reference), *source, intervals)
    return result, found.get("damsm", torch.empty(0))


def _against(score: Callable[[Tensor, Tensor], float], photos: Tensor, images: Tensor) -> float:
    return score(images, photos)
