"""Scoring a model on a dataset's test split."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file, save
from torch import Tensor

from attngan.data.prepared import INDEX_FILE, PreparedSplit
from attngan.evaluation.colour_swap import ColourSwap, colour_swap
from attngan.evaluation.fid import frechet_distance, inception_features
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
from dgm_core.errors import InputError
from dgm_core.files import replace_atomically, sha256_of
from dgm_core.progress import track


@dataclass(frozen=True)
class Scores:
    fid: float
    samples: int
    photos: int
    colour_swap: ColourSwap | None


def evaluate(pipeline: TextToImage, dataset: Path, samples: int) -> Scores:
    split = PreparedSplit(dataset, "test")
    generated = pipeline.stream(_test_captions(pipeline, split, samples), count=1, seed=0)
    real = _photo_features(split, dataset, pipeline.device)
    images = (sample.image for sample in track(generated, "samples", samples))
    fid = frechet_distance(inception_features(images, pipeline.device), real)
    return Scores(fid, samples, len(split), colour_swap(pipeline))


def _test_captions(pipeline: TextToImage, split: PreparedSplit, count: int) -> list[Caption]:
    """Every photo's first caption in a fixed random order, then every second one, and so on."""
    order = torch.randperm(len(split), generator=torch.Generator().manual_seed(0)).tolist()
    captions = []
    for turn in range(max(len(entry.captions) for entry in split.entries)):
        for entry in (split.entries[index] for index in order):
            with suppress(InputError):  # a caption with no known word
                captions.append(pipeline.read(entry.captions[turn % len(entry.captions)]))
        if len(captions) >= count:
            break
    if not captions:
        raise InputError("the model knows no word of the test captions")
    return [captions[index % len(captions)] for index in range(count)]


def _photo_features(split: PreparedSplit, dataset: Path, device: torch.device) -> Tensor:
    cache = dataset / f"test-inception-{sha256_of(dataset / INDEX_FILE)[:12]}.safetensors"
    if cache.exists():
        return load_file(cache)["features"]
    indices = track(range(len(split)), "photos", len(split))
    features = inception_features((Image.fromarray(split.pixels(i)) for i in indices), device)
    with suppress(OSError), replace_atomically(cache) as stream:  # the dataset may be read-only
        stream.write(save({"features": features}))
    return features
