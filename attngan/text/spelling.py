"""Finding the known word that an unknown one plainly stands for."""

from collections import Counter
from collections.abc import Iterator
from string import ascii_lowercase

from attngan.text.vocabulary import Vocabulary

COMMON_WORDS = 400
"""Typos are only corrected to this many most frequent words."""

TYPO_RATIO = 100

VOWELS = "aeiou"
MIN_LENGTH, MAX_LENGTH = 4, 30
MIN_LENGTH_FOR_WRONG_LETTER = 7
"""Among shorter words one wrong letter usually gives another real word: bread, broad."""


def known_form(word: str, vocabulary: Vocabulary) -> str | None:
    """`word` itself, its singular or plural, or the one common word a slip away. Else None."""
    if word in vocabulary:
        return word
    if not (word.isalpha() and MIN_LENGTH <= len(word) <= MAX_LENGTH):
        return None
    for form in _other_numbers(word):
        if form in vocabulary:
            return form
    return _corrected(word, vocabulary)


def typos_among(counts: Counter[str]) -> set[str]:
    """The words of a corpus that are one slip from a word at least TYPO_RATIO times as frequent."""
    common = Vocabulary([word for word, _ in counts.most_common(COMMON_WORDS)])
    rare = (w for w in counts if w.isalpha() and MIN_LENGTH <= len(w) <= MAX_LENGTH)
    return {
        word
        for word in rare
        if word not in common
        and (meant := _corrected(word, common))
        and counts[meant] >= TYPO_RATIO * counts[word]
    }


def _corrected(word: str, vocabulary: Vocabulary) -> str | None:
    matches = {
        slip
        for slip in _slips(word)
        if slip[0] == word[0] and vocabulary.ids.get(slip, COMMON_WORDS) < COMMON_WORDS
    }
    return matches.pop() if len(matches) == 1 else None


def _other_numbers(word: str) -> Iterator[str]:
    if word.endswith("ies"):
        yield word[:-3] + "y"
    if word.endswith(("ches", "shes", "sses", "xes")):
        yield word[:-2]
    if not word.endswith("s"):
        yield word + "s"
    elif not word.endswith("ss"):
        yield word[:-1]


def _slips(word: str) -> Iterator[str]:
    if len(word) > MIN_LENGTH:
        yield word + "e"
    for index in range(1, len(word)):
        head, letter, tail = word[:index], word[index], word[index + 1 :]
        if tail:
            yield head + tail[0] + letter + tail[1:]  # two letters swapped
        if letter == head[-1]:
            yield head + tail  # a letter doubled
        yield head + letter + letter + tail  # a double letter typed once
        # A letter left out. In a short word, only between consonants: whte, but not plan.
        if len(word) > MIN_LENGTH or (letter not in VOWELS and head[-1] not in VOWELS):
            yield from (head + missed + letter + tail for missed in ascii_lowercase)
        if len(word) >= MIN_LENGTH_FOR_WRONG_LETTER:
            yield head + tail
            yield from (head + meant + tail for meant in ascii_lowercase)
