"""How well a classifier tells each method's rows from held-out ones, on scikit-learn's tables."""

import argparse
from collections import defaultdict
from statistics import mean
from typing import Any

from sklearn import datasets
from torch import Tensor

import dgm_core
from dgm_core.data.dataset import Data, load_data
from dgm_core.data.features import Features
from dgm_core.data.scaling import Scaling
from dgm_core.io.markdown import markdown_table
from dgm_core.io.progress import track
from dgm_core.memory import keep_freed_memory
from dgm_core.settings import read_changes
from dgm_core.suite.baseline import mixture_samples
from dgm_core.suite.classifiers import detection_auc
from dgm_core.suite.comparison import BASELINE, MIN_SAMPLES, baseline_samples, split
from dgm_core.suite.memorisation import nearest_row_ratio

TABLES = ("breast_cancer", "wine", "diabetes")
PLAIN_BASELINE = "plain-mixture"
"""The same tuned mixture, on columns that are only standardised."""


def samples_of(method: str, training: Data, seed: int, changes: dict[str, Any]) -> Tensor:
    if method == BASELINE:
        return baseline_samples(training, MIN_SAMPLES, seed)
    if method == PLAIN_BASELINE:
        scaling = Scaling.of(training.values)
        rows = scaling.standardise(training.values)
        return scaling.restore(mixture_samples(rows, MIN_SAMPLES, seed))
    return dgm_core.fit(method, training, seed, **changes).sample(MIN_SAMPLES, seed)


def measure(method: str, table: str, seed: int, changes: dict[str, Any]) -> tuple[float, float]:
    """The detection AUC and the nearest row ratio."""
    held_out, training = split(load_data(getattr(datasets, f"load_{table}")().data), seed)
    points = Features.of(training.values, training.column_types)
    samples = points(samples_of(method, training, seed, changes))
    ratio = nearest_row_ratio(samples, points(training.values))
    return detection_auc(samples, points(held_out.values)), ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[PLAIN_BASELINE, BASELINE, *dgm_core.METHODS])
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    keep_freed_memory()
    tables, changes = given.table or TABLES, read_changes(None, given.set)
    jobs = [(m, table, seed) for m in given.methods for table in tables for seed in given.seeds]
    found = defaultdict(list)
    for method, table, seed in track(jobs, "fits", len(jobs)):
        found[method, table].append(measure(method, table, seed, changes))
    rows = [
        [m, *(mean(pair[n] for pair in found[m, table]) for n in (0, 1) for table in tables)]
        for m in given.methods
    ]
    names = [f"{score}, {table}" for score in ("AUC", "ratio") for table in tables]
    print(markdown_table(["method", *names], rows))


if __name__ == "__main__":
    main()
