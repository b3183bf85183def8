"""The sizes that define a model. The defaults are the paper's, for CUB."""

from dataclasses import dataclass
from typing import Literal

from dgm_core.errors import InputError
from dgm_core.settings import Count, Size

LEVEL_INPUT_SIZES = (4, 8, 16, 32, 64, 128)
"""The generator doubles the resolution from each of these."""

STAGE_SIZES = (64, 128, 256)
"""The resolutions at which it draws an image."""


@dataclass(frozen=True)
class Architecture:
    """The kinds and sizes of a model's networks. A model file stores it."""

    embedding_size: Size = 300
    code_size: Size = 256
    """Of word, sentence, region and image codes."""
    max_words: Size = 18
    noise_size: Size = 100
    condition_size: Size = 100
    widths: tuple[Size, ...] = (512, 256, 128, 64, 32, 32, 32)
    """The generator's channels at 4, 8, ... 256 px."""
    residual_blocks: tuple[Count, ...] = (0, 0, 0, 0, 2, 2)
    """At 4, 8, ... 128 px."""
    attention_from: int = 64
    """Feature maps of this size and up attend to the words."""
    noise_until: int = 0
    """Feature maps up to this size also get a bias from the noise, for image-wide variation."""
    stage_sizes: tuple[int, ...] = STAGE_SIZES
    """The stages that draw. The authors' AttnDCGAN has only the last."""
    additive_stages: bool = False
    """Each stage draws a correction to the previous stage's image, not a new image."""
    backbone: Literal["inception_v3", "resnet18", "random"] = "inception_v3"
    """The frozen network under DAMSM's image encoder."""
    generator: str = "attngan"
    text_encoder: str = "lstm"
    """Also "pretrained". A plugin can register more text encoders, and more generators."""
    language_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """For the "pretrained" text encoder: a Hugging Face repository, or a folder."""

    def __post_init__(self) -> None:
        levels = len(LEVEL_INPUT_SIZES)
        if (len(self.widths), len(self.residual_blocks)) != (levels + 1, levels):
            raise InputError(f"a generator has {levels + 1} widths and {levels} residual_blocks")
        if self.code_size % 2:
            raise InputError("code_size must be even: the LSTM has two directions")

    @property
    def latent_size(self) -> int:
        """Of one image's noise: the generator's, then the condition's."""
        return self.noise_size + self.condition_size

    def width_at(self, size: int) -> int:
        """The generator's channels at `size` px."""
        return self.widths[(size // LEVEL_INPUT_SIZES[0]).bit_length() - 1]
