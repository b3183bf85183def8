"""The sizes that define a model. The defaults are the paper's, for CUB."""

from dataclasses import dataclass

LEVEL_INPUT_SIZES = (4, 8, 16, 32, 64, 128)
"""The generator doubles the resolution from each of these."""

STAGE_SIZES = (64, 128, 256)
"""The resolutions at which it draws an image."""


@dataclass(frozen=True)
class Architecture:
    embedding_size: int = 300
    code_size: int = 256
    """Of word, sentence, region and image codes."""
    max_words: int = 18
    noise_size: int = 100
    condition_size: int = 100
    widths: tuple[int, ...] = (512, 256, 128, 64, 32, 32, 32)
    """The generator's channels at 4, 8, ... 256 px."""
    residual_blocks: tuple[int, ...] = (0, 0, 0, 0, 2, 2)
    """At 4, 8, ... 128 px."""
    attention_from: int = 64
    """Feature maps of this size and up attend to the words."""
    noise_until: int = 0
    """Feature maps up to this size also get a bias from the noise, for image-wide variation."""
    stage_sizes: tuple[int, ...] = STAGE_SIZES
    """The stages that draw. The authors' AttnDCGAN has only the last."""
    additive_stages: bool = False
    """Each stage draws a correction to the previous stage's image, not a new image."""
    backbone: str = "inception_v3"
    """The frozen network under DAMSM's image encoder."""
