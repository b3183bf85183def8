"""Generation against plain torch and other runtimes; the command's overhead; memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch

from attngan import TextToImage
from attngan.export import export_onnx
from attngan.models.authors_format import import_model
from attngan.models.model import BUNDLED_MODEL, load_model, save_model
from benchmarks import runtimes
from benchmarks.plain_torch import PlainGenerator, PlainTextEncoder, save_as_authors
from dgm_core.bench.measure import time_in_turns
from dgm_core.io.pictures import to_pictures

Key = tuple[str, int]
"""A runtime, and its batch size."""

CAPTION = "this small bird has a red head with black wings and a white belly"
GENERATE = [sys.executable, "-m", "attngan", "generate"]
COLOURS = ("red", "blue", "yellow", "black")
VARIED = [CAPTION.replace("red", a).replace("white", b) for a, b in product(COLOURS, repeat=2)]
STREAM = """
from attngan import TextToImage
model = TextToImage.load()
for sample in model.stream([model.read({!r})], {}, 0): pass
"""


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


def best_medians(runs: dict[Key, Callable[[], object]], rounds: int) -> dict[Key, float]:
    """Each one's least median, in ms, over three passes.

    They do not take turns call by call: a runtime's threads spin after a call, and slow the next.
    """
    passes = [
        {key: time_in_turns({"": run}, rounds, 1)[""].median_ms for key, run in runs.items()}
        for _ in range(3)
    ]
    return {key: min(times[key] for times in passes) for key in runs}


def compare_runtimes(folder: Path, rounds: int) -> None:
    """The bundled model, from captions to PIL images. Rivals get their best batch size."""
    if not all(map(find_spec, ("onnxscript", "onnxruntime", "openvino"))):
        print('Other runtimes are left out: run pip install ".[runtimes]"', file=sys.stderr)
        return
    export_onnx(load_model(BUNDLED_MODEL), path := folder / "birds.onnx")
    pipeline, session = TextToImage.load(precision="fp32"), runtimes.onnx_runtime(path)
    print_row("Images", "Runtime", "Batch", "ms", "Against ours", "Pixel error: max", "mean")
    for count, batches in ((1, [1]), (16, [1, 4, 16])):
        ours = partial(pipeline.generate, VARIED[:count], seed=0)
        expected = np.array(ours().images, int)
        runs: dict[Key, Callable[[], object]] = {("ours", count): ours}
        errors = {("ours", count): np.zeros(1, int)}
        for batch in batches:
            for name, graph in {
                "ONNX Runtime fp32": session,
                "OpenVINO fp32": runtimes.open_vino(path, batch, "f32"),
                "OpenVINO default": runtimes.open_vino(path, batch),
            }.items():
                run = partial(runtimes.generate, graph, batch, pipeline, VARIED[:count])
                runs[name, batch], errors[name, batch] = run, abs(np.array(run(), int) - expected)
                assert "fp32" not in name or errors[name, batch].max() <= 1
        times = best_medians(runs, rounds)
        for name in dict.fromkeys(name for name, _ in runs):
            time, key = min((times[key], key) for key in runs if key[0] == name)
            ratio = f"{time / times['ours', count]:.2f}×"
            print_row(count, *key, time, ratio, errors[key].max(), f"{errors[key].mean():.4f}")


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


def compare_command(folder: Path, rounds: int, count: int = 500) -> None:
    """The command, which writes PNG files, against a Python program that only draws."""
    runs: dict[str, Callable[[], object]] = {}
    for n in (1, count):
        options: list[str | Path] = ["-n", str(n), "--seed", "0", "--out", folder / "images"]
        runs[f"Python {n}"] = partial(
            peak_megabytes, [sys.executable, "-c", STREAM.format(CAPTION, n)]
        )
        runs[f"Command {n}"] = partial(peak_megabytes, [*GENERATE, CAPTION, *options])
    times = time_in_turns(runs, rounds, warm_up=0)
    print_row("From", f"ms for {count} images", "ms an image, less start-up")
    for name in ("Python", "Command"):
        one, many = (times[f"{name} {n}"].median_ms for n in (1, count))
        print_row(name, many, f"{(many - one) / (count - 1):.2f}")


def compare_memory(folder: Path) -> None:
    print_row("Captions", "Peak MiB")
    for count in (10, 10_000):
        (folder / "captions.txt").write_text(f"{CAPTION}\n" * count)
        options: list[str | Path] = ["--captions", folder / "captions.txt", "--seed", "0"]
        print_row(count, peak_megabytes([*GENERATE, *options, "--out", folder / "images"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["speed", "runtimes", "command", "start-up", "memory"]
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.part in (None, "memory"):  # first: a child inherits this process's peak
            compare_memory(Path(name))
        if arguments.part in (None, "start-up"):
            compare_start_up(Path(name), arguments.rounds)
        if arguments.part in (None, "command"):
            compare_command(Path(name), arguments.rounds)
        if arguments.part in (None, "speed"):
            compare_speed(Path(name), arguments.rounds)
        if arguments.part in (None, "runtimes"):
            compare_runtimes(Path(name), arguments.rounds)


if __name__ == "__main__":
    main()
