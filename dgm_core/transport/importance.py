"""What importance weights w = p / q say. Each function takes their logs [n], for samples of q."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def log_mean(log_weights: Tensor) -> float:
    """The log of the mean weight, which estimates the log of p's integral."""
    return float(log_weights.logsumexp(0)) - math.log(len(log_weights))


def effective_size(log_weights: Tensor) -> float:
    """(Σw)² / Σw²: how many samples of p these are worth."""
    return float((1 / log_weights.softmax(0).square().sum()).nan_to_num(0))


def pareto_k(log_weights: Tensor) -> float:
    """The shape k̂ of the weights' tail (Vehtari et al., 2024). Above 0.7, means are unreliable.

    A generalised Pareto law is fitted to the largest weights, as by Zhang and Stephens (2009).
    """
    count = math.floor(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    largest = log_weights.double().topk(count + 1).values.flip(0)
    weights = (largest - largest[-1]).clamp(min=-300).exp()
    excess = (weights - weights[0])[weights > weights[0]]
    if (size := len(excess)) < 5:  # the largest are all equal, or nearly all the others are zero
        return 0.0 if weights[0] > 0.5 else 10.0
    nodes = 30 + int(math.sqrt(size))
    spacing = 1 - (nodes / (torch.arange(nodes).to(excess) + 0.5)).sqrt()
    rates = 1 / excess[-1] + spacing / (3 * excess[int(size / 4 + 0.5) - 1])
    shapes = (-rates[:, None] * excess).log1p().mean(1)
    profile = size * ((-rates / shapes).log() - shapes - 1)
    rate = profile.nan_to_num(-math.inf).softmax(0) @ rates
    return (size * float((-rate * excess).log1p().mean()) + 5) / (size + 10)  # a weak prior on 0.5


def log_evidence(log_weights: Tensor, at_posterior: Tensor | None = None) -> tuple[float, float]:
    """The log of p's integral, and its standard error.

    With the log weights `at_posterior` samples too, it is by bridge sampling (Meng and Wong, 1996),
    which needs only that p and q overlap.
    """
    if at_posterior is None:
        return log_mean(log_weights), math.sqrt(_relative_variance(log_weights))
    balance = math.log(len(at_posterior) / len(log_weights))

    def bridged(guess: float) -> tuple[Tensor, Tensor]:
        shift = balance - guess
        return F.logsigmoid(log_weights + shift), F.logsigmoid(-at_posterior - shift)

    both = torch.cat([log_weights, at_posterior])
    low, high = (float(end) for end in both.nan_to_num(0, 0, 0).aminmax())
    for _ in range(100):
        middle = (low + high) / 2
        ours, theirs = bridged(middle)
        low, high = (middle, high) if ours.logsumexp(0) > theirs.logsumexp(0) else (low, middle)
    return low, math.sqrt(sum(map(_relative_variance, bridged(low))))


def _relative_variance(logs: Tensor) -> float:
    """Of the mean of exp(`logs`)."""
    return max(0.0, 1 / max(effective_size(logs), 1) - 1 / len(logs))
