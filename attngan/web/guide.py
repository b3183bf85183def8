"""What to tell a user to type, given the words that a model knows."""

from dataclasses import dataclass

from attngan.text.lexicon import FUNCTION_WORDS
from attngan.text.vocabulary import Vocabulary

BY_PARTS = (
    "a bird with a red head, black wings and a white belly",
    "a yellow bird with black wings",
    "a blue bird",
)
BY_SPECIES = ("a cardinal", "a blue jay", "a gull flying")
COMMON_WORDS = 6


@dataclass(frozen=True)
class Guide:
    """What the page tells a new user to type."""

    advice: str
    examples: list[str]
    """At least one. The model knows all their words."""


def guide_for(vocabulary: Vocabulary) -> Guide:
    """The advice and the examples that suit the model's vocabulary."""

    def known(captions: tuple[str, ...]) -> list[str]:
        return [c for c in captions if all(w in vocabulary.ids for w in vocabulary.tokenize(c))]

    content = [word for word in vocabulary.words[1:] if word not in FUNCTION_WORDS]
    common = (content or list(vocabulary.words[1:]))[:COMMON_WORDS]
    if "bird" not in common:
        return Guide("Describe a picture in the words that this model was trained on.", common)
    # Plain captions name the odd species too. Only a model taught the names knows them all.
    species = list(BY_SPECIES) if len(known(BY_SPECIES)) == len(BY_SPECIES) else []
    ways = "by its parts and colours or by species" if species else "by its parts and colours"
    return Guide(f"Describe a bird in English, {ways}.", known(BY_PARTS) + species or common)
