"""Training batches. Each follows from the seed and the step alone, so resuming needs no state."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attngan.data.prepared import PreparedSplit
from attngan.text.encoding import pad_captions
from attngan.text.spelling import known_form
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError

CROP_SIZE = 256
FRAGMENT_LENGTHS = range(3, 11)

Random = np.random.Generator
Tokens = tuple[Tensor, Tensor]
"""Padded ids [B, L] and lengths [B]."""


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    labels: Tensor
    captions: Tokens
    mismatched: Tokens
    """For each image, a caption of another class."""


class TrainingData:
    """The images of a split that have a caption in known words, with those captions as ids."""

    def __init__(
        self,
        split: PreparedSplit,
        vocabulary: Vocabulary,
        max_words: int,
        fragment_share: float,
        seed: int,
    ) -> None:
        self.split, self.fragment_share, self.seed = split, fragment_share, seed
        known = lru_cache(maxsize=None)(lambda word: known_form(word, vocabulary))
        self.captions: dict[int, list[list[int]]] = {}
        for index, entry in enumerate(split.entries):
            for text in entry.captions:
                words = map(known, vocabulary.tokenize(text))
                if ids := [vocabulary.ids[word] for word in words if word]:
                    self.captions.setdefault(index, []).append(ids[:max_words])
        self.usable = np.array(list(self.captions))
        if len(self.usable) < 2:
            raise InputError("training needs at least two images with captions in known words")
        self.labels = np.array([entry.label for entry in split.entries])
        if len(set(self.labels[self.usable])) == 1:  # no classes: any other image is a mismatch
            self.labels = np.arange(len(split))
        self._epoch_order = lru_cache(maxsize=2)(self._shuffled)

    def batch(self, step: int, size: int) -> Batch:
        random = np.random.default_rng([self.seed, 0, step])
        places = (divmod(step * size + offset, len(self.usable)) for offset in range(size))
        indices = [int(self._epoch_order(epoch)[place]) for epoch, place in places]
        others = [self._of_another_class(index, random) for index in indices]
        return Batch(
            indices,
            torch.from_numpy(self.labels[indices]),
            pad_captions([self._caption(index, random) for index in indices]),
            pad_captions([self._caption(index, random, whole=True) for index in others]),
        )

    def images(self, indices: list[int], step: int | None, device: torch.device) -> Tensor:
        """Channels-last crops in [-1, 1]: random and randomly flipped, or central if no `step`."""
        crops, flips = self.crops(indices, step, for_gpu=device.type == "cuda")
        pixels, flips = crops.to(device, non_blocking=True), flips.to(device, non_blocking=True)
        pixels = torch.where(flips.view(-1, 1, 1, 1), pixels.flip(2), pixels)
        return pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)

    def crops(self, indices: list[int], step: int | None, for_gpu: bool) -> tuple[Tensor, Tensor]:
        """The host's part of `images`: bytes [B, 256, 256, 3], and which to flip."""
        shape = len(indices), CROP_SIZE, CROP_SIZE, 3
        crops = torch.empty(shape, dtype=torch.uint8, pin_memory=for_gpu)
        draws = np.full((len(indices), 3), 0.5)
        if step is not None:
            draws = np.random.default_rng([self.seed, 1, step]).random(draws.shape)
        for crop, index, draw in zip(crops.numpy(), indices, draws, strict=True):
            pixels = self.split.pixels(index)
            top, left = (draw[:2] * (np.array(pixels.shape[:2]) - CROP_SIZE + 1)).astype(int)
            crop[:] = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
        return crops, torch.from_numpy(draws[:, 2] < 0.5)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self.seed, 2, epoch]).permutation(self.usable)

    def _of_another_class(self, index: int, random: Random) -> int:
        while self.labels[other := int(random.choice(self.usable))] == self.labels[index]:
            pass
        return other

    def _caption(self, index: int, random: Random, whole: bool = False) -> list[int]:
        """One of the image's captions, or now and then a few words of it, as users type."""
        choices = self.captions[index]
        ids = choices[random.integers(len(choices))]
        if whole or random.random() >= self.fragment_share:
            return ids
        length = min(len(ids), int(random.choice(FRAGMENT_LENGTHS)))
        start = random.integers(len(ids) - length + 1)
        return ids[start : start + length]
