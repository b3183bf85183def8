"""A term that makes a class's name draw that class."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.models.discriminators import Discriminator, Observation
from attngan.pose.pose import subject_mask
from attngan.training.context import Context
from attngan.training.losses.base import FeatureLoss, PoseLoss, Step
from dgm_core.training import Stateful
from dgm_core.training.distributed import gather

TEMPERATURE, LEAST_PHOTOS = 0.1, 3


class Prototypes(nn.Module):
    """Each class's mean feature, over the photos so far."""

    sums: Tensor
    counts: Tensor

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(classes, size))
        self.register_buffer("counts", torch.zeros(classes))

    def add(self, features: Tensor, labels: Tensor) -> None:
        """Take in photos' `features` [N, size], of the classes `labels` [N]."""
        self.sums.index_add_(0, labels, features)
        self.counts.index_add_(0, labels, torch.ones_like(labels, dtype=self.counts.dtype))

    def forward(self, features: Tensor) -> Tensor:
        """[N, classes]: cosines about the mean of all photos. Unseen classes get 0."""
        centre = self.sums.sum(0) / self.counts.sum().clamp(min=1)
        offsets = self.sums - self.counts[:, None] * centre
        return F.normalize(features - centre) @ F.normalize(offsets).T


class ClassLoss(FeatureLoss, PoseLoss):
    """Where the prompt names a class, the cross-entropy of a nearest-mean classifier.

    It is AC-GAN's term (Odena et al., 2017), on the subject's mean features, from DINO if the
    run has it.
    """

    def __init__(self, context: Context, discriminator: Discriminator) -> None:
        super().__init__(context, discriminator)
        size = sum((context.dino or context.backbone).channels[-2:])
        self.prototypes = Prototypes(int(context.data.labels.max()) + 1, size).to(context.device)

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return super().applies(context, discriminator) and np.ptp(context.data.split.labels) > 0

    def parts(self) -> dict[str, Stateful]:
        return {"class_prototypes": self.prototypes}

    def __call__(self, step: Step) -> Tensor:
        assert step.prompts is not None
        self.prototypes.add(gather(self._features(step.real)), gather(step.labels))
        cosines = self.prototypes(self._features(step.fake))
        costs = F.cross_entropy(cosines / TEMPERATURE, step.labels, reduction="none")
        known = self.prototypes.counts[step.labels] >= LEAST_PHOTOS
        return (costs * (step.prompts.names_class & known)).mean()

    def _features(self, seen: Observation) -> Tensor:
        features = seen.dino_features or seen.features
        assert features is not None and seen.keypoints is not None
        means = []
        for maps in features.maps[-2:]:
            mask = subject_mask(seen.keypoints, maps.shape[-1]) + 1e-4
            means.append(F.normalize((maps.float() * mask).sum((2, 3))))
        return torch.cat(means, 1)
