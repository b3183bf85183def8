"""−∇·(exp(u)∇p) = f on the unit square, with no flux through its boundary.

Cell-centred finite volumes, with harmonic means of exp(u) on the faces. The matrix is banded, and
its Cholesky factor serves the adjoint solve too.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.autograd.function import once_differentiable

MAX_LOG_PERMEABILITY = 14.0
"""Clamped to this size. Beyond it, rounding would make the matrix singular."""


def cell_centres(side: int) -> Tensor:
    """[side, side, 2]: x runs along a row, and y down a column."""
    axis = (torch.arange(side, dtype=torch.float64) + 0.5) / side
    return torch.stack(torch.meshgrid(axis, axis, indexing="xy"), 2)


def solve_pressure(u: Tensor, source: Tensor) -> Tensor:
    """p [n, side, side], with zero mean on the boundary, for `u` [n, side, side].

    `source` [side, side] loses its mean, since nothing can flow out. It is differentiable in `u`,
    and solved on the CPU in float64.
    """
    resistance = (-u.cpu().double().clamp(-MAX_LOG_PERMEABILITY, MAX_LOG_PERMEABILITY)).exp()
    across = 2 / (resistance[:, :, 1:] + resistance[:, :, :-1])
    down = 2 / (resistance[:, 1:] + resistance[:, :-1])
    load = (source - source.mean()).cpu().double() / len(source) ** 2
    p: Tensor = _Solve.apply(across, down, load)
    edges = torch.cat([p[:, 0], p[:, -1], p[:, :, 0], p[:, :, -1]], 1)
    return (p - edges.mean(1)[:, None, None]).to(u)


@cache
def _threads() -> Any:
    return ThreadpoolController().select(internal_api="openblas")


def _substitute(factors: list[Any], loads: Any) -> Tensor:
    pairs = zip(factors, loads.reshape(len(factors), -1), strict=True)
    solved = [lapack.dpbtrs(factor, load, lower=1)[0] for factor, load in pairs]
    return torch.from_numpy(np.stack(solved).reshape(loads.shape))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, across: Tensor, down: Tensor, load: Tensor) -> Tensor:
        side, factors = len(load), []
        with _threads().limit(limits=1):  # the band is too narrow to share among threads
            for right, below in zip(across.detach().numpy(), down.detach().numpy(), strict=True):
                band = np.zeros((side, side, side + 1))
                band[:, :-1, 1], band[:-1, :, side] = -right, -below
                diagonal = -(band[..., 1] + band[..., side])
                diagonal[:, 1:] += right
                diagonal[1:] += below
                diagonal[0, 0] *= 2  # grounds one cell, through which nothing flows
                band[..., 0] = diagonal
                factor, fault = lapack.dpbtrf(band.reshape(side**2, -1).T, lower=1, overwrite_ab=1)
                factors.append(factor * np.nan if fault else factor)
            p = _substitute(factors, load.expand(len(across), -1, -1).numpy())
        ctx.factors = factors
        ctx.save_for_backward(p)
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (p,), adjoint = ctx.saved_tensors, _substitute(ctx.factors, gradient.numpy())
        return -p.diff(dim=2) * adjoint.diff(dim=2), -p.diff(dim=1) * adjoint.diff(dim=1), None
