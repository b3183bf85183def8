"""Training batches. Each follows from the seed and the step alone, so resuming needs no state."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only

from attngan.data.classes import effective_labels, of_held_out_classes
from attngan.data.prepared import PreparedSplit
from attngan.pose.framing import crop_around
from attngan.pose.pose import Pose, mirror_keypoints, pose_of
from attngan.pose.skeleton import Skeleton
from attngan.text.encoding import Tokens, pad_captions
from attngan.text.spelling import known_form
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError
from dgm_core.training.distributed import own_rows, world_size

CROP_SIZE = 256
LEAST_ZOOM = 0.86
"""A crop around keypoints takes from this share to all of the photo's short side."""
FRAGMENT_LENGTHS = range(3, 11)

Random = np.random.Generator


@dataclass(frozen=True)
class Batch:
    """One step's photos and captions."""

    indices: list[int]
    """Of the photos, in the split."""
    labels: Tensor
    """[B]: their classes."""
    captions: Tokens
    mismatched: Tokens
    """For each image, a caption of another class."""


class Crops(NamedTuple):
    """Photos as the host cuts them. The device flips and scales them."""

    pixels: Tensor
    """[B, S, S, 3] bytes."""
    flips: Tensor
    """[B]: which to flip."""
    keypoints: Tensor | None = None
    """[B, K, 3], before any flip."""

    def to(self, device: torch.device) -> "Crops":
        """The same on `device`."""
        moved: Crops = tree_map_only(Tensor, lambda part: part.to(device, non_blocking=True), self)
        return moved

    def images(self) -> Tensor:
        """[B, 3, S, S] in [-1, 1], channels-last."""
        pixels = torch.where(self.flips.view(-1, 1, 1, 1), self.pixels.flip(2), self.pixels)
        return pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)

    def posed(self, skeleton: Skeleton) -> tuple[Tensor, Pose]:
        """The images, and their poses."""
        assert self.keypoints is not None
        images, flipped = self.images(), mirror_keypoints(self.keypoints, skeleton)
        keypoints = torch.where(self.flips[:, None, None], flipped, self.keypoints)
        return images, pose_of(images, keypoints)


