"""One ReLU neuron tells apart two laws whose first two moments agree (Zhang et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.distances.neural import separating_neuron
from dgm_core.io.plotting import DATA_COLOUR, MODEL_COLOUR, panels
from dgm_core.randomness import seeded
from dgm_core.studies.base import Outcome, StudyOptions

POINTS, SHOWN, NULL_PAIRS = 20_000, 1500, 5


def _whitened(points: Tensor) -> Tensor:
    """With mean 0 and covariance I exactly, so that no quadratic can separate two such samples."""
    points = points - points.mean(0)
    return points @ torch.linalg.cholesky(points.T.cov()).inverse().T  # type: ignore[no-any-return]


def discrimination(options: StudyOptions) -> Outcome:
    """Compare a Gaussian with four clusters of the same mean and covariance."""

    def gaussian() -> Tensor:
        return _whitened(torch.randn(POINTS, 2)).to(options.device)

    with seeded(options.seed):
        x = gaussian()
        y = _whitened(torch.randn(POINTS, 2).sign() + 0.2 * torch.randn(POINTS, 2)).to(
            options.device
        )
        neuron = separating_neuron(x, y)
        chance = max(separating_neuron(gaussian(), gaussian()).value for _ in range(NULL_PAIRS))
    x, y, weights = x.cpu(), y.cpu(), neuron.weights.cpu()
    findings = {
        "largest gap in means": float((x.mean(0) - y.mean(0)).abs().max()),
        "largest gap in covariances": float((x.T.cov() - y.T.cov()).abs().max()),
        "best neuron's gap": neuron.value,
        "best neuron's gap between equal laws": chance,
    }
    figure, ((left, right),) = panels(1, 2, 4.6, 4.2)
    for rows, colour in ((x, DATA_COLOUR), (y, MODEL_COLOUR)):
        left.scatter(*rows[:SHOWN].T.numpy(), s=4, color=colour, linewidths=0)
    normal = F.normalize(weights[:2], dim=0)
    foot = -weights[2] / weights[:2].norm() * normal
    left.axline(foot.tolist(), (foot + normal.flip(0) * torch.tensor([1, -1])).tolist(), color="k")
    left.set(title="Equal moments, and the neuron's kink", aspect="equal")
    kinks = torch.linspace(-3, 3, 121)
    means = [
        ((rows @ normal)[:, None] - kinks).relu().mean(0) / (1 + kinks**2).sqrt() for rows in (x, y)
    ]
    right.plot(kinks, means[1] - means[0], color=MODEL_COLOUR, label="these laws")
    right.axhspan(-chance, chance, color=DATA_COLOUR, label="the best between equal laws")
    right.set(title="Gap in the neuron's mean", xlabel="place of the kink")
    right.legend(fontsize=8)
    return findings, figure
