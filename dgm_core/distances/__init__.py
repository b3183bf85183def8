"""Statistical distances, as functions of samples [n, d]."""

from dgm_core.distances.between import distances_between
from dgm_core.distances.f_divergences import DIVERGENCES, f_divergence
from dgm_core.distances.gaussian import frechet_distance
from dgm_core.distances.mmd import mmd_test
from dgm_core.distances.neural import neural_distance
from dgm_core.distances.optimal_transport import (
    sliced_wasserstein,
    sliced_wasserstein_loss,
    transport_cost,
    wasserstein,
    wasserstein_loss,
)
from dgm_core.distances.scores import (
    fisher_divergence,
    kernel_stein_discrepancy,
    score_of,
    sliced_fisher_divergence,
)

__all__ = [
    "DIVERGENCES",
    "distances_between",
    "f_divergence",
    "fisher_divergence",
    "frechet_distance",
    "kernel_stein_discrepancy",
    "mmd_test",
    "neural_distance",
    "score_of",
    "sliced_fisher_divergence",
    "sliced_wasserstein",
    "sliced_wasserstein_loss",
    "transport_cost",
    "wasserstein",
    "wasserstein_loss",
]
