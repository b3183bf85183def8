"""What a generator with keypoints reads in training: captions, class names and recoloured captions.

Photos show few of the colourings that people ask for, so some captions get new colours. Those rows
have no photo to match, only a colour for each part that they name.
"""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from attngan.data.batches import Batch, Random, TrainingData
from attngan.data.rewording import Reworded, as_it_is, reword
from attngan.text import lexicon
from attngan.text.encoding import Tokens, pad_captions
from attngan.text.phrases import colour_phrases
from dgm_core.training.distributed import own_rows

UNNAMED_WEIGHT, CLASS_WEIGHT, RECOLOURED_WEIGHT = 0.1, 0.5, 4.0
"""Of a part's colour, against 1 where the photo's own caption names it."""
REWORDED_SHARE = 0.6
"""Of the recoloured rows."""
COMMON_WORDS = 800
"""A rewording's stray words come from that many."""
NAME_IN_CAPTION_RATE = 0.35
"""Of the rows that keep their caption, those in which the class's name replaces the subject."""
COLOUR_KINDS = {
    lexicon.BASIC_COLOURS[:5]: 0.4,
    lexicon.BASIC_COLOURS[5:]: 0.22,
    lexicon.OTHER_COLOURS: 0.28,
    lexicon.SHADES: 0.1,
}
OPENINGS = (
    *("a {} with", "a small {} with", "this {} has", "this small {} has", "the {} has"),
    *("this is a {} with", "{} with", "a large {} that has", "a photo of a {} with"),
)
CLAUSES = (
    *["{article} {colour} {part}"] * 3,
    *("{colour} {part}", "{article} {part} that {verb} {colour}", "{colour} on its {part}"),
)
CLAUSE_COUNTS = {0: 0.12, 1: 0.18, 2: 0.42, 3: 0.28}
STATEMENTS = ("its {part} {verb} {colour}", "the {part} {verb} {colour}")
NAMINGS = ("a {}", "a {}", "{}", "this is a {}", "a photo of a {}", "the {}", "a {} bird")
FIXED_WORDS = " ".join((*OPENINGS, *CLAUSES, *STATEMENTS, *NAMINGS, "an and is are"))


def prompt_words() -> list[str]:
    """The words that prompts can add to those of captions, class names and the skeleton."""
    colours = (name for kind in COLOUR_KINDS for name in kind)
    phrases = [FIXED_WORDS, *colours, *lexicon.SCENES]
    words = [word for phrase in phrases for word in phrase.split() if word.isalpha()]
    return [*words, *(word for synonyms in lexicon.SCENES.values() for word in synonyms)]


@cache
def colour_value(name: str) -> tuple[float, ...]:
    """RGB in [-1, 1]: the XKCD colour survey's, dulled a little, as paint is in a photo."""
    from matplotlib.colors import to_rgb

    surveyed = {"yellow": "dandelion", "blue": "cerulean blue", "gray": "grey", "white": "white"}
    return tuple(1.66 * value - 0.88 for value in to_rgb(f"xkcd:{surveyed.get(name, name)}"))


class Prompts(NamedTuple):
    """For B rows, P parts and L words. The recoloured rows come last."""

    tokens: Tokens
    recoloured: int
    """How many rows."""
    colours: Tensor
    """[B, P, 3]: the colour asked for, or NaN where it is the photo's."""
    colour_weights: Tensor
    """[B, P]: how much the prompt says about each part's colour."""
    part_words: Tensor
    """[B, P, L]: 1 for the words that name the part and its colour."""
    names_class: Tensor
    """[B]: whether the prompt has the whole name of the photo's class."""
    originals: Tokens
    """The prompts before they were reworded."""
    origins: Tensor
    """[B, L]: each word's place in its original, or -1 for a new word and for padding."""


