"""Rephrasing a caption where the model would give a colour to the wrong part.

The model reads no punctuation, and takes a colour for the part that follows it. So a field guide's
"crown red, belly blue" would ask for a red belly.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import regex

from attngan.text.lexicon import EVERYDAY_NAMES
from attngan.text.phrases import BREAK, by_word, tags_of
from attngan.text.vocabulary import Vocabulary

Edit = tuple[int, int, list[str]]
"""The start and the end of some words, and those that replace them."""

_MORE_TAGS = by_word(
    {
        ",": "but while whereas",
        "l": "with whose make makes paint keep give want like draw i we me",  # leads to a part
        "k": "it of turn turns turned become becomes stay stays go goes",  # links it to a colour
        "h": "has have color colour colors colours",  # does either
        "f": "to be should must will",  # may go with a link
    }
)
# Patterns over those tags, the ones in `phrases`, and b for the whole subject.
_COLOURS = r"(?P<colours>q*s*c(?:[,&]*s*c)*)"
_TERSE = rf"(?<![^,&])d?(?P<parts>b|p(?:[,&]*d?p)*){_COLOURS}(?![^,&])"
_LINKED = rf"d?(?P<parts>p(?:(?:,d?p)*,?&d?p)*)(?:[fv]*[hko][fvhko]*)?(?>{_COLOURS})"
_LINKED_TO_THE_END = rf"(?<=^|[,&lhb]|(?<![^,&])o)(?:{_LINKED})+(?![^,&])"
_COLOUR_LAST = regex.compile(f"{_TERSE}|{_LINKED_TO_THE_END}")
_RUN_TOGETHER = regex.compile(r"(?<=pt?vd?q*s*(?:c[,&]*s*)*)c(?:,+(?:s*c)?p|p(?=v))")
_AFTER_A_COLOUR = regex.compile(r"(?<=c)x")


@dataclass(frozen=True)
class Rephraser:
    """The rules, for one model's words."""

    known: Vocabulary
    part_words: Mapping[str, Collection[int]]
    """As `Skeleton.words`."""
    subject: str = ""
    """The word for the whole, if it stands for several parts."""
    class_names: Collection[Collection[str]] = ()
    """Each one's words, less its colours."""

    def __call__(self, words: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
        """`words` rephrased and less each BREAK; and each changed phrase, before and after."""
        whole = {self.subject: "b"} if len(self.part_words.get(self.subject, ())) > 1 else {}
        more, changes = _MORE_TAGS | whole, []
        for rule in (self._names, self._part_adjectives, self._run_together, self._colours_first):
            edits = list(rule(words, tags_of(words, self.part_words, more)))
            changes += [(_text(words[start:end]), _text(new)) for start, end, new in edits]
            for start, end, new in reversed(edits):
                words = [*words[:start], *new, *words[end:]]
        return _unbroken(words), changes

    def _names(self, words: list[str], tags: str) -> Iterator[Edit]:
        """From "seagull" to "gull"."""
        for place, word in enumerate(words):
            if (name := EVERYDAY_NAMES.get(word)) and any(name in own for own in self.class_names):
                yield place, place + 1, [name]

    def _part_adjectives(self, words: list[str], tags: str) -> Iterator[Edit]:
        """From "red headed" to "red head", unless that is in a class's name."""
        for place in (match.start() for match in _AFTER_A_COLOUR.finditer(tags)):
            if (word := words[place]).endswith("ed"):
                stems = word[:-2], word[:-1], word[:-3] + "y", word[:-3]
                parts = [stem for stem in stems if stem in self.part_words and stem in self.known]
                names = (name for name in self.class_names if word in name)
                if parts and not any(set(name) <= set(words) for name in names):
                    yield place - 1, place + 1, [words[place - 1], parts[0]]

    def _run_together(self, words: list[str], tags: str) -> Iterator[Edit]:
        """From "crown is red, belly is blue" to "crown is red and the belly is blue"."""
        if "and" in self.known and "the" in self.known:
            for start, end in (match.span() for match in _RUN_TOGETHER.finditer(tags)):
                if set(words[start:end]).isdisjoint(_MORE_TAGS):  # "but" already parts them
                    colour, *rest = _unbroken(words[start:end])
                    yield start, end, [colour, "and", "the", *rest]

    def _colours_first(self, words: list[str], tags: str) -> Iterator[Edit]:
        """From "crown: red" or "make the crown turn red" to "red crown"."""
        for match in _COLOUR_LAST.finditer(tags):
            for (start, stop), (middle, end) in zip(*match.spans("parts", "colours"), strict=True):
                yield start, end, [*words[middle:end], *words[start:stop]]


def _unbroken(words: list[str]) -> list[str]:
    return [word for word in words if word != BREAK]


def _text(words: list[str]) -> str:
    return " ".join(_unbroken(words))
