"""One GAN step: the discriminator's update, the generator's, and the generator's EMA."""

import sys
from dataclasses import replace

import torch
from torch import Tensor

from attngan.data.prompts import PromptWriter
from attngan.models.architecture import STAGE_SIZES
from attngan.models.discriminators import DISCRIMINATORS, DiscriminatorSetup
from attngan.training.context import Context
from attngan.training.losses import LOSSES, Loss, Step
from attngan.training.presets import GanSettings, Phase
from attngan.training.publishing import Publisher
from dgm_core.training import EMA, Learner, Position, Snapshot, Stateful
from dgm_core.training.distributed import rank

WARM_UP_SHARE = 0.1
"""The most of a budget that goes to warming up a new discriminator."""


class GanTask:
    """The GAN's networks and step, for `dgm_core.training.train`."""

    name = "gan"

    def __init__(self, context: Context, settings: GanSettings, continued: bool) -> None:
        """`continued`: the generator is already trained, so it starts at full size."""
        self.context, self.settings, self.device = context, settings, context.device
        self.continued, self.warming_up = continued, False
        self.phases = (replace(settings.phases[-1], start=0.0),) if continued else settings.phases
        context.model.text_encoder.requires_grad_(False).eval()
        context.projections.requires_grad_(False)
        self.generator = context.model.generator.train()
        self.ema = EMA(self.generator, settings.average_half_life)
        setup = DiscriminatorSetup(
            settings.discriminator_width,
            context.model.architecture.code_size,
            context.backbone,
            context.dino,
            context.data.skeleton,
        )
        self.discriminator = DISCRIMINATORS[settings.discriminator](setup)
        heads = self.discriminator.heads
        heads.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.losses = {
            name: LOSSES[name](context, self.discriminator)
            for name, term in settings.losses.items()
            if term.weight and LOSSES[name].applies(context, self.discriminator)
        }
        self.writer = PromptWriter(
            context.data, settings.recoloured_share, settings.class_name_share
        )
        self.publisher = Publisher(context, settings.validation_images)
        self.generator_learner, self.discriminator_learner = (
            Learner(network.parameters(), rate, settings.betas)
            for network, rate in (
                (self.generator, settings.generator_learning_rate),
                (heads, settings.discriminator_learning_rate),
            )
        )

    def parts(self) -> dict[str, Stateful]:
        """What a checkpoint holds, by name."""
        return {
            "text_encoder": self.context.model.text_encoder,
            "image_projections": self.context.projections,
            "generator": self.generator,
            "average": self.ema,
            "discriminator": self.discriminator.heads,
            "generator_optimizer": self.generator_learner,
            "discriminator_optimizer": self.discriminator_learner,
            **{name: part for loss in self.losses.values() for name, part in loss.parts().items()},
        }

    def step(self, position: Position) -> dict[str, Tensor]:
        """One update of each side. Returns the discriminator's loss and each unweighted term."""
        phase = next(phase for phase in reversed(self.phases) if phase.start <= position.furthest)
        losses = self._active_losses(position.step, phase)
        warm = position.step >= self.settings.warm_up_steps or position.furthest >= WARM_UP_SHARE
        moves = warm or not self.continued
        self._announce(moves, position.step)
        step, wrong = self._forward(position.step, phase, list(losses.values()), moves)
        rate = self._rate_factor(position.fraction)

        with self.context.autocast():
            loss = self.discriminator.loss(
                step.real, step.fake.detach(), step.text.sentence, wrong, step.matched
            )
        report = {"discriminator": self.discriminator_learner.descend(loss, rate)}

        with self.discriminator_learner.frozen():
            terms = {name: loss(step) for name, loss in losses.items()}
        if moves:
            weighted = [self.settings.losses[name].weight * term for name, term in terms.items()]
            self.generator_learner.descend(torch.stack(weighted).sum(), rate)
            self.ema.update(self.generator, position.step)
        return report | {name: term.detach() for name, term in terms.items()}

    def publish(self) -> Snapshot:
        """Write the model file. Returns its score and a grid of samples."""
        return self.publisher.publish(self.ema)

    def _announce(self, moves: bool, step: int) -> None:
        if moves == self.warming_up and rank() == 0:
            waiting = (
                f"The new discriminator trains alone for {self.settings.warm_up_steps} steps, "
                f"or for {WARM_UP_SHARE:.0%} of the budget if that is less"
            )
            print(f"The generator trains from step {step}" if moves else waiting, file=sys.stderr)
        self.warming_up = not moves

    def _active_losses(self, step: int, phase: Phase) -> dict[str, Loss]:
        terms = self.settings.losses
        return {
            name: loss
            for name, loss in self.losses.items()
            if (self.continued or step >= terms[name].start)
            and (phase is self.phases[-1] or not terms[name].last_phase_only)
        }

    def _forward(
        self, number: int, phase: Phase, losses: list[Loss], moves: bool
    ) -> tuple[Step, Tensor]:
        """Draw the step's batch. Also returns the sentence codes of mismatched captions."""
        context, model, data = self.context, self.context.model, self.context.data
        batch = data.batch(number, phase.batch_size)
        text, wrong = model.text_encoder(*batch.captions), model.text_encoder(*batch.mismatched)
        noise = context.noise(phase.batch_size)
        for loss in losses:
            loss.adjust_noise(noise)
        if data.skeleton:
            photos, pose = data.posed_images(batch.indices, number, self.device)
            prompts = self.writer.prompts(batch, number, self.device)
        else:
            photos, pose, prompts = data.images(batch.indices, number, self.device), None, None
        tokens = prompts.tokens if prompts else batch.captions
        sizes = [size for size in STAGE_SIZES if size <= phase.size]
        keep_attention = any(loss.needs_attention for loss in losses)
        with torch.set_grad_enabled(moves):
            read = self.generator.text_encoder(*tokens) if self.generator.text_encoder else text
            given = pose or model.choose_pose(tokens[0], noise)
            with context.autocast():
                output = self.generator(read, noise, given, sizes, keep_attention)
                real, fake = self.discriminator.observe(
                    photos, output.images, pose.keypoints if pose else None, phase.view_size
                )
        labels = batch.labels.to(self.device, non_blocking=True)
        return Step(number, photos, labels, text, output, real, fake, pose, prompts), wrong.sentence

    def _rate_factor(self, fraction: float) -> float:
        start = self.settings.decay_from
        return 1 - 0.8 * (fraction - start) / (1 - start) if fraction > start else 1.0
