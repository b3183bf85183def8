"""All that a plugin needs to add a loss term, a generator, a discriminator or a text encoder."""

from attngan.models.architecture import STAGE_SIZES, Architecture
from attngan.models.discriminators import DISCRIMINATORS, Discriminator, DiscriminatorSetup
from attngan.models.generator import GENERATORS, Generator, GeneratorOutput
from attngan.models.heads import Head, Logits
from attngan.models.text_encoder import TEXT_ENCODERS, TextCodes, TextEncoder
from attngan.training.losses import LOSSES, Loss, Step
from attngan.training.presets import PRESETS, Term

__all__ = [
    "DISCRIMINATORS",
    "GENERATORS",
    "LOSSES",
    "PRESETS",
    "STAGE_SIZES",
    "TEXT_ENCODERS",
    "Architecture",
    "Discriminator",
    "DiscriminatorSetup",
    "Generator",
    "GeneratorOutput",
    "Head",
    "Logits",
    "Loss",
    "Step",
    "Term",
    "TextCodes",
    "TextEncoder",
]
