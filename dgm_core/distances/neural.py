"""The neural distance of single ReLU neurons (Zhang et al., 2018)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dgm_core.distances.samples import Sample, as_rows
from dgm_core.randomness import seeded

STARTS, STEPS = 32, 60
ROWS_AT_ONCE = 2048
"""Their activations stay in the cache."""


class Neuron(NamedTuple):
    """A ReLU neuron, and the value that it attains."""

    value: float
    weights: Tensor
    """v, of unit length: f(x) = max(0, v·[x, 1])."""


def best_neuron(points: Tensor, signs: Tensor, seed: int = 0) -> Neuron:
    """The neuron f with the largest |Σ `signs` [n] · f(`points` [n, d])|.

    It is found on the CPU, by projected gradient ascent from many starts.
    """
    # The terms cancel, which in float32 leaves more than the answer for data far from the origin.
    points = F.pad(points.cpu().double(), (0, 1), value=1.0)
    with seeded(seed):
        weights = F.normalize(torch.randn(points.shape[1], STARTS), dim=0).to(points)
    both = points, points * signs[:, None].to(points)
    pieces = list(zip(*(part.split(ROWS_AT_ONCE) for part in both), strict=True))
    best = Neuron(0.0, weights[:, 0].float())
    for step in range(STEPS):
        gradients = torch.zeros_like(weights)
        for rows, signed in pieces:
            gradients.addmm_(signed.T, (rows @ weights).gt_(0))
        values = (gradients * weights).sum(0)  # f is homogeneous in v
        if float(top := values.abs().max()) > best.value:
            best = Neuron(float(top), weights[:, values.abs().argmax()].float())
        uphill = F.normalize(values.sign() * (gradients - values * weights), dim=0)
        weights = F.normalize(weights + 0.5 * 0.93**step * uphill, dim=0)
    return best


def separating_neuron(x: Sample, y: Sample, seed: int = 0) -> Neuron:
    """The neuron whose mean differs most between `x` [n, d] and `y` [m, d]."""
    x, y = as_rows(x, y, 1)
    signs = torch.tensor([1 / len(x)] * len(x) + [-1 / len(y)] * len(y), dtype=torch.float64)
    return best_neuron(torch.cat([x, y]), signs, seed)


def neural_distance(x: Sample, y: Sample, seed: int = 0) -> float:
    """sup |E f(x) − E f(y)| over f(x) = max(0, v·[x, 1]) with ‖v‖ = 1.

    `x` is [n, d] and `y` is [m, d]. These f span a dense set of functions, so it is zero only
    between equal laws. A hidden layer whose output weights sum to 1 in size gives the same
    distance.
    """
    return separating_neuron(x, y, seed).value
