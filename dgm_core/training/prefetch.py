"""Loading the next steps' batches in other processes, while a GPU runs this one."""

import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from dgm_core.training.distributed import world_size

MAX_WORKERS = 12


def default_workers(device: torch.device) -> int:
    """None for the CPU, whose cores the step needs. Workers are forked, which is safe on Linux."""
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    return min(MAX_WORKERS, len(os.sched_getaffinity(0)) // world_size() - 1)


class _Batches[Plan, Loaded](Dataset[Loaded]):
    """Also the endless sampler of itself: the steps from `step` on, under `plan`."""

    step: int
    plan: Plan

    def __init__(self, load: Callable[[int, Plan], Loaded]) -> None:
        self.load, self.asked = load, deque[tuple[int, Plan]]()

    def __getitem__(self, key: tuple[int, Plan]) -> Loaded:
        return self.load(*key)

    def keys(self) -> Iterator[tuple[int, Plan]]:
        while True:
            self.asked.append(key := (self.step, self.plan))
            self.step += 1
            yield key


class Prefetcher[Plan: Hashable, Loaded]:
    """Calls `load(step, plan)` ahead of time in `workers` processes, as if the plan stays.

    `load` must follow from its arguments alone, so it must not use torch's random state. It must
    keep to the CPU.
    """

    def __init__(self, load: Callable[[int, Plan], Loaded], workers: int, pinned: bool) -> None:
        self.batches, self.workers, self.pinned = _Batches(load), workers, pinned
        self.loaded: Iterator[Loaded] | None = None

    def __call__(self, step: int, plan: Plan) -> Loaded:
        batches = self.batches
        if self.workers < 1:
            return batches.load(step, plan)
        if (step, plan) not in batches.asked:
            batches.step, batches.plan = step, plan
        if self.loaded is None:
            self.loaded = self._start()
        while True:
            loaded = next(self.loaded)
            if batches.asked.popleft() == (step, plan):
                return loaded

    def _start(self) -> Iterator[Loaded]:
        loader = DataLoader(
            self.batches,
            batch_size=None,
            sampler=self.batches.keys(),
            num_workers=self.workers,
            collate_fn=_unchanged,
            pin_memory=self.pinned,
            worker_init_fn=_leave_signals_to_parent,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # it draws a seed, which must not come from the step's
        )
        return iter(loader)

    def close(self) -> None:
        """End the workers. A later call starts new ones."""
        if self.loaded is not None:
            self.loaded._shutdown_workers()  # type: ignore[attr-defined]
        self.loaded = None
        self.batches.asked.clear()


def _unchanged(loaded: Any) -> Any:
    return loaded


def _leave_signals_to_parent(worker: int) -> None:
    """On Ctrl-C or SIGTERM to the whole group, the parent must live to save its checkpoint."""
    os.setpgid(0, 0)
