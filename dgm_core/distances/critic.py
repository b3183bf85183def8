"""Estimating log(p/q) from samples of p and q, by a critic that learns to tell them apart."""

import copy

import torch
from torch import Tensor, nn

from dgm_core.distances.samples import as_rows, standardised
from dgm_core.networks.tables import mlp
from dgm_core.randomness import seeded
from dgm_core.training import Budget, Learner, Position, Run, train
from dgm_core.training.loop import SimpleTask
from dgm_core.training.schedules import warm_then_decay

STEPS, CHECK_EVERY, BATCH_SIZE, WIDTH = 600, 20, 512, 64
MIN_POINTS = 10


def held_out_log_ratios(x: Tensor, y: Tensor, seed: int) -> list[Tensor]:
    """Estimates of log(p/q) at unseen rows of `x` [n, d] ~ p, and of `y` [m, d] ~ q.

    Half of the rows train a logistic classifier, a tenth choose when to stop, and the rest are
    scored.
    """
    x, y = as_rows(x, y, MIN_POINTS)
    samples = standardised(torch.cat([x, y])).tensor_split([len(x)])
    with seeded(seed, x.device):
        parts = [_split(rows) for rows in samples]
        training, stopping, scoring = zip(*parts, strict=True)
        critic = mlp(training[0].shape[1], 1, WIDTH, depth=2).to(x.device)
    learner = Learner(critic.parameters(), 5e-3, max_gradient_norm=1.0)

    @torch.no_grad()
    def value(network: nn.Module, samples: tuple[Tensor, ...]) -> float:
        return float(_log_likelihood(*map(network, samples)))

    best, best_value = copy.deepcopy(critic), value(critic, stopping)

    def step(position: Position) -> dict[str, Tensor]:
        nonlocal best_value
        batches = [rows[torch.randint(len(rows), (BATCH_SIZE,))] for rows in training]
        loss = learner.descend(-_log_likelihood(*map(critic, batches)), warm_then_decay(position))
        if (position.step + 1) % CHECK_EVERY == 0 and (now := value(critic, stopping)) > best_value:
            best_value = now
            best.load_state_dict(critic.state_dict())
        return {"critic": loss}

    train(SimpleTask("critic", x.device, step), Budget(STEPS), Run(None, seed))
    return [best(rows).detach().double() for rows in scoring]


def _log_likelihood(on_x: Tensor, on_y: Tensor) -> Tensor:
    return nn.functional.logsigmoid(on_x).mean() + nn.functional.logsigmoid(-on_y).mean()


def _split(rows: Tensor) -> tuple[Tensor, ...]:
    return rows[torch.randperm(len(rows))].tensor_split([len(rows) // 2, 6 * len(rows) // 10])
