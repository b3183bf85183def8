"""Timing generation and a training step, on the fused kernels and on plain torch."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from attngan.data.batches import TrainingData
from attngan.data.prepare import prepare
from attngan.data.prepared import PreparedSplit
from attngan.models.backbones import load_backbone
from attngan.models.model import Model
from attngan.text_to_image import TextToImage
from attngan.training.context import Context
from attngan.training.gan import GanTask
from attngan.training.presets import Preset
from attngan.training.starting_point import new_model, new_projections
from dgm_core.bench.measure import time_in_turns
from dgm_core.capture import WARM_UP_STEPS
from dgm_core.devices import has_fast_bf16, timed_convolutions
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import Position
from dgm_core.training.prefetch import default_workers

CAPTION = "this small bird has a red head with black wings and a white belly"
PHOTOS = 4
BACKENDS: dict[str, Backend] = {"plain": "torch", "fused": "auto"}


@dataclass(frozen=True)
class Row:
    """One kind of work at one batch size: median times, and plain over fused."""

    work: str
    batch: int
    plain_ms: float
    fused_ms: float
    ratio: float
    images_per_second: float


def bench(
    preset: Preset,
    device: torch.device,
    rounds: int,
    generation: bool,
    training: bool,
    plain_fp32: bool = False,
) -> Iterator[Row]:
    """Both sides run this package's networks, from the same random weights, on noise photos.

    Both use one precision: bfloat16 on a GPU that has it, and otherwise float32. With
    `plain_fp32`, the plain side always uses float32. On a GPU, the fused side replays CUDA graphs.
    """

    def timed(work: str, batch: int, runs: dict[str, Callable[[], object]]) -> Row:
        slow_work = work == "training step" and device.type == "cpu"
        times = time_in_turns(runs, rounds, warm_up=1 if slow_work else WARM_UP_STEPS + 2)
        plain, fused = times["plain"].median_ms, times["fused"].median_ms
        return Row(work, batch, plain, fused, plain / fused, 1000 * batch / fused)

    mixed = {"plain": not plain_fp32, "fused": True}
    with tempfile.TemporaryDirectory() as folder:
        split = _noise_photos(Path(folder))
        with seeded(0):
            model = new_model(split, preset)
        if generation:
            bf16 = device.type == "cuda" and has_fast_bf16(device)
            pipelines = {
                n: TextToImage(copy.deepcopy(model), n, device, bf16 and mixed[n], BACKENDS[n])
                for n in BACKENDS
            }
            pipelines["fused"].cuda_graph = True
            for images in (1, 16 if device.type == "cpu" else 1024):
                calls = {n: partial(p.generate, CAPTION, images, 0) for n, p in pipelines.items()}
                yield timed("generation", images, dict(calls))
        if training:
            tasks = {
                n: _task(copy.deepcopy(model), preset, split, device, n, mixed[n]) for n in BACKENDS
            }
            steps = {n: _stepper(task, BACKENDS[n]) for n, task in tasks.items()}
            with closing(tasks["plain"].load), closing(tasks["fused"].load), timed_convolutions():
                row = timed("training step", preset.gan.phases[-1].batch_size, steps)
            yield row


def _noise_photos(folder: Path) -> PreparedSplit:
    (source := folder / "photos").mkdir()
    noise = np.random.default_rng(0).integers(256, size=(PHOTOS, 64, 64, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(source / f"{number}.png")
        (source / f"{number}.txt").write_text(CAPTION)
    prepare(source, folder / "prepared", report=lambda line: None)
    return PreparedSplit(folder / "prepared", "train")


def _task(
    model: Model, preset: Preset, split: PreparedSplit, device: torch.device, side: str, mixed: bool
) -> GanTask:
    architecture = model.architecture
    backbone = load_backbone(architecture.backbone, device)
    model.image_projections = new_projections(backbone, model)
    model.networks().to(device)
    captured = side == "fused" and device.type == "cuda" and model.text_encoder.capturable
    data = TrainingData(split, model.vocabulary, architecture.max_words, 0, 0, fixed_width=captured)
    workers = default_workers(device) // len(BACKENDS)
    context = Context(model, backbone, data, device, Path(), None, captured, workers, mixed)
    return GanTask(context, replace(preset.gan, warm_up_steps=0), continued=True)


def _stepper(task: GanTask, backend: Backend) -> Callable[[], object]:
    numbers = count()
    return using_backend(backend)(lambda: task.step(Position(next(numbers))))
