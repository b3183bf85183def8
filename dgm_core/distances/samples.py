"""Checking and scaling the samples that distances are given."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgm_core.errors import InputError

type Sample = Tensor | Any
"""A tensor, an array or a data frame."""

MAX_VALUE = 1e100
"""Squares of larger values, summed, could overflow float64."""
NORMAL_QUANTILE = 1.645
"""Nine tenths of a normal law lie within this many deviations of its median."""
MAX_DEVIATIONS = 100.0


def as_tensors(x: Sample, y: Sample) -> tuple[Tensor, Tensor]:
    """Both as tensors. Data frames are matched by their columns' names, and made numeric."""
    if hasattr(x, "columns") or hasattr(y, "columns"):
        from dgm_core.data.dataset import read_data
        from dgm_core.data.features import as_points
        from dgm_core.data.tables import NO_HINTS

        first, second = as_points(*(read_data(sample, 0, NO_HINTS) for sample in (x, y)))
        x, y = (  # a tensor keeps its gradient and its device
            given if isinstance(given, Tensor) and given.shape == points.shape else points
            for given, points in ((x, first), (y, second))
        )
    x, y = (s if isinstance(s, Tensor) else torch.tensor(np.ascontiguousarray(s)) for s in (x, y))
    device = y.device if x.device.type == "cpu" else x.device
    return x.to(device), y.to(device)


def as_rows(
    x: Sample, y: Sample, min_points: int = 2, detach: bool = True
) -> tuple[Tensor, Tensor]:
    """Both as [n, d] of one floating type. Images are flattened."""
    x, y = (sample.detach() if detach else sample for sample in as_tensors(x, y))
    if min(x.dim(), y.dim()) < 1 or min(len(x), len(y)) < min_points:
        raise InputError(f"each sample needs at least {min_points} points")
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"the samples have {x.shape[1]} and {y.shape[1]} values a point")
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    x, y = x.to(dtype), y.to(dtype)
    if not (x.isfinite().all() and y.isfinite().all()):
        raise InputError("a sample has a missing or infinite value")
    if max(x.abs().max().item(), y.abs().max().item()) > MAX_VALUE:
        raise InputError(f"a sample has a value beyond ±{MAX_VALUE:g}: rescale the data")
    return x, y


def centred(points: Tensor) -> Tensor:
    """`points` [n, d] less each column's median, which unlike its mean no outlier can move."""
    return points - points.median(0).values


def standardised(points: Tensor, by_column: bool = True) -> Tensor:
    """`points` [n, d] in float32, centred, and scaled so that normal data gets deviation 1.

    The scale is from the 90% quantile of the distances to the median, so outliers such as fill
    values do not set it. They are then clipped. Without `by_column`, all columns share one scale.
    """
    points = centred(points)
    sizes = points.abs()
    scale = sizes.kthvalue(math.ceil(0.9 * len(sizes)), 0).values / NORMAL_QUANTILE
    scale = scale.where(scale > 0, sizes.amax(0))  # a column that is nearly always one value
    scale = scale if by_column else scale.max()
    return (points / scale.where(scale > 0, 1)).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS).float()
