"""Turning a caption into token ids, with an account of every change."""

import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import NamedTuple

import torch
from torch import Tensor

from attngan.limits import MAX_CAPTION_CHARACTERS
from attngan.text.lexicon import FUNCTION_WORDS
from attngan.text.phrases import BREAK
from attngan.text.rephrasing import Rephraser
from attngan.text.spelling import MAX_LENGTH, known_form
from attngan.text.stray_colours import without_stray_colours
from attngan.text.tokenizer import clauses
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError

SUGGESTIONS = 3


@dataclass(frozen=True)
class Caption:
    """A caption, and what a model made of it."""

    text: str
    """As the user wrote it."""
    words: tuple[str, ...]
    """As the model reads it."""
    notes: tuple[str, ...]
    """One line for each word changed or dropped, and for a truncation."""


def read_caption(
    text: str,
    vocabulary: Vocabulary,
    max_words: int,
    rephrase: Rephraser | None = None,
    without: Container[str] = (),
) -> Caption:
    """`text` in up to `max_words` known words. Raises InputError if none says what to draw.

    The words in `without` count as unknown.
    """
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"a caption has {len(text):,} characters; the limit is {MAX_CAPTION_CHARACTERS:,}"
        )
    words, unknown, notes = [], [], []
    for clause in clauses(text):
        for typed in vocabulary.tokenize(clause):
            word = known_form(typed, vocabulary)
            if word is None or word in without:
                notes.append(f"dropped the unknown word {typed!r}")
                unknown.append(typed)
                word = typed
            elif word != typed:
                notes.append(f"read {typed!r} as {word!r}")
            words.append(word)
        words.append(BREAK)
    words, strays = without_stray_colours(words, rephrase.part_words) if rephrase else (words, [])
    words = [
        word for word in words if word == BREAK or (word in vocabulary and word not in without)
    ]
    words, changes = (rephrase or Rephraser(vocabulary, {}))(words)
    notes += [*strays, *(f"read {before!r} as {after!r}" for before, after in changes)]
    if not words or ((unknown or strays) and FUNCTION_WORDS.issuperset(words)):
        kind = "no word of" if not (words or strays) else "no word that says what to draw in"
        hint = _suggestions(unknown, [w for w in vocabulary.words[1:] if w not in without])
        raise InputError(f"the model knows {kind} the caption {shorten(text, 80)!r}{hint}")
    if symbols := [sign for sign in dict.fromkeys(text) if unicodedata.category(sign) == "So"]:
        notes.append(f"dropped the symbols {shorten(' '.join(symbols), 40)!r}")
    if len(words) > max_words:
        notes.append(f"kept the first {max_words} words and cut {' '.join(words[max_words:])!r}")
    return Caption(text, tuple(words[:max_words]), tuple(dict.fromkeys(notes)))


def _suggestions(unknown: list[str], known: list[str]) -> str:
    """Known words that are spelt like the first few `unknown` ones, and the most used ones."""
    from nltk.metrics.distance import edit_distance  # slow to import, so only for a refusal

    content = [word for word in known if word not in FUNCTION_WORDS]
    near = []
    for typed in (word[:MAX_LENGTH] for word in unknown[:SUGGESTIONS]):
        alike = (w for w in content if w[0] == typed[0] and abs(len(w) - len(typed)) <= 2)
        distances = {word: edit_distance(typed, word, transpositions=True) for word in alike}
        nearest = sorted(distances, key=distances.__getitem__)[:SUGGESTIONS]
        near += [word for word in nearest if distances[word] <= (len(typed) + 1) // 2]
    hint = f"; it knows the near words {', '.join(dict.fromkeys(near))}" if near else ""
    return f"{hint}; its most used words are {', '.join(content[: 2 * SUGGESTIONS])}"


class Tokens(NamedTuple):
    """A batch of B captions."""

    ids: Tensor
    """[B, L], padded with zeros."""
    lengths: Tensor
    """[B]"""


def tokens_of(captions: Iterable[Caption], vocabulary: Vocabulary, width: int = 0) -> Tokens:
    """`pad_captions` of captions that were read with `vocabulary`."""
    ids = [[vocabulary.ids[word] for word in caption.words] for caption in captions]
    return pad_captions(ids, width)


def pad_captions(captions: Sequence[Sequence[int]], width: int = 0) -> Tokens:
    """Padded to the longest caption, or to `width` if that is more."""
    lengths = [len(caption) for caption in captions]
    width = max(width, *lengths)
    rows = [[*caption, *[0] * (width - len(caption))] for caption in captions]
    return Tokens(torch.tensor(rows), torch.tensor(lengths))
