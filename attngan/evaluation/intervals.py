"""95% intervals: how far a score could move with other generated images."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import stats
from torch import Tensor

Interval = tuple[float, float]

GROUPS = 10


def jackknife(score: Callable[[Tensor], float], rows: Tensor, value: float) -> Interval | None:
    """Around `value`, the score of `rows`, from leaving out each tenth. None under 20 rows."""
    if len(rows) < 2 * GROUPS:
        return None
    group = torch.arange(len(rows)) % GROUPS
    error = np.std([score(rows[group != left_out]) for left_out in range(GROUPS)])
    reach = float(stats.t.ppf(0.975, GROUPS - 1) * np.sqrt(GROUPS - 1) * error)
    return value - reach, value + reach


def wilson(share: float, trials: int) -> Interval:
    """For the `share` of `trials` that succeeded."""
    low, high = stats.binomtest(round(share * trials), trials).proportion_ci(method="wilson")
    return float(low), float(high)
