from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attngan.text.encoding import read_caption
from attngan.text.rephrasing import Rephraser
from attngan.text.tokenizer import tokenize
from attngan.text.vocabulary import PADDING, Vocabulary
from dgm_core.errors import InputError

PARTS = {"head", "wing", "wings", "belly", "tail", "leg", "bird"}
PLAIN_WORDS = "a the its and with dark mostly red blue black white long make but"
OTHER_WORDS = (
    "is it on in of to turn color has tipped headed bellied legged winged blackbird bars sky"
)
KNOWN = Vocabulary([PADDING, *sorted(PARTS), *PLAIN_WORDS.split(), *OTHER_WORDS.split()])
PART_WORDS = dict.fromkeys(PARTS, (0,)) | {"bird": (0, 1)}
REPHRASE = Rephraser(KNOWN, PART_WORDS, "bird", [["blackbird", "winged"]])


def read(caption):
    return read_caption(caption, KNOWN, 5000, REPHRASE)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("head: red. belly: blue.", "red head blue belly"),
        ("Head red, belly dark blue", "red head dark blue belly"),
        ("head = red; belly - blue", "red head blue belly"),
        ("head：red，belly：blue", "red head blue belly"),
        ("head red\r\nbelly blue", "red head blue belly"),
        ("a bird, its head red and the belly blue", "a bird its red head and the blue belly"),
        ("wings and tail mostly black", "mostly black wings and tail"),
        ("wings: black, white and blue. head: red", "black white and blue wings red head"),
        ("head red, blue belly", "red head blue belly"),
        ("red head, wings black", "red head black wings"),
        ("long tail, red head, blue belly", "long tail red head blue belly"),
        ("tail red head blue belly", "tail red head blue belly"),
        ("a red head white, black and blue wings", "a red head white black and blue wings"),
        ("the head is red, the belly is blue", "the head is red the belly is blue"),
        ("a bird, its head red, its belly blue", "a bird its red head its blue belly"),
        ("long bird, head red", "long bird red head"),
        ("bird: red", "red bird"),
        ("head (red), belly (blue)", "red head blue belly"),
        ("bird head red belly blue", "bird red head blue belly"),
        ("make the head red but the belly blue", "make the red head but the blue belly"),
        ("the head to turn red and the belly to turn blue", "the red head and the blue belly"),
        ("head color: red, belly color is blue", "red head blue belly"),
        ("on its head it is red", "on its red head"),
        ("with head, tail and wings in black", "with black head tail and wings"),
        ("a bird with a tail, belly white", "a bird with a tail white belly"),
        ("with wings of black and white", "with black and white wings"),
        ("with wings of black and white bars", "with wings of black and white bars"),
        ("wings tipped with white", "wings tipped with white"),
        ("red on the head black", "red on the head black"),
        ("head is red, belly is blue", "head is red and the belly is blue"),
        ("head is red belly is blue", "head is red and the belly is blue"),
        ("head is red, blue belly", "head is red and the blue belly"),
        ("head is red, white and blue", "head is red white and blue"),
        ("head is red but belly is blue", "head is red but belly is blue"),
        ("it is a red head bird", "it is a red head bird"),
        ("a red-headed, blue-bellied, black-legged bird", "a red head blue belly black leg bird"),
        ("a red-winged black bird", "a red wing black bird"),
        ("a red-winged blackbird", "a red winged blackbird"),
        ("a red-headed blackbird", "a red head blackbird"),
        ("a long-legged, red-tipped bird", "a long legged red tipped bird"),
    ],
)
def test_each_colour_ends_up_with_its_part(caption, expected):
    found = read(caption)
    assert " ".join(found.words) == expected
    assert bool(found.notes) == (list(found.words) != tokenize(caption))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a red bird against a dark blue sky", "a red bird a sky"),
        ("a white bird on a red and white flower", "a white bird on a"),
        ("a red bird without black wings", "a red bird"),
        ("a bird with no red or blue, black wings", "a bird with black wings"),
        ("a bird in red and sky blue", "a bird in red and sky blue"),
        ("a bird with a blue sky blue head", "a bird with a blue sky blue head"),
        ("a black sea bird", "a black bird"),
        ("red on a white sea bird", "red on a white bird"),
        ("a not long, red tail", "a long red tail"),
    ],
)
def test_colours_of_scenery_and_negated_ones_are_dropped(caption, expected):
    assert " ".join(read(caption).words) == expected


def test_a_negation_is_noted_and_is_no_caption_alone():
    assert "dropped 'not red', since" in read("a bird, not red").notes[-1]
    with pytest.raises(InputError, match="says what to draw"):
        read("not red")


def test_a_skeleton_with_no_word_for_the_whole_has_only_parts():
    rephrase = Rephraser(KNOWN, {"head": (0,), "tail": (1,)}, "head")
    assert read_caption("head and tail: red", KNOWN, 32, rephrase).words[0] == "red"


def test_a_change_is_noted_and_needs_parts():
    assert read("head: red").notes == ("read 'head red' as 'red head'",)
    assert read_caption("head: red", KNOWN, 32).words == ("head", "red")


@given(st.lists(st.sampled_from([*KNOWN.words[1:], ",", ".", ":"])))
def test_no_colour_or_part_is_lost_and_no_unknown_word_is_added(pieces):
    text = " ".join([*(piece for piece in pieces if piece != "sky"), "bird"])
    before, after = Counter(tokenize(text)), Counter(read(text).words)
    assert all(after[word] >= before[word] for word in PARTS | set(PLAIN_WORDS.split()))
    assert all(word in KNOWN for word in after)


@given(st.lists(st.sampled_from([*sorted(PARTS), *PLAIN_WORDS.split(), ",", ".", ":"])))
def test_without_linking_words_only_the_order_changes(pieces):
    text = " ".join([*pieces, "bird"])
    assert Counter(read(text).words) == Counter(tokenize(text))


@given(st.lists(st.sampled_from([*sorted(PARTS), *PLAIN_WORDS.split(), "is", ",", ".", ":"])))
def test_with_is_no_word_is_lost_and_only_a_reported_and_the_is_added(pieces):
    text = " ".join([*pieces, "bird"])
    found = read(text)
    added = Counter(found.words)
    added.subtract(tokenize(text))
    assert added.pop("and", 0) == (count := added.pop("the", 0)) >= 0 and not any(added.values())
    assert not count or any(" and the " in note for note in found.notes)


def test_the_bundled_model_keeps_its_species_names(pipeline):
    for name in (
        "red winged blackbird",
        "black throated blue warbler",
        "ruby throated hummingbird",
    ):
        assert pipeline.read(f"a {name}").words == ("a", *name.split())
    assert pipeline.read("a red-winged bird").words == ("a", "red", "wing", "bird")
    assert pipeline.read("a seagull").words == ("a", "gull")
