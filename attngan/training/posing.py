"""A run's last stage: choosing the noise from which the generator draws one whole subject."""

import copy
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from attngan.models.architecture import STAGE_SIZES
from attngan.models.blocks import fold_blocks
from attngan.models.generator import Generator
from attngan.models.poses import Poses
from attngan.training.context import Context
from attngan.training.presets import PoseSettings
from attngan.training.views import resize
from dgm_core.progress import track
from dgm_core.randomness import seeded
from dgm_core.training import Position
from dgm_core.training.checkpoint import checkpoint_path, load_checkpoint, save_checkpoint
from dgm_core.training.distributed import on_first

MIN_POSES = 256
"""With fewer, seeds would often repeat one another."""
MAX_PHOTOS, NEIGHBOURS = 4096, 5
VIEW_SIZE, GRID = 128, 8
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 128
RIDGE = 1 / 8


class PoseStage:
    """The model keeps the poses that it has, its own or inherited, until new ones are chosen."""

    def __init__(self, context: Context, settings: PoseSettings, seed: int) -> None:
        self.context, self.settings, self.seed = context, settings, seed
        self.wanted = context.data.split.boxed and self._kept(settings.candidates) >= MIN_POSES
        self.checkpoint = checkpoint_path(context.folder, "poses")
        self.chosen_at = load_checkpoint(self.checkpoint, {"poses": self}).step

    def state_dict(self) -> Mapping[str, Any]:
        assert self.context.model.poses is not None
        return self.context.model.poses.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.context.model.poses = Poses(state["table"]).to(self.context.device)

    def renew(self, generator: Generator, position: Position, deadline: float) -> bool:
        """Tries at most one candidate for each GAN step. Returns whether the poses changed."""
        count = min(self.settings.candidates, position.step)
        if not self.wanted or position.step == self.chosen_at or self._kept(count) < MIN_POSES:
            return False

        def choose_and_save() -> bool:
            with seeded(self.seed, self.context.device, "poses"):
                noise, scores = self._try(generator, count, deadline)
            if (kept := self._kept(len(scores))) < MIN_POSES:
                return False
            self.load_state_dict({"table": noise[scores.topk(kept).indices]})
            save_checkpoint(self.checkpoint, {"poses": self}, position)
            return True

        return on_first(choose_and_save)

    def _kept(self, candidates: int) -> int:
        return int(self.settings.kept_share * candidates)

    @torch.no_grad()
    def _try(self, generator: Generator, count: int, deadline: float) -> tuple[Tensor, Tensor]:
        """Candidates' noise, and how like some photo's each one's layout is."""
        context, data = self.context, self.context.data
        size = CPU_BATCH_SIZE if context.device.type == "cpu" else GPU_BATCH_SIZE
        steps, maps = range(-(-count // size)), []
        for step in steps[: MAX_PHOTOS // size]:
            if time.monotonic() > deadline:
                return torch.empty(0), torch.empty(0)
            maps.append(self._see(self._uncropped(data.batch(step, size).indices))[0])
        mean = torch.cat(maps).mean(0)
        photos = _layouts(torch.cat(maps) - mean)
        fold_blocks(generator := copy.deepcopy(generator))
        found = []
        for step in track(steps, "poses", len(steps)):
            text, noise, condition = context.generator_inputs(data.batch(step, size).captions)
            with context.autocast():
                drawing = generator.forward(text, noise, condition, STAGE_SIZES[-1:])
            regions, pooled = self._see(drawing.images[STAGE_SIZES[-1]])
            likeness = (_layouts(regions - mean) @ photos.T).topk(NEIGHBOURS).values.mean(1)
            found.append((torch.cat([noise, condition], 1), likeness, pooled))
            if time.monotonic() > deadline:
                break
        noises, scores, appearances = map(torch.cat, zip(*found, strict=True))
        return noises, scores - self.settings.variety * explained_by(appearances, scores)

    def _uncropped(self, indices: list[int]) -> Tensor:
        """Each photo's largest central square. Training's crops often cut off a beak or a tail."""
        photos = (Image.fromarray(self.context.data.split.pixels(index)) for index in indices)
        squares = np.array([ImageOps.fit(photo, (VIEW_SIZE, VIEW_SIZE)) for photo in photos])
        return torch.from_numpy(squares).to(self.context.device).permute(0, 3, 1, 2) / 127.5 - 1

    def _see(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """A grid of unit feature vectors [B, C, regions], and the pooled features."""
        with self.context.autocast():
            features = self.context.backbone(resize(images, VIEW_SIZE))
        grid = F.adaptive_avg_pool2d(features.maps[-2].float(), GRID)
        return F.normalize(grid.flatten(2)), features.pooled.float()


def _layouts(regions: Tensor) -> Tensor:
    """What is where, less what the whole image shares."""
    return F.normalize((regions - regions.mean(2, keepdim=True)).flatten(1))


def explained_by(features: Tensor, scores: Tensor) -> Tensor:
    """The part of `scores`, less their mean, that ridge regression predicts from `features`."""
    features = (features - features.mean(0)) / (features.std(0) + 1e-6)
    gram = features.T @ features
    gram.diagonal().add_(RIDGE * len(features))
    weights: Tensor = torch.linalg.solve(gram, features.T @ (scores - scores.mean()))
    return features @ weights
