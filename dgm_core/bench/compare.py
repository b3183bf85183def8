"""Running one case: check that the implementations agree, then measure them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from dgm_core.bench.cases import OPERATORS, Case
from dgm_core.bench.measure import Limits, peak_megabytes, replayed_ms, time_in_turns
from dgm_core.errors import InputError

MAX_SIZE = 10**7
MAX_REPLAYED_MS = 2
BF16_TOLERANCE = 5e-2


@dataclass(frozen=True)
class Entry:
    """One implementation's time and memory."""

    median_ms: float
    spread_ms: float
    peak_mb: float
    replayed_ms: float | None = None
    """From a CUDA graph, and so without the host's share. Only quick work on a GPU has it."""


@dataclass(frozen=True)
class Comparison:
    """The results of one case. `speedup` is of the fused kernel over the best baseline."""

    operator: str
    case: str
    implementations: dict[str, Entry]
    left_out: dict[str, str]
    """Baselines that could not run here, and why."""
    best_baseline: str
    speedup: float
    floor_ms: float
    """The unavoidable arithmetic or memory traffic, at the machine's measured limit."""


def parse_shape(operator: str, text: str) -> list[int]:
    """The sizes in `text`, such as "2000,16", checked against what `operator` takes."""
    meaning = OPERATORS[operator].shape_meaning
    sizes = [int(part) if part.strip().isdecimal() else 0 for part in text.split(",")]
    if len(sizes) != len(meaning.split(",")) or not all(0 < size <= MAX_SIZE for size in sizes):
        raise InputError(
            f"a shape of {operator} is {meaning}, each from 1 to {MAX_SIZE:,}, not {text!r}"
        )
    return sizes


def compare(
    operator: str,
    shape: list[int],
    device: torch.device,
    limits: Limits,
    rounds: int = 7,
    channels_last: bool = False,
    full: bool = False,
    compiled: bool = True,
    bf16: bool = False,
) -> Comparison:
    """Time `operator` at `shape`, forward + backward, for at least `rounds` rounds."""
    torch.manual_seed(0)
    torch.compiler.reset()
    placed = nullcontext() if device.type == "cpu" else device
    with placed, redirect_stdout(sys.stderr):  # PyKeOps prints as it compiles
        try:
            with _default_dtype(torch.bfloat16 if bf16 else torch.float32):
                case = OPERATORS[operator].build(shape, channels_last, full)
            if bf16:  # tensor cores leave only the memory's limit
                case = replace(case, flops=0, tolerance=BF16_TOLERANCE)
            for tensor in case.tracked:
                tensor.requires_grad_()
            upstream = torch.randn_like(case.implementations["fused"]())
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{operator} cannot run at {shape}: {_first_line(error)}") from error
    with redirect_stdout(sys.stderr):
        runs = {
            name: partial(_both_ways, case, forward, upstream)
            for name, forward in case.implementations.items()
            if compiled or name != "compiled"
        }
        left_out = _check_agreement(runs, case)
    runs = {name: run for name, run in runs.items() if name not in left_out}
    times = time_in_turns(runs, rounds)
    quick = device.type == "cuda" and times["fused"].median_ms < MAX_REPLAYED_MS
    replayed = replayed_ms({n: runs[n] for n in runs if n != "pykeops"}, rounds) if quick else {}
    entries = {
        name: Entry(*times[name], peak_megabytes(run, device), replayed.get(name))
        for name, run in runs.items()
    }
    best = min(entries.keys() - {"fused"}, key=lambda name: entries[name].median_ms)
    floor = max(case.flops / limits.gflops, case.bytes_moved / limits.gigabytes_per_second) / 1e6
    speedup = entries[best].median_ms / entries["fused"].median_ms
    return Comparison(operator, case.title, entries, left_out, best, speedup, floor)


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _both_ways(case: Case, forward: Callable[[], Tensor], upstream: Tensor) -> list[Tensor]:
    output = forward()
    return [output.detach(), *torch.autograd.grad(output, case.tracked, upstream)]


def _check_agreement(runs: "dict[str, partial[list[Tensor]]]", case: Case) -> dict[str, str]:
    """Raises unless every baseline that runs agrees with the fused kernel. Returns the others."""
    ours, left_out = runs["fused"](), {}
    for name in runs.keys() - {"fused"}:
        try:
            theirs = runs[name]()
        except Exception as error:  # no compiler, no memory: the comparison goes on without it
            left_out[name] = _first_line(error)
            continue
        for found, wanted in zip(ours, theirs, strict=True):
            if not (found - wanted).abs().max() <= case.tolerance * wanted.abs().max() + 1e-6:
                raise InputError(f"the fused kernel and {name} disagree on {case.title}")
    if len(left_out) == len(runs) - 1:
        raise InputError(f"no baseline can run {case.title}: {left_out['eager']}")
    return left_out


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
