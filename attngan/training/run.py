"""One whole run: DAMSM, then the GAN."""

import math
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from attngan.data.batches import TrainingData
from attngan.data.fingerprints import fingerprints
from attngan.data.prepared import PreparedSplit
from attngan.models import pretrained
from attngan.models.architecture import STAGE_SIZES, Architecture
from attngan.models.attn_generator import AttnGenerator
from attngan.models.augmentation import canvas_for
from attngan.models.backbones import BACKBONES, Dino, load_backbone
from attngan.models.discriminators import DISCRIMINATORS
from attngan.models.generator import GENERATORS
from attngan.models.model import Model, load_model
from attngan.models.text_encoder import TEXT_ENCODERS
from attngan.pose.detector import KeypointDetector
from attngan.pose.skeleton import Skeleton
from attngan.training import starting_point, upgrades
from attngan.training.context import Context
from attngan.training.damsm import DamsmTask
from attngan.training.gan import GanTask
from attngan.training.losses import LOSSES
from attngan.training.pose_library import build_pose_library
from attngan.training.presets import Preset, Term
from dgm_core.devices import has_fast_bf16, timed_convolutions
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of
from dgm_core.ops import Backend, Int16Linear, using_backend
from dgm_core.randomness import seeded
from dgm_core.training import MODEL_FILE, Budget, Run, claim_run, position_in, train
from dgm_core.training.distributed import joined, on_first, world_size
from dgm_core.training.prefetch import default_workers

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
    cuda_graph: bool = False,
    workers: int | None = None,
    started: float | None = None,
) -> Path:
    """Train on `dataset`, or resume the run in `out`. Returns the model file.

    `init` and `damsm` are model files, to go on from or to take only DAMSM from.
    `minutes` count from `started`, a `time.monotonic()` reading, or else from now.
    With `cuda_graph`, GAN steps are captured once and replayed.
    `workers` other processes load batches. By default only a GPU has any.
    """
    started = time.monotonic() if started is None else started
    budget = Budget.chosen(minutes, steps, preset.gan.steps)
    split = PreparedSplit(dataset, "train")
    with joined(device) as target, using_backend(backend):
        stored = on_first(lambda: upgrades.stored_settings(out))
        replaced = upgrades.began_from_another_bundled_model(stored, init or damsm, out)
        donor = _load_donor(init, damsm, out / MODEL_FILE if replaced else None)
        architecture = donor.architecture if donor and init else preset.architecture
        _check_kinds(architecture, preset)
        if cuda_graph:
            _check_capture((donor.architecture if donor else architecture).text_encoder, target)
        if architecture.stage_sizes != STAGE_SIZES:
            raise InputError(f"{init or 'the preset'} lacks a stage, and training needs all three")
        skeleton = split.skeleton if _takes_poses(architecture, preset) else None
        backbone_name = (donor.architecture if donor else architecture).backbone
        earlier = upgrades.is_earlier(stored)
        preset = upgrades.as_earlier_preset(preset, stored) if earlier else preset
        backbone = load_backbone(backbone_name, target)
        dino_size = _dino_size(preset, bool(skeleton), fine_tuning=bool(init) and not earlier)
        identity = _identity(split, skeleton, preset, backbone_name, bool(dino_size), init, damsm)
        if replaced:
            identity |= {name: stored[name] for name in upgrades.DONORS}
        with (
            claim_run(out, identity, seed, checkpoint_every, upgrades.upgraded_run) as run,
            seeded(run.seed, target),
            timed_convolutions(),
        ):
            model, needs_damsm = starting_point.first_model(
                donor, bool(damsm), split, preset, backbone, bool(skeleton), linking=not earlier
            )
            upgrades.restore_noise_table(model, out)
            model.networks().to(target)
            data = TrainingData(
                split,
                model.vocabulary,
                model.architecture.max_words,
                preset.fragment_share,
                run.seed,
                preset.validation_share,
                skeleton,
                fixed_width=cuda_graph,
            )
            model.discriminator = preset.gan.discriminator
            if model.trained_on is not None:
                photos = fingerprints(split)[data.usable]
                model.trained_on = torch.cat([model.trained_on, photos]).unique()
            dino = _load_dino(dino_size, target)
            workers = default_workers(target) if workers is None else workers
            context = Context(model, backbone, data, target, out, dino, cuda_graph, workers)
            deadline = started + budget.seconds - SECONDS_TO_EXIT
            _train(context, preset, run, budget, deadline, needs_damsm, init is not None)
    return out / MODEL_FILE


