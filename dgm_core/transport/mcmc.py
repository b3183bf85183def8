"""Preconditioned Crank-Nicolson MCMC (Cotter et al., 2013), the reference for transport maps.

The proposal √(1 − β²)·u + β·ξ, with ξ from the prior, keeps the prior, so only the likelihood
decides, and the acceptance rate does not fall as the grid is refined.
"""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.randomness import CPU, seeded
from dgm_core.training.progress import ProgressDisplay
from dgm_core.transport.density import AffineMap, LogDensity
from dgm_core.transport.diagnostics import effective_sample_size, r_hat

ACCEPTANCE, MAX_R_HAT = 0.25, 1.05
BLOCK, TUNING_BLOCKS, MAX_KEPT = 50, 40, 1000


@dataclass(frozen=True)
class Chains:
    """The draws of an MCMC run, and its diagnostics."""

    draws: Tensor
    """[chains, kept, dim], after tuning, and thinned."""
    steps: int
    """Of each chain, after tuning."""
    step_size: float
    acceptance: float
    r_hat: float
    """The largest over the coordinates."""
    effective_size: float
    """The median over the coordinates."""
    seconds: float
    """Of the steps after tuning, without the diagnostics."""


@torch.no_grad()
def pcn(
    log_likelihood: LogDensity,
    prior: AffineMap,
    chains: int = 4,
    effective_size: float = 400,
    max_minutes: float = 120,
    seed: int | None = None,
) -> Chains:
    """Sample prior × likelihood, where `log_likelihood` maps [n, dim] to [n].

    It runs `chains` chains until R-hat is under 1.05 in every coordinate and the median effective
    size reaches `effective_size`. It raises after `max_minutes`.
    """
    with seeded(seed, CPU, "mcmc"), ProgressDisplay("mcmc", log_lines=True) as display:
        sampler, started = _Sampler(log_likelihood, prior, chains), time.monotonic()
        for block in range(TUNING_BLOCKS):
            change = math.exp(4 * (sampler.advance() - ACCEPTANCE) / math.sqrt(1 + block))
            sampler.beta = min(1.0, sampler.beta * change)
        kept: list[Tensor] = []
        rates, stride, seconds = [], 1, 0.0
        while True:
            for _ in range(max(20, len(kept) // 8)):
                began = time.monotonic()
                rates += [sampler.advance() for _ in range(stride)]
                seconds += time.monotonic() - began
                kept.append(prior.mean + sampler.offsets)
            if len(kept) > MAX_KEPT:
                kept, stride = kept[::2], 2 * stride
            draws = torch.stack(kept, 1)
            worst, size = float(r_hat(draws).max()), float(effective_sample_size(draws).median())
            steps = BLOCK * len(rates)
            if worst < MAX_R_HAT and size >= effective_size:
                return Chains(
                    draws, steps, sampler.beta, sum(rates) / len(rates), worst, size, seconds
                )
            if time.monotonic() - started > 60 * max_minutes:
                raise InputError(
                    f"after {max_minutes:g} minutes the chains have R-hat {worst:.2f} and "
                    f"effective size {size:.0f}: allow more time, or go without the reference"
                )
            done = min(0.99, size / effective_size)
            display.show(steps, done, seconds * (1 / done - 1), {"R-hat": worst, "ESS": size})


class _Sampler:
    def __init__(self, log_likelihood: LogDensity, prior: AffineMap, chains: int) -> None:
        self.log_likelihood, self.prior, self.beta = log_likelihood, prior, 0.3
        self.offsets = self._from_prior(chains)
        self.values = log_likelihood(prior.mean + self.offsets)

    def advance(self) -> float:
        """BLOCK steps of every chain. Returns the share accepted."""
        count, total = len(self.offsets), 0.0
        kicks = self.beta * self._from_prior(BLOCK * count).unflatten(0, (BLOCK, count))
        for kick, threshold in zip(kicks, torch.rand(BLOCK, count).log(), strict=True):
            proposed = kick.add(self.offsets, alpha=math.sqrt(1 - self.beta**2))
            values = self.log_likelihood(self.prior.mean + proposed)
            accepted = threshold < values - self.values
            self.offsets = proposed.where(accepted[:, None], self.offsets)
            self.values = values.where(accepted, self.values)
            total += float(accepted.sum())
        return total / (BLOCK * count)

    def _from_prior(self, count: int) -> Tensor:
        root = self.prior.root
        return torch.randn(count, len(root), dtype=root.dtype) @ root.T
