"""One GAN step: the discriminator's update, the generator's, and the generator's EMA."""

import sys
from dataclasses import replace

import torch
from torch import Tensor

from attngan.models.architecture import STAGE_SIZES
from attngan.models.discriminators import DISCRIMINATORS, DiscriminatorSetup
from attngan.training.context import Context
from attngan.training.losses import LOSSES, Step
from attngan.training.presets import GanSettings
from attngan.training.publishing import Publisher
from attngan.training.step_inputs import Plan, StepInputs, StepLoader
from dgm_core.capture import CapturedStep
from dgm_core.training import EMA, Learner, Position, Snapshot, SoapLearner, Stateful
from dgm_core.training.distributed import rank
from dgm_core.training.ema import batch_norms

LEARNERS = {"adam": Learner, "soap": SoapLearner}
WARM_UP_SHARE = 0.1
"""The most of a budget that goes to warming up a new discriminator."""


class GanTask:
    """The GAN's networks and step, for `dgm_core.training.train`."""

    name = "gan"

    def __init__(
        self, context: Context, settings: GanSettings, continued: bool, close_ups: bool = False
    ) -> None:
        """`continued`: the generator is already trained, so it starts at full size."""
        self.context, self.settings, self.device = context, settings, context.device
        self.continued, self.warming_up = continued, False
        self.phases = (replace(settings.phases[-1], start=0.0),) if continued else settings.phases
        context.model.text_encoder.requires_grad_(False).eval()
        context.projections.requires_grad_(False)
        self.generator = context.model.generator.train()
        frozen_norms = continued and settings.frozen_norms
        for norm in batch_norms(self.generator):
            norm.train(not frozen_norms)
        self.ema = EMA(self.generator, settings.average_half_life)
        setup = DiscriminatorSetup(
            settings.discriminator_width,
            context.model.architecture.code_size,
            context.backbone,
            context.dino,
            context.data.skeleton,
            close_ups,
        )
        self.discriminator = DISCRIMINATORS[settings.discriminator](setup)
        heads = self.discriminator.heads
        heads.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.losses = {
            name: LOSSES[name](context, self.discriminator)
            for name, term in settings.losses.items()
            if term.weight and LOSSES[name].applies(context, self.discriminator)
        }
        self.load = context.prefetcher(StepLoader(context, settings, self.losses))
        self.update = CapturedStep(self._update) if context.captured else self._update
        self.publisher = Publisher(context, settings.validation_images, not frozen_norms)
        self.generator_learner, self.discriminator_learner = (
            LEARNERS[settings.optimizer](network.parameters(), rate, settings.betas)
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
        plan, rate = self._plan(position), torch.tensor(self._rate_factor(position.fraction))
        self._announce(plan.moves, position.step)
        inputs = self.load(position.step, plan)._replace(rate_factor=rate)
        report = self.update(inputs.to(self.device, self.context.captured), plan)
        for name in plan.terms:
            self.losses[name].after_step(position.step)
        self.discriminator_learner.after_step()
        if plan.moves:
            self.generator_learner.after_step()
            self.ema.update(self.generator, position.step)
        return report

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

    def _plan(self, position: Position) -> Plan:
        phase = next(phase for phase in reversed(self.phases) if phase.start <= position.furthest)
        terms = tuple(
            name
            for name, term in self.settings.losses.items()
            if name in self.losses
            and (self.continued or position.step >= term.start)
            and (phase is self.phases[-1] or not term.last_phase_only)
        )
        warm = position.step >= self.settings.warm_up_steps or position.furthest >= WARM_UP_SHARE
        return Plan(phase, terms, moves=warm or not self.continued)

    def _update(self, inputs: StepInputs, plan: Plan) -> dict[str, Tensor]:
        """The device's part of a step. It reads nothing back, so it can be captured whole."""
        step, wrong = self._forward(inputs, plan)
        with self.context.autocast():
            loss = self.discriminator.loss(
                step.real, step.fake.detach(), step.text.sentence, wrong, step.matched
            )
        report = {"discriminator": self.discriminator_learner.descend(loss, inputs.rate_factor)}

        with self.discriminator_learner.frozen():
            terms = {
                name: self.losses[name](replace(step, loaded=loaded))
                for name, loaded in inputs.of_terms.items()
            }
        if plan.moves:
            weighted = [self.settings.losses[name].weight * term for name, term in terms.items()]
            self.generator_learner.descend(torch.stack(weighted).sum(), inputs.rate_factor)
        return report | {name: term.detach() for name, term in terms.items()}

    def _forward(self, inputs: StepInputs, plan: Plan) -> tuple[Step, Tensor]:
        """Draw the step's batch. Also returns the sentence codes of mismatched captions."""
        context, model, phase, prompts = (
            self.context,
            self.context.model,
            plan.phase,
            inputs.prompts,
        )
        text, wrong = model.text_encoder(*inputs.captions), model.text_encoder(*inputs.mismatched)
        noise, losses = context.noise(phase.batch_size), [self.losses[name] for name in plan.terms]
        for loss in losses:
            loss.adjust_noise(noise)
        skeleton = context.data.skeleton
        photos, pose = inputs.crops.posed(skeleton) if skeleton else (inputs.crops.images(), None)
        tokens = prompts.tokens if prompts else inputs.captions
        sizes = [size for size in STAGE_SIZES if size <= phase.size]
        keep_attention = any(loss.needs_attention for loss in losses)
        with torch.set_grad_enabled(plan.moves):
            read = self.generator.text_encoder(*tokens) if self.generator.text_encoder else text
            given = pose or model.choose_pose(tokens[0], noise)
            with context.autocast():
                output = self.generator(read, noise, given, sizes, keep_attention)
                real, fake = self.discriminator.observe(
                    photos, output.images, pose.keypoints if pose else None, phase.view_size
                )
        step = Step(inputs.number, photos, inputs.labels, text, output, real, fake, pose, prompts)
        return step, wrong.sentence

    def _rate_factor(self, fraction: float) -> float:
        start = self.settings.decay_from
        return 1 - 0.8 * (fraction - start) / (1 - start) if fraction > start else 1.0
