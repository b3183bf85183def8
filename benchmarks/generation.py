"""Generation at the paper's size against plain torch modules; start-up time; memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from attngan import TextToImage
from attngan.models.authors_format import import_model
from attngan.models.model import save_model
from benchmarks.plain_torch import PlainGenerator, PlainTextEncoder, save_as_authors
from dgm_core.bench.measure import time_in_turns
from dgm_core.io.pictures import to_pictures

CAPTION = "this small bird has a red head with black wings and a white belly"
GENERATE = [sys.executable, "-m", "attngan", "generate"]


def print_row(*cells: object) -> None:
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def compare_speed(folder: Path, rounds: int) -> None:
    words = ["<end>", *dict.fromkeys(CAPTION.split())]
    generator, text_encoder = PlainGenerator().eval(), PlainTextEncoder(len(words)).eval()
    model = folder / "paper.safetensors"
    save_model(import_model(*save_as_authors(folder, generator, text_encoder, words)), model)
    tokens = torch.tensor([words.index(word) for word in CAPTION.split()])

    @torch.inference_mode()
    def plain(count: int) -> object:
        noise = [torch.randn(200, generator=torch.manual_seed(seed)) for seed in range(count)]
        return to_pictures(generator(*text_encoder(tokens.repeat(count, 1)), torch.stack(noise)))

    fp32, default = TextToImage.load(model, precision="fp32"), TextToImage.load(model)
    ours = np.array(fp32.generate(CAPTION, 2, 0).images, int)
    assert np.abs(np.array(plain(2), int) - ours).max() <= 1
    print_row("Batch", "Plain ms", "fp32 ms", "Default ms", "fp32", "Default")
    for count in (1, 16):
        runs: dict[str, Callable[[], object]] = {
            "plain": partial(plain, count),
            "fp32": partial(fp32.generate, CAPTION, count, 0),
            "default": partial(default.generate, CAPTION, count, 0),
        }
        slow, *fast = (timing.median_ms for timing in time_in_turns(runs, rounds).values())
        print_row(count, slow, *fast, *(f"{slow / time:.1f}×" for time in fast))


def peak_megabytes(command: list[str | Path]) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def compare_start_up(folder: Path, rounds: int) -> None:
    commands: dict[str, list[str | Path]] = {
        "import torch": [sys.executable, "-c", "import torch"],
        "attngan generate": [*GENERATE, CAPTION, "--seed", "0", "--out", folder],
    }
    runs = {name: partial(peak_megabytes, command) for name, command in commands.items()}
    print_row("Command", "ms")
    for name, time in time_in_turns(runs, rounds).items():
        print_row(name, time.median_ms)


def compare_memory(folder: Path) -> None:
    print_row("Captions", "Peak MiB")
    for count in (10, 10_000):
        (folder / "captions.txt").write_text(f"{CAPTION}\n" * count)
        options: list[str | Path] = ["--captions", folder / "captions.txt", "--seed", "0"]
        print_row(count, peak_megabytes([*GENERATE, *options, "--out", folder / "images"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "start-up", "memory"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.part in (None, "memory"):  # first: a child inherits this process's peak
            compare_memory(Path(name))
        if arguments.part in (None, "start-up"):
            compare_start_up(Path(name), arguments.rounds)
        if arguments.part in (None, "speed"):
            compare_speed(Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
