"""Training the generator against its discriminators and the frozen DAMSM."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parametrize

from attngan.data.batches import Tokens
from attngan.models.architecture import STAGE_SIZES
from attngan.models.generator import Drawing
from attngan.models.model import save_model
from attngan.models.text_encoder import TextCodes
from attngan.pictures import image_grid, to_pictures
from attngan.training import losses
from attngan.training.adversary import Adversary, Sight
from attngan.training.context import Context
from attngan.training.presets import GanSettings, Phase
from attngan.training.views import resize
from dgm_core.training import WeightAverage
from dgm_core.training.checkpoint import Stateful

MODEL_FILE = "model.safetensors"
STAGE_WEIGHT = 10.0
CALIBRATION_BATCHES = 16
SAMPLE_ROWS, SAMPLE_COLUMNS = 4, 6


class GanTask:
    name = "gan"

    def __init__(self, context: Context, settings: GanSettings, continued: bool) -> None:
        """`continued`: the generator is already trained, so it starts at full size."""
        self.context, self.settings, self.device = context, settings, context.device
        self.phases = (replace(settings.phases[-1], start=0.0),) if continued else settings.phases
        self.warm_up_steps = settings.warm_up_steps if continued else 0
        boxed = all(entry.boxed for entry in context.data.split.entries)
        self.holds_backdrop = boxed and settings.backdrop_weight > 0
        model = context.model
        model.text_encoder.requires_grad_(False).eval()
        context.projections.requires_grad_(False)
        self.generator = model.generator.train()
        self.average = WeightAverage(self.generator, settings.average_half_life)
        self.adversary = Adversary(settings, context.backbone, model.architecture.code_size)
        self.adversary.heads.to(self.device)
        self.generator_optimizer, self.discriminator_optimizer = (
            torch.optim.Adam(network.parameters(), rate, settings.betas, fused=True)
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
            "generator_optimizer": self.generator_optimizer,
            "discriminator_optimizer": self.discriminator_optimizer,
        }

    def step(self, step: int, fraction: float) -> dict[str, Tensor]:
        context = self.context
        phase = next(phase for phase in reversed(self.phases) if phase.start <= fraction)
        batch = context.data.batch(step, phase.batch_size)
        photos = context.data.images(batch.indices, step, self.device)
        text, *noises = self._generator_inputs(batch.captions)
        if twins := self._twins(phase):
            for noise in noises:
                noise[-twins:] = noise[:twins]
        self._set_learning_rates(fraction)
        wrong = context.model.text_encoder(*batch.mismatched).sentence
        moves = step >= self.warm_up_steps
        with context.autocast():
            real = self.adversary.see_real(photos, phase)
            with torch.set_grad_enabled(moves):
                sizes = [size for size in STAGE_SIZES if size <= phase.size]
                drawing = self.generator(text, *noises, sizes)
                fake = self.adversary.see_fake(drawing.images, phase)

        report = {"discriminator": self._train_discriminator(real, fake.detach(), text, wrong)}
        if moves:
            labels = batch.labels.to(self.device, non_blocking=True)
            report |= self._train_generator(drawing, fake, text, labels, phase)
            self.average.update(self.generator, step)
        return report

    def publish(self, step: int) -> None:
        """Write the model with averaged weights, and a grid of one caption a column."""
        context = self.context
        torch.manual_seed(context.data.seed)
        batches = (context.data.batch(index, 16) for index in range(CALIBRATION_BATCHES))
        averaged = self.average.calibrated(self._generator_inputs(b.captions) for b in batches)
        model = replace(context.model, generator=averaged)
        save_model(model, context.folder / MODEL_FILE, torch.float16)

        captions = context.data.batch(0, SAMPLE_COLUMNS).captions
        pictures = []
        for _ in range(SAMPLE_ROWS):
            drawing = averaged(*self._generator_inputs(captions), STAGE_SIZES[-1:])
            pictures += to_pictures(drawing.images[STAGE_SIZES[-1]])
        titles = [
            " ".join(model.vocabulary.words[token] for token in row if token)
            for row in captions[0].tolist()
        ]
        (context.folder / "samples").mkdir(exist_ok=True)
        image_grid(pictures, titles).save(context.folder / "samples" / f"step-{step:07d}.jpg")

    def _twins(self, phase: Phase) -> int:
        """How many images at the batch's end share their noise with those at its start."""
        return phase.batch_size // 4 if self.holds_backdrop else 0

    def _set_learning_rates(self, fraction: float) -> None:
        start = self.settings.decay_from
        decayed = (fraction - start) / (1 - start) if fraction > start else 0.0
        for optimizer in (self.generator_optimizer, self.discriminator_optimizer):
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * (1 - 0.8 * decayed)

    def _generator_inputs(self, captions: Tokens) -> tuple[TextCodes, Tensor, Tensor]:
        architecture, count = self.generator.architecture, len(captions[0])
        return (
            self.context.model.text_encoder(*captions),
            torch.randn(count, architecture.noise_size, device=self.device),
            torch.randn(count, architecture.condition_size, device=self.device),
        )

    def _train_discriminator(
        self, real: Sight, fake: Sight, text: TextCodes, wrong: Tensor
    ) -> Tensor:
        adversary = self.adversary
        adversary.heads.requires_grad_(True)
        with self.context.autocast(), parametrize.cached():
            on_real = adversary.judge(real, text.sentence, wrong)
            on_fake = adversary.judge(fake, text.sentence)
        terms = [
            losses.discriminator_loss(*pair, hinge=adversary.on_features)
            for pair in zip(on_real, on_fake, strict=True)
        ]
        loss = torch.stack(terms).sum()
        _descend(self.discriminator_optimizer, loss)
        return loss.detach()

    def _train_generator(
        self, drawing: Drawing, fake: Sight, text: TextCodes, labels: Tensor, phase: Phase
    ) -> dict[str, Tensor]:
        adversary, final = self.adversary, drawing.images[phase.size]
        adversary.heads.requires_grad_(False)
        with self.context.autocast():
            on_fake = adversary.judge(fake, text.sentence)
            features = self.context.backbone(final) if fake.features is None else fake.features
        image = self.context.projections(features.regions.float(), features.pooled.float())
        terms = [losses.generator_loss(logits, adversary.on_features) for logits in on_fake]
        adversarial = torch.stack(terms).sum()
        damsm = losses.word_losses(image, text, labels, self.context.backend)
        damsm = damsm + losses.sentence_losses(image, text, labels)
        kl = losses.kl_loss(drawing.mean, drawing.log_variance)
        loss = adversarial + self.settings.damsm_weight * damsm.sum() + kl
        if adversary.on_features:  # earlier stages have no head, so they follow the last one
            for size, stage in drawing.images.items():
                if size < phase.size:
                    loss = loss + STAGE_WEIGHT * F.mse_loss(stage, resize(final.detach(), size))
        report = {"generator": adversarial, "damsm": damsm.sum(), "kl": kl}
        if twins := self._twins(phase):
            report["backdrop"] = losses.backdrop_loss(final[:twins], final[-twins:])
            loss = loss + self.settings.backdrop_weight * report["backdrop"]
        _descend(self.generator_optimizer, loss)
        return {name: value.detach() for name, value in report.items()}


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
