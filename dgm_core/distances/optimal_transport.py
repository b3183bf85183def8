"""p-Wasserstein distances between samples: by sorting on a line, and otherwise by POT."""

import math
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from dgm_core.distances.samples import Sample, as_rows, centred
from dgm_core.errors import InputError

MAX_PAIRS = 10**8
"""The exact distance stores a cost for each."""
DIRECTIONS_AT_ONCE, MAX_ITERATIONS = 50, 2**31 - 1


def transport_cost(costs: ArrayLike, supply: Any = (), demand: Any = ()) -> float:
    """The least expected cost, from `costs` [n, m], over joint laws with the given margins.

    `supply` [n] and `demand` [m] default to uniform.
    """
    import numpy as np
    import ot

    margins = (np.asarray(margin, float) for margin in (supply, demand))
    return float(ot.emd2(*margins, np.asarray(costs, float), numItermax=MAX_ITERATIONS))


def wasserstein(x: Sample, y: Sample, p: float = 2) -> float:
    """(min over couplings of E ‖x − y‖ᵖ)^(1/p), exactly, for `x` [n, d] and `y` [m, d]."""
    return float(wasserstein_loss(*_detached(x, y), p))


def sliced_wasserstein(
    x: Sample, y: Sample, p: float = 2, directions: int = 200, seed: int = 0
) -> float:
    """The sliced Wasserstein distance (Rabin et al., 2011) of `x` [n, d] and `y` [m, d].

    It is the p-th power mean, over random `directions`, of the distance between the projections.
    """
    return float(sliced_wasserstein_loss(*_detached(x, y), p, directions, seed))


def wasserstein_loss(x: Sample, y: Sample, p: float = 2) -> Tensor:
    """`wasserstein` as a scalar tensor, which is differentiable in both samples.

    The best coupling is found on the CPU, and then held fixed. That gives the exact gradient.
    """
    x, y = as_rows(x, y, 1, detach=False)
    first, second, unit = _scaled(x, y, p)
    if x.shape[1] == 1:
        return (unit * _root(_sorted_costs(first.T, second.T, p).mean(), p)).to(x)
    if len(x) * len(y) > MAX_PAIRS:
        raise InputError(
            f"the exact Wasserstein distance takes up to {MAX_PAIRS:,} pairs, not "
            f"{len(x) * len(y):,}: use sliced-wasserstein"
        )
    rows, columns, masses = _best_coupling(first.detach(), second.detach(), p)
    lengths = (first[rows] - second[columns]).norm(dim=1)
    longest = lengths.max().item() or 1.0
    return (unit * longest * _root(masses @ (lengths / longest) ** p, p)).to(x)


def sliced_wasserstein_loss(
    x: Sample, y: Sample, p: float = 2, directions: int = 200, seed: int | None = None
) -> Tensor:
    """`sliced_wasserstein` as a scalar tensor, which is differentiable in both samples.

    Without `seed`, each call draws new directions from torch's random state.
    """
    x, y = as_rows(x, y, 1, detach=False)
    first, second, unit = _scaled(x, y, p)
    random = None if seed is None else torch.Generator().manual_seed(seed)
    axes = F.normalize(torch.randn(x.shape[1], directions, generator=random), dim=0).to(first)
    costs = [_sorted_costs(a @ first.T, a @ second.T, p) for a in axes.T.split(DIRECTIONS_AT_ONCE)]
    return (unit * _root(torch.cat(costs).mean(), p)).to(x)


def _best_coupling(x: Tensor, y: Tensor, p: float) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs of rows that it joins, and their masses.

    The solver is exact only relative to its largest cost, which a fill value makes huge. A best
    coupling moves at least 1/(n·m) along each pair that it uses. So distances far above a found
    one's can be capped without changing the answer, and the problem solved again.
    """
    import ot

    mode = "donot_use_mm_for_euclid_dist" if x.shape[1] < 32 else "use_mm_for_euclid_dist"
    distances = torch.cdist(x, y, compute_mode=mode).cpu()
    longest = float(distances.max()) or 1.0
    while True:
        costs = (distances / longest).clamp_(max=1).pow_(p)
        plan = torch.from_numpy(ot.emd([], [], costs.numpy(), numItermax=MAX_ITERATIONS))
        rows, columns = plan.nonzero().unbind(1)
        masses = plan[rows, columns]
        cap = 2 * longest * (float(masses @ costs[rows, columns]) * costs.numel()) ** (1 / p)
        if not 0 < cap <= longest / 10:
            return rows.to(x.device), columns.to(x.device), masses.to(x)
        longest = cap


def _sorted_costs(x: Tensor, y: Tensor, p: float) -> Tensor:
    """W_pᵖ between the rows of `x` [k, n] and `y` [k, m], one by one.

    All rows' quantile functions step at the same places, which POT would find again for each.
    """
    n, m = x.shape[1], y.shape[1]
    steps = torch.cat([torch.arange(n + 1) * m, torch.arange(m + 1) * n]).unique().to(x.device)
    gaps = x.sort().values[:, steps[:-1] // m] - y.sort().values[:, steps[:-1] // n]
    costs: Tensor = gaps.abs() ** p @ (steps.diff().to(x) / (n * m))
    return costs


def _root(cost: Tensor, p: float) -> Tensor:
    """The p-th root. At 0 its gradient is 0, and not NaN."""
    return cost.where(cost > 0, 1) ** (1 / p) * (cost > 0)


def _detached(x: Sample, y: Sample) -> tuple[Tensor, Tensor]:
    x, y = as_rows(x, y, 1)
    return x.cpu().double(), y.cpu().double()


def _scaled(x: Tensor, y: Tensor, p: float) -> tuple[Tensor, Tensor, float]:
    """Both samples in float64 within [-1, 1], so that no power overflows, and that scale's unit."""
    if not 1 <= p < math.inf:
        raise InputError(f"p must be at least 1, not {p}")
    points = torch.cat([x, y])
    points = centred((points.cpu() if points.is_mps else points).double())  # MPS has no float64
    unit = points.abs().max().item() or 1.0
    return points[: len(x)] / unit, points[len(x) :] / unit, unit
