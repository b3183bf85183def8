"""p-Wasserstein distances between samples, by POT."""

import math
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgm_core.distances.samples import as_rows
from dgm_core.errors import InputError

MAX_PAIRS = 10**8
"""The exact distance stores a cost for each."""
DIRECTIONS_AT_ONCE = 50


def transport_cost(costs: ArrayLike, supply: Any = (), demand: Any = ()) -> float:
    """The least expected cost over joint laws with these margins, which default to uniform."""
    import numpy as np
    import ot

    margins = (np.asarray(margin, float) for margin in (supply, demand))
    return float(ot.emd2(*margins, np.asarray(costs, float), numItermax=2**31 - 1))


def wasserstein(x: Tensor, y: Tensor, p: float = 2) -> float:
    """(min over couplings of E ‖x − y‖ᵖ)^(1/p)."""
    x, y = _prepared(x, y, p)
    if x.shape[1] == 1:
        return float(_sorted_costs(x, y, p) ** (1 / p))
    if len(x) * len(y) > MAX_PAIRS:
        raise InputError(
            f"the exact Wasserstein distance takes up to {MAX_PAIRS:,} pairs, not "
            f"{len(x) * len(y):,}: use sliced-wasserstein"
        )
    distances = torch.cdist(
        x,
        y,
        compute_mode="donot_use_mm_for_euclid_dist"
        if x.shape[1] < 32
        else "use_mm_for_euclid_dist",
    )
    longest = float(distances.max()) or 1.0
    return float(longest * transport_cost((distances / longest) ** p) ** (1 / p))


def sliced_wasserstein(
    x: Tensor, y: Tensor, p: float = 2, directions: int = 200, seed: int = 0
) -> float:
    """The p-th power mean, over random directions, of the distance between the projections."""
    x, y = _prepared(x, y, p)
    random = torch.Generator().manual_seed(seed)
    axes = torch.nn.functional.normalize(
        torch.randn(x.shape[1], directions, generator=random), dim=0
    )
    costs = [
        _sorted_costs(x @ some, y @ some, p) for some in axes.double().split(DIRECTIONS_AT_ONCE, 1)
    ]
    return float(torch.cat(costs).mean() ** (1 / p))


def _sorted_costs(x: Tensor, y: Tensor, p: float) -> Tensor:
    """W_pᵖ between the columns of `x` and `y`, one by one."""
    import ot

    return torch.as_tensor(ot.wasserstein_1d(x, y, p=p))


def _prepared(x: Tensor, y: Tensor, p: float) -> tuple[Tensor, Tensor]:
    if not 1 <= p < math.inf:
        raise InputError(f"p must be at least 1, not {p}")
    x, y = (rows.cpu().double() for rows in as_rows(x, y, 1))
    return x - x.mean(0), y - x.mean(0)
