"""The real photos that scores compare with, and the cache of their features."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from attngan.data.batches import of_held_out_classes
from attngan.data.prepared import PreparedSplit
from attngan.evaluation.features import Extractor, extract_all
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
from attngan.training.presets import CPU
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.io.progress import track

CACHED = ("inception", "dinov2")
"""DAMSM's features depend on the model."""


@dataclass(frozen=True)
class Photos:
    """Some of a split's photos, in a fixed random order."""

    dataset: Path
    name: str
    split: PreparedSplit
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def first(self, count: int) -> "Photos":
        return replace(self, indices=self.indices[:count])

    def features(
        self, extractors: Mapping[str, Extractor], device: torch.device
    ) -> dict[str, Tensor]:
        """Only photos that the cache lacks go through a network."""
        found = {}
        for name, extractor in extractors.items():
            cache = self.dataset / f"{self.name}-{name}-{self.split.digest[:12]}.safetensors"
            parts = []
            with suppress(OSError, SafetensorError):
                parts.append(load_file(cache)["features"])
            if missing := self.indices[sum(map(len, parts)) :]:
                shown = track(missing, f"{self.name} photos, {name}", len(missing))
                images = (Image.fromarray(self.split.pixels(index)) for index in shown)
                parts.append(extract_all(images, {name: extractor}, device)[name])
                if name in CACHED:
                    with suppress(OSError), replace_atomically(cache) as stream:  # if writable
                        stream.write(save({"features": torch.cat(parts)}))
            found[name] = torch.cat(parts)[: len(self)]
        return found

    def captions(self, pipeline: TextToImage) -> Iterator[tuple[int, Caption]]:
        """Every photo's first caption, then every second one, and so on, without end.

        Each comes with its photo's place. Captions with no known word are left out.
        """
        for turn in range(10**9):
            any_known = False
            for place, index in enumerate(self.indices):
                texts = self.split.entry(index).captions
                with suppress(InputError):
                    yield place, pipeline.read(texts[turn % len(texts)])
                    any_known = True
            if not any_known:
                raise InputError(f"the model knows no word of the {self.name} captions")


def reference_photos(dataset: Path, split_name: str) -> tuple[Photos, Photos]:
    """The photos to compare with, and training photos, whose scores show what real ones get."""
    train = PreparedSplit(dataset, "train")
    order = fixed_order(len(train))
    if split_name == "test":
        test = PreparedSplit(dataset, "test")
        reference = Photos(dataset, "test", test, fixed_order(len(test)))
        others = Photos(dataset, "train", train, order)
    else:
        labels = train.labels if len(np.unique(train.labels)) > 1 else np.arange(len(train))
        held_out = of_held_out_classes(labels, CPU.validation_share)
        reference = Photos(dataset, "validation", train, [i for i in order if held_out[i]])
        others = Photos(dataset, "rest", train, [i for i in order if not held_out[i]])
    if min(len(reference), len(others)) < 2:
        raise InputError(f"{dataset} has too few {split_name} or training photos to score with")
    return reference, others


def fixed_order(count: int) -> list[int]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0)).tolist()
