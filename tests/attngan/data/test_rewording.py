import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from attngan.data.rewording import reword
from attngan.text.lexicon import LINKING_WORDS
from attngan.text.phrases import colour_phrases

PARTS = {"bird", "crown", "wings", "tail", "belly"}
CAPTIONS = (
    "a red bird with a dark blue crown and long black wings and tail",
    "its belly is white and the wings are green",
    "yellow on its crown",
    "a small bird",
)


def meaning(words, phrases):
    return [([words[k] for k in colours], [words[k] for k in parts]) for colours, parts in phrases]


@given(st.sampled_from(CAPTIONS), st.integers(0, 2**32))
def test_each_colour_keeps_its_parts_and_each_word_its_origin(caption, seed):
    words = caption.split()
    phrases = colour_phrases(words, PARTS)
    new = reword(words, phrases, "bird", ["hm"], np.random.default_rng(seed))
    assert meaning(new.words, new.phrases) == meaning(words, phrases)
    assert all(k < 0 or word == words[k] for word, k in zip(new.words, new.origins, strict=True))
    assert PARTS.intersection(new.words) == PARTS.intersection(words)
    assert set(new.words) <= {*words, *LINKING_WORDS, "hm"}


def test_colours_come_before_and_after_their_parts_at_many_distances():
    words, random = ["red", "crown"], np.random.default_rng(0)
    phrases = colour_phrases(words, PARTS)
    rewordings = (reword(words, phrases, "bird", ["hm"], random).words for _ in range(1000))
    gaps = {new.index("crown") - new.index("red") for new in rewordings}
    assert gaps >= {*range(-5, 0), *range(1, 5)}
