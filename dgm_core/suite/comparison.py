"""Training several methods on the same data and budget, and scoring them on held-out examples."""

import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from dgm_core.data.coding import TableCoding
from dgm_core.data.dataset import Data
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.io.markdown import markdown_table
from dgm_core.io.plotting import save_figure
from dgm_core.methods import METHODS, Preset, method_named, titled
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.suite.baseline import mixture_samples
from dgm_core.suite.figures import sample_panels
from dgm_core.suite.fitting import fit
from dgm_core.suite.memorisation import QUERIES
from dgm_core.suite.recipe import is_version_1
from dgm_core.suite.scoring import Row, Scorer
from dgm_core.training import Budget, claim_run, position_in
from dgm_core.training.run import SETTINGS_FILE, stored_run

MIN_EXAMPLES, MAX_HELD_OUT_ROWS, MAX_HELD_OUT_IMAGES = 50, 2000, 500
MIN_SAMPLES, CLUSTERS = 500, 10
TABLE_MINUTES, IMAGE_MINUTES = 0.5, 3.0
BUDGET_FILE, PAPER_SUFFIX, BASELINE = "budget.json", ".paper", "gaussian-mixture"
CLOCK_SLACK = 1.05
"""A run may end a little after its time limit."""


class _Entry(NamedTuple):
    method: str
    preset: Preset

    @property
    def folder(self) -> str:
        return self.method + PAPER_SUFFIX * (self.preset == "paper")

    @property
    def title(self) -> str:
        return titled(self.method, self.preset)


def compare(
    methods: Sequence[str],
    data: Data,
    out: Path,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    presets: Sequence[Preset] = ("default", "paper"),
    modes: int = CLUSTERS,
    seed: int | None = None,
    device: str = "cpu",
    backend: Backend = "auto",
) -> list[Row]:
    """Train `methods`, by default all that suit `data`, for one budget, and return their scores.

    Each is trained under each of `presets` that it has. Each run is a folder in `out`, so the same
    call resumes. Runs from earlier calls stay in the table, and are trained on to this budget; a
    budget that one has already passed is refused. The first rows are baselines: the training data,
    and for a table a tuned mixture of Gaussians.
    """
    on_images = data.values.dim() > 2
    if len(data.values) < MIN_EXAMPLES:
        raise InputError(
            f"comparing needs at least {MIN_EXAMPLES} examples, not {len(data.values)}"
        )
    if minutes is None and steps is None:
        minutes = IMAGE_MINUTES if on_images else TABLE_MINUTES
    budget, shown = Budget.chosen(minutes, steps, 0), data.without(data.identifiers, note=True)
    entries = _entries(methods, presets, shown)
    with using_backend(backend), claim_run(out, {"compared dataset": data.digest()}, seed) as run:
        earlier = _earlier_entries(out)
        _settle_budget(out, earlier, budget)
        held_out, training = split(data, run.seed)
        held_out, seen = (part.without(data.identifiers) for part in (held_out, training))
        scorer, count = Scorer(seen, held_out, modes), max(len(held_out.values), MIN_SAMPLES)
        samples = {"data": seen.values[:count]}
        if not on_images:
            samples[BASELINE] = baseline_samples(seen, count, run.seed)
        rows = [scorer.score(*pair) for pair in samples.items()]
        for entry in dict.fromkeys([*earlier, *entries]):
            folder = out / entry.folder
            model = fit(
                entry.method,
                training if is_version_1(stored_run(folder)) else seen,
                run.seed,
                minutes=minutes,
                steps=steps,
                out=folder,
                device=device,
                preset=entry.preset,
            )
            start = time.perf_counter()
            try:
                drawn = Data(model.sample(count, run.seed), model.columns)
            except InputError as error:  # a sampler that diverges costs no other method its row
                logging.getLogger(__name__).warning("No row for %s: %s", entry.title, error)
                continue
            rate = count / (time.perf_counter() - start)
            samples[entry.title] = drawn.without(data.identifiers).values
            seconds = position_in(folder, entry.method).seconds
            rows.append(scorer.score(entry.title, samples[entry.title], seconds, rate))
        save_figure(sample_panels(samples, shown), out / "comparison.png")
        with replace_atomically(out / "comparison.md") as stream:
            stream.write(f"{table(rows)}\n".encode())
    return rows


