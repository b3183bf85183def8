"""Uniform laws on the parallel lines x = 0 and x = θ (Arjovsky et al., 2017, example 1)."""

import math

import torch

from dgm_core.distances import DIVERGENCES, wasserstein
from dgm_core.distances.f_divergences import empirical_f_divergence
from dgm_core.io.plotting import panels
from dgm_core.randomness import seeded
from dgm_core.studies.base import Outcome, StudyOptions

POINTS = 200


def disjoint_supports(options: StudyOptions) -> Outcome:
    """Measure Wasserstein and each f-divergence between the lines, for θ from −1 to 1."""
    with seeded(options.seed):
        line = torch.rand(POINTS, 2, dtype=torch.float64) * torch.tensor([0, 1])
    thetas = torch.arange(-10, 11, dtype=torch.float64) / 10
    moved = [line + theta * torch.tensor([1, 0]) for theta in thetas]
    transport = torch.tensor([wasserstein(line, other, 1) for other in moved], dtype=torch.float64)
    findings = {
        "largest gap of Wasserstein from abs(θ)": float((transport - thetas.abs()).abs().max())
    }
    figure, ((left, right),) = panels(1, 2, 4.6, 3.8)
    left.plot(thetas, transport, "o-")
    left.set(title="Wasserstein: its slope leads to 0", xlabel="θ")
    for name in DIVERGENCES:
        values = torch.tensor([empirical_f_divergence(line, other, name) for other in moved])
        apart = values[thetas != 0]
        findings[f"{name}, least for θ ≠ 0"] = least = float(apart.min())
        findings[f"{name}, greatest"] = float(apart.max())
        right.plot(
            thetas, values, "o", label=f"{name}: {'∞' if math.isinf(least) else f'{least:.3g}'}"
        )
    right.set(title="f-divergences: no slope to follow", xlabel="θ", ylim=(-0.1, 3.2))
    right.legend(fontsize=8, ncols=2, title="for θ ≠ 0", loc="upper center")
    return findings, figure
