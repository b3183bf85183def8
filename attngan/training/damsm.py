"""Training the text encoder and the image projections to match captions with photos."""

import math

import torch
from torch import Tensor

from attngan.data.prompts import PromptWriter
from attngan.models.augmentation import resize
from attngan.training.context import Context
from attngan.training.losses.damsm import sentence_losses, word_losses
from attngan.training.presets import DamsmSettings
from dgm_core.training import Learner, Position, Snapshot, Stateful

MAX_GRADIENT_NORM = 0.25
MAX_CACHED_IMAGES = 30_000
CACHE_GROUP = 16
CLASS_NAME_SHARE = 0.1
"""With keypoints, the generator reads class names, so DAMSM learns them too."""


class DamsmTask:
    """DAMSM's networks and step, for `dgm_core.training.train`."""

    name = "damsm"

    def __init__(self, context: Context, settings: DamsmSettings) -> None:
        self.context, self.settings, self.device = context, settings, context.device
        self.text_encoder = context.model.text_encoder.train()
        self.text_encoder.dropout.p = settings.dropout
        networks = torch.nn.ModuleList([self.text_encoder, context.projections])
        self.learner = Learner(
            networks.parameters(), settings.learning_rate, max_gradient_norm=MAX_GRADIENT_NORM
        )
        self.use_cache = settings.cache_features and len(context.data.split) <= MAX_CACHED_IMAGES
        self.cache: dict[int, tuple[Tensor, Tensor]] = {}
        self.writer = PromptWriter(context.data, 0, CLASS_NAME_SHARE)

    def parts(self) -> dict[str, Stateful]:
        """What a checkpoint holds, by name."""
        return {
            "text_encoder": self.text_encoder,
            "image_projections": self.context.projections,
            "optimizer": self.learner,
        }

    def step(self, position: Position) -> dict[str, Tensor]:
        """One update. Returns the word and sentence losses."""
        batch = self.context.data.batch(position.step, self.settings.batch_size)
        labels = batch.labels.to(self.device, non_blocking=True)
        regions, pooled = self._features(batch.indices, position.step)
        image = self.context.projections(regions.float(), pooled.float())
        tokens = batch.captions
        if self.context.data.skeleton:
            tokens = self.writer.prompts(batch, position.step).tokens
        text = self.text_encoder(*tokens)
        word = word_losses(image, text, labels).sum()
        sentence = sentence_losses(image, text, labels).sum()
        self.learner.descend(word + sentence, 0.55 + 0.45 * math.cos(math.pi * position.fraction))
        return {"word": word.detach(), "sentence": sentence.detach()}

    def publish(self) -> Snapshot:
        """There is nothing to look at before the GAN trains."""
        return Snapshot()

    def _features(self, indices: list[int], step: int) -> tuple[Tensor, Tensor]:
        if not self.use_cache:
            return self._run_backbone(indices, step)
        # Fixed groups, so that a resumed run computes the very same features.
        for first in {index - index % CACHE_GROUP for index in indices if index not in self.cache}:
            new = list(range(first, min(first + CACHE_GROUP, len(self.context.data.split))))
            regions, pooled = self._run_backbone(new, None)
            self.cache.update(zip(new, zip(regions.half(), pooled, strict=True), strict=True))
        rows = [self.cache[index] for index in indices]
        return torch.stack([row[0] for row in rows]), torch.stack([row[1] for row in rows])

    @torch.no_grad()
    def _run_backbone(self, indices: list[int], step: int | None) -> tuple[Tensor, Tensor]:
        images = self.context.data.images(indices, step, self.device)
        with self.context.autocast():
            features = self.context.backbone(resize(images, self.settings.image_size))
        return features.regions, features.pooled