def _check_kinds(architecture: Architecture, preset: Preset) -> None:
    """A registry refuses a name that it lacks. That should come before anything is written."""
    GENERATORS[architecture.generator]
    TEXT_ENCODERS[architecture.text_encoder]
    DISCRIMINATORS[preset.gan.discriminator]
    for name in preset.gan.losses:
        LOSSES[name]


def _can_capture(device: torch.device) -> bool:
    return device.type == "cuda" and world_size() == 1


def _check_capture(text_encoder: str, device: torch.device) -> None:
    if not _can_capture(device):
        raise InputError("a CUDA graph needs one process on an NVIDIA GPU")
    if not TEXT_ENCODERS[text_encoder].capturable:
        raise InputError(f"a CUDA graph cannot hold the {text_encoder} text encoder")


def _takes_poses(architecture: Architecture, preset: Preset) -> bool:
    able = issubclass(GENERATORS[architecture.generator], AttnGenerator)
    return able and preset.pose.enabled and preset.gan.discriminator != "paper"


def _dino_size(preset: Preset, keypoints: bool, fine_tuning: bool) -> int:
    wanted = (keypoints or fine_tuning) and preset.gan.discriminator == "features"
    return preset.pose.dino_size if wanted else 0


def _load_dino(size: int, device: torch.device) -> Dino | None:
    dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    return Dino(size, dtype, Int16Linear).to(device) if size else None


def _identity(
    split: PreparedSplit,
    skeleton: Skeleton | None,
    preset: Preset,
    backbone: str,
    dino: bool,
    init: Path | None,
    damsm: Path | None,
) -> dict[str, Any]:
    """All that must be the same for a run to resume."""
    frozen = BACKBONES[backbone].repository, Dino.repository if dino else None
    return {
        upgrades.RECIPE_KEY: upgrades.RECIPE,
        "dataset": split.digest,
        "set of pixels": split.pixels_digest,
        "skeleton": skeleton and asdict(skeleton),
        "preset": asdict(preset),
        "initial model": sha256_of(init) if init else None,
        "DAMSM": sha256_of(damsm) if damsm else None,
        "backbone": [sha256_of(pretrained.weights_file(name)) for name in frozen if name],
    }


def _load_donor(init: Path | None, damsm: Path | None, stand_in: Path | None) -> Model | None:
    if init and damsm:
        raise InputError("give --init or --damsm, not both: an initial model has its own DAMSM")
    if not (path := init or damsm):
        return None
    donor = load_model(stand_in or path)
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
            damsm = starting_point.for_fine_tuning(damsm, len(context.data.split))
        seconds = deadline - time.monotonic()
        share = damsm.budget_share if seconds < math.inf else 1
        budget = Budget(min(damsm.steps, whole.steps), seconds * share)
        task = DamsmTask(context, damsm)
        with closing(task.load):
            train(task, budget, run)
    if skeleton := context.data.skeleton:
        continued = continued and context.model.generator.skeleton == skeleton
        _add_poses(context, skeleton, preset)
    gan = GanTask(context, preset.gan, continued, preset.pose.close_ups)
    seconds = deadline - time.monotonic() - earlier_seconds
    with closing(gan.load):
        reached = train(gan, Budget(whole.steps, seconds), run)
    if not reached.step:
        raise InputError("the minutes ran out before the first GAN step: give it more")


def _add_poses(context: Context, skeleton: Skeleton, preset: Preset) -> None:
    """Fit the model to the data's keypoints. A new pose input starts from the trained DAMSM."""
    model, device, gan = context.model, context.device, preset.gan
    if model.generator.skeleton != skeleton:
        starting_point.add_pose_input(model, skeleton, preset)
    trains_detector = gan.discriminator == "features" and gan.losses.get("keypoint", Term(0)).weight
    if trains_detector and model.keypoint_detector is None:
        size = canvas_for(gan.phases[-1].size, gan.phases[-1].view_size)
        channels = context.backbone.channels
        model.keypoint_detector = KeypointDetector(channels, len(skeleton.keypoints), size)
    model.pose_library = build_pose_library(context, preset.pose.typicality_weight)
    model.networks().to(device)
