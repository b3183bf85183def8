"""Every distance by name, between two samples."""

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
from dgm_core.distances.samples import as_rows
from dgm_core.errors import InputError
from dgm_core.io.progress import track
from dgm_core.networks.mixture import GaussianMixture
from dgm_core.ops import Backend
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
    backend: Backend

    def mmd(self) -> dict[str, float]:
        test = mmd_test(*self.limited("mmd"), seed=self.seed, backend=self.backend)
        return {"mmd2": test.mmd2, "mmd-p-value": test.p_value}

    def frechet(self) -> float:
        if self.x.shape[1] > MAX_FRECHET_DIMENSIONS:
            raise InputError(f"frechet takes up to {MAX_FRECHET_DIMENSIONS} values a point")
        return max(0.0, frechet_distance(self.x, self.y))

    def stein(self) -> float:
        x, _ = self.limited("stein")
        return scores.kernel_stein_discrepancy(x, self.fitted_scores[1], backend=self.backend)

    def limited(self, name: str) -> tuple[Tensor, Tensor]:
        if max(len(self.x), len(self.y)) > MAX_TEST_POINTS:
            raise InputError(f"{name} takes up to {MAX_TEST_POINTS:,} points a sample: use --rows")
        return self.x, self.y

    @cached_property
    def log_ratios(self) -> list[Tensor]:
        return held_out_log_ratios(self.x, self.y, self.seed)

    @cached_property
    def fitted_scores(self) -> tuple[scores.Score, scores.Score]:
        """Samples have no scores, so these are of Gaussian mixtures fitted to them."""
        if self.x.shape[1] > MAX_SCORE_DIMENSIONS:
            raise InputError(f"scores are fitted in up to {MAX_SCORE_DIMENSIONS} dimensions")
        with seeded(self.seed):
            return _fitted_score(self.x), _fitted_score(self.y)


def _fitted_score(points: Tensor) -> scores.Score:
    centre, scale = points.mean(0), points.std(0)
    if not scale.all():
        raise InputError("a sample with a constant column has no density, and so no score")
    mixture = GaussianMixture(points.shape[1]).double().to(points.device)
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
    "fisher": lambda s: scores.fisher_divergence(s.x, *s.fitted_scores),
    "sliced-fisher": lambda s: scores.sliced_fisher_divergence(s.x, *s.fitted_scores, seed=s.seed),
    "stein": _Pair.stein,
}


def distances_between(
    x: Tensor,
    y: Tensor,
    names: Sequence[str] = (),
    p: float = 2,
    seed: int = 0,
    backend: Backend = "auto",
) -> dict[str, float]:
    """By default, the quick ones that need no critic. The name "all" gives every one."""
    x, y = as_rows(x, y)
    if not names:
        exact = len(x) * len(y) <= QUICK_PAIRS or x.shape[1] == 1
        names = ["mmd", *["wasserstein"] * exact, "sliced-wasserstein"]
    names = list(DISTANCES) if "all" in names else names
    if unknown := [name for name in names if name not in DISTANCES]:
        raise InputError(f"there is no distance {unknown[0]!r}: choose from {', '.join(DISTANCES)}")
    pair = _Pair(x, y, p, seed, backend)
    found: dict[str, float] = {}
    with torch.no_grad():
        for name in track(names, "distances", len(names)):
            value = DISTANCES[name](pair)
            found |= value if isinstance(value, dict) else {name: value}
    return found
