"""Recognising a density again, so that a run's folder does not resume with another."""

from typing import Any

import torch

from dgm_core.transport.density import Target

POINTS, TOLERANCE = 16, 1e-4
PROBES = "density shape"


def fingerprint(target: Target, with_gradient: bool) -> dict[str, Any]:
    """Entries for the run's settings: the log density at fixed points, and its slopes there.

    A large additive constant hides everything else in the leading digits, so the probes are
    differences between points. In float32 it can hide those too, but never the slopes.
    """
    random = torch.Generator().manual_seed(0)
    first = torch.randn(3, target.dim, generator=random).to(target.device)
    leading_digits = " ".join(f"{value:.3g}" for value in target(first).tolist())
    points, directions = torch.randn(2, POINTS, target.dim, generator=random).to(target.device)
    with torch.set_grad_enabled(with_gradient):
        values = target(points.requires_grad_(with_gradient))
        slopes = torch.zeros(POINTS)
        if values.requires_grad:
            (gradient,) = torch.autograd.grad(values.sum(), points)
            slopes = (gradient * directions).sum(1)
    peak = values.detach().max().nan_to_num(neginf=0.0)
    differences = (values.detach() - peak).nan_to_num(neginf=1.0)  # 1 marks "outside the support"
    rounding = 4 * torch.finfo(peak.dtype).eps * abs(float(peak))
    probes = [differences.tolist(), rounding, slopes.nan_to_num(0.0, 0.0, 0.0).tolist()]
    return {"density": leading_digits, PROBES: probes}


def up_to_rounding(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """The `stored` settings, with the current probes if only rounding tells the two apart.

    Runs from release 0.3.0 have no probes, and are known by their leading digits alone.
    """
    differences, rounding, slopes = current[PROBES]
    stored_differences, _, stored_slopes = stored.get(PROBES, current[PROBES])
    if _close(stored_differences, differences, rounding) and _close(stored_slopes, slopes, 0.0):
        return stored | {PROBES: current[PROBES]}
    return stored


def _close(first: list[float], second: list[float], rounding: float) -> bool:
    ours, theirs = (torch.tensor(values, dtype=torch.float64) for values in (first, second))
    typical = float(ours.abs().median())
    return torch.allclose(ours, theirs, TOLERANCE, TOLERANCE * typical + rounding)
