"""What a generator with keypoints reads in training: captions, class names and recoloured captions.

Photos show few of the colourings that people ask for, so some captions get new colours. Those rows
have no photo to match, only a colour for each part that they name.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from attngan.data.batches import Batch, Random, Tokens, TrainingData
from attngan.text import lexicon
from attngan.text.encoding import pad_captions
from attngan.text.phrases import Phrase, colour_phrases
from dgm_core.training.distributed import own_rows

Choice = TypeVar("Choice")

UNNAMED_WEIGHT, CLASS_WEIGHT, RECOLOURED_WEIGHT = 0.1, 0.5, 4.0
"""Of a part's colour, against 1 where the photo's own caption names it."""
REWORDED_SHARE, FILLER_RATE, FILLER_WORDS = 0.5, 0.3, 800
"""In that share of recoloured rows, filler words come at that rate, from that many common ones."""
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
STATEMENTS = ("its {part} {verb} {colour}", "the {part} {verb} {colour}")
NAMINGS = ("a {}", "a {}", "{}", "this is a {}", "a photo of a {}", "the {}", "a {} bird")
FIXED_WORDS = " ".join((*OPENINGS, *CLAUSES, *STATEMENTS, *NAMINGS, "an and is are"))


def prompt_words() -> list[str]:
    """The words that prompts can add to those of captions, class names and the skeleton."""
    phrases = [FIXED_WORDS, *(name for kind in COLOUR_KINDS for name in kind), *lexicon.SCENES]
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


@dataclass(frozen=True)
class PromptWriter:
    """Rewrites batches' captions. The shares are those of `GanSettings`."""

    data: TrainingData
    recoloured_share: float
    class_name_share: float

    def prompts(self, batch: Batch, step: int, device: torch.device) -> Prompts:
        """One for each row of `batch`. They follow from the data's seed and `step` alone."""
        size, vocabulary = len(batch.indices), self.data.vocabulary
        recoloured = min(round(self.recoloured_share * size), size - 2) if self._part_words else 0
        rows, floors, phrases = [], [], []
        for row, (index, ids, length) in enumerate(
            zip(batch.indices, *batch.captions, strict=True)
        ):
            random = np.random.default_rng([self.data.seed, 3, step, own_rows(size).start + row])
            words = [vocabulary.words[token] for token in ids[:length].tolist()]
            entry, floor = self.data.split.entry(index), UNNAMED_WEIGHT
            name = vocabulary.tokenize(entry.class_name)
            if row >= size - recoloured:
                words = self._recoloured(words, name, random)
            elif name and random.random() < self.class_name_share:
                whole = random.random() < 0.7 or len(name) == 1
                words = self._naming(words, name if whole else name[-1:], random)
                floor = CLASS_WEIGHT if whole else floor
            said = {word for caption in entry.captions for word in vocabulary.tokenize(caption)}
            for phrase, synonyms in lexicon.SCENES.items():
                if said.intersection(synonyms) and random.random() < 0.5:
                    words += phrase.split()
            words = [word for word in words if word in vocabulary][: self.data.max_words]
            found = colour_phrases(words, self._part_words)
            if row >= size - recoloured and random.random() < REWORDED_SHARE:
                words, found = self._reworded(words, found, random)
            rows.append(words)
            floors.append(floor)
            phrases.append(found)
        tokens = pad_captions([[vocabulary.ids[word] for word in words] for words in rows])
        targets = self._targets(rows, phrases, floors, size - recoloured)
        return Prompts(tokens, recoloured, *(t.to(device, non_blocking=True) for t in targets))

    @property
    def _part_words(self) -> dict[str, tuple[int, ...]]:
        assert self.data.skeleton is not None
        return self.data.skeleton.words

    @property
    def _subject(self) -> str:
        """The word for the most parts, such as "bird"."""
        return max(self._part_words, key=lambda word: len(self._part_words[word]), default="")

    def _naming(self, caption: list[str], name: list[str], random: Random) -> list[str]:
        if self._subject in caption and random.random() < 0.2:
            place = caption.index(self._subject)
            return caption[:place] + name + caption[place + 1 :]
        template = _pick(NAMINGS, random).replace("bird", self._subject)
        return _with_articles(template.format(" ".join(name)).split())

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
        assert self.data.skeleton is not None
        sizes = {word: len(parts) for word, parts in self._part_words.items()}
        sizes.pop(self._subject)
        odds = np.array([self.data.word_frequency(word) ** 0.7 for word in sizes])
        forms: Sequence[str]
        clauses, taken = [], set[int]()
        stated = random.random() < 0.3
        forms = STATEMENTS if stated else CLAUSES
        if random.random() < 0.5:  # people tend to keep to one form
            forms = (_pick(forms, random),)
        for _ in range(random.choice(4, p=[0.12, 0.18, 0.42, 0.28]) if sizes else 0):
            part = str(random.choice(list(sizes), p=odds / odds.sum()))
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

    def _reworded(
        self, words: list[str], phrases: list[Phrase], random: Random
    ) -> tuple[list[str], list[Phrase]]:
        """With filler words put in, so that colours find their parts in any wording."""
        inside = {place for phrase in phrases for place in phrase.colours[1:]}
        spare, reworded, places = self.data.max_words - len(words), [], []
        for place, word in enumerate(words):
            while (
                spare
                and self._fillers
                and place not in inside
                and random.random() < FILLER_RATE / 2
            ):
                reworded.append(_pick(self._fillers, random))
                spare -= 1
            swapped = word in lexicon.FUNCTION_WORDS and random.random() < FILLER_RATE
            places.append(len(reworded))
            reworded.append(_pick(self._fillers, random) if swapped and self._fillers else word)
        moved = [
            Phrase(
                range(places[colours[0]], places[colours[-1]] + 1), tuple(places[k] for k in parts)
            )
            for colours, parts in phrases
        ]
        return reworded, moved

    @cached_property
    def _fillers(self) -> list[str]:
        telling = lexicon.COLOUR_WORDS | lexicon.SHADE_WORDS | self._part_words.keys()
        return [word for word in self.data.vocabulary.words[1:FILLER_WORDS] if word not in telling]

    def _targets(
        self, rows: list[list[str]], phrases: list[list[Phrase]], floors: list[float], real: int
    ) -> list[Tensor]:
        assert self.data.skeleton is not None
        shape = len(rows), len(self.data.skeleton.parts)
        colours = np.full((*shape, 3), np.nan, np.float32)
        weights = np.array(floors, np.float32)[:, None].repeat(shape[1], 1)
        named = np.zeros((*shape, max(map(len, rows))), np.float32)
        for row, words in enumerate(rows):
            mentions = [
                (self._part_words[words[place]], place, phrase.colours)
                for phrase in phrases[row]
                for place in phrase.parts
            ]
            # "head" overrules "bird", and "crown" overrules "head".
            for parts, place, places in sorted(mentions, key=lambda mention: -len(mention[0])):
                colour = " ".join(words[places.start : places.stop])
                asked = row >= real and any(colour in kind for kind in COLOUR_KINDS)
                for part in parts:
                    named[row, part] = 0
                    named[row, part, [*places, place]] = 1
                    colours[row, part] = colour_value(colour) if asked else np.nan
                    weights[row, part] = RECOLOURED_WEIGHT if asked else row < real
        return [torch.from_numpy(table) for table in (colours, weights, named)]


def _pick(choices: Sequence[Choice], random: Random) -> Choice:
    return choices[int(random.integers(len(choices)))]


def _colour(random: Random) -> str:
    kind = random.choice(len(COLOUR_KINDS), p=list(COLOUR_KINDS.values()))
    return _pick(list(COLOUR_KINDS)[kind], random)


def _with_articles(words: list[str]) -> list[str]:
    """With "a" or "an" as the next word needs."""
    return [
        ("an" if following[0] in "aeiou" else "a") if word in ("a", "an") else word
        for word, following in zip(words, [*words[1:], "."], strict=True)
    ]
