"""Teaching the generator's text encoder from text alone, which costs far less than an image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.data.prompts import Prompts, PromptWriter
from attngan.models.discriminators import Discriminator
from attngan.models.text_encoder import TextCodes
from attngan.text.encoding import Tokens
from attngan.training.context import Context
from attngan.training.losses.base import PoseLoss, Step
from dgm_core.training import Learner, Stateful

ROWS, RECOLOURED_SHARE, PROBE_LEARNING_RATE = 64, 0.8, 5e-3
REWORDING_WEIGHT = 12.0
FIRST_STEP = 2**30
"""Its batches are those of steps that no run reaches."""


class ReadingLoss(PoseLoss):
    """The error of linear probes on the word codes of extra prompts, for which nothing is drawn.

    From each word's code they predict its phrase's parts and colour. From a class's name they
    predict DAMSM's code for a caption of that class. A reworded prompt must also get the codes
    of its original, so that the generator draws the same from both.
    """

    def __init__(self, context: Context, discriminator: Discriminator) -> None:
        super().__init__(context, discriminator)
        assert context.data.skeleton is not None
        size, parts = context.model.architecture.code_size, len(context.data.skeleton.parts)
        outputs = {"parts": parts, "colour": 3, "caption": size}
        self.probes = nn.ModuleDict({name: nn.Linear(size, n) for name, n in outputs.items()})
        self.learner = Learner(self.probes.to(context.device).parameters(), PROBE_LEARNING_RATE)
        self.writer = PromptWriter(context.data, RECOLOURED_SHARE, class_name_share=1)

    def parts(self) -> dict[str, Stateful]:
        return {"probes": self.probes, "probe_optimizer": self.learner}

    def load(self, number: int) -> tuple[Prompts, Tokens]:
        """The prompts, and the captions of the rows that are not recoloured."""
        batch = self.context.data.batch(FIRST_STEP + number, ROWS)
        prompts = self.writer.prompts(batch, FIRST_STEP + number)
        return prompts, Tokens(*(rows[: ROWS - prompts.recoloured] for rows in batch.captions))

    def __call__(self, step: Step) -> Tensor:
        context, (prompts, named) = self.context, step.loaded
        captions = context.model.text_encoder(*named).sentence
        text = context.model.prompt_encoder(*prompts.tokens)
        self.learner.descend(
            self._error(text._replace(words=text.words.detach()), prompts, captions)
        )
        original = context.model.prompt_encoder(*prompts.originals)
        with self.learner.frozen():
            error = self._error(text, prompts, captions)
        return error + REWORDING_WEIGHT * _disagreement(text, original, prompts)

    def _error(self, text: TextCodes, prompts: Prompts, captions: Tensor) -> Tensor:
        places = torch.arange(text.words.shape[1], device=text.words.device)
        present, parts = places < text.lengths[:, None], prompts.part_words.mT
        part_errors = F.binary_cross_entropy_with_logits(
            self.probes["parts"](text.words), parts, reduction="none"
        )
        asked = parts * ~prompts.colours[:, None, :, 0].isnan()
        colours = asked @ prompts.colours.nan_to_num() / asked.sum(2, keepdim=True).clamp(min=1)
        colour_errors = (self.probes["colour"](text.words) - colours).abs()
        means = (text.words.sum(1) / text.lengths[:, None])[: len(captions)]
        likeness = F.cosine_similarity(self.probes["caption"](means), captions - captions.mean(0))
        return (
            3 * _mean_where(part_errors, present)
            + _mean_where(colour_errors, asked.sum(2) > 0)
            + (1 - likeness.mean()) / 2
        )


def _disagreement(text: TextCodes, original: TextCodes, prompts: Prompts) -> Tensor:
    """The squared distance between the codes of the same words, and of the whole sentences.

    Both sides get the gradient, since an encoder that chases a detached copy of itself drifts.
    It is not scaled by the codes' size, which they would then inflate.
    """
    same = original.words.take_along_dim(prompts.origins.clamp(min=0)[..., None], 1)
    weights = prompts.part_words.amax(1) + 0.1 * (prompts.origins >= 0)
    words = _mean_where((text.words - same).square(), weights)
    return words + 0.2 * F.mse_loss(text.sentence, original.sentence)


def _mean_where(errors: Tensor, counted: Tensor) -> Tensor:
    return (errors.mean(2) * counted).sum() / counted.sum().clamp(min=1)