def split(data: Data, seed: int) -> tuple[Data, Data]:
    """The held-out fifth of `data`, up to a limit, and the rest."""
    most = MAX_HELD_OUT_IMAGES if data.values.dim() > 2 else MAX_HELD_OUT_ROWS
    with seeded(seed):
        order = torch.randperm(len(data.values))
    count = min(len(order) // 5, most)
    return data.rows(order[:count]), data.rows(order[count:])


def baseline_samples(training: Data, count: int, seed: int) -> Tensor:
    """Rows [count, d] of a tuned Gaussian mixture, which gets the methods' coding of columns."""
    coding = TableCoding.of(training.values, training.column_types)
    with seeded(seed):
        rows = coding.rows(training.values).all()
    samples = mixture_samples(rows, count + QUERIES, seed)
    return coding.calibrated(samples[count:]).restore(samples[:count]).to(training.values.dtype)


def table(rows: Sequence[Row]) -> str:
    """`rows` in Markdown, less the scores that do not apply."""
    names = [f.name for f in fields(Row) if any(getattr(row, f.name) is not None for row in rows)]
    cells = ([getattr(row, name) for name in names] for row in rows)
    return markdown_table([name.replace("_", " ") for name in names], cells)


def _entries(methods: Sequence[str], presets: Sequence[Preset], data: Data) -> list[_Entry]:
    shape = tuple(data.values.shape[1:])
    if len(shape) == 1:
        shape = (TableCoding.of(data.values, data.column_types).size,)
    entries = []
    for name in methods or [name for name in METHODS if _suits(name, shape)]:
        method = method_named(name)
        method.check(shape)
        own = [preset for preset in presets if preset == "default" or method.as_published]
        if methods and not own:
            raise InputError(f"{name} has no paper preset")
        entries += [_Entry(name, preset) for preset in own]
    return entries


def _suits(name: str, shape: tuple[int, ...]) -> bool:
    try:
        METHODS[name].check(shape)
    except InputError:
        return False
    return METHODS[name].suits_images or len(shape) == 1


def _earlier_entries(out: Path) -> list[_Entry]:
    """The runs in `out`, in the order in which they were added."""
    files = sorted(out.glob(f"*/{SETTINGS_FILE}"), key=lambda file: file.stat().st_mtime_ns)
    entries = [
        _Entry(
            name.removesuffix(PAPER_SUFFIX), "paper" if name.endswith(PAPER_SUFFIX) else "default"
        )
        for name in (file.parent.name for file in files)
    ]
    if unknown := [entry.method for entry in entries if entry.method not in METHODS]:
        raise InputError(f"{out} holds the method {unknown[0]!r}: import its file, or use --plugin")
    return entries


def _settle_budget(out: Path, earlier: Sequence[_Entry], budget: Budget) -> None:
    """Record the budget, or refuse a new one that an earlier method has already gone past."""
    path = out / BUDGET_FILE
    limits = {name: limit for name, limit in asdict(budget).items() if math.isfinite(limit)}
    record = json.dumps({name: float(limit) for name, limit in limits.items()}).encode()
    if path.exists() and path.read_bytes() == record:
        return
    for entry in earlier:
        name, done = entry.title, position_in(out / entry.folder, entry.method)
        if done.step > budget.steps or done.seconds > CLOCK_SLACK * budget.seconds:
            raise InputError(
                f"{name} in {out} has had {done.step:,} steps in {done.seconds / 60:.2g} minutes, "
                "which is over this budget: repeat the earlier budget, or choose a new folder"
            )
    with replace_atomically(path) as stream:
        stream.write(record)
