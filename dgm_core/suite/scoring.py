"""Scoring samples against held-out examples."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.data.dataset import Data
from dgm_core.data.features import Features
from dgm_core.data.scaling import Scaling
from dgm_core.distances import sliced_wasserstein
from dgm_core.ops import mmd2
from dgm_core.randomness import seeded
from dgm_core.suite.classifiers import ImageClassifier, detection_auc
from dgm_core.suite.memorisation import MAX_ROWS, NearestRows


@dataclass(frozen=True)
class Row:
    """One method's scores. The distances are from its samples to the held-out examples."""

    method: str
    mmd2: float
    sliced_w2: float
    modes: str
    """How many hold at least a fifth of their true share."""
    share_error: float
    """The total variation between the modes' shares and the true ones."""
    in_a_mode: float
    train_seconds: float | None
    samples_per_second: float | None
    nearest_row_ratio: float
    """About 1 for new examples, and 0 for copies of training examples."""
    detection_auc: float | None = None
    """For tables: 0.5 if a classifier cannot tell samples from held-out rows, and at most 1."""
    recognised: float | None = None
    """For images with classes: the share that a classifier is sure of."""
    classifier_frechet: float | None = None


class Scorer:
    """Scores samples against `held_out`, in standardised units.

    The modes are `modes` k-means clusters of `training`.
    """

    def __init__(self, training: Data, held_out: Data, modes: int) -> None:
        from sklearn.cluster import KMeans

        values, self.classifier = training.values, None
        self.standardise = (
            Scaling.of(values).standardise
            if values.dim() > 2
            else Features.of(values, training.column_types)
        )
        self.held_out = self.standardise(held_out.values)
        if training.classes is not None:
            self.classifier = ImageClassifier(self.standardise(values), training.classes)
        rows = self.standardise(values[:MAX_ROWS]).flatten(1)
        with seeded(0):
            self.nearest_rows = NearestRows(rows)
        clusters = KMeans(min(modes, len(rows.unique(dim=0))), n_init=5, random_state=0)
        self.centres = torch.from_numpy(clusters.fit(rows.numpy()).cluster_centers_)
        distances, nearest = torch.cdist(rows, self.centres).min(1)
        self.radius = distances.quantile(0.999) + 1e-6
        self.shares = nearest.bincount(minlength=len(self.centres)) / len(rows)
        median = float(torch.pdist(rows[:500]).median()) or 1.0
        self.bandwidths = [median / 4**level for level in range(3)]

    def score(
        self, name: str, samples: Tensor, seconds: float | None = None, rate: float | None = None
    ) -> Row:
        """The row for `samples` [n, ...], with the training `seconds` and the sampling `rate`."""
        standard, classifier = self.standardise(samples), self.classifier
        rows, held_out = standard.flatten(1), self.held_out.flatten(1)
        distances, nearest = torch.cdist(rows, self.centres).min(1)
        inside = nearest[distances <= self.radius]
        counts = inside.bincount(minlength=len(self.centres))
        return Row(
            name,
            float(mmd2(rows.float(), held_out.float(), self.bandwidths)),
            sliced_wasserstein(rows, held_out),
            f"{int((counts / len(rows) >= self.shares / 5).sum())}/{len(self.centres)}",
            float((counts / max(1, len(inside)) - self.shares).abs().sum() / 2),
            len(inside) / len(rows),
            seconds,
            rate,
            self.nearest_rows.ratio(rows),
            detection_auc(rows, held_out) if samples.dim() == 2 else None,
            classifier.recognised(standard) if classifier else None,
            classifier.frechet(standard, self.held_out) if classifier else None,
        )
