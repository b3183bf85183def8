"""Kernels between points, and their weighted sums over all pairs."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from dgm_core.ops.autograd import register
from dgm_core.ops.checks import at_least_float32, check_floats, nan_unless_finite
from dgm_core.ops.kernels import Backend, use_fused

Kernel = Literal["gaussian", "rational_quadratic", "inverse_multiquadric", "energy", "polynomial"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
Bandwidths = Tensor | Sequence[float] | float | None

MEDIAN_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
MEDIAN_POINTS = 48
"""Evenly spaced rows of each sample, from which the median distance is taken."""
MAX_FUSED_BANDWIDTHS = 32
PAIRS_AT_ONCE = 2**25
"""The torch fallback takes larger problems a few rows at a time."""


def kernel_sums(
    a: Tensor,
    b: Tensor,
    values: Tensor,
    bandwidths: Bandwidths = None,
    kernel: Kernel = "gaussian",
    derivative: int = 0,
    leave_out_self: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """Σ_j k(a_i, b_j) · values_j [n, v], for `a` [n, d], `b` [m, d] and `values` [m, v].

    `kernel` and `bandwidths` are as for `mmd2`. With `derivative` 1 or 2, k is differentiated in
    the squared distance (for the polynomial kernel, in the dot product). `leave_out_self` skips j =
    i.
    """
    check_points("kernel_sums", a, b, kernel)
    check_floats("kernel_sums", a, values)
    if values.dim() != 2 or len(values) != len(b) or derivative not in (0, 1, 2):
        raise ValueError("kernel_sums needs values [m, v] and a derivative of 0, 1 or 2")
    a, b, values = at_least_float32(a), at_least_float32(b), at_least_float32(values)
    sigmas = resolve_bandwidths(bandwidths, a, b, kernel)
    tracked = torch.is_grad_enabled() and any(x.requires_grad for x in (a, b, values))
    obstacle = "it has no derivative" if tracked else bandwidth_obstacle(sigmas)
    fault = nan_unless_finite(a) + nan_unless_finite(b)
    if use_fused("kernel_sums", backend, a, obstacle):
        options = KERNELS.index(kernel), derivative, leave_out_self
        sums: Tensor = torch.ops.dgm_core.kernel_sums(a, b, values, sigmas, *options)
        return sums + fault
    with torch.autocast(a.device.type, enabled=False):
        parts = [
            kernel_matrix(rows, b, sigmas, kernel, derivative, start if leave_out_self else None)
            @ values
            for start, rows in row_chunks(a, b)
        ]
    return torch.cat(parts) + fault


def row_chunks(a: Tensor, b: Tensor) -> list[tuple[int, Tensor]]:
    """`a` in pieces, each with its first row's number, whose pairs with `b` fit in memory."""
    step = max(1, PAIRS_AT_ONCE // len(b))
    return [(start, a[start : start + step]) for start in range(0, len(a), step)]


def kernel_matrix(
    a: Tensor,
    b: Tensor,
    sigmas: Tensor,
    kernel: Kernel,
    derivative: int = 0,
    skip: int | None = None,
) -> Tensor:
    """The kernel or a derivative at every pair, with zeros on the diagonal at offset `skip`."""
    if kernel == "polynomial":
        size = a.shape[1]
        factor = (1, 3 / size, 6 / size**2)[derivative]
        matrix = factor * (a @ b.T / size + 1) ** (3 - derivative)
    else:
        # The expansion below loses digits far from the origin. One outlier would move a mean there.
        centre = _evenly_spaced(b.detach()).median(0).values
        a, b = a - centre, b - centre
        norms = a.square().sum(1)[:, None] + b.square().sum(1)
        squares = torch.addmm(norms, a, b.T, alpha=-2).clamp(min=0)
        matrix = _of_squared_distance(squares, sigmas, kernel, derivative)
    if skip is None:
        return matrix
    rows, columns = (torch.arange(len(x), device=a.device) for x in (a, b))
    return matrix.masked_fill(rows[:, None] + skip == columns, 0)


def _of_squared_distance(t: Tensor, sigmas: Tensor, kernel: Kernel, derivative: int) -> Tensor:
    if kernel == "energy":
        apart = t != 0
        power: Tensor = torch.where(apart, t, 1) ** (0.5 - derivative)
        return torch.where(apart, (-1, -0.5, 0.25)[derivative] * power, 0)
    terms = []
    for slope in (-0.5 / sigmas.square()).unbind():
        if kernel == "gaussian":
            term, factor = (slope * t).exp(), 1
        elif kernel == "rational_quadratic":
            term, factor = (1 - slope * t) ** (-1 - derivative), (1, 1, 2)[derivative]
        else:
            term, factor = (1 - 2 * slope * t) ** (-0.5 - derivative), (1, 1, 3)[derivative]
        terms.append(term * (factor * slope**derivative) if derivative else term)
    return sum(terms[1:], terms[0])


def check_points(operator: str, a: Tensor, b: Tensor, kernel: Kernel) -> None:
    """Raise ValueError unless `a` is [n, d], `b` is [m, d], and `kernel` is known."""
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[1] or not (a.numel() and b.numel()):
        raise ValueError(
            f"{operator} needs points [n, d] and [m, d], not {list(a.shape)} and {list(b.shape)}"
        )
    check_floats(operator, a, b)
    if kernel not in KERNELS:
        raise ValueError(f"{operator} has the kernels {', '.join(KERNELS)}, not {kernel!r}")


def resolve_bandwidths(bandwidths: Bandwidths, a: Tensor, b: Tensor, kernel: Kernel) -> Tensor:
    """The checked bandwidths as a vector. None gives multiples of the median distance."""
    if kernel in ("energy", "polynomial"):
        if bandwidths is not None:
            raise ValueError(f"the {kernel} kernel takes no bandwidths")
        return a.new_empty(0)
    if bandwidths is None:
        median = _median_distance(a.detach(), b.detach())
        return torch.stack([median * factor for factor in MEDIAN_FACTORS])
    if isinstance(bandwidths, Tensor):
        sigmas = bandwidths.to(a).flatten()
        readable = bandwidths.is_cpu and not torch.compiler.is_compiling()
        numbers = bandwidths.detach().flatten().tolist() if readable else [1.0] * len(sigmas)
    else:
        numbers = list(bandwidths) if isinstance(bandwidths, Iterable) else [bandwidths]
        # Filled on the device, since a CUDA graph cannot capture a copy from the host.
        sigmas = torch.stack([a.new_full((), number) for number in numbers or [0]])
    if not numbers or not all(0 < number < float("inf") for number in numbers):
        raise ValueError(f"bandwidths must be positive and finite, not {numbers}")
    return sigmas


def bandwidth_obstacle(sigmas: Tensor) -> str | None:
    """Why the fused kernels cannot take these bandwidths, or None."""
    if sigmas.requires_grad:
        return "it has no derivative in the bandwidths"
    return (
        f"it takes up to {MAX_FUSED_BANDWIDTHS} bandwidths"
        if len(sigmas) > MAX_FUSED_BANDWIDTHS
        else None
    )


def _evenly_spaced(points: Tensor) -> Tensor:
    return points[:: -(-len(points) // MEDIAN_POINTS)]


def _median_distance(a: Tensor, b: Tensor) -> Tensor:
    """Among distinct points of the subsample, or 1 if all are the same."""
    points = torch.cat([_evenly_spaced(a), _evenly_spaced(b)])
    if points.is_cpu or points.is_cuda:
        distances = torch.pdist(points)
    else:  # MPS has no pdist. Counting each pair twice leaves the median as it is.
        distances = torch.stack([(points - point).norm(dim=1) for point in points]).flatten()
    return distances.masked_fill(distances == 0, torch.nan).nanmedian(0).values.nan_to_num(1.0)


def _fake(a: Tensor, _b: Tensor, values: Tensor, *_: object) -> Tensor:
    return a.new_empty(a.shape[0], values.shape[1])


register("kernel_sums", _fake)
