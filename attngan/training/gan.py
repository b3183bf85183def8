"""Training the generator against its discriminators and the frozen DAMSM."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parametrize

from attngan.models.architecture import STAGE_SIZES
from attngan.models.generator import Drawing
from attngan.models.text_encoder import TextCodes
from attngan.training import losses
from attngan.training.adversary import Adversary, Sight
from attngan.training.context import Context
from attngan.training.moments import MomentMatching
from attngan.training.presets import GanSettings, Phase
from attngan.training.publishing import Publisher
from attngan.training.views import resize
from dgm_core.training import Learner, Position, Snapshot, Stateful, WeightAverage

STAGE_WEIGHT, EDGE_WEIGHT = 10.0, 40.0


class GanTask:
    name = "gan"

    def __init__(self, context: Context, settings: GanSettings, continued: bool) -> None:
        """`continued`: the generator is already trained, so it starts at full size."""
        self.context, self.settings, self.device = context, settings, context.device
        self.phases = (replace(settings.phases[-1], start=0.0),) if continued else settings.phases
        self.warm_up_steps = settings.warm_up_steps if continued else 0
        self.moment_start = 0 if continued else settings.moment_start
        self.holds_backdrop = context.data.split.boxed and settings.backdrop_weight > 0
        model = context.model
        model.text_encoder.requires_grad_(False).eval()
        context.projections.requires_grad_(False)
        self.generator = model.generator.train()
        self.average = WeightAverage(self.generator, settings.average_half_life)
        self.adversary = Adversary(
            settings, context.backbone, model.architecture.code_size, context.backend
        )
        self.adversary.heads.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.matches_moments = self.adversary.on_features and settings.moment_weight > 0
        channels = context.backbone.channels if self.matches_moments else ()
        self.moments = MomentMatching(channels).to(self.device)
        self.publisher = Publisher(context, settings.validation_images)
        self.generator_learner, self.discriminator_learner = (
            Learner(network.parameters(), rate, settings.betas)
            for network, rate in (
                (self.generator, settings.generator_learning_rate),
                (self.adversary.heads, settings.discriminator_learning_rate),
            )
        )

    def parts(self) -> dict[str, Stateful]:
        return {
            "text_encoder": self.context.model.text_encoder,
            "image_projections": self.context.projections,
            "generator": self.generator,
            "average": self.average,
            "discriminator": self.adversary.heads,
            "moments": self.moments,
            "generator_optimizer": self.generator_learner,
            "discriminator_optimizer": self.discriminator_learner,
        }

    def step(self, position: Position) -> dict[str, Tensor]:
        context, step = self.context, position.step
        phase = next(phase for phase in reversed(self.phases) if phase.start <= position.furthest)
        batch = context.data.batch(step, phase.batch_size)
        photos = context.data.images(batch.indices, step, self.device)
        text, *noises = context.generator_inputs(batch.captions)
        if twins := self._twins(phase):
            for noise in noises:
                noise[-twins:] = noise[:twins]
        rate = self._rate_factor(position.fraction)
        wrong = context.model.text_encoder(*batch.mismatched).sentence
        moves = step >= self.warm_up_steps
        with context.autocast():
            real = self.adversary.see_real(photos, phase)
            with torch.set_grad_enabled(moves):
                sizes = [size for size in STAGE_SIZES if size <= phase.size]
                drawing = self.generator(text, *noises, sizes)
                fake = self.adversary.see_fake(drawing.images, phase)

        loss = self._discriminator_loss(real, fake.detach(), text, wrong)
        report = {"discriminator": self.discriminator_learner.descend(loss, rate)}
        if self.matches_moments and phase is self.phases[-1] and step >= self.moment_start:
            assert real.features and fake.features
            report["moments"] = self.moments(real.features.maps, fake.features.maps, step)
        if moves:
            labels = batch.labels.to(self.device, non_blocking=True)
            loss, terms = self._generator_loss(drawing, fake, text, labels, phase)
            loss = loss + self.settings.moment_weight * report.get("moments", 0)
            self.generator_learner.descend(loss, rate)
            report |= terms
            self.average.update(self.generator, step)
        return {name: value.detach() for name, value in report.items()}

    def publish(self) -> Snapshot:
        return self.publisher.publish(self.average)

    def _twins(self, phase: Phase) -> int:
        """How many images at the batch's end share their noise with those at its start."""
        return phase.batch_size // 4 if self.holds_backdrop else 0

    def _rate_factor(self, fraction: float) -> float:
        start = self.settings.decay_from
        return 1 - 0.8 * (fraction - start) / (1 - start) if fraction > start else 1.0

    def _discriminator_loss(
        self, real: Sight, fake: Sight, text: TextCodes, wrong: Tensor
    ) -> Tensor:
        adversary = self.adversary
        with self.context.autocast(), parametrize.cached():
            on_real = adversary.judge(real, text.sentence, wrong)
            on_fake = adversary.judge(fake, text.sentence)
        terms = [
            losses.discriminator_loss(*pair, hinge=adversary.on_features)
            for pair in zip(on_real, on_fake, strict=True)
        ]
        return torch.stack(terms).sum()

    def _generator_loss(
        self, drawing: Drawing, fake: Sight, text: TextCodes, labels: Tensor, phase: Phase
    ) -> tuple[Tensor, dict[str, Tensor]]:
        adversary, final = self.adversary, drawing.images[phase.size]
        with self.context.autocast(), self.discriminator_learner.frozen():
            on_fake = adversary.judge(fake, text.sentence)
            features = self.context.backbone(final) if fake.features is None else fake.features
        image = self.context.projections(features.regions.float(), features.pooled.float())
        terms = [losses.generator_loss(logits, adversary.on_features) for logits in on_fake]
        adversarial = torch.stack(terms).sum()
        damsm = losses.word_losses(image, text, labels, self.context.backend)
        damsm = damsm + losses.sentence_losses(image, text, labels)
        kl = losses.kl_loss(drawing.mean, drawing.log_variance)
        loss = adversarial + self.settings.damsm_weight * damsm.sum() + kl
        if adversary.on_features:
            if phase is self.phases[-1]:
                loss = loss + EDGE_WEIGHT * losses.edge_loss(final)
            for size, stage in drawing.images.items():
                if size < phase.size:  # earlier stages have no head, so they follow the last one
                    loss = loss + STAGE_WEIGHT * F.mse_loss(stage, resize(final.detach(), size))
        report = {"generator": adversarial, "damsm": damsm.sum(), "kl": kl}
        if twins := self._twins(phase):
            report["backdrop"] = losses.backdrop_loss(final[:twins], final[-twins:])
            loss = loss + self.settings.backdrop_weight * report["backdrop"]
        return loss, report
