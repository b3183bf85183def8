"""The maximum mean discrepancy as a two-sample test (Gretton et al., 2012)."""

from typing import NamedTuple

import torch

from dgm_core.distances.samples import Sample, as_rows, as_tensors, centred, standardised
from dgm_core.ops import Backend, kernel_sums, mmd2, using_backend
from dgm_core.ops.kernel_sums import Bandwidths, resolve_bandwidths
from dgm_core.randomness import seeded

MAX_BANDWIDTHS_AWAY = 1e15
"""Points are clipped to this many bandwidths from the centre, so that squares fit in float32."""


class MmdTest(NamedTuple):
    """The unbiased squared MMD, and its p-value."""

    mmd2: float
    p_value: float
    """The chance of so large a value, were both samples from one law."""


def mmd_test(
    x: Sample,
    y: Sample,
    permutations: int = 499,
    bandwidths: Bandwidths = None,
    seed: int = 0,
    backend: Backend = "auto",
) -> MmdTest:
    """A permutation test of whether `x` [n, ...] and `y` [m, ...] come from one law.

    The kernel is a sum of Gaussians. By default each column of a table is standardised over both
    samples, so that its unit does not matter, and the bandwidths follow the median distance. Given
    `bandwidths` are in the data's own units.

    All `permutations` share one pass over the pairs, and no n × n matrix is stored.
    """
    x, y = as_tensors(x, y)
    is_table = x.dim() <= 2
    x, y = as_rows(x, y)
    points, n, m = torch.cat([x, y]), len(x), len(y)
    with seeded(seed):
        # Scales and bandwidths come from the pool, without its labels, so the test stays exact.
        shuffled = torch.randperm(n + m)
        orders = [torch.arange(n + m), *(torch.randperm(n + m) for _ in range(permutations))]
    if bandwidths is None:
        points = standardised(points, by_column=is_table)
        sigmas = resolve_bandwidths(None, points[shuffled[:n]], points[shuffled[n:]], "gaussian")
    else:
        sigmas = resolve_bandwidths(bandwidths, x, y, "gaussian")
        points = (centred(points) / sigmas.max()).clamp(-MAX_BANDWIDTHS_AWAY, MAX_BANDWIDTHS_AWAY)
        points, sigmas = points.float(), (sigmas / sigmas.max()).float()
    in_x = torch.stack([order < n for order in orders], 1).to(points)
    values = torch.cat([in_x - n / (n + m), torch.ones_like(in_x[:, :1])], 1)  # centred, for digits
    with using_backend(backend):
        sums = kernel_sums(points, points, values, sigmas, leave_out_self=True).double()
        statistic = float(mmd2(points[:n], points[n:], sigmas))
    to_all = sums[:, -1:]
    to_x = sums[:, :-1] + n / (n + m) * to_all
    within_x, x_to_all = (in_x * to_x).sum(0), (in_x * to_all).sum(0)
    across = x_to_all - within_x
    within_y = to_all.sum() - x_to_all - across
    found = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
    ties = 1e-6 * found.std()
    p_value = float((found >= found[0] - ties).double().mean())
    return MmdTest(statistic, p_value)
