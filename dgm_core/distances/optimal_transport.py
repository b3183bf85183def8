"""p-Wasserstein distances between samples, by POT."""

import math
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgm_core.distances.samples import as_rows, centred
from dgm_core.errors import InputError

MAX_PAIRS = 10**8
"""The exact distance stores a cost for each."""
DIRECTIONS_AT_ONCE = 50


def transport_cost(costs: ArrayLike, supply: Any = (), demand: Any = ()) -> float:
    """The least expected cost, from `costs` [n, m], over joint laws with the given margins.

    `supply` [n] and `demand` [m] default to uniform.
    """
    import numpy as np
    import ot

    margins = (np.asarray(margin, float) for margin in (supply, demand))
    return float(ot.emd2(*margins, np.asarray(costs, float), numItermax=2**31 - 1))


def wasserstein(x: Tensor, y: Tensor, p: float = 2) -> float:
    """(min over couplings of E ‖x − y‖ᵖ)^(1/p), exactly, for `x` [n, d] and `y` [m, d]."""
    x, y, unit = _prepared(x, y, p)
    if x.shape[1] == 1:
        return unit * float(_sorted_costs(x, y, p) ** (1 / p))
    if len(x) * len(y) > MAX_PAIRS:
        raise InputError(
            f"the exact Wasserstein distance takes up to {MAX_PAIRS:,} pairs, not "
            f"{len(x) * len(y):,}: use sliced-wasserstein"
        )
    mode = "donot_use_mm_for_euclid_dist" if x.shape[1] < 32 else "use_mm_for_euclid_dist"
    distances = torch.cdist(x, y, compute_mode=mode)
    return unit * _exact_distance(distances, p)


def _exact_distance(distances: Tensor, p: float) -> float:
    """The solver is exact only relative to its largest cost, which a fill value makes huge.

    A best plan moves at least 1/(n·m) along each pair that it uses. So distances far above a found
    plan's can be capped without changing the answer, and the problem solved again.
    """
    longest = float(distances.max())
    while longest:
        found = longest * transport_cost((distances / longest).clamp_(max=1).pow_(p)) ** (1 / p)
        cap = 2 * found * distances.numel() ** (1 / p)
        if cap > longest / 10:
            return float(found)
        longest = cap
    return 0.0


def sliced_wasserstein(
    x: Tensor, y: Tensor, p: float = 2, directions: int = 200, seed: int = 0
) -> float:
    """The sliced Wasserstein distance (Rabin et al., 2011) of `x` [n, d] and `y` [m, d].

    It is the p-th power mean, over random `directions`, of the distance between the projections.
    """
    x, y, unit = _prepared(x, y, p)
    random = torch.Generator().manual_seed(seed)
    axes = torch.nn.functional.normalize(
        torch.randn(x.shape[1], directions, generator=random), dim=0
    )
    costs = [
        _sorted_costs(x @ some, y @ some, p) for some in axes.double().split(DIRECTIONS_AT_ONCE, 1)
    ]
    return unit * float(torch.cat(costs).mean() ** (1 / p))


def _sorted_costs(x: Tensor, y: Tensor, p: float) -> Tensor:
    """W_pᵖ between the columns of `x` and `y`, one by one."""
    import ot

    return torch.as_tensor(ot.wasserstein_1d(x, y, p=p))


def _prepared(x: Tensor, y: Tensor, p: float) -> tuple[Tensor, Tensor, float]:
    """Both samples within [-1, 1], so that no power overflows, and the unit of that scale."""
    if not 1 <= p < math.inf:
        raise InputError(f"p must be at least 1, not {p}")
    x, y = (rows.cpu().double() for rows in as_rows(x, y, 1))
    x, y = centred(torch.cat([x, y])).tensor_split([len(x)])
    unit = max(float(x.abs().max()), float(y.abs().max())) or 1.0
    return x / unit, y / unit, unit