@dataclass(frozen=True)
class PromptWriter:
    """Rewrites batches' captions. The shares are those of `GanSettings`."""

    data: TrainingData
    recoloured_share: float
    class_name_share: float

    def prompts(self, batch: Batch, step: int) -> Prompts:
        """One for each row of `batch`. They follow from the data's seed and `step` alone."""
        size, vocabulary = len(batch.indices), self.data.vocabulary
        recoloured = min(round(self.recoloured_share * size), size - 2) if self._part_words else 0
        originals, rows, floors, names_class = [], [], [], []
        for row, (index, ids, length) in enumerate(
            zip(batch.indices, *(part.tolist() for part in batch.captions), strict=True)
        ):
            random = np.random.default_rng([self.data.seed, 3, step, own_rows(size).start + row])
            words = [vocabulary.words[token] for token in ids[:length]]
            (name, scenes), floor, named = self._about(index), UNNAMED_WEIGHT, False
            if row >= size - recoloured:
                words = self._recoloured(words, name, random)
            elif name and random.random() < self.class_name_share:
                named = random.random() < 0.75 or len(name) == 1
                template = _pick(NAMINGS, random).replace("bird", self._subject)
                words = template.format(" ".join(name if named else name[-1:])).split()
                words, floor = _with_articles(words), CLASS_WEIGHT if named else floor
            elif name and self._subject in words and random.random() < NAME_IN_CAPTION_RATE:
                place, named = words.index(self._subject), True
                words[place : place + 1] = name
            for phrase in scenes:
                if random.random() < 0.5:
                    words += phrase.split()
            words = [word for word in words if word in vocabulary][: self.data.max_words]
            prompt = as_it_is(words, colour_phrases(words, self._part_words))
            if row >= size - recoloured and self._strays and random.random() < REWORDED_SHARE:
                other = reword(words, prompt.phrases, self._subject, self._strays, random)
                known = all(word in vocabulary for word in other.words)
                prompt = other if known and 0 < len(other.words) <= self.data.max_words else prompt
            originals.append(words)
            rows.append(prompt)
            floors.append(floor)
            names_class.append(named)
        tokens, plain = self._tokens([row.words for row in rows]), self._tokens(originals)
        width, names = tokens.ids.shape[1], torch.tensor(names_class)
        colours, weights, part_words, origins = self._targets(
            rows, floors, size - recoloured, width
        )
        return Prompts(tokens, recoloured, colours, weights, part_words, names, plain, origins)

    def _tokens(self, rows: list[list[str]]) -> Tokens:
        ids = self.data.vocabulary.ids
        return pad_captions([[ids[word] for word in words] for words in rows], self.data.width)

    @cached_property
    def _about(self) -> Callable[[int], tuple[list[str], list[str]]]:
        """For a photo: its class's name, and the scenes that its captions tell of."""

        @lru_cache(maxsize=2**15)
        def about(index: int) -> tuple[list[str], list[str]]:
            entry, tokenize = self.data.split.entry(index), self.data.vocabulary.tokenize
            said = set(tokenize(" ".join(entry.captions)))
            scenes = [scene for scene, words in lexicon.SCENES.items() if said.intersection(words)]
            return tokenize(entry.class_name), scenes

        return about

    @property
    def _part_words(self) -> dict[str, tuple[int, ...]]:
        assert self.data.skeleton is not None
        return self.data.skeleton.words

    @property
    def _subject(self) -> str:
        assert self.data.skeleton is not None
        return self.data.skeleton.subject

    def _recoloured(self, caption: list[str], name: list[str], random: Random) -> list[str]:
        """The caption with a new colour in each phrase, or else a caption made up."""
        phrases = colour_phrases(caption, self._part_words)
        bound = {place for phrase in phrases for place in phrase.colours}
        loose = sum(w in lexicon.COLOUR_WORDS for k, w in enumerate(caption) if k not in bound)
        if not phrases or loose > 1 or random.random() < 0.55:
            return _with_articles(self._made_up(name, random).split())
        for phrase in reversed(phrases):
            caption[phrase.colours.start : phrase.colours.stop] = _colour(random).split()
        return _with_articles(caption)

    def _made_up(self, name: list[str], random: Random) -> str:
        clauses, taken = [], set[int]()
        stated = random.random() < 0.3
        forms: Sequence[str] = STATEMENTS if stated else CLAUSES
        if random.random() < 0.5:  # people tend to keep to one form
            forms = (_pick(forms, random),)
        for _ in range(_weighted(CLAUSE_COUNTS, random) if self._part_odds else 0):
            part = _weighted(self._part_odds, random)
            if taken.isdisjoint(self._part_words[part]):
                taken.update(self._part_words[part])
                plural = part.endswith("s") or part == "feet"
                clause = _pick(forms, random)
                article, verb = ("", "are") if plural else ("a", "is")
                clauses.append(
                    clause.format(article=article, colour=_colour(random), part=part, verb=verb)
                )
        subject = name[-1] if name and random.random() < 0.1 else self._subject
        if not clauses or random.random() < 0.25:
            subject = f"{_colour(random)} {subject}"
        if not clauses:
            return _pick(NAMINGS[:-1], random).format(subject)
        if len(clauses) > 1 and random.random() < 0.8:
            clauses.insert(-1, "and")
        if random.random() < 0.1:
            return " ".join([*clauses, "on a", subject] if not stated else clauses)
        opening = _pick(("", *NAMINGS[:-1]) if stated else OPENINGS, random)
        return " ".join([opening.format(subject), *clauses])

    @cached_property
    def _part_odds(self) -> dict[str, float]:
        words = (word for word in self._part_words if word != self._subject)
        return {word: self.data.word_frequency(word) ** 0.7 for word in words}

    @cached_property
    def _strays(self) -> list[str]:
        telling = lexicon.COLOUR_WORDS | lexicon.SHADE_WORDS | self._part_words.keys()
        return [word for word in self.data.vocabulary.words[1:COMMON_WORDS] if word not in telling]

    def _targets(
        self, rows: list[Reworded], floors: list[float], real: int, width: int
    ) -> list[Tensor]:
        assert self.data.skeleton is not None
        shape = len(rows), len(self.data.skeleton.parts)
        colours = np.full((*shape, 3), np.nan, np.float32)
        weights = np.array(floors, np.float32)[:, None].repeat(shape[1], 1)
        named, origins = np.zeros((*shape, width), np.float32), np.full((len(rows), width), -1)
        for row, (words, phrases, sources) in enumerate(rows):
            origins[row, : len(words)] = sources
            mentions = [
                (self._part_words[words[place]], place, phrase.colours)
                for phrase in phrases
                for place in phrase.parts
            ]
            # "head" overrules "bird", and "crown" overrules "head".
            for parts, place, places in sorted(mentions, key=lambda mention: -len(mention[0])):
                colour = " ".join(words[places.start : places.stop])
                asked = row >= real and any(colour in kind for kind in COLOUR_KINDS)
                marks = np.zeros(width, np.float32)
                marks[places.start : places.stop] = marks[place] = 1
                for part in parts:
                    named[row, part] = marks
                    colours[row, part] = colour_value(colour) if asked else np.nan
                    weights[row, part] = RECOLOURED_WEIGHT if asked else row < real
        return [torch.from_numpy(table) for table in (colours, weights, named, origins)]


def _pick[Choice](choices: Sequence[Choice], random: Random) -> Choice:
    return choices[int(random.integers(len(choices)))]


def _weighted[Choice](odds: Mapping[Choice, float], random: Random) -> Choice:
    """As `random.choice` with `p`, whose checks take most of its time."""
    bounds = list(accumulate(odds.values()))
    return list(odds)[bisect(bounds, random.random() * bounds[-1], hi=len(bounds) - 1)]


def _colour(random: Random) -> str:
    return _pick(_weighted(COLOUR_KINDS, random), random)


def _with_articles(words: list[str]) -> list[str]:
    """With "a" or "an" as the next word needs."""
    return [
        ("an" if following[0] in "aeiou" else "a") if word in ("a", "an") else word
        for word, following in zip(words, [*words[1:], "."], strict=True)
    ]
