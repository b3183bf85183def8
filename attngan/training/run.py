"""One whole run: DAMSM, then the GAN."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch

from attngan.data.batches import TrainingData
from attngan.data.prepared import PreparedSplit
from attngan.models.architecture import STAGE_SIZES
from attngan.models.backbones import load_backbone
from attngan.models.model import Model, load_model
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.gan import GanTask
from attngan.training.posing import PoseStage
from attngan.training.presets import Preset
from attngan.training.starting_point import (
    for_fine_tuning,
    grow_vocabulary,
    new_model,
    new_projections,
    with_new_generator,
)
from dgm_core.errors import InputError
from dgm_core.files import sha256_of
from dgm_core.ops import Backend
from dgm_core.randomness import seeded
from dgm_core.training import MODEL_FILE, Budget, Run, claim_run, position_in, train
from dgm_core.training.distributed import joined

SECONDS_TO_EXIT = 2
REPUBLISHING_SHARE = 0.25
"""Of the poses' time: writing the model again, with them."""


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
    donor = _load_donor(init, damsm, backend)
    architecture = donor.architecture if donor else preset.architecture
    if (architecture if init else preset.architecture).stage_sizes != STAGE_SIZES:
        raise InputError(f"{init or 'the preset'} lacks a stage, and training needs all three")
    settings = {
        "dataset": split.digest,
        "preset": asdict(preset),
        "initial model": sha256_of(init) if init else None,
        "DAMSM": sha256_of(damsm) if damsm else None,
    }
    with joined(device) as target:
        backbone = load_backbone(architecture.backbone, target, backend)
        with claim_run(out, settings, seed, checkpoint_every) as run, seeded(run.seed, target):
            model = donor or new_model(split, preset, backend)
            if damsm:
                model = with_new_generator(model, preset, backend)
            learnt_words = init is not None and grow_vocabulary(model, split, preset)
            needs_damsm = learnt_words or model.image_projections is None
            if model.image_projections is None:
                model.image_projections = new_projections(backbone, model)
            model.networks().to(target)
            data = TrainingData(
                split,
                model.vocabulary,
                architecture.max_words,
                preset.fragment_share,
                run.seed,
                preset.validation_share,
            )
            context = Context(model, backbone, data, target, backend, out)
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


def _load_donor(init: Path | None, damsm: Path | None, backend: Backend) -> Model | None:
    if init and damsm:
        raise InputError("give --init or --damsm, not both: an initial model has its own DAMSM")
    if not (path := init or damsm):
        return None
    donor = load_model(path, backend)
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
    gan, poses = GanTask(context, preset.gan, continued), PoseStage(context, preset.poses, run.seed)
    timed_poses = poses.wanted and whole.seconds < math.inf
    reserve = preset.poses.budget_share * whole.seconds if timed_poses else 0
    seconds = deadline - time.monotonic() - earlier_seconds - reserve
    position = train(gan, Budget(whole.steps, seconds), run)
    if not position.step:
        raise InputError("the minutes ran out before the first GAN step: give it more")
    stop = min(deadline, time.monotonic() + reserve) if timed_poses else math.inf
    if poses.renew(gan.average.network, position, stop - REPUBLISHING_SHARE * reserve):
        train(gan, Budget(position.step), run)  # with no step left, it only publishes
