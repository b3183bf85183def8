"""Finding which colour a caption gives to which part: "a red head", "its wings are black"."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from attngan.text.lexicon import COLOUR_WORDS, SHADE_WORDS

BREAK = ","
"""Stands among a caption's words for any punctuation that ends a clause."""


def by_word(tags: Mapping[str, str]) -> dict[str, str]:
    """From each tag's words, with spaces between them, to each word's tag."""
    return {word: tag for tag, words in tags.items() for word in words.split()}


_TAGS = by_word(
    {
        "c": " ".join(COLOUR_WORDS),
        "s": " ".join(SHADE_WORDS),
        "&": "and",
        ",": BREAK,
        "v": "is are",
        "t": "that which",
        "o": "on in",
        "d": "a an the its his her",
        "q": "all mostly mainly entirely completely solid primarily very colored coloured",
        "a": "small large long short pointed pointy sharp curved thin thick tiny little big round "
        "webbed hooked flat fluffy speckled spotted striped",
        "m": "bar bars patch patches ring rings stripe stripes spot spots tip tips streaks",
    }
)
# Patterns over one tag a word. A part, p, that is followed by a mark, as in "wing bars", is none.
COLOUR_RUN = r"s*c(?:&?s*c)*"
_COLOURS, _PART = rf"(?P<colours>{COLOUR_RUN})", r"p(?!m)"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"(?<!c)(?P<parts>p(?:(?:&d?)?p)*)t?vq*{_COLOURS}(?![caq]*[pm])",
        rf"{_COLOURS}[aq]*(?P<parts>{_PART}(?:&?{_PART}(?!t?v))*)",
        rf"{_COLOURS}od(?P<parts>{_PART}(?:&?{_PART})*)",
    )
]


class Phrase(NamedTuple):
    """One colour and the parts that it is given to, as places in the caption."""

    colours: range
    """The places of its colour words, with any "dark" or "and" among them."""
    parts: tuple[int, ...]
    """The places of its part words."""


def colour_phrases(words: Sequence[str], part_words: Container[str]) -> list[Phrase]:
    """The phrases among `words`, in order. No colour word is in two."""
    tags, phrases = tags_of(words, part_words, {}), []
    for pattern in _PATTERNS:
        for match in pattern.finditer(tags):
            start, end = match.span("colours")
            parts = tuple(place for place in range(*match.span("parts")) if tags[place] == "p")
            phrases.append(Phrase(range(start, end), parts))
            tags = tags[:start] + "x" * (end - start) + tags[end:]
    return sorted(phrases, key=lambda phrase: phrase.colours.start)


def tags_of(words: Sequence[str], part_words: Container[str], more: Mapping[str, str]) -> str:
    """A letter for each word: its tag in `more`, or p for a part, or its usual tag, or x."""
    return "".join(
        more.get(word) or ("p" if word in part_words else _TAGS.get(word, "x")) for word in words
    )
