"""Sliced score matching (Song et al., 2020). With a random direction v of identity covariance,

    E_p E_v [ vᵀ ∇S(x) v + ‖S(x)‖²/2 ]

equals the exact objective, and takes one backward pass in any dimension. This is the paper's
variance-reduced form. The sampler and the aid are those of `score_matching.py`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from dgm_core.methods.score_matching import ScoreMatching


def sliced_objective(score: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """The objective's mean over `points` [n, d], with one Rademacher direction each."""
    points, directions = points.detach().requires_grad_(), torch.randn_like(points).sign()
    scores = score(points)
    (curvature,) = torch.autograd.grad((scores * directions).sum(), points, create_graph=True)
    return (curvature * directions + scores.square() / 2).sum(1).mean()


class SlicedScoreMatching(ScoreMatching, name="sliced-score-matching"):
    """`ScoreMatching`, with the sliced objective."""

    objective = staticmethod(sliced_objective)
