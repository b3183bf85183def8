"""Terms that compare an image with the photo whose pose it was given."""

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.models.discriminators import Discriminator, Observation
from attngan.pose.pose import background_means, subject_mask
from attngan.training.context import Context
from attngan.training.losses.base import FeatureLoss, PoseLoss, Step


class BackgroundLoss(PoseLoss):
    """The L1 distance between the background's colours, on a 4×4 grid, and those of the pose."""

    def __call__(self, step: Step) -> Tensor:
        assert step.pose is not None
        drawn = background_means(step.image, step.pose.keypoints)
        return F.l1_loss(drawn, step.pose.background[:, :3])


class PairedLoss(FeatureLoss, PoseLoss):
    """1 − cos(image's features, photo's features) on the subject, over three backbone maps."""

    def maps(self, seen: Observation) -> list[Tensor]:
        """The feature maps [B, C, H, W] that it compares."""
        assert seen.features is not None
        return seen.features.maps[-3:]

    def __call__(self, step: Step) -> Tensor:
        assert step.real.keypoints is not None
        rows, costs = step.matched, []
        for drawn, wanted in zip(self.maps(step.fake), self.maps(step.real), strict=True):
            mask = subject_mask(step.real.keypoints[:rows], drawn.shape[-1])[:, 0] + 1e-4
            # Sliced with channels last, so that the gradient has the backbone's layout.
            first, second = (maps.permute(0, 2, 3, 1)[:rows].float() for maps in (drawn, wanted))
            distance = 1 - F.cosine_similarity(first, second, 3, eps=1e-3)
            costs.append((mask * distance).sum() / mask.sum())
        return torch.stack(costs).mean()


class PairedDinoLoss(PairedLoss):
    """The same on DINO's tokens."""

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return context.dino is not None and super().applies(context, discriminator)

    def maps(self, seen: Observation) -> list[Tensor]:
        assert seen.dino_features is not None
        return seen.dino_features.maps
