"""The mixture method: particles and a model of them improve each other in rounds.

The particles move by Metropolis-Hastings, so they follow the density whatever the model's faults.
The model is then refitted to them, and proposes better moves in the next round (Gabrié, Rotskoff
and Vanden-Eijnden, 2022; Karamanis et al., 2022). All of it runs on the CPU, but for the density.
"""

import copy
import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from dgm_core.transport.autoregressive import Autoregressive, AutoregressiveMixture, Trace
from dgm_core.transport.density import AffineMap, Target
from dgm_core.transport.hamiltonian import Hamiltonian, State, enough_for_covariance, metric_of
from dgm_core.transport.importance import log_evidence
from dgm_core.transport.modes import LEAST_MASS, Modes, find_modes
from dgm_core.transport.particles import require_settling, tempered_particles

SWEEPS, WALKS, NETWORK_STEPS, REGRESSION_ROUNDS = 4, 3, 300, 10
FORGOTTEN = 0.4
"""Particles have left their earlier places when no coordinate's correlation is above this."""


@dataclass
class Progress:
    """How far one mode's rounds have come."""

    log_mass: float
    rounds: int = 0
    trainings: int = 0
    acceptance: float = 0.0
    """Of independent samples from the model, as Metropolis-Hastings proposals."""
    step_size: float = 1.0
    settled: int = 0
    """How many times running the particles' law has held still while they forgot their places."""
    done: bool = False


