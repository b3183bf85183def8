"""Training the text encoder and the image projections to match captions with photos."""

import math

import torch
from torch import Tensor

from attngan.data.batches import Crops
from attngan.data.prompts import PromptWriter
from attngan.models.augmentation import resize
from attngan.text.encoding import Tokens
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
        self.load = context.prefetcher(self._load)

    def parts(self) -> dict[str, Stateful]:
        """What a checkpoint holds, by name."""
        return {
            "text_encoder": self.text_encoder,
            "image_projections": self.context.projections,
            "optimizer": self.learner,
        }

    def step(self, position: Position) -> dict[str, Tensor]:
        """One update. Returns the word and sentence losses."""
        indices, labels, tokens, crops = self.load(position.step, self.settings.batch_size)
        labels = labels.to(self.device, non_blocking=True)
        regions, pooled = self._run_backbone(crops) if crops else self._cached_features(indices)
        image = self.context.projections(regions.float(), pooled.float())
        text = self.text_encoder(*tokens)
        word = word_losses(image, text, labels).sum()
        sentence = sentence_losses(image, text, labels).sum()
        self.learner.descend(word + sentence, 0.55 + 0.45 * math.cos(math.pi * position.fraction))
        return {"word": word.detach(), "sentence": sentence.detach()}

    def publish(self) -> Snapshot:
        """There is nothing to look at before the GAN trains."""
        return Snapshot()

    def _load(self, step: int, size: int) -> tuple[list[int], Tensor, Tokens, Crops | None]:
        data = self.context.data
        batch = data.batch(step, size)
        tokens = self.writer.prompts(batch, step).tokens if data.skeleton else batch.captions
        crops = None if self.use_cache else data.crops(batch.indices, step)
        return batch.indices, batch.labels, tokens, crops

    def _cached_features(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        # Fixed groups, so that a resumed run computes the very same features.
        for first in {index - index % CACHE_GROUP for index in indices if index not in self.cache}:
            new = list(range(first, min(first + CACHE_GROUP, len(self.context.data.split))))
            regions, pooled = self._run_backbone(self.context.data.crops(new, None))
            self.cache.update(zip(new, zip(regions.half(), pooled, strict=True), strict=True))
        rows = [self.cache[index] for index in indices]
        return torch.stack([row[0] for row in rows]), torch.stack([row[1] for row in rows])

    @torch.no_grad()
    def _run_backbone(self, crops: Crops) -> tuple[Tensor, Tensor]:
        images = crops.to(self.device).images()
        with self.context.autocast():
            features = self.context.backbone(resize(images, self.settings.image_size))
        return features.regions, features.pooled
