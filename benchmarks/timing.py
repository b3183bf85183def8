"""Timing rivals fairly on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def median_milliseconds(
    rivals: Mapping[str, Callable[[], object]], rounds: int
) -> dict[str, float]:
    """Each rival's median time, after warm-up, taking turns so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for round_ in range(-2, rounds):
        for name, run in rivals.items():
            start = time.perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            if round_ >= 0:
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def print_row(*cells: object) -> None:
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
