"""The model that a run starts from: a new one, or a trained one adapted to the dataset."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch

from attngan.data.prepared import PreparedSplit
from attngan.data.prompts import prompt_words
from attngan.models.architecture import Architecture
from attngan.models.backbones import Backbone
from attngan.models.blocks import ResidualBlock
from attngan.models.generator import Generator
from attngan.models.image_encoder import ImageProjections
from attngan.models.model import Model, new_generator
from attngan.models.text_encoder import TEXT_ENCODERS, new_text_encoder
from attngan.pose.skeleton import Skeleton
from attngan.text.lexicon import LINKING_WORDS
from attngan.text.spelling import typos_among
from attngan.text.tokenizer import tokenize
from attngan.text.vocabulary import PADDING, Vocabulary
from attngan.training.presets import DamsmSettings, Preset

FINE_TUNING_EPOCHS = 30
MANY_CAPTIONS = 10_000
"""With fewer, every word enters the vocabulary, however rare."""


def first_model(
    donor: Model | None,
    only_damsm: bool,
    split: PreparedSplit,
    preset: Preset,
    backbone: Backbone,
    prompts: bool,
    linking: bool,
) -> tuple[Model, bool]:
    """The model to train, and whether its DAMSM must train first.

    `prompts`: whether training uses the split's keypoints. `linking` is `add_prompt_words`'s.
    """
    if donor and only_damsm:
        model, needs_damsm = with_new_generator(donor, preset), False
    elif donor:
        model, needs_damsm = donor, grow_vocabulary(donor, split, preset)
    else:
        model, needs_damsm = new_model(split, preset), True
    if model.image_projections is None:
        model.image_projections, needs_damsm = new_projections(backbone, model), True
    if prompts:
        add_prompt_words(model, split, preset, linking)
    if prompts and not only_damsm:
        needs_damsm |= _teach_damsm(model, _class_words(model, split))
    if needs_damsm:
        model.matching_size = preset.damsm.image_size
    return model, needs_damsm


def new_model(split: PreparedSplit, preset: Preset) -> Model:
    """An untrained model of the preset's architecture, for the words of `split`."""
    architecture = preset.architecture
    known = TEXT_ENCODERS[architecture.text_encoder].known_words(architecture)
    words = [PADDING, *_caption_words(split, tokenize, preset)[0], *known]
    vocabulary = Vocabulary(list(dict.fromkeys(words)))
    text_encoder = new_text_encoder(architecture, vocabulary)
    generator = _new_generator(architecture, vocabulary)
    nothing = torch.empty(0, dtype=torch.int32)
    return Model(architecture, vocabulary, text_encoder, generator, trained_on=nothing)


def with_new_generator(donor: Model, preset: Preset) -> Model:
    """The donor's vocabulary and DAMSM, under a generator of the preset's."""
    kept = (
        "embedding_size",
        "code_size",
        "max_words",
        "backbone",
        "text_encoder",
        "language_model",
    )
    architecture = replace(
        preset.architecture, **{name: getattr(donor.architecture, name) for name in kept}
    )
    generator = _new_generator(architecture, donor.vocabulary)
    kept_networks = donor.text_encoder, generator, donor.image_projections
    return Model(
        architecture,
        donor.vocabulary,
        *kept_networks,
        trained_on=donor.trained_on,
        matching_size=donor.matching_size,
        prompt_only=donor.prompt_only,
    )


def _new_generator(
    architecture: Architecture, vocabulary: Vocabulary, skeleton: Skeleton | None = None
) -> Generator:
    generator = new_generator(architecture, vocabulary, skeleton)
    generator.initialise()
    return generator


