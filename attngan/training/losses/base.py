"""What a loss term is, and what it may read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from attngan.data.prompts import Prompts
from attngan.models.discriminators import Discriminator, Observation, ProjectedDiscriminator
from attngan.models.generator import GeneratorOutput
from attngan.models.text_encoder import TextCodes
from attngan.pose.pose import Pose
from attngan.training.context import Context
from dgm_core.training import Stateful


@dataclass(frozen=True)
class Step:
    """One training step's batch of B rows, and what the networks made of it."""

    number: int
    """A captured step keeps the number at which it was captured: see `Loss.after_step`."""
    photos: Tensor
    """[B, 3, S, S] in [-1, 1]."""
    labels: Tensor
    """[B]: the photos' classes."""
    text: TextCodes
    """DAMSM's codes of the photos' captions."""
    output: GeneratorOutput
    real: Observation
    fake: Observation
    pose: Pose | None = None
    """The photos', which the generator was given. None without keypoints."""
    prompts: Prompts | None = None
    """What the generator read in place of the captions. None without keypoints."""
    loaded: Any = None
    """What this term's `load` returned, on the device."""

    @property
    def image(self) -> Tensor:
        """[B, 3, size, size]: the largest stage drawn."""
        return self.output.images[max(self.output.images)]

    @property
    def matched(self) -> int:
        """How many rows, from the first, were drawn to match their photo. Others are recoloured."""
        return len(self.photos) - (self.prompts.recoloured if self.prompts else 0)


class Loss:
    """One term of the generator's loss. Calling it with a `Step` gives a scalar."""

    needs_attention = False
    """Whether it reads `step.output.attention`."""

    def __init__(self, context: Context, discriminator: Discriminator) -> None:
        self.context, self.discriminator = context, discriminator

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        """Whether this run has what the term needs. If not, the term is left out."""
        return True

    def __call__(self, step: Step) -> Tensor:
        raise NotImplementedError

    def load(self, number: int) -> Any:
        """Any tensors of its own for step `number`, on the CPU. It may run on another thread."""
        return None

    def after_step(self, number: int) -> None:
        """Work that only some steps do, and that a captured step therefore cannot hold."""

    def adjust_noise(self, noise: Tensor) -> None:
        """May change the batch's `noise` [B, latent_size] before the generator reads it."""

    def parts(self) -> dict[str, Stateful]:
        """Any state of its own, for checkpoints."""
        return {}


class PoseLoss(Loss):
    """A term that needs photos with keypoints."""

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return context.data.skeleton is not None

    @cached_property
    def keypoint_parts(self) -> Tensor:
        """[K]: each keypoint's part. On the device, since indexing by a list waits for a GPU."""
        assert self.context.data.skeleton is not None
        return torch.tensor(self.context.data.skeleton.part_indices, device=self.context.device)


class FeatureLoss(Loss):
    """A term that reads the backbone's features, which only a projected discriminator makes."""

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        projected = isinstance(discriminator, ProjectedDiscriminator)
        return projected and super().applies(context, discriminator)
