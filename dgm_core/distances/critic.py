"""Distances that are a supremum over networks: train a critic on some points, score on others."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dgm_core.data.scaling import Scaling
from dgm_core.distances.samples import as_rows
from dgm_core.networks.tables import mlp
from dgm_core.randomness import seeded
from dgm_core.training import Budget, Learner, Position, Run, train
from dgm_core.training.loop import SimpleTask
from dgm_core.training.schedules import warm_then_decay

STEPS, CHECK_EVERY, BATCH_SIZE, WIDTH = 600, 20, 512, 64
MIN_POINTS = 10

Objective = Callable[[Tensor, Tensor], Tensor]
"""From a critic's outputs on both samples to the value that it should raise."""


def held_out_value(x: Tensor, y: Tensor, objective: Objective, seed: int) -> float:
    """Half of the points train, a tenth say when to stop, and the others give the value."""
    x, y = as_rows(x, y, MIN_POINTS)
    scaling = Scaling.of(torch.cat([x, y]).cpu())
    with seeded(seed, x.device):
        parts = [_split(scaling.standardise(rows.cpu()).to(x.device)) for rows in (x, y)]
        training, stopping, scoring = zip(*parts, strict=True)
        critic = mlp(training[0].shape[1], 1, WIDTH, depth=2).to(x.device)
    learner = Learner(critic.parameters(), 5e-3, max_gradient_norm=1.0)

    @torch.no_grad()
    def value(network: nn.Module, samples: tuple[Tensor, ...]) -> float:
        return float(objective(*map(network, samples)))

    best, best_value = copy.deepcopy(critic), value(critic, stopping)

    def step(position: Position) -> dict[str, Tensor]:
        nonlocal best_value
        batches = [rows[torch.randint(len(rows), (BATCH_SIZE,))] for rows in training]
        loss = learner.descend(-objective(*map(critic, batches)), warm_then_decay(position))
        if (position.step + 1) % CHECK_EVERY == 0 and (now := value(critic, stopping)) > best_value:
            best_value = now
            best.load_state_dict(critic.state_dict())
        return {"critic": loss}

    train(SimpleTask("critic", x.device, step), Budget(STEPS), Run(None, seed))
    return max(0.0, value(best, scoring))  # a constant critic attains zero


def _split(rows: Tensor) -> tuple[Tensor, ...]:
    return rows[torch.randperm(len(rows))].tensor_split([len(rows) // 2, 6 * len(rows) // 10])
