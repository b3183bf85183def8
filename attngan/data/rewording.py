"""Saying the same colours in other words, so that a colour finds its part in any wording."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from attngan.text import lexicon
from attngan.text.phrases import Phrase

Slots = tuple[tuple[Sequence[str], float], ...]
"""In order: the choices for a place in a sentence, and how often it is filled."""

TO_PART: Slots = ((lexicon.PREPOSITIONS, 1), (lexicon.DETERMINERS, 0.9))
TO_COLOUR: Slots = ((lexicon.RELATIVES, 0.25), (lexicon.COPULAS, 0.9), (lexicon.ADVERBS, 0.25))
OPENING: Slots = ((lexicon.LEADS, 0.5),)
AFTER_SUBJECT: Slots = ((lexicon.HAVING, 0.7),)
BETWEEN: Slots = ((lexicon.CONJUNCTIONS, 0.8), (lexicon.HAVING, 0.15))
DETERMINER: Slots = ((lexicon.DETERMINERS, 0.6),)
OWNER: Slots = ((("of the", "of this", "on this"), 1),)

OWNER_RATE = 0.25
"""How often a caption opens as in "the crown of this bird is red"."""
KEPT_RATE, ODD_FORM_RATE, STRAY_RATE = 0.25, 0.2, 0.12
"""How often function words stay, a phrase's form is drawn anew, and a slot gets a stray word."""
LOOSE_RATE, LOOSE_STRAY_RATE = 0.25, 0.75
"""How often mostly strays link, so that order alone binds."""
ADJECTIVE, PREPOSITION, COPULA = range(3)
"""As in: red crown; red on the crown; the crown is red."""
FORM_ODDS = np.cumsum((0.2, 0.35))


class Reworded(NamedTuple):
    """A caption in new words."""

    words: list[str]
    phrases: list[Phrase]
    origins: list[int]
    """Each word's place in the caption, or -1 for a new one."""


def as_it_is(words: list[str], phrases: list[Phrase]) -> Reworded:
    """The rewording that changes nothing."""
    return Reworded(words, phrases, list(range(len(words))))


def reword(
    words: list[str],
    phrases: list[Phrase],
    subject: str,
    strays: Sequence[str],
    random: np.random.Generator,
) -> Reworded:
    """Each phrase takes one of three forms, with random linking words and a few of `strays`.

    The colour of the whole `subject` keeps its form.
    """
    loose = random.random() > 1 - LOOSE_RATE
    stray_rate = LOOSE_STRAY_RATE if loose else STRAY_RATE

    def filled(slots: Slots) -> list[int | str]:
        new: list[int | str] = []
        for choices, rate in slots:
            if random.random() < rate:
                pool = strays if random.random() < stray_rate else choices
                new += pool[int(random.random() * len(pool))].split()
        return new

    def outside(start: int, stop: int) -> list[int | str]:
        """The caption's own words, less some that only link."""
        keeps = random.random() < KEPT_RATE
        return [k for k in range(start, stop) if keeps or words[k] not in lexicon.FUNCTION_WORDS]

    def form() -> int:
        return int(FORM_ODDS.searchsorted(random.random()))

    usual, done = form(), 0
    new, link = filled(OPENING) + filled(DETERMINER), AFTER_SUBJECT
    for colours, parts in phrases:
        start, stop = min(colours.start, parts[0]), max(colours.stop, parts[-1] + 1)
        if start < done:  # phrases that share words
            return as_it_is(words, phrases)
        before, named = outside(done, start), range(parts[0], parts[-1] + 1)
        chosen = form() if random.random() < ODD_FORM_RATE and not loose else usual
        if words[parts[0]] == subject:
            new += [*before, *range(start, stop)]
        elif chosen == COPULA and not done and before and random.random() < OWNER_RATE:
            new += [*named, *filled(OWNER), *before, *filled(TO_COLOUR), *colours]
        elif chosen == COPULA:
            new += [*before, *filled(link + DETERMINER), *named, *filled(TO_COLOUR), *colours]
        elif chosen == PREPOSITION:
            new += [*before, *filled(link), *colours, *filled(TO_PART), *named]
        else:
            new += [*before, *filled(link + DETERMINER), *colours, *named]
        done, link = stop, link if words[parts[0]] == subject else BETWEEN
    new += outside(done, len(words))
    moved = {origin: place for place, origin in enumerate(new)}
    return Reworded(
        [word if isinstance(word, str) else words[word] for word in new],
        [
            Phrase(range(moved[c[0]], moved[c[-1]] + 1), tuple(moved[k] for k in parts))
            for c, parts in phrases
        ],
        [-1 if isinstance(word, str) else word for word in new],
    )
