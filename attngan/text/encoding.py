"""Turning a caption into token ids, with an account of every change."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

import torch
from torch import Tensor

from attngan.limits import MAX_CAPTION_CHARACTERS
from attngan.text.spelling import known_form
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError


@dataclass(frozen=True)
class Caption:
    text: str
    """As the user wrote it."""
    words: tuple[str, ...]
    """As the model reads it."""
    notes: tuple[str, ...]
    """One line for each word changed or dropped, and for a truncation."""


def read_caption(text: str, vocabulary: Vocabulary, max_words: int) -> Caption:
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"a caption has {len(text):,} characters; the limit is {MAX_CAPTION_CHARACTERS:,}"
        )
    words, notes = [], []
    for typed in vocabulary.tokenize(text):
        word = known_form(typed, vocabulary)
        if word is None:
            notes.append(f"dropped the unknown word {typed!r}")
            continue
        words.append(word)
        if word != typed:
            notes.append(f"read {typed!r} as {word!r}")
    if not words:
        raise InputError(f"the model knows no word of the caption {shorten(text, 80)!r}")
    if len(words) > max_words:
        notes.append(f"kept the first {max_words} words and cut {' '.join(words[max_words:])!r}")
    return Caption(text, tuple(words[:max_words]), tuple(dict.fromkeys(notes)))


def pad_captions(captions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Token ids [B, L], padded with zeros to the longest caption, and lengths [B]."""
    lengths = [len(caption) for caption in captions]
    width = max(lengths)
    rows = [[*caption, *[0] * (width - len(caption))] for caption in captions]
    return torch.tensor(rows), torch.tensor(lengths)
