"""A progress bar on a terminal, and occasional lines in a log."""

import math
import time
from collections.abc import Mapping
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from dgm_core.training.distributed import rank

SECONDS_BETWEEN_LOG_LINES = 30


class ProgressDisplay:
    """Shows progress on standard error. Off a terminal it is silent unless `log_lines`."""

    def __init__(self, title: str, log_lines: bool) -> None:
        self.title, self.log_lines = title, log_lines
        self.console = Console(
            stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=rank() > 0
        )
        self.bar = Progress(
            TextColumn(title),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            disable=not self.console.is_terminal,
        )
        self.row = self.bar.add_task("", total=1.0)
        self.last_line = -math.inf

    def __enter__(self) -> "ProgressDisplay":
        if self.console.is_terminal:
            self.bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def say(self, line: str) -> None:
        """Print `line`, if lines are logged."""
        if self.log_lines:
            self.console.print(line)

    def show_scores(self, step: int, scores: Mapping[str, float]) -> None:
        for name, value in scores.items():
            self.say(f"{self.title} step {step}: {name} {value:.4g}")

    def show(
        self, step: int, spent: float, seconds_left: float, losses: Mapping[str, float]
    ) -> None:
        """Update the bar. `spent` is the share of the budget used."""
        figures = " ".join(f"{name} {value:.3f}" for name, value in losses.items())
        text = f"step {step}, {timedelta(seconds=round(seconds_left))} left, {figures}"
        self.bar.update(self.row, completed=spent, description=text)
        due = time.monotonic() - self.last_line >= SECONDS_BETWEEN_LOG_LINES
        if due and not self.console.is_terminal:
            self.say(f"{self.title} {spent:.0%} {text}")
            self.last_line = time.monotonic()
