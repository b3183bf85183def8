"""Training the text encoder and the image projections to match captions with photos."""

import math

import torch
from torch import Tensor

from attngan.training.context import Context
from attngan.training.losses import sentence_losses, word_losses
from attngan.training.presets import DamsmSettings
from attngan.training.views import resize
from dgm_core.training.checkpoint import Stateful

MAX_GRADIENT_NORM = 0.25
MAX_CACHED_IMAGES = 30_000


class DamsmTask:
    name = "damsm"

    def __init__(self, context: Context, settings: DamsmSettings) -> None:
        self.context, self.settings, self.device = context, settings, context.device
        self.text_encoder = context.model.text_encoder.train()
        self.text_encoder.dropout.p = settings.dropout
        self.optimizer = torch.optim.Adam(
            [*self.text_encoder.parameters(), *context.projections.parameters()], fused=True
        )
        self.use_cache = settings.cache_features and len(context.data.split) <= MAX_CACHED_IMAGES
        self.cache: dict[int, tuple[Tensor, Tensor]] = {}

    def parts(self) -> dict[str, Stateful]:
        return {
            "text_encoder": self.text_encoder,
            "image_projections": self.context.projections,
            "optimizer": self.optimizer,
        }

    def step(self, step: int, fraction: float) -> dict[str, Tensor]:
        batch = self.context.data.batch(step, self.settings.batch_size)
        labels = batch.labels.to(self.device, non_blocking=True)
        regions, pooled = self._features(batch.indices, step)
        image = self.context.projections(regions.float(), pooled.float())
        text = self.text_encoder(*batch.captions)
        word = word_losses(image, text, labels, self.context.backend).sum()
        sentence = sentence_losses(image, text, labels).sum()

        self.optimizer.zero_grad()
        torch.autograd.backward(word + sentence)
        torch.nn.utils.clip_grad_norm_(self.text_encoder.lstm.parameters(), MAX_GRADIENT_NORM)
        decay = 0.55 + 0.45 * math.cos(math.pi * fraction)
        self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * decay
        self.optimizer.step()
        return {"word": word.detach(), "sentence": sentence.detach()}

    def publish(self, step: int) -> None:
        """There is nothing to look at before the GAN trains."""

    def _features(self, indices: list[int], step: int) -> tuple[Tensor, Tensor]:
        if not self.use_cache:
            return self._run_backbone(indices, step)
        if new := [index for index in dict.fromkeys(indices) if index not in self.cache]:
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
