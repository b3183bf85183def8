"""Finding parts in any image, and naming their colours, whatever a generator was given.

Both are fitted on the dataset's training photos. Parts are found on DINOv2, which no training uses.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.data.prepared import Entry
from attngan.evaluation import features
from attngan.evaluation.reference import Photos
from attngan.pose.detector import most_likely_places, place_loss
from attngan.pose.framing import crop_around
from attngan.pose.patches import part_patches, sample_at
from attngan.pose.skeleton import Skeleton
from attngan.text.phrases import colour_phrases
from attngan.text.tokenizer import tokenize
from dgm_core.io.pictures import to_tensor
from dgm_core.io.progress import track
from dgm_core.randomness import seeded

NAMEABLE = ("red", "yellow", "blue", "black", "white", "grey", "brown", "green", "orange")
PLACE_PHOTOS, COLOUR_PHOTOS = 500, 4000
FITTING_STEPS, BATCH_SIZE, WIDTH = 500, 16, 128
SIZE = 224
LEAST_VOTES = 2
PATCH = torch.tensor([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class PartFinder:
    """A keypoint detector and a colour classifier, both fitted on construction."""

    def __init__(self, photos: Photos, skeleton: Skeleton, device: torch.device) -> None:
        """`photos` have the keypoints of `skeleton`."""
        self.skeleton, self.device = skeleton, device
        self.tokens = {"patches": features.dinov2_patches(device)}
        with seeded(0), torch.enable_grad():
            self._fit_places(photos.first(PLACE_PHOTOS))
        self._fit_colours(photos.first(COLOUR_PHOTOS))

    @torch.no_grad()
    def keypoints(self, images: Sequence[Image.Image]) -> Tensor:
        """[B, K, 3]. Of a part's left and right, only the likelier is marked as visible."""
        places, visibility = self._detect(self._patches(images))
        parts = torch.tensor(self.skeleton.part_indices)
        both_sides = visibility[:, None].masked_fill(parts[:, None] != parts, -torch.inf)
        return torch.cat(
            [most_likely_places(places), (visibility >= both_sides.amax(2))[..., None]], 2
        )

    def read_at(self, maps: Tensor, keypoints: Tensor) -> Tensor:
        """[B, parts, C]: the mean of `maps` [B, C, S, S] on each part, or NaN if it is hidden."""
        points, present = part_patches(keypoints, self.skeleton, PATCH)
        weights = (
            torch.eye(len(self.skeleton.parts))[:, self.skeleton.part_indices] * present[:, None]
        )
        return weights @ sample_at(maps, points).mean(2) / weights.sum(2, keepdim=True)

    def colours(self, images: Sequence[Image.Image], keypoints: Tensor) -> np.ndarray:
        """[B, parts]: one of NAMEABLE, or "" for a part outside the image."""
        values = self._part_pixels(images, keypoints)
        names = self.namer.predict(values.nan_to_num().flatten(0, 1).numpy())
        return np.where(values[..., 0].isnan().numpy(), "", names.reshape(values.shape[:2]))

    def _part_pixels(self, images: Sequence[Image.Image], keypoints: Tensor) -> Tensor:
        small = [image.resize((SIZE // 2, SIZE // 2), Image.Resampling.BOX) for image in images]
        return self.read_at(to_tensor(small), keypoints)

    def _patches(self, images: Iterable[Image.Image]) -> Tensor:
        return features.extract_all(images, self.tokens, self.device)["patches"]

    def _detect(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Each token scores four places, for each keypoint, and votes on its visibility."""
        count = len(self.skeleton.keypoints)
        places, visibility = self.head(patches).split([4 * count, count], 1)
        places = F.pixel_shuffle(places, 2)
        return places.flatten(2).log_softmax(2).view_as(places), visibility.amax((2, 3))

    def _fit_places(self, photos: Photos) -> None:
        crops = [marked_square(photos, i) for i in photos.indices]
        images = track((image for image, _ in crops), "finding parts", len(crops))
        patches, keypoints = self._patches(images), torch.stack([points for _, points in crops])
        self.head = nn.Sequential(
            nn.Conv2d(patches.shape[1], WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(WIDTH, 5 * len(self.skeleton.keypoints), 3, padding=1),
        )
        optimizer = torch.optim.AdamW(self.head.parameters(), 3e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, FITTING_STEPS)
        for rows in torch.randint(len(crops), (FITTING_STEPS, BATCH_SIZE)):
            places, visibility = self._detect(patches[rows])
            seen = F.binary_cross_entropy_with_logits(visibility, keypoints[rows, :, 2])
            optimizer.zero_grad()
            (place_loss(places, keypoints[rows]) + seen).backward()
            optimizer.step()
            schedule.step()

    def _fit_colours(self, photos: Photos) -> None:
        """From a part's mean RGB to the colour that captions give it. Colours count equally."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import PolynomialFeatures, StandardScaler

        values, names = [], []
        for index in track(photos.indices, "naming colours", len(photos)):
            if said := agreed_colours(photos.split.entry(index), self.skeleton):
                image, keypoints = marked_square(photos, index, SIZE // 2)
                pixels = self._part_pixels([image], keypoints[None])[0]
                seen = [part for part in said if not pixels[part].isnan().any()]
                values += [pixels[part].numpy() for part in seen]
                names += [said[part] for part in seen]
        regression = LogisticRegression(class_weight="balanced", max_iter=1000)
        self.namer = make_pipeline(PolynomialFeatures(2), StandardScaler(), regression)
        self.namer.fit(values, names)


def marked_square(photos: Photos, index: int, size: int = SIZE) -> tuple[Image.Image, Tensor]:
    """The photo's largest square around its keypoints, and those [K, 3]."""
    assert photos.split.skeleton is not None
    points = photos.split.entry(index).keypoint_array(len(photos.split.skeleton.keypoints))
    pixels, moved = crop_around(Image.fromarray(photos.split.pixels(index)), points, 1, 0, size)
    return Image.fromarray(pixels), torch.from_numpy(moved)


def agreed_colours(entry: Entry, skeleton: Skeleton) -> dict[int, str]:
    """By part, the colour that most of the captions naming that very part give it, if two do."""
    votes: dict[int, Counter[str]] = {}
    for caption in entry.captions:
        words = tokenize(caption.replace("gray", "grey"))
        for phrase in colour_phrases(words, skeleton.words):
            colour = " ".join(words[place] for place in phrase.colours)
            for parts in (skeleton.words[words[place]] for place in phrase.parts):
                if len(parts) == 1:
                    votes.setdefault(parts[0], Counter())[colour] += 1
    leaders = {part: (*counts.most_common(1)[0], counts.total()) for part, counts in votes.items()}
    return {
        part: colour
        for part, (colour, count, total) in leaders.items()
        if colour in NAMEABLE and count >= LEAST_VOTES and 2 * count > total
    }
