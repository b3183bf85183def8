"""The maximum mean discrepancy as a two-sample test (Gretton et al., 2012)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.distances.samples import Sample, as_rows, as_tensors, centred, standardised
from dgm_core.ops import Backend, kernel_sums, using_backend
from dgm_core.ops.kernel_sums import Bandwidths, resolve_bandwidths
from dgm_core.randomness import seeded

MAX_BANDWIDTHS_AWAY = 1e15
"""Points are clipped to this many bandwidths from the centre, so that squares fit in float32."""
GROUPED_FROM, GROUPS = 2048, 128
"""Where the smaller sample has GROUPED_FROM points, it is dealt into about GROUPS groups."""
GROUPS_AT_ONCE = 16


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

    All `permutations` share one pass over the pairs, and no n × n matrix is stored. Large
    samples are dealt at random into equal groups, and whole groups change sides. The statistic
    still counts every pair and the test stays exact, but permutations then cost next to nothing.
    """
    x, y = as_tensors(x, y)
    is_table = x.dim() <= 2
    x, y = as_rows(x, y)
    points, n, m = torch.cat([x, y]), len(x), len(y)
    size = min(n, m) // GROUPS if min(n, m) >= GROUPED_FROM else 1
    with seeded(seed):
        # Scales and bandwidths come from the pool, without its labels, so the test stays exact.
        shuffled = torch.randperm(n + m)
        count = n // size + m // size
        orders = [torch.arange(count), *(torch.randperm(count) for _ in range(permutations))]
        groups = _dealt(n, m, size).to(points.device)
    if bandwidths is None:
        points = standardised(points, by_column=is_table)
        sigmas = resolve_bandwidths(None, points[shuffled[:n]], points[shuffled[n:]], "gaussian")
    else:
        sigmas = resolve_bandwidths(bandwidths, x, y, "gaussian")
        points = (centred(points) / sigmas.max()).clamp(-MAX_BANDWIDTHS_AWAY, MAX_BANDWIDTHS_AWAY)
        points, sigmas = points.float(), (sigmas / sigmas.max()).float()
    in_x = torch.stack([order < n // size for order in orders], 1)
    if size > 1:  # the points left over stay on their sides
        in_x = torch.cat([in_x, torch.tensor([[True], [False]]).expand(2, len(orders))])
    in_x = in_x.to(points)
    with using_backend(backend):
        values = F.pad(in_x, (0, 1), value=1.0)
        if size > 1:
            sums = _group_sums(points, groups, values.double(), sigmas)
        else:
            values[:, :-1] -= n / (n + m)  # centred, for digits
            sums = kernel_sums(points, points, values, sigmas, leave_out_self=True).double()
            sums[:, :-1] += n / (n + m) * sums[:, -1:]
    to_x, to_all = sums[:, :-1], sums[:, -1:]
    within_x, x_to_all = (in_x * to_x).sum(0), (in_x * to_all).sum(0)
    across = x_to_all - within_x
    within_y = to_all.sum() - x_to_all - across
    found = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
    ties = 1e-6 * found.std()
    p_value = float((found >= found[0] - ties).double().mean())
    return MmdTest(float(found[0]), p_value)


def _dealt(n: int, m: int, size: int) -> Tensor:
    """Each point's group [n + m]: x's of `size` points, then y's, then the rest of x, and of y."""
    of_x, of_y = torch.randperm(n) // size, torch.randperm(m) // size + n // size
    count = n // size + m // size
    return torch.cat([of_x.where(of_x < n // size, count), of_y.where(of_y < count, count + 1)])


def _group_sums(points: Tensor, groups: Tensor, values: Tensor, sigmas: Tensor) -> Tensor:
    """Σ k(i, j) · `values`[j's group], over each group's points i and all points j ≠ i: [G, v].

    The kernel is symmetric, so a strip of groups meets only itself and the later groups.
    """
    groups, order = groups.sort(stable=True)
    points, sums = points[order], torch.zeros_like(values)
    for first in range(0, len(values), GROUPS_AT_ONCE):
        last = min(first + GROUPS_AT_ONCE, len(values))
        start, stop = int((groups < first).sum()), int((groups < last).sum())
        if start == stop:
            continue
        members = F.one_hot(groups[start:stop] - first, last - first).to(points)
        rows = kernel_sums(points[start:], points[start:stop], members, sigmas, leave_out_self=True)
        block = values.new_zeros(len(values), last - first)
        block.index_add_(0, groups[start:], rows.double())
        sums += block @ values[first:last]
        sums[first:last] += block[last:].T @ values[last:]
    return sums
