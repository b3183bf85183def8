"""The terms of the generator's loss. A preset's `gan.losses` weighs them by these names."""

from attngan.registry import Registry
from attngan.training.losses.adversarial import AdversarialLoss
from attngan.training.losses.base import Loss, Step
from attngan.training.losses.classes import ClassLoss
from attngan.training.losses.close_ups import CloseUpMomentLoss, PairedCloseUpLoss
from attngan.training.losses.damsm import DamsmLoss
from attngan.training.losses.moments import DinoMomentLoss, MomentLoss
from attngan.training.losses.paired import BackgroundLoss, PairedDinoLoss, PairedLoss
from attngan.training.losses.parts import AttentionLoss, KeypointLoss, PartColourLoss
from attngan.training.losses.reading import ReadingLoss
from attngan.training.losses.regularisers import BackdropLoss, EdgeLoss, KlLoss, StageLoss

LOSSES = Registry[Loss]("loss term")
LOSSES |= {
    "adversarial": AdversarialLoss,
    "damsm": DamsmLoss,
    "kl": KlLoss,
    "stage": StageLoss,
    "edge": EdgeLoss,
    "backdrop": BackdropLoss,
    "moment": MomentLoss,
    "dino_moment": DinoMomentLoss,
    "background": BackgroundLoss,
    "paired": PairedLoss,
    "paired_dino": PairedDinoLoss,
    "paired_close_up": PairedCloseUpLoss,
    "close_up_moment": CloseUpMomentLoss,
    "keypoint": KeypointLoss,
    "part_colour": PartColourLoss,
    "attention": AttentionLoss,
    "class": ClassLoss,
    "reading": ReadingLoss,
}

__all__ = ["LOSSES", "Loss", "Step"]
