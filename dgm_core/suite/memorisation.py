"""Keeping a model from copying its training rows, and measuring whether it does."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

MAX_ROWS, QUERIES = 10_000, 2000
MIN_STEPS = 200
LEAST_SMOOTHING, MOST_SMOOTHING, HALVINGS = 0.002, 1.0, 8
SAME_ROW = 1e-5


def most_steps(max_passes: int, batch_size: int, rows: int) -> float:
    """The steps that make `max_passes` passes over a table of `rows` rows, if that is not 0.

    A model learns a small table's law first, and its rows after: this is early stopping.
    """
    return max(MIN_STEPS, max_passes * rows // batch_size) if max_passes else math.inf


class NearestRows:
    """Measures how far samples are from `training` [n, d], relative to held-out rows.

    Each training row, left out in turn, stands for a held-out one.
    """

    def __init__(self, training: Tensor) -> None:
        self.rows = training[torch.randperm(len(training))[:MAX_ROWS]].double()
        self.of_rows = self._median_distance(self.rows, rank=2)

    def ratio(self, samples: Tensor) -> float:
        """Of the median distances to the nearest row: about 1 for new rows, and 0 for copies.

        It is 1 where most rows recur exactly, as in a table of a few categories.
        """
        if self.of_rows < SAME_ROW:
            return 1.0
        return self._median_distance(samples.double(), rank=1) / self.of_rows

    def least_smoothing(self, samples_under: Callable[[float], Tensor]) -> float:
        """The least noise level at which `samples_under` it have a ratio of 1, by bisection."""

        def is_enough(level: float) -> bool:
            return self.ratio(samples_under(level)) > 1 - SAME_ROW

        if is_enough(0.0):
            return 0.0
        low, high = LEAST_SMOOTHING, MOST_SMOOTHING
        for _ in range(HALVINGS):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        return high

    def _median_distance(self, points: Tensor, rank: int) -> float:
        nearest = [
            torch.cdist(some, self.rows).topk(rank, largest=False).values[:, -1]
            for some in points[:QUERIES].split(256)
        ]
        return float(torch.cat(nearest).median())


def nearest_row_ratio(samples: Tensor, training: Tensor) -> float:
    """`NearestRows.ratio` of `samples` [m, d] to `training` [n, d]."""
    return NearestRows(training).ratio(samples)
