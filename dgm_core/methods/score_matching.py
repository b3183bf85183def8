"""Score matching (Hyvärinen, 2005). Up to a constant, half the Fisher divergence is

    E_p [ tr ∇S(x) + ‖S(x)‖²/2 ]

It compares slopes of log densities where the data is, so it cannot see the weights of modes that
are far apart. Samples come from Langevin dynamics, started from noise.

Aid: the points are smoothed by annealed Gaussian noise. On a finite set of points the objective
has no minimum.
"""

import math
from collections.abc import Callable
from types import MappingProxyType

import torch
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.methods.base import Draw, Losses, Method, Settings
from dgm_core.methods.langevin import langevin
from dgm_core.networks.tables import mlp

MAX_DIMENSIONS = 128
LANGEVIN_STEPS = 400


def exact_objective(score: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """The objective's mean over `points` [n, d]. Its trace takes d backward passes."""
    points = points.detach().requires_grad_()
    scores = score(points)
    trace = sum(
        torch.autograd.grad(column.sum(), points, create_graph=True)[0][:, axis]
        for axis, column in enumerate(scores.unbind(1))
    )
    return (trace + scores.square().sum(1) / 2).mean()


class ScoreMatching(Method[Settings], name="score-matching"):
    """An MLP for the score of flattened examples."""

    for_tables = for_images = Settings(steps=3000, learning_rate=3e-3, width=96)
    as_published = MappingProxyType({"learning_rate": 1e-3})
    suits_images = False
    objective = staticmethod(exact_objective)
    step_size: Tensor

    @classmethod
    def check(cls, shape: tuple[int, ...]) -> None:
        if (size := math.prod(shape)) > MAX_DIMENSIONS and cls.objective is exact_objective:
            raise InputError(
                f"score-matching takes a backward pass for each of the {size} dimensions, and "
                f"allows {MAX_DIMENSIONS}: use sliced-score-matching"
            )

    def build(self) -> None:
        size = math.prod(self.shape)
        self.network = mlp(size, size, self.settings.width)
        self.register_buffer("step_size", torch.tensor(0.01))

    def score(self, rows: Tensor) -> Tensor:
        """The score [n, d] at `rows` [n, d]: N(0, I)'s, plus the network's."""
        scores: Tensor = self.network(rows) / self.resolution - rows
        return scores

    def losses(self, draw: Draw, progress: float) -> Losses:
        rows = draw().flatten(1)
        if self.aided:
            rows = rows + self.annealed_scale(2 * progress) / 3 * torch.randn_like(rows)
        yield "network", self.objective(self.score, rows)

    def calibrate(self, draw: Draw) -> None:
        """For a Gaussian mode, the mean squared score is its precision."""
        self.step_size = 0.15 / self.score(draw().flatten(1)).square().mean(0).max()

    def sample(self, count: int) -> Tensor:
        start = self.noise(count, math.prod(self.shape))
        return langevin(self.score, start, self.step_size, LANGEVIN_STEPS).view(count, *self.shape)
