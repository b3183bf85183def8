"""Writes small unfinished dgm runs, with what the writing release makes of each.

Run it with a release's checkout on PYTHONPATH: python write_method_runs.py 0.3.0-methods.tar.xz
"""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

RUNS = [
    ("ddpm", "table.csv", {"width": 4}),
    ("ncsn", "table.csv", {"width": 4, "levels": 5}),
    ("wgan", "table.csv", {"width": 4, "codes": 4}),
    ("wae", "table.csv", {"width": 4}),
    ("score-matching", "table.csv", {"width": 4}),
    ("ddpm", "images.npy", {"width": 1, "batch_size": 4}),
    ("wgan", "images.npy", {"width": 1, "batch_size": 4}),
]


def write():
    import dgm_core

    random = np.random.default_rng(0)
    columns = [np.arange(60), random.integers(0, 2, 60), random.lognormal(size=60), np.ones(60)]
    np.savetxt("table.csv", np.stack(columns, 1), "%.6g", ",", header="id,on,mass,one", comments="")
    np.save("images.npy", random.integers(0, 256, (8, 1, 4, 4), np.uint8))
    expected = []
    for method, data, settings in RUNS:
        folder = f"{method}-{Path(data).stem}"
        first = dgm_core.fit(method, data, 0, steps=2, out=folder, **settings)
        shutil.copytree(folder, "resumed")
        second = dgm_core.fit(method, data, 0, steps=4, out="resumed", **settings)
        shutil.rmtree("resumed")
        samples = [model.sample(3, seed=0).tolist() for model in (first, second)]
        expected.append([folder, method, data, settings, *samples])
    Path("runs.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    from write_files import anonymous

    with tarfile.open(sys.argv[1], "w:xz") as archive, tempfile.TemporaryDirectory() as folder:
        with chdir(folder):
            write()
        for path in sorted(Path(folder).rglob("*")):
            name = path.relative_to(folder)
            if path.is_file() and not {"tensorboard", "samples"} & set(name.parts):
                archive.add(path, name, filter=anonymous)
