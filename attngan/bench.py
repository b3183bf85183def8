"""Timing generation and a training step, on the fused kernels and on plain torch."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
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
from dgm_core.devices import has_fast_bf16
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import Position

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
    preset: Preset, device: torch.device, rounds: int, generation: bool, training: bool
) -> Iterator[Row]:
    """Both sides run this package's networks, from the same random weights, on noise photos.

    Both use one precision: bfloat16 on a GPU that has it, and otherwise float32.
    """

    def timed(work: str, batch: int, runs: dict[str, Callable[[], object]]) -> Row:
        slow_work = work == "training step" and device.type == "cpu"
        times = time_in_turns(runs, rounds, warm_up=1 if slow_work else 3)
        plain, fused = times["plain"].median_ms, times["fused"].median_ms
        return Row(work, batch, plain, fused, plain / fused, 1000 * batch / fused)

    with tempfile.TemporaryDirectory() as folder:
        split = _noise_photos(Path(folder))
        with seeded(0):
            model = new_model(split, preset)
        if generation:
            bf16 = device.type == "cuda" and has_fast_bf16(device)
            pipelines = {
                n: TextToImage(copy.deepcopy(model), n, device, bf16, BACKENDS[n]) for n in BACKENDS
            }
            for count in (1, 16 if device.type == "cpu" else 256):
                calls = {n: partial(p.generate, CAPTION, count, 0) for n, p in pipelines.items()}
                yield timed("generation", count, dict(calls))
        if training:
            steps = {
                n: _step(copy.deepcopy(model), preset, split, device, BACKENDS[n]) for n in BACKENDS
            }
            yield timed("training step", preset.gan.phases[-1].batch_size, steps)


def _noise_photos(folder: Path) -> PreparedSplit:
    (source := folder / "photos").mkdir()
    noise = np.random.default_rng(0).integers(256, size=(PHOTOS, 64, 64, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(source / f"{number}.png")
        (source / f"{number}.txt").write_text(CAPTION)
    prepare(source, folder / "prepared", report=lambda line: None)
    return PreparedSplit(folder / "prepared", "train")


def _step(
    model: Model, preset: Preset, split: PreparedSplit, device: torch.device, backend: Backend
) -> Callable[[], object]:
    backbone = load_backbone(model.architecture.backbone, device)
    model.image_projections = new_projections(backbone, model)
    model.networks().to(device)
    data = TrainingData(split, model.vocabulary, model.architecture.max_words, 0.0, seed=0)
    context = Context(model, backbone, data, device, Path())
    task = GanTask(context, replace(preset.gan, warm_up_steps=0), continued=True)
    return using_backend(backend)(partial(task.step, Position()))
