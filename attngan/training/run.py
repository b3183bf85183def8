"""One whole run: DAMSM, then the GAN."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch

from attngan.data.batches import TrainingData
from attngan.data.prepared import PreparedSplit
from attngan.models.architecture import STAGE_SIZES
from attngan.models.augmentation import canvas_for
from attngan.models.backbones import Dino, load_backbone
from attngan.models.model import Model, load_model
from attngan.pose.detector import KeypointDetector
from attngan.training import upgrades
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.gan import GanTask, check_losses
from attngan.training.pose_library import build_pose_library
from attngan.training.presets import Preset, Term
from attngan.training.starting_point import (
    add_pose_input,
    add_prompt_words,
    for_fine_tuning,
    grow_vocabulary,
    new_model,
    new_projections,
    with_new_generator,
)
from dgm_core.devices import has_fast_bf16
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of
from dgm_core.ops import Backend, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import MODEL_FILE, Budget, Run, claim_run, position_in, train
from dgm_core.training.distributed import joined

SECONDS_TO_EXIT = 2


def train_attngan(
    dataset: Path,
    out: Path,
    preset: Preset,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    init: Path | None = None,
    damsm: Path | None = None,
    seed: int | None = None,
    checkpoint_every: int | None = None,
    device: str = "auto",
    backend: Backend = "auto",
    started: float | None = None,
) -> Path:
    """Train on `dataset`, or resume the run in `out`. Returns the model file.

    `init` and `damsm` are model files, to go on from or to take only DAMSM from.
    `minutes` count from `started`, a `time.monotonic()` reading, or else from now.
    """
    started = time.monotonic() if started is None else started
    budget = Budget.chosen(minutes, steps, preset.gan.steps)
    split = PreparedSplit(dataset, "train")
    donor = _load_donor(init, damsm)
    architecture = donor.architecture if donor else preset.architecture
    if (architecture if init else preset.architecture).stage_sizes != STAGE_SIZES:
        raise InputError(f"{init or 'the preset'} lacks a stage, and training needs all three")
    check_losses(preset.gan)
    uses_keypoints = preset.pose.enabled and preset.gan.discriminator == "features"
    skeleton = split.skeleton if uses_keypoints else None
    with joined(device) as target, using_backend(backend):
        if earlier := upgrades.is_earlier_run(out):
            preset = upgrades.as_earlier_preset(preset)
        upgrade = upgrades.upgraded_run if earlier else None
        settings = {
            "dataset": split.digest,
            "preset": asdict(preset),
            "initial model": sha256_of(init) if init else None,
            "DAMSM": sha256_of(damsm) if damsm else None,
        }
        backbone = load_backbone(architecture.backbone, target)
        with (
            claim_run(out, settings, seed, checkpoint_every, upgrade) as run,
            seeded(run.seed, target),
        ):
            model = donor or new_model(split, preset)
            if damsm:
                model = with_new_generator(model, preset)
            learnt_words = init is not None and grow_vocabulary(model, split, preset)
            needs_damsm = learnt_words or model.image_projections is None
            if model.image_projections is None:
                model.image_projections = new_projections(backbone, model)
            upgrades.restore_noise_table(model, out)
            if skeleton:
                add_prompt_words(model, split, preset)
            model.networks().to(target)
            data = TrainingData(
                split,
                model.vocabulary,
                architecture.max_words,
                preset.fragment_share,
                run.seed,
                preset.validation_share,
                skeleton,
            )
            context = Context(model, backbone, data, target, out)
            deadline = started + budget.seconds - SECONDS_TO_EXIT
            with _timed_convolutions():
                _train(context, preset, run, budget, deadline, needs_damsm, init is not None)
    return out / MODEL_FILE


@contextmanager
def _timed_convolutions() -> Iterator[None]:
    """Shapes repeat in training, so it pays cuDNN to time its algorithms."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _load_donor(init: Path | None, damsm: Path | None) -> Model | None:
    if init and damsm:
        raise InputError("give --init or --damsm, not both: an initial model has its own DAMSM")
    if not (path := init or damsm):
        return None
    donor = load_model(path)
    if damsm and donor.image_projections is None:
        raise InputError(f"{damsm} holds a text encoder, but not DAMSM's image encoder")
    return donor


def _train(
    context: Context,
    preset: Preset,
    run: Run,
    whole: Budget,
    deadline: float,
    needs_damsm: bool,
    continued: bool,
) -> None:
    """DAMSM if it is needed, then the GAN."""
    earlier_seconds = position_in(context.folder, DamsmTask.name).seconds
    # Once the GAN has begun it relies on DAMSM as it is, and its checkpoint holds a copy.
    if needs_damsm and not position_in(context.folder, GanTask.name).step:
        damsm = preset.damsm
        if continued:
            damsm = for_fine_tuning(damsm, len(context.data.split))
        seconds = deadline - time.monotonic()
        share = damsm.budget_share if seconds < math.inf else 1
        budget = Budget(min(damsm.steps, whole.steps), seconds * share)
        train(DamsmTask(context, damsm), budget, run)
    if context.data.skeleton:
        continued &= context.model.generator.skeleton == context.data.skeleton
        context = _with_poses(context, preset)
    gan = GanTask(context, preset.gan, continued)
    seconds = deadline - time.monotonic() - earlier_seconds
    if not train(gan, Budget(whole.steps, seconds), run).step:
        raise InputError("the minutes ran out before the first GAN step: give it more")


def _with_poses(context: Context, preset: Preset) -> Context:
    """Fit the model to the data's keypoints. A new pose input starts from the trained DAMSM."""
    model, skeleton, device = context.model, context.data.skeleton, context.device
    assert skeleton is not None
    if model.generator.skeleton != skeleton:
        add_pose_input(model, skeleton, preset)
    if model.keypoint_detector is None and preset.gan.losses.get("keypoint", Term(0)).weight:
        last = preset.gan.phases[-1]
        model.keypoint_detector = KeypointDetector(
            context.backbone.channels,
            len(skeleton.keypoints),
            canvas_for(last.size, last.view_size),
        )
    model.pose_library = build_pose_library(context.data, preset.pose.typicality_weight)
    model.networks().to(device)
    if not preset.pose.dino_size:
        return context
    dtype = torch.bfloat16 if context.mixed_precision and has_fast_bf16(device) else torch.float32
    return replace(context, dino=Dino(preset.pose.dino_size, dtype).to(device))
