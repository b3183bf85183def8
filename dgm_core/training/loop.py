"""The training loop. A task supplies its networks and its step; the loop does the rest."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.randomness import reseed, seeded
from dgm_core.training import distributed
from dgm_core.training.checkpoint import (
    Position,
    Stateful,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
)
from dgm_core.training.progress import ProgressDisplay
from dgm_core.training.records import Records, Snapshot
from dgm_core.training.run import Run

SECONDS_BETWEEN_CHECKPOINTS = 240
SECONDS_BETWEEN_REPORTS = 2
FINISH_MARGIN = 1.5


class Task(Protocol):
    """What `train` runs. `name` names its checkpoint and its records."""

    name: str
    device: torch.device

    def parts(self) -> Mapping[str, Stateful]:
        """The networks and optimisers that a checkpoint holds."""

    def step(self, position: Position, /) -> dict[str, Tensor]:
        """Do one update, and return the losses."""

    def publish(self) -> Snapshot:
        """After each checkpoint: write the model, and return its scores and samples."""


@dataclass
class SimpleTask:
    """A task made of functions."""

    name: str
    device: torch.device
    step: Callable[[Position], dict[str, Tensor]]
    parts: Callable[[], Mapping[str, Stateful]] = dict
    publish: Callable[[], Snapshot] = Snapshot


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    @classmethod
    def chosen(cls, minutes: float | None, steps: int | None, default_steps: int) -> "Budget":
        """The user's `minutes` or `steps`, of which at most one is given, or else the default."""
        if minutes is None:
            return cls(steps or default_steps)
        if steps is not None:
            raise InputError("give a budget in minutes or in steps, not both")
        if not 0 < minutes < math.inf:
            raise InputError(f"the minutes must be a positive number, not {minutes}")
        return cls(seconds=60 * minutes)

    def spent(self, position: Position) -> float:
        """The share of the budget used at `position`, from 0 to 1."""
        if min(self.steps, self.seconds) <= 0:
            return 1.0
        return min(1.0, max(position.step / self.steps, position.seconds / self.seconds))


def train(task: Task, budget: Budget, run: Run) -> Position:
    """Run `task` until `budget` is spent, and return how far it came.

    It resumes from the task's checkpoint in the folder of `run`, if there is one.
    """
    checkpointer = _Checkpointer(task, run)
    position = checkpointer.restore()
    display = ProgressDisplay(task.name, log_lines=run.folder is not None)
    spent_at_start, started = budget.spent(position), time.monotonic()
    if position.step and spent_at_start < 1:
        display.say(f"Resuming from step {position.step} of {task.name}")
    earlier_seconds, last_report, last_save = position.seconds, -math.inf, position.seconds
    time_limit, spent = budget.seconds, spent_at_start
    if time_limit < math.inf and spent < 1:  # learn how long finishing will take
        checkpointer.save(position)
        time_limit -= FINISH_MARGIN * (time.monotonic() - started)
    spent, unreported, stopping = distributed.largest([spent])[0], [], 0.0
    with (
        display,
        _deferred_signals(enabled=run.folder is not None) as stop,
        seeded(run.seed, task.device),
        torch.enable_grad(),
    ):
        while spent < 1 and not stopping:
            position.fraction, position.furthest = spent, max(position.furthest, spent)
            reseed(task.device, run.seed, task.name, position.step, distributed.rank())
            step_began = time.monotonic()
            unreported.append(task.step(position))
            now = time.monotonic()
            position.step += 1
            position.seconds = earlier_seconds + now - started
            spent = replace(budget, seconds=time_limit - (now - step_began)).spent(position)
            # All processes must take the same turns, so they share one clock and one flag.
            spent, position.seconds, stopping = distributed.largest(
                [spent, position.seconds, stop.is_set()]
            )
            last = spent == 1 or stopping
            save_due = position.seconds - last_save >= SECONDS_BETWEEN_CHECKPOINTS or bool(
                run.checkpoint_every and position.step % run.checkpoint_every == 0
            )
            if save_due or last or position.seconds - last_report >= SECONDS_BETWEEN_REPORTS:
                losses = _finite_means(unreported, position.step)
                checkpointer.record(position, losses)
                left = (1 - spent) * (now - started) / max(spent - spent_at_start, 1e-12)
                display.show(position.step, spent, left, losses)
                unreported, last_report = [], position.seconds
            if save_due and not last:
                display.show_scores(position.step, checkpointer.save(position))
                last_save = position.seconds
        display.show_scores(position.step, checkpointer.save(position))
    if stopping:
        raise TrainingInterrupted(
            f"stopped and saved at step {position.step}: run the same command to resume"
        )
    return position


class _Checkpointer:
    """All of the loop's dealings with the run's folder. Only the first process writes."""

    def __init__(self, task: Task, run: Run) -> None:
        self.task, self.seed = task, run.seed
        self.records = None if run.folder is None else Records(run.folder, task.name)
        self.checkpoint = None if run.folder is None else checkpoint_path(run.folder, task.name)

    def restore(self) -> Position:
        if self.checkpoint is None:
            return Position()
        return load_checkpoint(self.checkpoint, self.task.parts())

    def record(self, position: Position, losses: Mapping[str, float]) -> None:
        if records := self.records:
            distributed.on_first(lambda: records.add_scalars(position, losses))

    def save(self, position: Position) -> Mapping[str, float]:
        """Returns the scores."""

        def save_and_publish() -> Mapping[str, float]:
            if self.checkpoint is None or self.records is None:
                return {}
            save_checkpoint(self.checkpoint, self.task.parts(), position)
            with seeded(self.seed, self.task.device):
                snapshot = self.task.publish()
            self.records.add_snapshot(position, snapshot)
            return snapshot.scores

        return distributed.on_first(save_and_publish)


def _finite_means(steps: list[dict[str, Tensor]], step: int) -> dict[str, float]:
    """Each loss averaged over `steps`. This is the loop's only wait for the device."""
    series = {name: [losses[name] for losses in steps if name in losses] for name in steps[-1]}
    own = torch.stack([torch.stack(values).float().mean() for values in series.values()])
    means = dict(zip(series, distributed.mean(own).tolist(), strict=True))
    for name, value in means.items():
        if not math.isfinite(value):
            raise InputError(
                f"the {name} loss became {value} by step {step}; the last checkpoint is untouched"
            )
    return means


@contextmanager
def _deferred_signals(enabled: bool) -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step in progress can finish."""
    stop = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if enabled and on_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
