"""One whole run: DAMSM, then the GAN."""

import math
import time
from dataclasses import asdict
from pathlib import Path

import torch

from attngan.data.batches import TrainingData
from attngan.data.prepared import INDEX_FILE, PreparedSplit
from attngan.models.architecture import STAGE_SIZES
from attngan.models.backbones import Backbone, load_backbone
from attngan.models.generator import Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.model import Model, load_model
from attngan.models.text_encoder import TextEncoder
from attngan.text.tokenizer import tokenize
from attngan.text.vocabulary import Vocabulary
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.folder import claim_run_folder
from attngan.training.gan import MODEL_FILE, GanTask
from attngan.training.presets import Preset
from dgm_core.devices import resolve_device
from dgm_core.errors import InputError
from dgm_core.files import sha256_of
from dgm_core.ops import Backend
from dgm_core.training import Budget, checkpoint_path, train

SECONDS_TO_FINISH = 10
"""Kept out of a time budget, for the last step, the checkpoint and the model file."""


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
) -> Path:
    """Train on `dataset`, or resume the run in `out`. Returns the model file."""
    started = time.monotonic()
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
        model = initial or _new_model(split, preset, backend)
        needs_damsm = model.image_projections is None
        if needs_damsm:
            model.image_projections = _new_projections(backbone, model)
        model.networks().to(target)
        data = TrainingData(
            split, model.vocabulary, architecture.max_words, preset.fragment_share, seed
        )
        context = Context(model, backbone, data, target, out)

        seconds = math.inf
        if minutes is not None:
            seconds = 60 * minutes - (time.monotonic() - started) - SECONDS_TO_FINISH
        gan_steps = steps or (math.inf if minutes else preset.gan.steps)
        damsm_seconds = 0.0
        if needs_damsm:
            budget = Budget(min(preset.damsm.steps, gan_steps), seconds * preset.damsm.budget_share)
            if checkpoint_path(out, GanTask.name).exists():  # the GAN relies on DAMSM as it is
                budget = Budget(steps=0)
            damsm_seconds = train(DamsmTask(context, preset.damsm), budget, out).seconds
        gan = GanTask(context, preset.gan, continued=initial is not None)
        train(gan, Budget(gan_steps, seconds - damsm_seconds), out, checkpoint_every)
    return out / MODEL_FILE


def _new_model(split: PreparedSplit, preset: Preset, backend: Backend) -> Model:
    captions = (tokenize(text) for entry in split.entries for text in entry.captions)
    vocabulary = Vocabulary.count(captions, preset.min_word_count)
    generator = Generator(preset.architecture, backend)
    generator.initialise()
    text_encoder = TextEncoder(preset.architecture, len(vocabulary))
    return Model(preset.architecture, vocabulary, text_encoder, generator)


def _new_projections(backbone: Backbone, model: Model) -> ImageProjections:
    regions, pooled = backbone.channels[-2:]
    return ImageProjections(regions, pooled, model.architecture.code_size)
