"""Keeping a model from copying its training rows, and measuring whether it does."""

import torch
from torch import Tensor

MAX_ROWS, QUERIES = 10_000, 500
MAX_PASSES, MIN_STEPS = 1000, 200


def default_steps(steps: int, batch_size: int, rows: int) -> int:
    """`steps`, cut to MAX_PASSES passes over a table of `rows` rows.

    A model learns a small table's law first, and its rows after: this is early stopping.
    """
    return min(steps, max(MIN_STEPS, MAX_PASSES * rows // batch_size))


def nearest_row_ratio(samples: Tensor, training: Tensor) -> float:
    """How far `samples` [m, d] are from `training` [n, d], relative to held-out rows.

    It is the ratio of the median distances to the nearest training row: about 1 for new rows of
    the same law, and 0 for copies. Each training row, left out in turn, stands for a held-out one.
    """
    rows = training[torch.randperm(len(training))[:MAX_ROWS]].double().unique(dim=0)
    if len(rows) < 2:
        return 1.0
    left_out = rows[torch.randperm(len(rows))[:QUERIES]]
    of_rows = torch.cdist(left_out, rows).kthvalue(2).values
    of_samples = torch.cdist(samples[:QUERIES].double(), rows).amin(1)
    return float(of_samples.median() / of_rows.median())
