"""The maximum mean discrepancy as a two-sample test (Gretton et al., 2012)."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgm_core.distances.samples import as_rows, centred
from dgm_core.ops import Backend, kernel_sums, mmd2
from dgm_core.ops.kernel_sums import Bandwidths, resolve_bandwidths
from dgm_core.randomness import seeded


class MmdTest(NamedTuple):
    mmd2: float
    p_value: float
    """The chance of so large a value, were both samples from one law."""


def mmd_test(
    x: Tensor,
    y: Tensor,
    permutations: int = 499,
    bandwidths: Bandwidths = None,
    seed: int = 0,
    backend: Backend = "auto",
) -> MmdTest:
    """The unbiased squared MMD under Gaussian kernels, against random relabellings of the points.

    All relabellings share one pass over the pairs, and no n × n matrix is stored.
    """
    x, y = centred(*as_rows(x, y))
    points, n, m = torch.cat([x, y]), len(x), len(y)
    with seeded(seed):
        # Bandwidths from the shuffled pool do not depend on the labels, so the test stays exact.
        pool = points[torch.randperm(n + m)]
        sigmas = resolve_bandwidths(bandwidths, pool[:n], pool[n:], "gaussian")
        orders = [torch.arange(n + m), *(torch.randperm(n + m) for _ in range(permutations))]
    in_x = torch.stack([order < n for order in orders], 1).to(points)
    values = torch.cat([in_x - n / (n + m), torch.ones_like(in_x[:, :1])], 1)  # centred, for digits
    sums = kernel_sums(
        points, points, values, sigmas, leave_out_self=True, backend=backend
    ).double()
    to_all = sums[:, -1:]
    to_x = sums[:, :-1] + n / (n + m) * to_all
    within_x, x_to_all = (in_x * to_x).sum(0), (in_x * to_all).sum(0)
    across = x_to_all - within_x
    within_y = to_all.sum() - x_to_all - across
    found = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
    ties = 1e-6 * found.std()
    p_value = float((found >= found[0] - ties).double().mean())
    return MmdTest(float(mmd2(x, y, sigmas, backend=backend)), p_value)
