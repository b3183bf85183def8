"""The model that a run starts from: a new one, or a trained one adapted to the dataset."""

from collections.abc import Callable
from dataclasses import replace

from attngan.data.prepared import PreparedSplit
from attngan.models.backbones import Backbone
from attngan.models.generator import Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.model import Model
from attngan.models.text_encoder import TextEncoder
from attngan.text.tokenizer import tokenize
from attngan.text.vocabulary import Vocabulary
from attngan.training.presets import DamsmSettings, Preset
from dgm_core.ops import Backend

FINE_TUNING_EPOCHS = 30
MANY_CAPTIONS = 10_000
"""With fewer, every word enters the vocabulary, however rare."""


def new_model(split: PreparedSplit, preset: Preset, backend: Backend) -> Model:
    vocabulary = _count_words(split, tokenize, preset)
    generator = Generator(preset.architecture, backend)
    generator.initialise()
    text_encoder = TextEncoder(preset.architecture, len(vocabulary))
    return Model(preset.architecture, vocabulary, text_encoder, generator)


def with_new_generator(donor: Model, preset: Preset, backend: Backend) -> Model:
    """The donor's vocabulary and DAMSM, under a generator of the preset's."""
    kept = ("embedding_size", "code_size", "max_words", "backbone")
    architecture = replace(
        preset.architecture, **{name: getattr(donor.architecture, name) for name in kept}
    )
    generator = Generator(architecture, backend)
    generator.initialise()
    return replace(donor, architecture=architecture, generator=generator, poses=None)


def _count_words(
    split: PreparedSplit, tokenizer: Callable[[str], list[str]], preset: Preset
) -> Vocabulary:
    many = sum(len(entry.captions) for entry in split.entries()) >= MANY_CAPTIONS
    captions = (text for entry in split.entries() for text in entry.captions)
    return Vocabulary.count(map(tokenizer, captions), preset.min_word_count if many else 1)


def grow_vocabulary(model: Model, split: PreparedSplit, preset: Preset) -> bool:
    """Add the dataset's new words to the model. Returns whether there were any."""
    old = model.vocabulary
    new = [word for word in _count_words(split, old.tokenize, preset).words if word not in old]
    model.vocabulary = Vocabulary([*old.words, *new], old.tokenizer)
    model.text_encoder.add_words(len(new))
    return bool(new)


def for_fine_tuning(settings: DamsmSettings, images: int) -> DamsmSettings:
    """Shorter and gentler, so that the codes of known words move little."""
    steps = min(settings.steps, FINE_TUNING_EPOCHS * images // settings.batch_size + 1)
    return replace(settings, steps=steps, learning_rate=settings.learning_rate / 2)


def new_projections(backbone: Backbone, model: Model) -> ImageProjections:
    regions, pooled = backbone.channels[-2:]
    return ImageProjections(regions, pooled, model.architecture.code_size)
