"""The generator's side of the game."""

from torch import Tensor

from attngan.training.losses.base import Loss, Step


class AdversarialLoss(Loss):
    """The sum over the discriminator's heads of its cost for the generator."""

    def __call__(self, step: Step) -> Tensor:
        with self.context.autocast():
            return self.discriminator.generator_loss(step.fake, step.text.sentence, step.matched)
