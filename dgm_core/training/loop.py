"""The training loop. A task supplies its networks and its step; the loop does the rest."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from dgm_core.errors import InputError, TrainingInterrupted
from dgm_core.training.checkpoint import (
    Position,
    Stateful,
    checkpoint_path,
    load_checkpoint,
    save_checkpoint,
)
from dgm_core.training.progress import ProgressDisplay

SECONDS_BETWEEN_CHECKPOINTS = 240
SECONDS_BETWEEN_REPORTS = 2
FINISH_MARGIN = 1.5


class Task(Protocol):
    name: str
    device: torch.device

    def parts(self) -> Mapping[str, Stateful]:
        """The networks and optimisers that a checkpoint holds."""

    def step(self, step: int, fraction: float) -> dict[str, Tensor]:
        """Do one update, with `fraction` of the budget spent, and return the losses."""

    def publish(self, step: int) -> None:
        """Write what users look at (samples, the model), after each checkpoint."""


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def spent(self, position: Position) -> float:
        if min(self.steps, self.seconds) <= 0:
            return 1.0
        return min(1.0, max(position.step / self.steps, position.seconds / self.seconds))


def train(
    task: Task, budget: Budget, folder: Path, checkpoint_every: int | None = None
) -> Position:
    """Run `task` until `budget` is spent, resuming from its checkpoint in `folder` if any."""
    checkpoint = checkpoint_path(folder, task.name)
    display = ProgressDisplay(task.name)
    position = Position()
    if checkpoint.exists():
        position = load_checkpoint(checkpoint, task.parts(), task.device)
        if budget.spent(position) < 1:
            display.console.print(f"Resuming from step {position.step} of {task.name}")

    def save_and_publish() -> None:
        save_checkpoint(checkpoint, task.parts(), position, task.device)
        with torch.random.fork_rng([task.device] if task.device.type == "cuda" else []):
            task.publish(position.step)

    spent_at_start, started = budget.spent(position), time.monotonic()
    earlier_seconds, last_report, last_save = position.seconds, -math.inf, started
    time_limit = budget.seconds
    if time_limit < math.inf and spent_at_start < 1:  # learn how long finishing will take
        save_and_publish()
        time_limit -= FINISH_MARGIN * (time.monotonic() - started)
    unreported: list[dict[str, Tensor]] = []
    with display, _deferred_signals() as stop, (folder / "losses.jsonl").open("a") as log:
        while budget.spent(position) < 1 and not stop.is_set():
            position.fraction = max(position.fraction, budget.spent(position))
            step_began = time.monotonic()
            unreported.append(task.step(position.step, position.fraction))
            now = time.monotonic()
            position.step += 1
            position.seconds = earlier_seconds + now - started
            budget = replace(budget, seconds=time_limit - (now - step_began))  # room for a step
            spent = budget.spent(position)
            save_due = now - last_save >= SECONDS_BETWEEN_CHECKPOINTS or bool(
                checkpoint_every and position.step % checkpoint_every == 0
            )
            if save_due or spent == 1 or now - last_report >= SECONDS_BETWEEN_REPORTS:
                losses = _finite_means(unreported, position.step)
                record = {"task": task.name, "step": position.step, "seconds": position.seconds}
                print(json.dumps(record | losses), file=log, flush=True)
                left = (1 - spent) * (now - started) / max(spent - spent_at_start, 1e-12)
                display.show(position.step, spent, left, losses)
                unreported, last_report = [], now
            if save_due and spent < 1:
                save_and_publish()
                last_save = now
        if unreported:
            _finite_means(unreported, position.step)
        save_and_publish()
    if stop.is_set():
        raise TrainingInterrupted(
            f"stopped and saved at step {position.step}: run the same command to resume"
        )
    return position


def _finite_means(steps: list[dict[str, Tensor]], step: int) -> dict[str, float]:
    """Each loss averaged over `steps`. This is the loop's only wait for the device."""
    means = {
        name: torch.stack([losses[name] for losses in steps if name in losses]).mean().item()
        for name in steps[-1]
    }
    for name, value in means.items():
        if not math.isfinite(value):
            raise InputError(
                f"the {name} loss became {value} by step {step}; the last checkpoint is untouched"
            )
    return means


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the step in progress can finish."""
    stop = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