@dataclass
class Population:
    """One mode's particles [n, dim], and their model."""

    model: Autoregressive
    points: Tensor
    earlier: Tensor
    """The particles when their moments were last compared."""
    pool: Tensor
    """The samples that the model was last fitted to."""
    progress: Progress

    @classmethod
    def of(cls, target: Target, points: Tensor, count: int, log_mass: float) -> "Population":
        """`count` particles, copied from `points` [n, dim], and a first model."""
        pool = points[torch.randperm(len(points))]
        copies = pool[torch.arange(count) % len(pool)]
        population = cls(Autoregressive(target.dim), copies, copies, pool, Progress(log_mass))
        population._regress(target)
        return population

    def advance(self, target: Target, steps: int, learning_rate: float) -> None:
        """One round: move the particles, weigh the mode, and refit the model."""
        progress, before, fitted_to = self.progress, self.progress.acceptance, len(self.pool)
        samples = self._moved(target)
        forgotten, steady = _compared(self.earlier, self.points)
        if forgotten or not steady:
            self.earlier, progress.settled = self.points, steady * (progress.settled + 1)
        kept = self.pool[: len(samples) if progress.settled and progress.rounds else 0]
        self.pool = torch.cat([samples[torch.randperm(len(samples))], kept])
        progress.rounds += 1
        if self.model.network is None:
            self._regress(target)
            # Even an exact family is rejected now and then, for its coefficients' sampling error.
            chance = 0.8 * math.sqrt(target.dim * (target.dim + 3) / 2 / fitted_to)
            ready = progress.settled >= 2
            progress.done = ready and progress.acceptance > 0.98 - chance and self._looks_normal()
            if progress.done or not (ready or progress.rounds >= REGRESSION_ROUNDS):
                return
        elif progress.settled >= 2:
            stalled = progress.trainings >= 2 and progress.acceptance < 1.04 * before
            progress.done = stalled or progress.acceptance > 0.9
        progress.trainings += 1
        self.model.learn(self.pool, steps, learning_rate / (3 if progress.done else 1))

    def _looks_normal(self) -> bool:
        """Whether every residual has about a Gaussian's third and fourth moments."""
        residuals = self.model.layer.encode(self.pool)[1].clamp(-4.5, 4.5)
        third, fourth = residuals.pow(3).mean(1), residuals.pow(4).mean(1)
        noise = 1 / math.sqrt(len(self.pool))
        return bool(third.abs().max() < 16 * noise and (fourth - 3).abs().max() < 60 * noise)

    def _regress(self, target: Target) -> None:
        unsure = self.progress.rounds < 3 or self.progress.acceptance < 0.6
        self.model.layer.fit(self.pool, target.evaluate(self.pool[:2048])[1] if unsure else None)

    def _moved(self, target: Target) -> Tensor:
        """The particles after each of several sweeps, [sweeps · n, dim]."""
        progress, sweeps, rates, proposed, current = self.progress, [], [], [], []
        kernel = Hamiltonian(target.differentiable, progress.step_size)
        trace, values = self.model.trace(self.points), target.values(self.points)
        for sweep in range(SWEEPS):
            every = torch.ones_like(trace.noise, dtype=torch.bool)
            trace, values, rate, log_weights = self._step(target, trace, values, every)
            rates.append(rate)
            proposed.append(log_weights)
            # Redrawing only some later coordinates renews a particle in a tail of the first.
            kept = (target.dim ** torch.rand(len(values))).long()
            some = torch.rand(every.shape) < 2 * torch.rand(len(values)).square()
            some &= torch.arange(target.dim)[:, None] >= kept
            trace, values, *_ = self._step(target, trace, values, some)
            for _ in range(WALKS):
                trace, values, *_ = self._step(target, trace, values, ~every, _strides(every.shape))
            if trajectories := (rate < 0.4) + 2 * (rate < 0.1) or int(sweep == 0):
                state = State.at(target.evaluate, trace.points.T)
                state = kernel.advance(target.evaluate, state, metric_of(state), trajectories)
                trace, values = self.model.trace(require_settling(state.points)), state.values
            sweeps.append(trace.points.T)
            current.append(values - trace.log_prob)
        self.points, progress.step_size = require_settling(sweeps[-1]), kernel.step
        progress.acceptance = sum(rates[1:]) / len(rates[1:])
        progress.log_mass = log_evidence(torch.cat(proposed), torch.cat(current))[0]
        return torch.cat(sweeps)

    def _step(
        self, target: Target, trace: Trace, values: Tensor, redrawn: Tensor, walk: Tensor | int = 0
    ) -> tuple[Trace, Tensor, float, Tensor]:
        """Draw the `redrawn` choices [dim, n] anew, and add noise of size `walk` to the others.

        Returns the traces and log densities, the share accepted, and the proposals' log weights.
        """
        fresh = torch.randn(redrawn.shape).double()
        noise = fresh.where(redrawn, trace.noise + walk * fresh)
        proposal = self.model.generate(noise, trace.labels.masked_fill(redrawn, -1))
        found = target.values(proposal.points.T)
        log_weights = (found - proposal.log_prob).nan_to_num(-math.inf, -math.inf, -math.inf)
        held = (proposal.log_choices - trace.log_choices).masked_fill(redrawn, 0).sum(0)
        accepted = torch.rand_like(values).log() < log_weights - (values - trace.log_prob) + held
        merged = (new.where(accepted, old) for new, old in zip(proposal, trace, strict=True))
        rate = float(accepted.float().mean())
        return Trace(*merged), found.where(accepted, values), rate, log_weights


def _strides(shape: torch.Size) -> Tensor:
    """Sizes [dim, n] for a walk in one coordinate of each particle, mostly an early one.

    The later ones follow it, so a long stride can go far down a funnel or along a tail.
    """
    dim, count = shape
    chosen = torch.multinomial(torch.arange(1, dim + 1) ** -1.5, count, replacement=True)
    return (torch.arange(dim)[:, None] == chosen) * 6 ** torch.rand(count)


def _compared(earlier: Tensor, later: Tensor) -> tuple[bool, bool]:
    """Whether the particles have forgotten their `earlier` places, and whether moments held."""
    both = torch.stack([earlier, later])
    centred = both - later.median(0).values
    first, second = (centred / centred[1].abs().median(0).values.clamp(min=1e-30) / 2).asinh()
    low, high = second.quantile(second.new_tensor([0.01, 0.99]), 0)
    before, after = (torch.cat([x, x.square(), x < low, x > high], 1) for x in (first, second))
    changes = after - before
    steady = (changes.mean(0).abs() <= 4.2 * changes.std(0) / math.sqrt(len(changes))).all()
    correlations = 1 - (second - first).var(0) / (first.var(0) + second.var(0))
    return bool(correlations.max() < FORGOTTEN), bool(steady)


