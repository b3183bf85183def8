"""The host's part of a GAN step: what the step will do, and the batch that it reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from attngan.data.batches import Crops
from attngan.data.prompts import Prompts, PromptWriter
from attngan.text.encoding import Tokens
from attngan.training.context import Context
from attngan.training.losses import Loss
from attngan.training.presets import GanSettings, Phase


class Plan(NamedTuple):
    """Steps with one plan run the same operators."""

    phase: Phase
    terms: tuple[str, ...]
    """Of the generator's loss."""
    moves: bool
    """Whether the generator trains."""


class StepInputs(NamedTuple):
    """All that differs between steps with one plan."""

    number: int
    crops: Crops
    labels: Tensor
    captions: Tokens
    mismatched: Tokens
    prompts: Prompts | None
    of_terms: dict[str, Any]
    """What each loss term loaded for itself."""
    rate_factor: Tensor = torch.ones(())

    def to(self, device: torch.device, tokens_too: bool) -> "StepInputs":
        """On `device`. Text encoders take tokens on the CPU, unless the step is captured."""

        def moved(leaf: Any) -> Any:
            return leaf.to(device, non_blocking=True) if isinstance(leaf, Tensor) else leaf

        inputs: StepInputs = tree_map(
            moved, self, is_leaf=lambda node: isinstance(node, Tokens) and not tokens_too
        )
        return inputs


class StepLoader:
    """Reads a step's inputs, on the CPU. They follow from the data's seed and the step alone."""

    def __init__(self, context: Context, settings: GanSettings, losses: Mapping[str, Loss]) -> None:
        self.data, self.losses = context.data, losses
        self.writer = PromptWriter(self.data, settings.recoloured_share, settings.class_name_share)

    def __call__(self, number: int, plan: Plan) -> StepInputs:
        batch = self.data.batch(number, plan.phase.batch_size)
        cut = self.data.posed_crops if self.data.skeleton else self.data.crops
        return StepInputs(
            number,
            cut(batch.indices, number),
            batch.labels,
            batch.captions,
            batch.mismatched,
            self.writer.prompts(batch, number) if self.data.skeleton else None,
            {name: self.losses[name].load(number) for name in plan.terms},
        )
