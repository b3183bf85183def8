"""The discriminator's heads, and what each of them is shown."""

from typing import NamedTuple

from torch import Tensor, nn

from attngan.models.architecture import STAGE_SIZES
from attngan.models.backbones import Backbone, Features
from attngan.models.discriminators import Logits, PaperHead, feature_head_inputs, feature_heads
from attngan.training.presets import GanSettings, Phase
from attngan.training.views import augmented_view, resize
from dgm_core.ops import Backend


class Sight(NamedTuple):
    inputs: list[Tensor]
    """One for each head."""
    features: Features | None
    """The backbone's, where the heads needed them. DAMSM then shares them."""

    def detach(self) -> "Sight":
        return Sight([tensor.detach() for tensor in self.inputs], None)


class Adversary:
    def __init__(
        self, settings: GanSettings, backbone: Backbone, code_size: int, backend: Backend
    ) -> None:
        self.backbone = backbone
        self.on_features = settings.discriminator == "features"
        width = settings.discriminator_width
        self.heads = nn.ModuleList(
            feature_heads(backbone.channels, width, code_size)
            if self.on_features
            else [PaperHead(size, width, code_size, backend) for size in STAGE_SIZES]
        )

    def see_fake(self, stages: dict[int, Tensor], phase: Phase) -> Sight:
        if not self.on_features:
            return Sight([stages[size] for size in STAGE_SIZES], None)
        view = augmented_view(stages[phase.size], phase.view_size)
        features = self.backbone(view)
        return Sight(feature_head_inputs(view, features.maps), features)

    def see_real(self, photos: Tensor, phase: Phase) -> Sight:
        sizes = (phase.size,) if self.on_features else STAGE_SIZES
        return self.see_fake({size: resize(photos, size) for size in sizes}, phase)

    def judge(self, sight: Sight, sentence: Tensor, wrong: Tensor | None = None) -> list[Logits]:
        return [
            head(inputs, sentence, wrong)
            for head, inputs in zip(self.heads, sight.inputs, strict=True)
        ]
