"""What each checkpoint of the GAN gives: the model file, a grid of samples and a score."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attngan.data.batches import Tokens
from attngan.evaluation.metrics import kernel_distance
from attngan.models.architecture import STAGE_SIZES
from attngan.models.generator import Generator
from attngan.models.model import save_model
from attngan.text.encoding import pad_captions
from attngan.training.context import Context
from dgm_core.pictures import image_grid, to_pictures
from dgm_core.training import MODEL_FILE, Snapshot, WeightAverage

CALIBRATION_BATCHES, BATCH_SIZE = 16, 16
SAMPLE_ROWS, SAMPLE_COLUMNS = 4, 6


class Publisher:
    def __init__(self, context: Context, validation_images: int) -> None:
        self.context, data = context, context.data
        random = np.random.default_rng(0)
        self.score_name = "validation_kid" if len(data.held_out) else "training_kid"
        pool = data.held_out if len(data.held_out) else data.usable
        photos = np.resize(random.permutation(pool), validation_images).tolist()
        self.photos = list(dict.fromkeys(photos))
        self.captions = [data.caption(index, random) for index in photos]

    @torch.no_grad()
    def publish(self, average: WeightAverage[Generator]) -> Snapshot:
        context = self.context
        batches = (context.data.batch(index, BATCH_SIZE) for index in range(CALIBRATION_BATCHES))
        generator = average.calibrated(context.generator_inputs(b.captions) for b in batches)
        model = replace(context.model, generator=generator)
        save_model(model, context.folder / MODEL_FILE, torch.float16)
        return Snapshot({self.score_name: self._kid(generator)}, self._grid(generator))

    def _draw(self, generator: Generator, captions: Tokens, posed: bool = False) -> Tensor:
        text, noise, condition = self.context.generator_inputs(captions)
        if posed:
            latents = self.context.model.latents(torch.cat([noise, condition], 1))
            noise, condition = latents.tensor_split([noise.shape[1]], 1)
        drawing = generator.forward(text, noise, condition, STAGE_SIZES[-1:])
        return drawing.images[STAGE_SIZES[-1]]

    def _grid(self, generator: Generator) -> Image.Image:
        """One caption a column."""
        captions, words = self.captions[:SAMPLE_COLUMNS], self.context.model.vocabulary.words
        rows = [
            self._draw(generator, pad_captions(captions), posed=True) for _ in range(SAMPLE_ROWS)
        ]
        titles = [" ".join(words[token] for token in caption) for caption in captions]
        return image_grid(to_pictures(torch.cat(rows)), titles)

    def _kid(self, generator: Generator) -> float:
        """On the run's own backbone, scaled so that the photos' features have unit mean square."""
        starts = range(0, len(self.captions), BATCH_SIZE)
        batches = (pad_captions(self.captions[start : start + BATCH_SIZE]) for start in starts)
        fake = torch.cat([self._features(self._draw(generator, batch)) for batch in batches])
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
