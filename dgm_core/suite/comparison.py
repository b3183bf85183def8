"""Training several methods on the same data and budget, and scoring them on held-out examples."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

import torch
from torch import Tensor

from dgm_core.data.dataset import Data
from dgm_core.data.scaling import Scaling
from dgm_core.distances import sliced_wasserstein
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically
from dgm_core.io.markdown import markdown_table
from dgm_core.io.plotting import save_figure
from dgm_core.methods import METHODS, method_named
from dgm_core.ops import Backend, mmd2, using_backend
from dgm_core.randomness import seeded
from dgm_core.suite.figures import sample_panels
from dgm_core.suite.fitting import fit
from dgm_core.suite.memorisation import nearest_row_ratio
from dgm_core.training import Budget, claim_run, position_in
from dgm_core.training.run import SETTINGS_FILE

MIN_EXAMPLES, MAX_HELD_OUT_ROWS, MAX_HELD_OUT_IMAGES = 50, 2000, 500
CLUSTERS = 10
TABLE_MINUTES, IMAGE_MINUTES = 0.5, 3.0
BUDGET_FILE = "budget.json"
CLOCK_SLACK = 1.05
"""A run may end a little after its time limit."""


@dataclass(frozen=True)
class Row:
    """One method's scores. The distances are from its samples to the held-out examples."""

    method: str
    mmd2: float
    sliced_w2: float
    modes: str
    """How many hold at least a fifth of their true share."""
    share_error: float
    """The total variation between the modes' shares and the true ones."""
    in_a_mode: float
    train_seconds: float | None
    samples_per_second: float | None
    nearest_row_ratio: float
    """About 1 for new examples, and 0 for copies of training examples."""


class Scorer:
    """Scores samples against `held_out`, in standardised units.

    The modes are `modes` k-means clusters of `training`. Both are [n, ...] in the data's units.
    """

    def __init__(self, training: Tensor, held_out: Tensor, modes: int) -> None:
        from sklearn.cluster import KMeans

        self.scaling = Scaling.of(training)
        self.held_out, rows = self._rows(held_out), self._rows(training[:10_000])
        self.training = rows
        clusters = KMeans(min(modes, len(rows.unique(dim=0))), n_init=5, random_state=0).fit(
            rows.numpy()
        )
        self.centres = torch.from_numpy(clusters.cluster_centers_)
        distances, nearest = torch.cdist(rows, self.centres).min(1)
        self.radius = distances.quantile(0.999)
        self.shares = nearest.bincount(minlength=len(self.centres)) / len(rows)
        median = float(torch.pdist(rows[:500]).median()) or 1.0
        self.bandwidths = [median / 4**level for level in range(3)]

    def score(self, name: str, samples: Tensor, seconds: float | None, rate: float | None) -> Row:
        """The row for `samples` [n, ...], with the training `seconds` and the sampling `rate`."""
        rows = self._rows(samples)
        distances, nearest = torch.cdist(rows, self.centres).min(1)
        inside = nearest[distances <= self.radius]
        counts = inside.bincount(minlength=len(self.centres))
        with seeded(0):
            ratio = nearest_row_ratio(rows, self.training)
        return Row(
            name,
            float(mmd2(rows, self.held_out, self.bandwidths)),
            sliced_wasserstein(rows, self.held_out),
            f"{int((counts / len(rows) >= self.shares / 5).sum())}/{len(self.centres)}",
            float((counts / max(1, len(inside)) - self.shares).abs().sum() / 2),
            len(inside) / len(rows),
            seconds,
            rate,
            ratio,
        )

    def _rows(self, values: Tensor) -> Tensor:
        return self.scaling.standardise(values).flatten(1)


def compare(
    methods: Sequence[str],
    data: Data,
    out: Path,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    modes: int = CLUSTERS,
    seed: int | None = None,
    device: str = "cpu",
    backend: Backend = "auto",
) -> list[Row]:
    """Train `methods`, by default all that suit `data`, for one budget, and return their scores.

    Each method's run is a folder in `out`, so the same call resumes. Methods from earlier calls
    stay in the table, and are trained on to this budget; a budget that one has already passed is
    refused. The first row scores training data, as a baseline.
    """
    values, on_images = data.values, data.values.dim() > 2
    if len(values) < MIN_EXAMPLES:
        raise InputError(f"comparing needs at least {MIN_EXAMPLES} examples, not {len(values)}")
    if minutes is None and steps is None:
        minutes = IMAGE_MINUTES if on_images else TABLE_MINUTES
    budget, shape = Budget.chosen(minutes, steps, 0), tuple(values.shape[1:])
    methods = methods or [name for name in METHODS if _suits(name, shape)]
    for name in methods:
        method_named(name).check(shape)
    count = min(len(values) // 5, MAX_HELD_OUT_IMAGES if on_images else MAX_HELD_OUT_ROWS)
    with using_backend(backend), claim_run(out, {"compared dataset": data.digest()}, seed) as run:
        earlier = _earlier_methods(out)
        _settle_budget(out, earlier, budget)
        with seeded(run.seed):
            held_out, training = values[torch.randperm(len(values))].tensor_split([count])
        scorer, samples = Scorer(training, held_out, modes), {"data": training[:count]}
        rows = [scorer.score("data", samples["data"], None, None)]
        for name in dict.fromkeys([*earlier, *methods]):
            model = fit(
                name,
                Data(training, data.columns),
                run.seed,
                minutes=minutes,
                steps=steps,
                out=out / name,
                device=device,
            )
            start = time.perf_counter()
            samples[name] = model.sample(count, run.seed)
            rate = count / (time.perf_counter() - start)
            rows.append(
                scorer.score(name, samples[name], position_in(out / name, name).seconds, rate)
            )
        save_figure(sample_panels(samples, data), out / "comparison.png")
        with replace_atomically(out / "comparison.md") as stream:
            stream.write(f"{table(rows)}\n".encode())
    return rows


def table(rows: Sequence[Row]) -> str:
    """`rows` in Markdown."""
    return markdown_table(
        [field.name.replace("_", " ") for field in fields(Row)], map(astuple, rows)
    )


def _suits(name: str, shape: tuple[int, ...]) -> bool:
    try:
        METHODS[name].check(shape)
    except InputError:
        return False
    return METHODS[name].suits_images or len(shape) == 1


def _earlier_methods(out: Path) -> list[str]:
    """The methods that have a run in `out`, in the order in which they were added."""
    files = sorted(out.glob(f"*/{SETTINGS_FILE}"), key=lambda file: file.stat().st_mtime_ns)
    names = [file.parent.name for file in files]
    if unknown := [name for name in names if name not in METHODS]:
        raise InputError(f"{out} holds the method {unknown[0]!r}: import its file, or use --plugin")
    return names


def _settle_budget(out: Path, earlier: Sequence[str], budget: Budget) -> None:
    """Record the budget, or refuse a new one that an earlier method has already gone past."""
    path = out / BUDGET_FILE
    limits = {name: limit for name, limit in asdict(budget).items() if math.isfinite(limit)}
    record = json.dumps({name: float(limit) for name, limit in limits.items()}).encode()
    if path.exists() and path.read_bytes() == record:
        return
    for name in earlier:
        done = position_in(out / name, name)
        if done.step > budget.steps or done.seconds > CLOCK_SLACK * budget.seconds:
            raise InputError(
                f"{name} in {out} has had {done.step:,} steps in {done.seconds / 60:.2g} minutes, "
                "which is over this budget: repeat the earlier budget, or choose a new folder"
            )
    with replace_atomically(path) as stream:
        stream.write(record)
