"""Every method with its defaults, on mixtures with odd offsets, scales and weights."""

import argparse
import time
from typing import Any

import torch

import dgm_core
from dgm_core.data.toy import MIXTURES, Mixture
from dgm_core.distances.f_divergences import DIVERGENCES
from dgm_core.io.markdown import markdown_table
from dgm_core.io.progress import track
from dgm_core.memory import keep_freed_memory
from dgm_core.randomness import seeded
from dgm_core.settings import read_changes

CASES = {
    "ring": MIXTURES["8-gaussians"],
    "far": Mixture(
        torch.tensor([[1000.0, -300], [1400, -250], [1100, 100], [1500, 200]]), 15, (10, 5, 3, 2)
    ),
    "line": Mixture(torch.tensor([[0.001], [0.004], [0.011]]), 2e-4, (1, 6, 3)),
    "diagonal": Mixture(torch.tensor([[-3.0, -3], [0, 0], [3, 3]]), 0.2, (9, 2, 9)),
    "five-d": Mixture(7 + 3 * torch.eye(5)[:4], 0.25, (4, 3, 2, 1)),
}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in dgm_core.METHODS if name != "f-gan"},
    **{f"f-gan:{name}": ("f-gan", {"divergence": name}) for name in DIVERGENCES},
    "wae:adversarial": ("wae", {"penalty": "adversarial"}),
}


def measure(variant: str, case: str, seed: int, changes: dict[str, Any]) -> list[object]:
    (method, settings), mixture = VARIANTS[variant], CASES[case]
    with seeded(seed):
        data = mixture.sample(4000)
    start = time.perf_counter()
    samples = dgm_core.fit(method, data, seed, **settings | changes).sample(4000, seed)
    seconds, shares = time.perf_counter() - start, mixture.shares_in(samples)
    distance = torch.cdist(samples.double(), mixture.centres.double()).amin(1)
    true_distance = torch.cdist(data.double(), mixture.centres.double()).amin(1)
    return [
        variant,
        case,
        f"{int((shares > mixture.shares / 5).sum())}/{len(shares)}",
        float((shares / shares.sum() - mixture.shares).abs().max()),
        float(shares.sum()),
        float(distance.median() / true_distance.median()),
        seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=", ".join(VARIANTS))
    parser.add_argument("--case", action="append", choices=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    keep_freed_memory()
    jobs = [(v, case) for v in given.variants or VARIANTS for case in given.case or CASES]
    changes = read_changes(None, given.set)
    rows = [measure(*job, given.seed, changes) for job in track(jobs, "fits", len(jobs))]
    print(
        markdown_table(
            ["method", "data", "modes", "share error", "in a mode", "spread", "seconds"], rows
        )
    )


if __name__ == "__main__":
    main()
