"""Measuring time, memory and the machine's own limits."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch

from dgm_core.capture import on_side_stream, record

Run = Callable[[], object]

MIN_SECONDS, MAX_ROUNDS = 1.0, 300
"""Quick work gets more rounds than asked for, until it has taken MIN_SECONDS."""
REPEATS = 8


class Timing(NamedTuple):
    """Of repeated runs."""

    median_ms: float
    spread_ms: float
    """Between the quartiles."""


class Limits(NamedTuple):
    """Of a large float32 matrix product, and of a large copy."""

    gflops: float
    gigabytes_per_second: float


def time_in_turns(rivals: Mapping[str, Run], rounds: int, warm_up: int = 2) -> dict[str, Timing]:
    """Each function's timing, by name, over at least `rounds` rounds after `warm_up` more.

    They take turns, so that a drifting machine affects all alike.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for round_ in range(-warm_up, max(rounds, MAX_ROUNDS)):
        if round_ >= max(rounds, 2) and sum(map(sum, times.values())) > 1000 * MIN_SECONDS:
            break
        for name, run in rivals.items():
            start = time.perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            if round_ >= 0:
                times[name].append(1000 * (time.perf_counter() - start))
    quartiles = {name: statistics.quantiles(ms, method="inclusive") for name, ms in times.items()}
    return {name: Timing(middle, high - low) for name, (low, middle, high) in quartiles.items()}


def replayed_ms(rivals: Mapping[str, Run], rounds: int) -> dict[str, float]:
    """Each function's median time on a GPU, from a CUDA graph that runs it REPEATS times."""

    def repeat(run: Run) -> None:
        for _ in range(REPEATS):
            run()

    for run in rivals.values():
        on_side_stream(run)
    graphs = {name: record(partial(repeat, run)) for name, run in rivals.items()}
    return {name: time.median_ms / REPEATS for name, time in time_in_turns(graphs, rounds).items()}


def peak_megabytes(run: Run, device: torch.device) -> float:
    """The most that torch's allocator holds during `run`, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(accumulate(changes, initial=0)) / 1e6


def machine_limits(device: torch.device) -> Limits:
    """Measure the rates of arithmetic and of memory traffic on `device`."""
    side, values = (1536, 2**25) if device.type == "cpu" else (8192, 2**28)
    matrix, source = torch.randn(side, side, device=device), torch.ones(values, device=device)
    product, target = torch.empty_like(matrix), torch.empty_like(source)
    runs = {
        "product": lambda: torch.mm(matrix, matrix, out=product),
        "copy": lambda: target.copy_(source),
    }
    times = time_in_turns(runs, 5)
    return Limits(
        2 * side**3 / times["product"].median_ms / 1e6,
        2 * source.nbytes / times["copy"].median_ms / 1e6,
    )
