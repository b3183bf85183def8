"""Terms that need no photo."""

import torch
from torch import Tensor
from torch.nn import functional as F

from attngan.models.augmentation import resize
from attngan.models.discriminators import Discriminator, PaperDiscriminator
from attngan.training.context import Context
from attngan.training.losses.base import Loss, Step


class KlLoss(Loss):
    """KL(N(mean, variance) ‖ N(0, I)) of the conditioning augmentation, per dimension."""

    def __call__(self, step: Step) -> Tensor:
        mean, log_variance = step.output.mean, step.output.log_variance
        if mean is None or log_variance is None:
            return step.image.new_zeros(())
        return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2


class StageLoss(Loss):
    """Σ ‖stage − last stage‖² over the earlier stages, for when they have no discriminator."""

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return not isinstance(discriminator, PaperDiscriminator)

    def __call__(self, step: Step) -> Tensor:
        final = step.image.detach()
        earlier = [image for image in step.output.images.values() if image is not step.image]
        costs = (F.mse_loss(image, resize(final, image.shape[-1])) for image in earlier)
        return sum(costs, final.new_zeros(()))


class EdgeLoss(Loss):
    """How much the outer three rings of pixels differ. Heads on crops miss a line drawn there."""

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return not isinstance(discriminator, PaperDiscriminator)

    def __call__(self, step: Step) -> Tensor:
        pixels = step.image.permute(0, 2, 3, 1)  # the strips' gradients are then channels-last
        sides = (side.transpose(1, 2) for side in (pixels[:, :, :3], pixels[:, :, -3:]))
        return torch.stack([*sides, pixels[:, :3], pixels[:, -3:]]).diff(dim=2).square().mean()


class BackdropLoss(Loss):
    """How much the outer eighth differs between images with one noise and different captions.

    Without it or a background input, a colour word tints the whole picture.
    """

    @classmethod
    def applies(cls, context: Context, discriminator: Discriminator) -> bool:
        return context.data.split.boxed and context.model.generator.skeleton is None

    def adjust_noise(self, noise: Tensor) -> None:
        if pairs := len(noise) // 4:
            noise[-pairs:] = noise[:pairs]

    def __call__(self, step: Step) -> Tensor:
        images = step.image
        if not (pairs := len(images) // 4):
            return images.new_zeros(())
        difference = F.avg_pool2d(images[:pairs] - images[-pairs:], images.shape[-1] // 16).abs()
        inner = difference[..., 2:-2, 2:-2]
        return (difference.sum() - inner.sum()) / (difference.numel() - inner.numel())
