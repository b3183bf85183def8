"""Scores from features."""

import torch
from torch import Tensor

from dgm_core.ops import mmd2

NEIGHBOURS, ROWS_AT_ONCE = 3, 1024
SPLITS = 10
DISTRACTORS = 99


def kernel_distance(first: Tensor, second: Tensor) -> float:
    """KID (Bińkowski et al., 2018): the unbiased squared MMD under (a·b/d + 1)³."""
    return float(mmd2(first, second, kernel="polynomial"))


def covered_share(points: Tensor, reference: Tensor) -> float:
    """The share of `points` inside some reference point's ball to its third neighbour.

    Precision for generated points and real reference, and recall the other way round
    (Kynkäänniemi et al., 2019).
    """
    rank = min(NEIGHBOURS + 1, len(reference))  # the nearest is the point itself
    chunks = reference.split(ROWS_AT_ONCE)
    radii = torch.cat([torch.cdist(rows, reference).kthvalue(rank).values for rows in chunks])
    inside = [(torch.cdist(rows, reference) <= radii).any(1) for rows in points.split(ROWS_AT_ONCE)]
    return float(torch.cat(inside).float().mean())


def inception_score(logits: Tensor, splits: int = SPLITS) -> float:
    """exp E KL(p(class | image) ‖ p(class)), averaged over consecutive parts of the images."""
    scores = []
    for part in logits.double().log_softmax(1).chunk(splits):
        divergences = (part.exp() * (part - part.exp().mean(0).log())).sum(1)
        scores.append(divergences.mean().exp())
    return float(torch.stack(scores).mean())


def r_precision(images: Tensor, captions: Tensor, labels: Tensor) -> float:
    """How often an image's code is nearer its own caption's than 99 from other classes.

    `images` and `captions` are unit vectors [N, D], row for row, and `labels` [N] has two classes
    or more.
    """
    random, wins = torch.Generator().manual_seed(0), []
    for rows in torch.arange(len(images)).split(ROWS_AT_ONCE):
        similarity = images[rows] @ captions.T
        others = (labels[rows, None] != labels).float()
        few = int(others.sum(1).min()) < DISTRACTORS
        distractors = torch.multinomial(others, DISTRACTORS, replacement=few, generator=random)
        own = similarity.gather(1, rows[:, None])
        wins.append((own > similarity.gather(1, distractors)).all(1))
    return float(torch.cat(wins).float().mean())