class Refinement:
    """The whole method's state, which a checkpoint holds. `target`'s frame is the identity.

    Each round fits a mode's model to about `size` new samples.
    """

    def __init__(self, target: Target, start: AffineMap, size: int, learning_rate: float) -> None:
        self.target, self.start, self.size, self.learning_rate = target, start, size, learning_rate
        self.gaussians: list[AffineMap] = []
        self.populations: list[Population] = []
        self.restart, self.second = True, False

    @property
    def done(self) -> bool:
        """Whether every mode has converged."""
        return not self.restart and all(each.progress.done for each in self.populations)

    def try_again(self) -> None:
        """After a failed check, have the next round start over with more effort. Only once."""
        self.restart, self.second = not self.second, True

    def mixture(self) -> AutoregressiveMixture:
        """The generator so far."""
        masses = [each.progress.log_mass for each in self.populations]
        models = [each.model for each in self.populations]
        return AutoregressiveMixture(models, torch.tensor(masses, dtype=torch.float64))

    def advance(self) -> dict[str, Tensor]:
        """One round for every unfinished mode, after a search at first. Returns values to log."""
        if self.restart:
            self._search()
        for population, part in zip(self.populations, self._parts(), strict=True):
            if not population.progress.done:
                steps = NETWORK_STEPS * (3 if self.second else 1)
                population.advance(part, steps, self.learning_rate)
        weights = self.mixture().log_weights.exp()
        for population, weight in zip(self.populations, weights, strict=True):
            population.progress.done |= bool(weight < LEAST_MASS)
        rates = weights.new_tensor([each.progress.acceptance for each in self.populations])
        return {"acceptance": weights @ rates}

    def _parts(self) -> list[Target]:
        if len(self.gaussians) == 1:
            return [self.target]
        modes = Modes(self.gaussians)
        return [modes.part(self.target, index) for index in range(len(self.gaussians))]

    def _search(self) -> None:
        dim, size = self.target.dim, self.size * (2 if self.second else 1)
        self.restart, self.populations = False, []
        least = 2 * enough_for_covariance(dim)
        count = max(least, size // (4 if dim <= 6 else 16))
        start = copy.deepcopy(self.start).cpu().double()
        points, total = tempered_particles(self.target, start, count)
        self.gaussians = find_modes(self.target, points, self.start, total)
        found = [(points, total)]
        if len(self.gaussians) > 1:
            found = [
                tempered_particles(part, gaussian, max(least, size // 16))
                for part, gaussian in zip(self._parts(), self.gaussians, strict=True)
            ]
        shares = torch.tensor([mass for _, mass in found], dtype=torch.float64).softmax(0)
        for part, (points, mass), share in zip(self._parts(), found, shares, strict=True):
            count = max(least, int(size / SWEEPS * share.clamp(min=0.25)))
            self.populations.append(Population.of(part, points, count, mass))

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next round needs."""
        return {
            "flags": [self.restart, self.second],
            "gaussians": [dict(each.named_buffers()) for each in self.gaussians],
            "populations": [
                vars(each) | {"model": each.model.state_dict(), "progress": asdict(each.progress)}
                for each in self.populations
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from `state_dict`'s result."""
        self.restart, self.second = state["flags"]
        self.gaussians, self.populations = [AffineMap(**each) for each in state["gaussians"]], []
        for stored in state["populations"]:
            progress = Progress(**stored["progress"])
            with torch.random.fork_rng([]):
                model = Autoregressive(self.target.dim, with_network=progress.trainings > 0)
            model.load_state_dict(stored["model"])
            self.populations.append(Population(**stored | {"model": model, "progress": progress}))
