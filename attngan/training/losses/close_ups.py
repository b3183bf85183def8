"""DINO's terms again, on a close-up of one part. In the whole image a head is a few patches."""

from dataclasses import replace

from torch import Tensor

from attngan.models.discriminators import Discriminator, ProjectedDiscriminator
from attngan.training.context import Context
from attngan.training.losses.base import Loss, Step
from attngan.training.losses.moments import DinoMomentLoss
from attngan.training.losses.paired import PairedDinoLoss


class _OnCloseUps(Loss):
    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return isinstance(discriminator, ProjectedDiscriminator) and discriminator.close_ups

    def __call__(self, step: Step) -> Tensor:
        assert step.real.close_up and step.fake.close_up
        return super().__call__(replace(step, real=step.real.close_up, fake=step.fake.close_up))


class PairedCloseUpLoss(_OnCloseUps, PairedDinoLoss):
    """The cosine distance to the photo's own close-up."""


class CloseUpMomentLoss(_OnCloseUps, DinoMomentLoss):
    """The Fréchet distance between the close-ups of photos and of images."""

    part_name = "close_up_moments"
