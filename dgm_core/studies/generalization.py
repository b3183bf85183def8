"""How far m points are from the law that they came from, as m grows (Zhang et al., 2018).

The law is uniform on the unit cube. A generator that replays its training points has this error.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dgm_core.distances import neural_distance, wasserstein
from dgm_core.distances.f_divergences import empirical_f_divergence
from dgm_core.distances.neural import best_neuron
from dgm_core.io.plotting import panels
from dgm_core.io.progress import track
from dgm_core.ops import mmd2
from dgm_core.randomness import seeded
from dgm_core.studies.base import Outcome, StudyOptions

SIZES = (32, 64, 128, 256, 512, 1024)
DIMENSIONS, POPULATION, RISK = 3, 30_000, 0.05
LARGEST_NEURON = math.sqrt(DIMENSIONS + 1)
"""Δ in the theorem: a unit neuron is at most ‖[x, 1]‖."""


def generalization(
    options: StudyOptions, sizes: Sequence[int] = SIZES, repeats: int = 16
) -> Outcome:
    """Fit each distance's rate over the sample `sizes`, from the mean of `repeats` draws."""

    def draw(count: int, dim: int = DIMENSIONS) -> Tensor:
        return torch.rand(count, dim).to(options.device)

    def mmd(m: int) -> float:
        return float(mmd2(draw(m), draw(m), 0.5, unbiased=False).sqrt())

    def rademacher(m: int) -> float:
        return best_neuron(draw(m), (4 * torch.randint(2, (m,)) - 2) / m).value

    # Between two independent samples, a distance falls at the same rate as from one to its law.
    distances: dict[str, tuple[float, Callable[[int], float]]] = {
        "Wasserstein, d = 3": (-1 / 3, lambda m: wasserstein(draw(m), draw(m), 1)),
        "Wasserstein, d = 6": (-1 / 6, lambda m: wasserstein(draw(m, 6), draw(m, 6), 1)),
        "MMD": (-0.5, mmd),
        "neural": (-0.5, lambda m: neural_distance(draw(m), draw(m))),
        "total variation": (
            0,
            lambda m: empirical_f_divergence(draw(m), draw(m), "total-variation"),
        ),
        "Jensen-Shannon": (0, lambda m: empirical_f_divergence(draw(m), draw(m), "jensen-shannon")),
    }

    def curve(measure: Callable[[int], float], times: int = repeats) -> np.ndarray:
        return np.array([[measure(m) for _ in range(times)] for m in sizes])

    findings, (figure, ((left, right),)) = {}, panels(1, 2, 5.6, 4.2)
    with seeded(options.seed):
        for name, (theory, measure) in track(distances.items(), "distances", len(distances)):
            errors = curve(measure).mean(1)
            findings[f"slope, {name}"] = slope = float(
                np.polyfit(np.log(sizes), np.log(errors), 1)[0]
            )
            left.loglog(sizes, errors, "o-", label=f"{name}: {slope:z.2f} (theory {theory:.2f})")
        population = draw(POPULATION)
        gaps = curve(lambda m: neural_distance(draw(m), population), -(-repeats // 4))
        complexity = curve(rademacher).mean(1)
    bound = complexity + 2 * LARGEST_NEURON * np.sqrt(2 * math.log(1 / RISK) / np.array(sizes))
    findings["least bound / gap"] = float((bound / gaps.max(1)).min())
    right.loglog(sizes, bound, "k-", label="Theorem 3.1's bound, at 95%")
    right.loglog(sizes, complexity, "k--", label="its Rademacher term")
    right.loglog(np.repeat(sizes, gaps.shape[1]), gaps.flatten(), "o", label="measured gaps")
    left.set(title="Error, and fitted slopes", xlabel="sample size m", ylim=(0.003, None))
    right.set(title="Neural distance to the true law", xlabel="sample size m")
    for axes in (left, right):
        axes.legend(fontsize=8, loc="lower left")
    return findings, figure
