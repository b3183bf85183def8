"""The 2-Wasserstein distance between Gaussians fitted to two samples."""

import torch

from dgm_core.distances.samples import Sample, as_tensors


def frechet_distance(first: Sample, second: Sample) -> float:
    """W₂² = |μ1 − μ2|² + tr(Σ1 + Σ2 − 2(Σ1 Σ2)^½), for samples [n, d] and [m, d]."""
    first, second = (
        sample.double().reshape(len(sample), -1) for sample in as_tensors(first, second)
    )
    covariance, other = torch.atleast_2d(first.T.cov(), second.T.cov())
    values, vectors = torch.linalg.eigh(covariance)
    root = vectors * values.clamp(min=0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ other @ root).clamp(min=0).sqrt().sum()
    shift = (first.mean(0) - second.mean(0)).square().sum()
    return float(shift + covariance.trace() + other.trace() - 2 * overlap)