def add_pose_input(model: Model, skeleton: Skeleton, preset: Preset) -> None:
    """Give the generator a pose input, and the preset's extra blocks. Its weights stay."""
    old, architecture = model.generator, model.architecture
    if old.skeleton is None:
        blocks = map(sum, zip(architecture.residual_blocks, preset.pose.extra_blocks, strict=True))
        architecture = replace(architecture, residual_blocks=tuple(blocks))
    new = _new_generator(architecture, model.vocabulary, skeleton)
    for block in new.modules():
        if isinstance(block, ResidualBlock):  # an added block starts by adding nothing
            torch.nn.init.zeros_(block.second.norm.weight)
    kept = {k: v for k, v in old.state_dict().items() if not k.startswith("pose_encoder.")}
    new.load_state_dict(kept, strict=False)
    assert new.text_encoder is not None
    new.text_encoder.load_state_dict(model.prompt_encoder.state_dict())
    model.architecture, model.generator = architecture, new
    model.noise_table = model.keypoint_detector = None


def _caption_words(
    split: PreparedSplit, tokenizer: Callable[[str], list[str]], preset: Preset
) -> tuple[list[str], set[str]]:
    """The words to know, the most frequent first; and the typos, which are not among them."""
    many = sum(len(entry.captions) for entry in split.entries()) >= MANY_CAPTIONS
    captions = (text for entry in split.entries() for text in entry.captions)
    counts = Counter(word for caption in captions for word in tokenizer(caption))
    typos = typos_among(counts) if many and preset.correct_typos else set()
    least = preset.min_word_count if many else 1
    return [w for w, count in counts.most_common() if count >= least and w not in typos], typos


def grow_vocabulary(model: Model, split: PreparedSplit, preset: Preset) -> bool:
    """Add the words of the dataset's captions to the model. Returns whether DAMSM lacked any."""
    words, _ = _caption_words(split, model.vocabulary.tokenize, preset)
    return _teach_damsm(model, words)


def add_prompt_words(
    model: Model, split: PreparedSplit, preset: Preset, linking: bool = True
) -> None:
    """Add the words that only prompts have, such as class names, and drop the captions' typos.

    Runs of release 0.4 have no rows for the `linking` words.
    """
    assert split.skeleton is not None
    _, typos = _caption_words(split, model.vocabulary.tokenize, preset)
    names = _class_words(model, split)
    kept = [word for word in model.vocabulary.words if word not in typos or word in names]
    added = [*names, *split.skeleton.words, *prompt_words(), *(LINKING_WORDS if linking else ())]
    model.prompt_only |= set(added).difference(kept)
    _set_words(model, [*kept, *added])


def _class_words(model: Model, split: PreparedSplit) -> list[str]:
    names = dict.fromkeys(entry.class_name for entry in split.entries())
    return [word for name in names for word in model.vocabulary.tokenize(name)]


def _teach_damsm(model: Model, words: list[str]) -> bool:
    """Add `words`, which DAMSM is about to train on. Returns whether any is new to it."""
    new = any(word not in model.vocabulary or word in model.prompt_only for word in words)
    model.prompt_only = model.prompt_only.difference(words)
    _set_words(model, [*model.vocabulary.words, *words])
    return new


def _set_words(model: Model, words: list[str]) -> None:
    model.vocabulary = Vocabulary(list(dict.fromkeys(words)), model.vocabulary.tokenizer)
    for encoder in dict.fromkeys([model.text_encoder, model.prompt_encoder]):
        encoder.set_vocabulary(model.vocabulary)


def for_fine_tuning(settings: DamsmSettings, images: int) -> DamsmSettings:
    """Shorter and gentler, so that the codes of known words move little."""
    steps = min(settings.steps, FINE_TUNING_EPOCHS * images // settings.batch_size + 1)
    return replace(settings, steps=steps, learning_rate=settings.learning_rate / 2)


def new_projections(backbone: Backbone, model: Model) -> ImageProjections:
    """Untrained ones, from the backbone's features to the model's codes."""
    regions, pooled = backbone.channels[-2:]
    return ImageProjections(regions, pooled, model.architecture.code_size)
