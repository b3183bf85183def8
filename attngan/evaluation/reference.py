"""The real photos that scores compare with, and the cache of their features."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from attngan.data.classes import VALIDATION_SHARE, effective_labels, of_held_out_classes
from attngan.data.fingerprints import unseen
from attngan.data.prepared import PreparedSplit
from attngan.evaluation.features import Extractor, extract_all
from attngan.models.model import Model
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage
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
        """At most `count` of them."""
        return replace(self, indices=self.indices[:count])

    def features(
        self, extractors: Mapping[str, Extractor], device: torch.device
    ) -> dict[str, Tensor]:
        """Each extractor's features [len(self), D]. Only photos that the cache lacks are run."""
        return {
            name: self._features(name, extractor, device) for name, extractor in extractors.items()
        }

    def _features(self, name: str, extractor: Extractor, device: torch.device) -> Tensor:
        def extract(indices: Iterable[int]) -> Tensor:
            images = (Image.fromarray(self.split.pixels(index)) for index in indices)
            return extract_all(images, {name: extractor}, device)[name]

        cache = self.dataset / f"{self.name}-{name}-{self.split.digest[:12]}.safetensors"
        parts = []
        with suppress(OSError, SafetensorError), safe_open(cache, "pt") as file:
            if (file.metadata() or {}).get("pixels") == self.split.pixels_digest:
                indices, cached = file.get_tensor("indices").tolist(), file.get_tensor("features")
                # Running one photo again shows whether the network is still the same.
                same_photos = indices[: len(self)] == self.indices[: len(indices)]
                if same_photos and _agree(extract(indices[:1]), cached[:1]):
                    parts.append(cached)
        if missing := self.indices[sum(map(len, parts)) :]:
            parts.append(extract(track(missing, f"{self.name} photos, {name}", len(missing))))
            if name in CACHED:
                tensors = {"features": torch.cat(parts), "indices": torch.tensor(self.indices)}
                with suppress(OSError), replace_atomically(cache) as stream:  # if writable
                    stream.write(save(tensors, {"pixels": self.split.pixels_digest}))
        return torch.cat(parts)[: len(self)]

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


def _agree(first: Tensor, second: Tensor) -> bool:
    """To within what another device or batch size changes."""
    return first.shape == second.shape and bool((first - second).norm() <= 1e-3 * second.norm())


def reference_photos(
    dataset: Path, split_name: str, model: Model | None = None
) -> tuple[Photos, Photos]:
    """The photos to compare with, and training photos, whose scores show what real ones get.

    For `model`, the validation photos are the training photos that it has not trained on.
    """
    train = PreparedSplit(dataset, "train")
    order = fixed_order(len(train))
    if split_name == "test":
        test = PreparedSplit(dataset, "test")
        reference = Photos(dataset, "test", test, fixed_order(len(test)))
        others = Photos(dataset, "train", train, order)
    else:
        if model is None:
            held_out = of_held_out_classes(effective_labels(train.labels), VALIDATION_SHARE)
        elif not (held_out := unseen(train, model.trained_on)).any():
            cause = (
                "does not record its photos" if model.trained_on is None else "trained on them all"
            )
            raise InputError(f"no training photo of {dataset} is held out: the model {cause}")
        elif held_out.all():
            raise InputError(f"the model did not train on {dataset}: use --split test")
        reference = Photos(dataset, "validation", train, [i for i in order if held_out[i]])
        others = Photos(dataset, "rest", train, [i for i in order if not held_out[i]])
    if min(len(reference), len(others)) < 2:
        raise InputError(f"{dataset} has too few {split_name} or training photos to score with")
    return reference, others


def fixed_order(count: int, seed: int = 0) -> list[int]:
    """A permutation of range(count) that is the same in every call."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).tolist()