class TrainingData:
    """The images of a split that have a caption in known words. It holds few captions."""

    def __init__(
        self,
        split: PreparedSplit,
        vocabulary: Vocabulary,
        max_words: int,
        fragment_share: float,
        seed: int,
        validation_share: float = 0.0,
        skeleton: Skeleton | None = None,
        fixed_width: bool = False,
    ) -> None:
        """`skeleton` is the split's, if training uses its keypoints.

        With `fixed_width`, every batch of captions is padded to `max_words`.
        """
        self.skeleton, self.width = skeleton, max_words if fixed_width else 0
        self.split, self.fragment_share, self.seed = split, fragment_share, seed
        self.vocabulary, self.max_words = vocabulary, max_words
        self._known = lru_cache(maxsize=2**17)(lambda word: known_form(word, vocabulary))
        usable = np.flatnonzero([any(map(self.ids, entry.captions)) for entry in split.entries()])
        if len(usable) < 2:
            raise InputError("training needs at least two images with captions in known words")
        self.labels = split.labels.copy()
        self.labels[usable] = effective_labels(split.labels[usable])
        held_out = of_held_out_classes(self.labels, validation_share)[usable]
        if len(np.unique(self.labels[usable[~held_out]])) < 2:
            held_out[:] = False
        self.usable, self.held_out = usable[~held_out], usable[held_out]
        self._captions = lru_cache(maxsize=2**14)(lambda index: split.entry(index).captions)
        self._epoch_order = lru_cache(maxsize=2)(self._shuffled)

    def batch(self, step: int, size: int) -> Batch:
        """This process's `size` rows of the step's joined batch."""
        total = size * world_size()
        places = (divmod(step * total + row, len(self.usable)) for row in range(total))
        indices = [int(self._epoch_order(epoch)[place]) for epoch, place in places][own_rows(size)]
        captions, mismatched = [], []
        for row, index in enumerate(indices, own_rows(size).start):
            random = np.random.default_rng([self.seed, 0, step, row])
            captions.append(self._cut(self.caption(index, random), random))
            mismatched.append(self.caption(self._of_another_class(index, random), random))
        labels = torch.from_numpy(self.labels[indices])
        tokens = (pad_captions(rows, self.width) for rows in (captions, mismatched))
        return Batch(indices, labels, *tokens)

    def caption(self, index: int, random: Random) -> list[int]:
        """One of the image's captions."""
        texts = self._captions(index)
        return next(filter(None, (self.ids(texts[k]) for k in random.permutation(len(texts)))))

    def images(self, indices: list[int], step: int | None, device: torch.device) -> Tensor:
        """Channels-last crops in [-1, 1]: random and randomly flipped, or central if no `step`."""
        return self.crops(indices, step).to(device).images()

    def crops(self, indices: list[int], step: int | None) -> Crops:
        """The host's part of `images`."""
        crops, draws = _new_crops(len(indices)), self._draws(len(indices), step, 3)
        for crop, index, draw in zip(crops.numpy(), indices, draws, strict=True):
            pixels = self.split.pixels(index)
            top, left = (draw[:2] * (np.array(pixels.shape[:2]) - CROP_SIZE + 1)).astype(int)
            crop[:] = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
        return Crops(crops, torch.from_numpy(draws[:, 2] < 0.5))

    def posed_crops(self, indices: list[int], step: int | None) -> Crops:
        """As `crops`, but around the keypoints, and with them."""
        assert self.skeleton is not None
        crops = _new_crops(len(indices))
        points = np.zeros((len(indices), len(self.skeleton.keypoints), 3), np.float32)
        draws = self._draws(len(indices), step, 4)
        for crop, found, index, draw in zip(crops.numpy(), points, indices, draws, strict=True):
            found[:] = self.split.entry(index).keypoint_array(len(found))
            zoom = 0.97 if step is None else LEAST_ZOOM + (1 - LEAST_ZOOM) * draw[3]
            photo = Image.fromarray(self.split.pixels(index))
            crop[:], found[:] = crop_around(photo, found, zoom, 0.1 * (draw[:2] - 0.5), CROP_SIZE)
        return Crops(crops, torch.from_numpy(draws[:, 2] < 0.5), torch.from_numpy(points))

    def word_frequency(self, word: str) -> float:
        """Up to a factor, by Zipf's law from its place in the vocabulary."""
        return 1 / (10 + self.vocabulary.ids.get(word, len(self.vocabulary)))

    def _draws(self, rows: int, step: int | None, columns: int) -> NDArray[np.float64]:
        """Uniform numbers for this process's rows, or halves if there is no `step`."""
        if step is None:
            return np.full((rows, columns), 0.5)
        random = np.random.default_rng([self.seed, 1, step])
        return random.random((rows * world_size(), columns))[own_rows(rows)]

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self.seed, 2, epoch]).permutation(self.usable)

    def _of_another_class(self, index: int, random: Random) -> int:
        while (
            self.labels[other := int(self.usable[random.integers(len(self.usable))])]
            == self.labels[index]
        ):
            pass
        return other

    def ids(self, text: str) -> list[int]:
        """Of the known words of a caption."""
        words = map(self._known, self.vocabulary.tokenize(text))
        return [self.vocabulary.ids[word] for word in words if word][: self.max_words]

    def _cut(self, ids: list[int], random: Random) -> list[int]:
        """Now and then only a few words, as users type."""
        if random.random() >= self.fragment_share:
            return ids
        length = min(len(ids), int(random.choice(FRAGMENT_LENGTHS)))
        start = random.integers(len(ids) - length + 1)
        return ids[start : start + length]


def _new_crops(count: int) -> Tensor:
    return torch.empty((count, CROP_SIZE, CROP_SIZE, 3), dtype=torch.uint8)
