"""Criteria for a sampler, against reference samples.

They follow Pengchuan Zhang, "Analysis and applications of deep generative models" (2018).
"""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgm_core.transport.checking import Diagnosis
from dgm_core.transport.diagnostics import autocorrelations, effective_sample_size
from dgm_core.transport.maps import TransportMap

PAIRED_SAMPLES = 1000

Report = dict[str, Any]


def diagnosis_report(diagnosis: Diagnosis) -> Report:
    """What the map's own check found."""
    entries = {
        "check": "failed" if diagnosis.faults else "passed",
        "faults": "; ".join(diagnosis.faults) or None,
        "Pareto k": diagnosis.pareto_k,
        "importance samples": diagnosis.samples if diagnosis.pareto_k is not None else None,
        "effective size of their weights": diagnosis.effective_size,
        "log evidence": diagnosis.log_evidence,
        "log evidence error": diagnosis.log_evidence_error,
        "mean error beyond noise": diagnosis.mean_error,
        "deviation error beyond noise": diagnosis.deviation_error,
        "mode error beyond noise": diagnosis.mode_error,
        "modes found": diagnosis.modes,
    }
    return {name: value for name, value in entries.items() if value is not None}


def summaries(samples: Tensor, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """The mean, the deviation and three quantiles of each column of `samples` [n, d], by name."""
    ranked = samples.double().sort(0).values
    columns = {"mean": ranked.mean(0), "deviation": ranked.std(0)}
    columns |= {f"{percent}%": ranked[len(ranked) * percent // 100] for percent in (5, 50, 95)}
    return {
        name: {title: float(column[index]) for title, column in columns.items()}
        for index, name in enumerate(names)
    }


def moment_errors(samples: Tensor, reference: Tensor, suffix: str = "") -> Report:
    """The errors in the moments of `samples` [n, d], against `reference` [m, d].

    Each is a root mean square over coordinates, with `suffix` after its name. The mean's is in
    reference standard deviations, and the others are relative.
    """
    deviation = reference.std(0)
    errors = {
        "mean error": (samples.mean(0) - reference.mean(0)) / deviation,
        "deviation error": samples.std(0) / deviation - 1,
        "variance error": samples.var(0) / deviation**2 - 1,
    }
    return {name + suffix: float(error.square().mean().sqrt()) for name, error in errors.items()}


def timed_samples(transport: TransportMap, count: int, seed: int) -> tuple[Tensor, Report]:
    """Samples [count, dim], and a report of their speed and independence.

    The effective sample size is the median over coordinates.
    """
    start = time.perf_counter()
    samples = transport.sample(count, seed)
    seconds = time.perf_counter() - start
    size = float(effective_sample_size(samples[None]).median())
    return samples, {
        "samples": count,
        "correlation of successive samples": float(autocorrelations(samples[None])[1].mean()),
        "effective sample size": size,
        "effective samples a second": size / seconds,
    }


def diversity(samples: Tensor, reference: Tensor) -> float:
    """The mean distance between rows of `samples` [n, d], over that of `reference` [m, d]."""
    ours, theirs = (
        torch.pdist(x[:: -(-len(x) // PAIRED_SAMPLES)]).mean() for x in (samples, reference)
    )
    return float(ours / theirs)
