"""One whole run: DAMSM, then the GAN."""

import math
import time
from dataclasses import asdict
from pathlib import Path

import torch

from attngan.data.batches import TrainingData
from attngan.data.prepared import INDEX_FILE, PreparedSplit
from attngan.models.architecture import STAGE_SIZES
from attngan.models.backbones import load_backbone
from attngan.models.model import load_model
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.folder import claim_run_folder
from attngan.training.gan import MODEL_FILE, GanTask
from attngan.training.presets import Preset
from attngan.training.starting_point import (
    for_fine_tuning,
    grow_vocabulary,
    new_model,
    new_projections,
)
from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.files import sha256_of
from dgm_core.ops import Backend
from dgm_core.training import Budget, position_in, train

SECONDS_TO_EXIT = 2


def train_attngan(
    dataset: Path,
    out: Path,
    preset: Preset,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    init: Path | None = None,
    seed: int | None = None,
    checkpoint_every: int | None = None,
    device: str = "auto",
    backend: Backend = "auto",
    started: float | None = None,
) -> Path:
    """Train on `dataset`, or resume the run in `out`. Returns the model file.

    `minutes` count from `started`, a `time.monotonic()` reading, or else from now.
    """
    started = time.monotonic() if started is None else started
    if minutes is not None and steps is not None:
        raise InputError("give a budget in minutes or in steps, not both")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"the minutes must be a positive number, not {minutes}")
    target = resolve_device(device)
    split = PreparedSplit(dataset, "train")
    initial = load_model(init, backend) if init else None
    architecture = initial.architecture if initial else preset.architecture
    if architecture.stage_sizes != STAGE_SIZES:
        raise InputError(f"{init} draws only its last stage, and training needs all three")
    backbone = load_backbone(architecture.backbone, target, backend)
    settings = {
        "dataset": sha256_of(dataset / INDEX_FILE),
        "preset": asdict(preset),
        "initial model": sha256_of(init) if init else None,
    }
    with claim_run_folder(out, settings, seed) as seed:
        torch.manual_seed(seed)
        model = initial or new_model(split, preset, backend)
        learnt_words = initial is not None and grow_vocabulary(model, split, preset)
        needs_damsm = learnt_words or model.image_projections is None
        if model.image_projections is None:
            model.image_projections = new_projections(backbone, model)
        model.networks().to(target)
        data = TrainingData(
            split, model.vocabulary, architecture.max_words, preset.fragment_share, seed
        )
        context = Context(model, backbone, data, target, backend, out)

        def seconds_left(already_trained: float) -> float:
            """Of the budget, less what this process has spent and what earlier ones trained for."""
            total = math.inf if minutes is None else 60 * minutes
            return total - (time.monotonic() - started) - already_trained - SECONDS_TO_EXIT

        gan_steps = steps or (math.inf if minutes else preset.gan.steps)
        damsm_seconds = position_in(out, DamsmTask.name).seconds
        # Once the GAN has begun it relies on DAMSM as it is, and its checkpoint holds a copy.
        if needs_damsm and not position_in(out, GanTask.name).step:
            damsm = preset.damsm if initial is None else for_fine_tuning(preset.damsm, len(split))
            budget = Budget(min(damsm.steps, gan_steps), seconds_left(0) * damsm.budget_share)
            train(DamsmTask(context, damsm), budget, out)
        gan = GanTask(context, preset.gan, continued=initial is not None)
        if not train(
            gan, Budget(gan_steps, seconds_left(damsm_seconds)), out, checkpoint_every
        ).step:
            raise InputError(f"{minutes} minutes ran out before the first GAN step: give it more")
    return out / MODEL_FILE
