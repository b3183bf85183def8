"""What each checkpoint of the GAN gives: the model file, a grid of samples and a score."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attngan.data.fingerprints import unseen
from attngan.evaluation.metrics import kernel_distance
from attngan.models.architecture import STAGE_SIZES
from attngan.models.generator import Generator
from attngan.models.model import Model, save_model
from attngan.models.text_encoder import TextCodes
from attngan.pose.pose import Pose
from attngan.text.encoding import Tokens, pad_captions
from attngan.training.context import Context
from dgm_core.io.pictures import image_grid, to_pictures
from dgm_core.training import EMA, MODEL_FILE, Snapshot

CALIBRATION_BATCHES, BATCH_SIZE = 16, 16
SAMPLE_ROWS, SAMPLE_COLUMNS = 4, 6


class Publisher:
    """Scores against `validation_images` photos, which are held out if any are.

    If it `calibrates`, it measures the EMA's batch-norm statistics afresh.
    """

    def __init__(self, context: Context, validation_images: int, calibrates: bool) -> None:
        self.context, self.calibrates, data = context, calibrates, context.data
        random = np.random.default_rng(0)
        held_out = data.held_out[unseen(data.split, context.model.trained_on)[data.held_out]]
        self.score_name = "validation_kid" if len(held_out) else "training_kid"
        pool = held_out if len(held_out) else data.usable
        photos = np.resize(random.permutation(pool), validation_images).tolist()
        self.photos = list(dict.fromkeys(photos))
        self.captions = [data.caption(index, random) for index in photos]

    @torch.no_grad()
    def publish(self, ema: EMA[Generator]) -> Snapshot:
        """Write the model file, with the generator's EMA."""
        context = self.context
        batches = (context.data.batch(index, BATCH_SIZE) for index in range(CALIBRATION_BATCHES))
        model = replace(context.model, generator=ema.network)
        if self.calibrates:
            ema.calibrated(self._inputs(model, batch.captions) for batch in batches)
        save_model(model, context.folder / MODEL_FILE, torch.float16)
        return Snapshot({self.score_name: self._kid(model)}, self._grid(model))

    def _inputs(self, model: Model, captions: Tokens) -> tuple[TextCodes, Tensor, Pose | None]:
        noise = self.context.noise(len(captions[0]))
        return model.prompt_encoder(*captions), noise, model.choose_pose(captions[0], noise)

    def _draw(self, model: Model, captions: Tokens) -> Tensor:
        text, noise, pose = self._inputs(model, captions)
        output = model.generator.forward(text, model.latents(noise), pose, STAGE_SIZES[-1:])
        return output.images[STAGE_SIZES[-1]]

    def _grid(self, model: Model) -> Image.Image:
        """One caption a column."""
        captions, words = self.captions[:SAMPLE_COLUMNS], self.context.model.vocabulary.words
        rows = [self._draw(model, pad_captions(captions)) for _ in range(SAMPLE_ROWS)]
        titles = [" ".join(words[token] for token in caption) for caption in captions]
        return image_grid(to_pictures(torch.cat(rows)), titles)

    def _kid(self, model: Model) -> float:
        """On the run's own backbone, scaled so that the photos' features have unit mean square."""
        starts = range(0, len(self.captions), BATCH_SIZE)
        batches = (pad_captions(self.captions[start : start + BATCH_SIZE]) for start in starts)
        fake = torch.cat([self._features(self._draw(model, batch)) for batch in batches])
        scale = self._real.square().mean().rsqrt()
        return kernel_distance(scale * fake, scale * self._real)

    @cached_property
    def _real(self) -> Tensor:
        context, starts = self.context, range(0, len(self.photos), BATCH_SIZE)
        batches = (self.photos[start : start + BATCH_SIZE] for start in starts)
        images = (context.data.images(indices, None, context.device) for indices in batches)
        return torch.cat([self._features(batch) for batch in images])

    def _features(self, images: Tensor) -> Tensor:
        pooled: Tensor = self.context.backbone(images).pooled
        return pooled
