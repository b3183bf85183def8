"""Terms that put each part in its place, give it its colour, and tie it to its words."""

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.models.augmentation import resize
from attngan.models.discriminators import Discriminator
from attngan.pose.detector import place_loss
from attngan.pose.patches import in_image, part_patches, sample_at
from attngan.training.context import Context
from attngan.training.losses.base import FeatureLoss, PoseLoss, Step
from dgm_core.training import Learner, Stateful

DETECTOR_LEARNING_RATE = 1e-3
COLOUR_SAMPLES, COLOUR_TOLERANCE = 6, 0.06
"""Shading may move a part's mean colour this far, in each channel's range of 2, at no cost."""


class KeypointLoss(FeatureLoss, PoseLoss):
    """How far from the pose a detector finds the image's parts. It learns on the step's photos."""

    def __init__(self, context: Context, discriminator: Discriminator) -> None:
        super().__init__(context, discriminator)
        assert context.model.keypoint_detector is not None
        self.detector = context.model.keypoint_detector
        self.learner = Learner(self.detector.parameters(), DETECTOR_LEARNING_RATE)

    def parts(self) -> dict[str, Stateful]:
        return {"keypoint_detector": self.detector, "detector_optimizer": self.learner}

    def __call__(self, step: Step) -> Tensor:
        keypoints = step.real.keypoints
        assert keypoints is not None and step.real.features and step.fake.features
        with self.context.autocast():
            places, visible = self.detector(step.real.features.maps)
        inside = keypoints[..., 2] * in_image(keypoints[..., :2])
        self.learner.descend(
            place_loss(places, keypoints) + F.binary_cross_entropy_with_logits(visible, inside)
        )
        with self.context.autocast(), self.learner.frozen():
            places, _ = self.detector(step.fake.features.maps)
        return place_loss(places, keypoints)


class PartColourLoss(PoseLoss):
    """The L1 distance from each part's colour to the one asked for, or else to the photo's."""

    def __call__(self, step: Step) -> Tensor:
        skeleton = self.context.data.skeleton
        assert skeleton is not None and step.pose is not None and step.prompts is not None
        keypoints, parts = step.pose.keypoints, self.keypoint_parts
        jitter = torch.randn(*keypoints.shape[:2], COLOUR_SAMPLES, 2, device=keypoints.device)
        points, present = part_patches(keypoints, skeleton, jitter)
        drawn, real = (
            sample_at(resize(images, min(128, step.image.shape[-1])), points).mean(2)
            for images in (step.image, step.photos)
        )
        asked = step.prompts.colours[:, parts]
        error = ((drawn - torch.where(asked.isnan(), real, asked)).abs() - COLOUR_TOLERANCE).relu()
        weights = step.prompts.colour_weights[:, parts] * present
        return (weights * error.mean(2)).sum() / present.sum().clamp(min=1)


class AttentionLoss(PoseLoss):
    """At each named part, the cross-entropy from its phrase's words to the attention there."""

    needs_attention = True

    def __call__(self, step: Step) -> Tensor:
        skeleton = self.context.data.skeleton
        assert skeleton is not None and step.pose is not None and step.prompts is not None
        keypoints = step.pose.keypoints
        points, present = part_patches(keypoints, skeleton, keypoints.new_zeros(1, 1, 1, 2))
        wanted = step.prompts.part_words[:, self.keypoint_parts] * present[..., None]
        wanted = wanted / wanted.sum(2, keepdim=True).clamp(min=1)
        costs = [
            -(wanted * (sample_at(weights.float(), points)[:, :, 0] + 1e-4).log()).sum()
            for weights in step.output.attention.values()
        ]
        return sum(costs, keypoints.new_zeros(())) / (wanted.sum() * len(costs)).clamp(min=1)
