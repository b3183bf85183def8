"""Gathering the training photos' poses into the library that a model draws from."""

import math
from collections import Counter
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from attngan.data.batches import TrainingData
from attngan.pose.library import PoseLibrary
from attngan.pose.pose import BACKGROUND_SHAPE, Pose, centre_of, mirror_keypoints
from attngan.pose.skeleton import Skeleton
from attngan.text import lexicon
from attngan.training.context import Context
from dgm_core.errors import InputError
from dgm_core.io.progress import track

MAX_POSES, CHUNK = 10_000, 16
FEW_POSES, LEAST_RELEVANCE = 1000, 0.5
"""With so few, a fixed share of the best would leave out a subject's poses or take in another's."""
KEPT_WORDS, NAME_WORDS, LEAST_CAPTIONS = 24, 4, 5
NEIGHBOURS = 20
ODD_SHARE, ODDNESS_COST = 0.15, 6.0
"""The rarest poses are often drawn malformed, so a few shared words must not bring them in."""
REACH = 0.43
"""From the image's centre. A beak or a tail goes on past its keypoint."""
UNTELLING = lexicon.COLOUR_WORDS.union(
    lexicon.SHADE_WORDS, lexicon.FUNCTION_WORDS, lexicon.LINKING_WORDS
)
"""They do not affect the choice, so that a change of colour or wording keeps the pose."""


def build_pose_library(context: Context, typicality_weight: float) -> PoseLibrary:
    """From up to MAX_POSES of the photos that the run trains on."""
    data = context.data
    assert data.skeleton is not None
    shuffled = np.random.default_rng(0).permutation(data.usable).tolist()
    marked = (index for index in shuffled if any(data.split.entry(index).keypoints))
    indices = sorted(index for index, _ in zip(marked, range(MAX_POSES), strict=False))
    if not indices:
        raise InputError("no training photo has keypoints: set pose.enabled=false")
    # Filled in place: small results kept between the chunks would fragment the heap by gigabytes.
    count, starts = len(indices), range(0, len(indices), CHUNK)
    pose = Pose(
        torch.empty(count, len(data.skeleton.keypoints), 3), torch.empty(count, *BACKGROUND_SHAPE)
    )
    skeleton = data.skeleton

    def measure(number: int, size: int) -> Pose:
        start = number * size % count  # workers run on past the end
        return data.posed_crops(indices[start : start + size], None).posed(skeleton)[1]

    with closing(context.prefetcher(measure)) as measured:
        for start in track(starts, "poses", len(starts)):
            rows = slice(start, start + CHUNK)
            pose.keypoints[rows], pose.background[rows] = measured(start // CHUNK, CHUNK)
    prior = pose_prior(pose.keypoints, skeleton, typicality_weight)
    tables = pose._asdict() | _word_tables(data, indices) | {"prior": prior}
    if count < FEW_POSES:
        tables["least_relevance"] = torch.tensor([LEAST_RELEVANCE])
    return PoseLibrary(data.skeleton, tables)


def pose_prior(keypoints: Tensor, skeleton: Skeleton, typicality_weight: float) -> Tensor:
    """[N]: what each pose of `keypoints` [N, K, 3] is worth, whatever the caption."""
    typical = typicality(keypoints, skeleton)
    oddness = (1 - typical / ODD_SHARE).relu()
    return typicality_weight * (typical - ODDNESS_COST * oddness) + fits(keypoints)


def fits(keypoints: Tensor) -> Tensor:
    """[N]: 1 where all visible `keypoints` [N, K, 3] lie well inside the image, else 0."""
    return ((keypoints[..., :2] - 0.5).abs() * keypoints[..., 2:]).amax((1, 2)).lt(REACH).float()


def typicality(keypoints: Tensor, skeleton: Skeleton) -> Tensor:
    """[N], evenly from 0 to 1: high for a pose that shows all parts and is near many others."""
    parts = torch.eye(len(skeleton.parts))[skeleton.part_indices]

    def shape(points: Tensor) -> Tensor:
        offsets = (points[..., :2] - centre_of(points)) * points[..., 2:]
        return torch.cat([offsets, 0.15 * points[..., 2:]], 2).flatten(1)

    own = shape(keypoints)
    others = torch.cat([own, shape(mirror_keypoints(keypoints, skeleton))])
    rank = min(NEIGHBOURS, len(others))
    distances = torch.cat(
        [torch.cdist(rows, others).kthvalue(rank).values for rows in own.split(512)]
    )
    sizes = own.view_as(keypoints)[..., :2].flatten(1).norm(dim=1) + 1e-6
    missing = (keypoints[..., 2] @ parts == 0).sum(1)
    strangeness = distances / sizes + 0.05 * missing
    ranks: Tensor = strangeness.argsort().argsort()
    return torch.ones(()) - ranks / len(keypoints)


def _word_tables(data: TrainingData, indices: list[int]) -> dict[str, Tensor]:
    vocabulary = data.vocabulary
    ignored = {vocabulary.ids[word] for word in UNTELLING if word in vocabulary}
    shares, names = [], []
    for index in indices:
        entry = data.split.entry(index)
        counts = Counter(word for caption in entry.captions for word in set(data.ids(caption)))
        shares.append({w: n / len(entry.captions) for w, n in counts.items() if w not in ignored})
        names.append([w for w in reversed(data.ids(entry.class_name)) if w not in ignored])
    totals = Counter[int]()
    for share in shares:
        totals.update(share)
    photos = Counter(word for share in shares for word in share)
    ranked = [
        sorted(
            (
                (value * math.log(len(indices) / totals[word]), word)
                for word, value in share.items()
                if photos[word] >= LEAST_CAPTIONS
            ),
            reverse=True,
        )
        for share in shares
    ]
    scenes = [
        [vocabulary.ids[word] for word in synonyms if word in vocabulary]
        for synonyms in lexicon.SCENES.values()
    ]
    return {
        "words": _table([[word for _, word in row] for row in ranked], KEPT_WORDS).int(),
        "word_weights": _table([[value for value, _ in row] for row in ranked], KEPT_WORDS),
        "names": _table(names, NAME_WORDS).int(),
        "scene_words": _table(scenes, max(map(len, lexicon.SCENES.values()))).int(),
        "scenes": torch.tensor(
            [[float(any(word in share for word in words)) for words in scenes] for share in shares]
        ),
    }


def _table(rows: list[list[int]] | list[list[float]], width: int) -> Tensor:
    """Each row cut, or padded with zeros."""
    return torch.tensor([[*row, *[0] * width][:width] for row in rows], dtype=torch.float32)
