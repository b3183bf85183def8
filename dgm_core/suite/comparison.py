"""Training several methods on the same data and budget, and scoring them on held-out examples."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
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
from dgm_core.ops import Backend, mmd2
from dgm_core.randomness import seeded
from dgm_core.suite.figures import sample_panels
from dgm_core.suite.fitting import fit
from dgm_core.training import claim_run, position_in

MIN_EXAMPLES, MAX_HELD_OUT_ROWS, MAX_HELD_OUT_IMAGES = 50, 2000, 500
CLUSTERS = 10


@dataclass(frozen=True)
class Row:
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


class Judge:
    """Scores samples in standardised units. Its modes are k-means clusters of the training data."""

    def __init__(self, training: Tensor, held_out: Tensor, modes: int) -> None:
        from sklearn.cluster import KMeans

        self.scaling = Scaling.of(training)
        self.held_out, rows = self._rows(held_out), self._rows(training[:10_000])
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
        rows = self._rows(samples)
        distances, nearest = torch.cdist(rows, self.centres).min(1)
        inside = nearest[distances <= self.radius]
        counts = inside.bincount(minlength=len(self.centres))
        return Row(
            name,
            float(mmd2(rows, self.held_out, self.bandwidths)),
            sliced_wasserstein(rows, self.held_out),
            f"{int((counts / len(rows) >= self.shares / 5).sum())}/{len(self.centres)}",
            float((counts / max(1, len(inside)) - self.shares).abs().sum() / 2),
            len(inside) / len(rows),
            seconds,
            rate,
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
    """Each method's run is a folder in `out`, so the same call resumes, or adds methods.

    With no `methods`, all that suit the data. The first row is training data, as a yardstick.
    """
    values, on_images = data.values, data.values.dim() > 2
    if len(values) < MIN_EXAMPLES:
        raise InputError(f"comparing needs at least {MIN_EXAMPLES} examples, not {len(values)}")
    methods = list(dict.fromkeys(methods)) or _suited(tuple(values.shape[1:]))
    for name in methods:
        method_named(name).check(tuple(values.shape[1:]))
    count = min(len(values) // 5, MAX_HELD_OUT_IMAGES if on_images else MAX_HELD_OUT_ROWS)
    with claim_run(out, {"compared dataset": data.digest()}, seed) as run:
        with seeded(run.seed):
            held_out, training = values[torch.randperm(len(values))].tensor_split([count])
        judge, samples = Judge(training, held_out, modes), {"data": training[:count]}
        rows = [judge.score("data", samples["data"], None, None)]
        for name in methods:
            model = fit(
                name,
                Data(training, data.columns),
                run.seed,
                minutes=minutes,
                steps=steps,
                out=out / name,
                device=device,
                backend=backend,
            )
            start = time.perf_counter()
            samples[name] = model.sample(count, run.seed)
            rate = count / (time.perf_counter() - start)
            rows.append(
                judge.score(name, samples[name], position_in(out / name, name).seconds, rate)
            )
        save_figure(sample_panels(samples, data), out / "comparison.png")
        with replace_atomically(out / "comparison.md") as stream:
            stream.write(f"{table(rows)}\n".encode())
    return rows


def table(rows: Sequence[Row]) -> str:
    return markdown_table(
        [field.name.replace("_", " ") for field in fields(Row)], map(astuple, rows)
    )


def _suited(shape: tuple[int, ...]) -> list[str]:
    names = []
    for name, method in METHODS.items():
        with suppress(InputError):
            method.check(shape)
            names += [name] * (method.suits_images or len(shape) == 1)
    return names
