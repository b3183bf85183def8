"""Peak memory of preparing and loading CUB's number of captioned photos, and ten times that.

Photos are stored at 4 px here, to spare the disk. Pixels pass through in fixed batches anyway.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from attngan.data import photos
from attngan.data.batches import TrainingData
from attngan.data.prepare import prepare
from attngan.data.prepared import PreparedSplit
from attngan.training.presets import CPU
from attngan.training.starting_point import new_model

CUB_PHOTOS, CLASS_SIZE = 11_788, 60
CAPTIONS = (
    "this small bird has a red head with black wings and a white belly and a short beak\n" * 10
)


def write_source(folder: Path, count: int) -> None:
    for number in range(count):
        kind, place = divmod(number, CLASS_SIZE)
        first = folder / str(kind) / "0.bmp"
        if place:
            for suffix in (".bmp", ".txt"):
                first.with_name(f"{place}{suffix}").hardlink_to(first.with_suffix(suffix))
        else:
            first.parent.mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(first)
            first.with_suffix(".txt").write_text(CAPTIONS)


def work(part: str, folder: Path) -> None:
    if part == "prepare":
        photos.SHORT_SIDE = 4
        prepare(folder / "source", folder / "prepared", report=lambda line: None)
    else:
        split = PreparedSplit(folder / "prepared", "train")
        data = TrainingData(split, new_model(split, CPU).vocabulary, 32, 0.2, 0, 0.04)
        for step in range(100):
            data.batch(step, 64)
    print(
        f"{part}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    if part := parser.parse_args().part:
        return work(part[0], Path(part[1]))
    for count in (CUB_PHOTOS, 10 * CUB_PHOTOS):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{count:,} photos", flush=True)
            write_source(Path(folder, "source"), count)
            for name in ("prepare", "load"):
                command = [
                    sys.executable,
                    "-m",
                    "benchmarks.dataset_memory",
                    "--part",
                    name,
                    folder,
                ]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
