"""Checking the samples that distances are given."""

import torch
from torch import Tensor

from dgm_core.errors import InputError


def as_rows(x: Tensor, y: Tensor, min_points: int = 2) -> tuple[Tensor, Tensor]:
    """Both as [n, d] of one floating type. Images are flattened."""
    x, y = (torch.as_tensor(sample).detach() for sample in (x, y))
    if min(x.dim(), y.dim()) < 1 or min(len(x), len(y)) < min_points:
        raise InputError(f"each sample needs at least {min_points} points")
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"the samples have {x.shape[1]} and {y.shape[1]} values a point")
    if not (x.isfinite().all() and y.isfinite().all()):
        raise InputError("a sample has a missing or infinite value")
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    return x.to(dtype), y.to(dtype)


def centred(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """In float32, which the fused kernels need, after removing an offset that would cost digits."""
    centre = x.mean(0)
    return (x - centre).float(), (y - centre).float()
