"""Dropping the colours that a caption does not ask for on its subject, which would get them."""

import re
from collections.abc import Container

from attngan.text.lexicon import SCENERY
from attngan.text.phrases import COLOUR_RUN, by_word, tags_of

_MORE_TAGS = by_word(
    {
        "n": "no not without",
        "d": "any some",
        "&": "or nor",
        "o": "against among amid over above under below by near at before behind",
    }
)
# Patterns over those tags, the ones in `phrases`, and y for scenery.
_REASONS = {
    re.compile(rf"(nd?q*{COLOUR_RUN}[aq]*[pm]*)"): "the model cannot follow a negation",
    re.compile(rf"od?a*({COLOUR_RUN})y(?![cqpm])"): "the model colours only its subject",
}


def without_stray_colours(
    words: list[str], part_words: Container[str]
) -> tuple[list[str], list[str]]:
    """`words` less "not red", and the "blue" of "in a blue sky"; and a note for each."""
    tags = list(tags_of(words, part_words, _MORE_TAGS))
    for place in range(1, len(words)):
        if tags[place - 1] == "c" and words[place] in SCENERY:  # elsewhere "sky" is a shade
            tags[place] = "y"
    dropped, notes = set[int](), []
    for pattern, reason in _REASONS.items():
        for match in pattern.finditer("".join(tags)):
            dropped.update(range(*match.span(1)))
            notes.append(f"dropped {' '.join(words[slice(*match.span(1))])!r}, since {reason}")
    return [word for place, word in enumerate(words) if place not in dropped], notes
