"""Matching images with captions, by a model's DAMSM."""

import heapq
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from attngan.models.backbones import Features, load_backbone
from attngan.models.image_encoder import ImageCodes
from attngan.models.model import Model, load_model, model_file
from attngan.models.text_encoder import TextCodes
from attngan.text.encoding import Caption, tokens_of
from dgm_core.batching import batches_of, map_batches
from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.io.pictures import open_photo, photos_in, to_rgb, to_tensor
from dgm_core.io.progress import track
from dgm_core.ops import Backend, damsm_scores, using_backend
from dgm_core.ops.kernels import resolved

Picture = Image.Image | str | PathLike[str]
"""An image, or the path of one."""

BATCH_SIZE = 16
MAP_SIZE, GAMMA2 = 256, 5.0


class Match(NamedTuple):
    """A photo that `Matcher.search` found."""

    score: float
    path: Path


class Matcher:
    """Scores how well images show captions. It sees each image's central square."""

    def __init__(self, model: Model, device: torch.device, backend: Backend = "auto") -> None:
        if model.image_projections is None:
            raise InputError("this model cannot match images: it lacks DAMSM's image encoder")
        self.model, self.device, self.backend = model, device, backend
        self.text_encoder = model.text_encoder.to(device).eval()
        self.projections = model.image_projections.to(device)
        self.backbone = load_backbone(model.architecture.backbone, device)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
    ) -> Self:
        """From a model file, or with no `path` from the bundled bird model."""
        return cls(load_model(model_file(path)), resolve_device(device), resolved(backend))

    def read(self, text: str) -> Caption:
        """The caption as DAMSM reads it: without the words that only the generator has learnt."""
        return self.model.read(text, without=self.model.prompt_only)

    def score(
        self, images: Picture | Iterable[Picture], captions: str | Caption | Sequence[str | Caption]
    ) -> Tensor:
        """[images, captions], from −1 to 1: the mean of the sentence's match and its words'."""
        texts = [captions] if isinstance(captions, str | Caption) else captions
        read = [self.read(text) if isinstance(text, str) else text for text in texts]
        if not read:
            raise InputError("give at least one caption")
        given = [images] if isinstance(images, Image.Image | str | PathLike) else images
        text = self.encode_captions(read)
        rows = (self._scores(self.encode_images(b), text) for b in batches_of(given, BATCH_SIZE))
        return torch.cat([torch.empty(0, len(read)), *(row.cpu() for row in rows)])

    def search(
        self, caption: str | Caption, folder: str | PathLike[str], top: int = 10
    ) -> list[Match]:
        """The `top` images below `folder`, best first. Unreadable ones are named and left out."""
        files = photos_in(Path(folder), least=1)
        text = self.encode_captions([self.read(caption) if isinstance(caption, str) else caption])

        def matches(paths: list[Path]) -> list[Match | InputError]:
            squares, faults = {}, []
            for path in paths:
                try:
                    squares[path] = square(path, self.model.matching_size)
                except InputError as error:
                    faults.append(error)
            if not squares:
                return [*faults]
            scores = self._scores(self.encode_images(list(squares.values())), text)
            return [*map(Match, scores[:, 0].tolist(), squares), *faults]

        found = []
        batches = map_batches(matches, files, len(files), BATCH_SIZE, self.device)
        for result in track(chain.from_iterable(batches), "searching", len(files)):
            if isinstance(result, Match):
                found.append(result)
            else:
                print(f"Left out: {result}", file=sys.stderr)
        if not found:
            raise InputError(f"{folder} holds no readable image")
        return heapq.nlargest(top, found, key=lambda match: match.score)

    @torch.inference_mode()
    def word_maps(self, image: Picture, caption: Caption) -> Tensor:
        """[words, h, w]: where in the central square each word adds to the match. Each sums to 1.

        These are class activation maps (Zhou et al., 2016) for the change that each word makes to
        the sentence's code. A word's own code holds much of its neighbours', and shows far less.
        """
        words = caption.words
        shorter = [replace(caption, words=words[:k] + words[k + 1 :]) for k in range(len(words))]
        codes = F.normalize(
            self.encode_captions([caption, *(shorter if words[1:] else [])]).sentence
        )
        changes = codes[0] - codes[1:] if words[1:] else codes
        last = self._features([image], MAP_SIZE).maps[-1][0]
        places = self.projections.image(last.flatten(1).T)
        heat: Tensor = (changes @ (places - places.mean(0)).T).relu().square()
        return F.normalize(heat, p=1).view(len(words), *last.shape[1:]).cpu()

    @torch.inference_mode()
    def encode_images(self, images: Sequence[Picture]) -> ImageCodes:
        """Of the images' central squares, at the size that DAMSM trained on."""
        features = self._features(images, self.model.matching_size)
        return self.projections.forward(features.regions, features.pooled)

    @torch.inference_mode()
    def encode_captions(self, captions: Sequence[Caption]) -> TextCodes:
        """Of captions from `read`."""
        return self.text_encoder.forward(*tokens_of(captions, self.model.vocabulary))

    def _features(self, images: Sequence[Picture], size: int) -> Features:
        pixels = to_tensor([square(image, size) for image in images])
        with using_backend(self.backend):
            features: Features = self.backbone(pixels.to(self.device))
        return features

    @torch.inference_mode()
    def _scores(self, images: ImageCodes, text: TextCodes) -> Tensor:
        sentences = F.normalize(images.image) @ F.normalize(text.sentence).T
        words = damsm_scores(
            images.regions, text.words, text.lengths, gamma2=GAMMA2, backend=self.backend
        )
        return (sentences + (words - text.lengths.log()) / GAMMA2) / 2  # no gain from length


def square(picture: Picture, size: int) -> Image.Image:
    """The central square of an image or of a file, in RGB at `size` px."""
    image = picture if isinstance(picture, Image.Image) else open_photo(Path(picture), 2 * size)
    if image.size == (size, size) and image.mode == "RGB" and not image.has_transparency_data:
        return image
    return ImageOps.fit(to_rgb(image), (size, size), Image.Resampling.BILINEAR)
