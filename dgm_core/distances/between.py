"""Every distance by name, between two samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from dgm_core.distances import scores
from dgm_core.distances.critic import held_out_log_ratios
from dgm_core.distances.f_divergences import DIVERGENCES, best_bound
from dgm_core.distances.gaussian import frechet_distance
from dgm_core.distances.mmd import mmd_test
from dgm_core.distances.neural import neural_distance
from dgm_core.distances.optimal_transport import sliced_wasserstein, wasserstein
from dgm_core.distances.samples import Sample, as_rows, as_tensors
from dgm_core.errors import InputError
from dgm_core.io.progress import track
from dgm_core.networks.mixture import GaussianMixture
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded

MAX_TEST_POINTS = 50_000
"""Of each sample, for the distances that visit all pairs."""
MAX_SCORE_DIMENSIONS, MAX_FRECHET_DIMENSIONS = 64, 4096
QUICK_PAIRS = 10**7
"""By default, the exact Wasserstein distance is left out above this."""


@dataclass
class _Pair:
    x: Tensor
    y: Tensor
    p: float
    seed: int
    shape: tuple[int, ...]
    """Of one example, before it was flattened."""

    def mmd(self) -> dict[str, float]:
        x, y = (rows.reshape(-1, *self.shape) for rows in self.limited("mmd"))
        test = mmd_test(x, y, seed=self.seed)
        return {"mmd2": test.mmd2, "mmd-p-value": test.p_value}

    def frechet(self) -> float:
        if self.x.shape[1] > MAX_FRECHET_DIMENSIONS:
            raise InputError(f"frechet takes up to {MAX_FRECHET_DIMENSIONS} values a point")
        return max(0.0, frechet_distance(self.x, self.y))

    def stein(self) -> float:
        self.limited("stein")
        return scores.kernel_stein_between(*self.fitted_scores)

    def limited(self, name: str) -> tuple[Tensor, Tensor]:
        if max(len(self.x), len(self.y)) > MAX_TEST_POINTS:
            raise InputError(f"{name} takes up to {MAX_TEST_POINTS:,} points a sample: use --rows")
        return self.x, self.y

    @cached_property
    def log_ratios(self) -> list[Tensor]:
        return held_out_log_ratios(self.x, self.y, self.seed)

    @cached_property
    def fitted_scores(self) -> tuple[Tensor, scores.Score, scores.Score]:
        """x, and the scores of Gaussian mixtures fitted to x and y, since samples have none.

        Rounded values have no density either, so each is first spread over its column's step.
        """
        if self.x.shape[1] > MAX_SCORE_DIMENSIONS:
            raise InputError(f"scores are fitted in up to {MAX_SCORE_DIMENSIONS} dimensions")
        gaps = torch.cat([self.x, self.y]).double().sort(0).values.diff(dim=0)
        steps = gaps.where(gaps > 0, torch.nan).nanmedian(0).values.nan_to_num()
        x, y = (_dequantised(points, steps, self.seed) for points in (self.x, self.y))
        return x, _fitted_score(x, self.seed), _fitted_score(y, self.seed)


def _dequantised(points: Tensor, steps: Tensor, seed: int) -> Tensor:
    """With Gaussian noise of half a step, which leaves no dip between neighbouring values."""
    with seeded(seed, points.device, "dequantisation"):
        return points + steps / 2 * torch.randn_like(points)


def _fitted_score(points: Tensor, seed: int) -> scores.Score:
    centre, scale = points.mean(0), points.std(0)
    if not scale.all():
        raise InputError("a sample with a constant column has no density, and so no score")
    mixture = GaussianMixture(points.shape[1]).double().to(points.device)
    with seeded(seed):  # so that equal samples get equal fits
        mixture.fit((points - centre) / scale, choose_count=True)
    return scores.score_of(lambda at: mixture.log_density(((at - centre) / scale).double()))


def _divergence(name: str, pair: _Pair) -> float:
    return best_bound(DIVERGENCES[name], pair.log_ratios)


DISTANCES: dict[str, Callable[[_Pair], float | dict[str, float]]] = {
    "mmd": _Pair.mmd,
    "wasserstein": lambda s: wasserstein(s.x, s.y, s.p),
    "sliced-wasserstein": lambda s: sliced_wasserstein(s.x, s.y, s.p, seed=s.seed),
    "frechet": _Pair.frechet,
    "neural": lambda s: neural_distance(s.x, s.y, s.seed),
    **{name: partial(_divergence, name) for name in DIVERGENCES},
    "fisher": lambda s: scores.fisher_divergence(*s.fitted_scores),
    "sliced-fisher": lambda s: scores.sliced_fisher_divergence(*s.fitted_scores, seed=s.seed),
    "stein": _Pair.stein,
}


def distances_between(
    x: Sample,
    y: Sample,
    names: Sequence[str] = (),
    p: float = 2,
    seed: int = 0,
    backend: Backend = "auto",
) -> dict[str, float]:
    """The distances `names` between samples `x` [n, ...] and `y` [m, ...], by name.

    The default is the quick ones that need no critic, and "all" gives every one. "mmd" gives the
    two entries "mmd2" and "mmd-p-value". `p` is the order of the Wasserstein distances.
    """
    x, y = as_tensors(x, y)
    shape = tuple(x.shape[1:])
    x, y = as_rows(x, y)
    if not names:
        exact = len(x) * len(y) <= QUICK_PAIRS or x.shape[1] == 1
        names = ["mmd", "wasserstein"] if exact else ["mmd"]
        names.append("sliced-wasserstein")
    names = list(DISTANCES) if "all" in names else names
    if unknown := [name for name in names if name not in DISTANCES]:
        raise InputError(f"there is no distance {unknown[0]!r}: choose from {', '.join(DISTANCES)}")
    pair = _Pair(x, y, p, seed, shape)
    found: dict[str, float] = {}
    with torch.no_grad(), using_backend(backend):
        for name in track(names, "distances", len(names)):
            value = DISTANCES[name](pair)
            found |= value if isinstance(value, dict) else {name: value}
    if overflowed := [name for name, value in found.items() if not math.isfinite(value)]:
        raise InputError(f"{overflowed[0]} overflows on these values: look for fill values")
    return found
