"""How fast one thread turns a prepared dataset into batches for a GPU."""

import argparse
from itertools import count
from pathlib import Path

from attngan.data.batches import TrainingData
from attngan.data.prepared import PreparedSplit
from attngan.models.model import BUNDLED_MODEL, load_model
from dgm_core.bench.measure import time_in_turns
from dgm_core.memory import keep_freed_memory

BATCH_SIZE = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    split = PreparedSplit(parser.parse_args().dataset, "train")
    keep_freed_memory()
    data, steps = TrainingData(split, load_model(BUNDLED_MODEL).vocabulary, 18, 0.0, 0), count()

    def load() -> None:
        step = next(steps)
        data.crops(data.batch(step, BATCH_SIZE).indices, step)

    timing = time_in_turns({"load": load}, rounds=50)["load"]
    print(f"{1000 * BATCH_SIZE / timing.median_ms:,.0f} images/s")


if __name__ == "__main__":
    main()
