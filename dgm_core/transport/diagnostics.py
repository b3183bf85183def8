"""How far to trust chains [chains, draws, quantities] (Gelman et al., Bayesian Data Analysis)."""

import torch
from torch import Tensor


def _variances(chains: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each chain in halves, so that a drift shows; their own variance; and the pooled one."""
    half = chains.shape[1] // 2
    halves = torch.cat([chains[:, :half], chains[:, half : 2 * half]]).double()
    within = halves.var(1).mean(0)
    return halves, within, within * (half - 1) / half + halves.mean(1).var(0)


def r_hat(chains: Tensor) -> Tensor:
    """Split R-hat of each quantity. It tends to 1 as the chains come to agree."""
    _, within, pooled = _variances(chains)
    return (pooled / within).sqrt()


def autocorrelations(chains: Tensor) -> Tensor:
    """Each quantity's autocorrelation at each lag: [draws // 2, quantities]."""
    halves, within, pooled = _variances(chains)
    length, covariance = halves.shape[1], 0.0
    for half in halves:
        power = torch.fft.rfft(half - half.mean(0), 2 * length, 0).abs().square()
        autocovariance = torch.fft.irfft(power, dim=0)[:length] / (length - 1)
        covariance = covariance + autocovariance / len(halves)
    return 1 - (within - covariance) / pooled


def effective_sample_size(chains: Tensor) -> Tensor:
    """Of each quantity, summing pairs of autocorrelations until one is negative (Geyer, 1992)."""
    lags = autocorrelations(chains)
    pairs = lags[: len(lags) // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.clamp(min=0).cummin(0).values.sum(0) - 1
    sizes: Tensor = chains.shape[0] * chains.shape[1] / time.clamp(min=1)
    return sizes
