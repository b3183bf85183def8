from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from nltk.tokenize import RegexpTokenizer

from attngan.text import spelling
from attngan.text.encoding import read_caption
from attngan.text.phrases import colour_phrases
from attngan.text.spelling import known_form, typos_among
from attngan.text.tokenizer import _fold, tokenize, tokenize_as_authors
from attngan.text.vocabulary import PADDING, Vocabulary
from dgm_core.errors import InputError
from dgm_core.io.files import decoded, read_lines

WORDS = "a bird red yellow wings belly beak feathers broad orange patch black plain brown white"
VOCABULARY = Vocabulary([PADDING, *WORDS.split()])


@pytest.mark.parametrize(
    "text",
    [
        "A RED Bird!",
        "a, red... bird",
        "ａ ｒｅｄ\u00a0ｂｉｒｄ",
        "“a” red_bird",
        "a\ufffdred\tbird",
        "a r\u00aded bird\u200d ❤\ufe0f",
    ],
)
def test_case_punctuation_and_compatibility_forms_do_not_matter(text):
    assert tokenize(text) == ["a", "red", "bird"]


@given(st.text())
def test_tokenising_twice_changes_nothing(text):
    assert tokenize(" ".join(tokenize(text))) == tokenize(text)


def test_the_authors_tokeniser():
    assert tokenize_as_authors("Café red_bird, 鳥") == ["caf", "red_bird"]


@given(st.text())
def test_the_tokens_are_nltks(text):
    assert tokenize(text) == RegexpTokenizer(r"[^\W_]+").tokenize(_fold(text))


def test_a_corpus_typo_is_rare_and_one_slip_from_a_common_word(monkeypatch):
    monkeypatch.setattr(spelling, "COMMON_WORDS", 3)
    counts = Counter(yellow=900, bird=800, brown=300, yelow=7, brid=9, borwn=3, fellow=1, bard=1)
    assert typos_among(counts) == {"yelow", "borwn"}


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a red head, black wings and a white belly", "red>head black>wings white>belly"),
        ("wings that are dark blue and a white belly", "dark blue>wings white>belly"),
        ("a black and white head and belly", "black and white>head,belly"),
        ("its wings are black and white belly", "black>wings white>belly"),
        ("a red head and belly is white", "red>head white>belly"),
        ("a bird, its head is red", "red>head"),
        ("the head and the belly are mostly grey", "grey>head,belly"),
        ("a blue bird with red on its wings", "blue>bird red>wings"),
        ("white wing bars and black eyes", ""),
    ],
)
def test_colours_are_bound_to_their_parts(caption, expected):
    words = tokenize(caption)
    found = [
        " ".join(words[k] for k in colours) + ">" + ",".join(words[k] for k in parts)
        for colours, parts in colour_phrases(words, {"bird", "head", "wing", "wings", "belly"})
    ]
    assert " ".join(found) == expected


@pytest.mark.parametrize(
    "pair",
    [
        "birds:bird",
        "wing:wings",
        "bellies:belly",
        "patches:patch",
        "yelow:yellow",
        "brid:bird",
        "blackk:black",
        "orang:orange",
        "feathars:feathers",
        "whte:white",
    ],
)
def test_plurals_and_obvious_typos_are_matched(pair):
    typed, meant = pair.split(":")
    assert known_form(typed, VOCABULARY) == meant


@pytest.mark.parametrize(
    "word",
    [
        "bread",
        "fellow",
        "bear",
        "bed",
        "plan",
        "range",
        "block",
        "end",
        "as",
        "1234",
        "blank",
    ],
)
def test_other_words_are_not_guessed(word):
    assert known_form(word, VOCABULARY) is None


def test_every_change_is_reported():
    caption = read_caption("a yelow zebra 🔴 bird, red beak", VOCABULARY, max_words=3)
    assert caption.words == ("a", "yellow", "bird")
    assert caption.notes == (
        "read 'yelow' as 'yellow'",
        "dropped the unknown word 'zebra'",
        "dropped the symbols '🔴'",
        "kept the first 3 words and cut 'red beak'",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("zebra", "no word"),
        ("a zebra", "no word that says what to draw"),
        ("a bard", "near words bird"),
        ("", "no word"),
        ("<end>", "no word"),
        ("a " * 2501, "limit"),
    ],
)
def test_unusable_captions_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_caption(text, VOCABULARY, 18)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_caption_files_as_people_save_them(tmp_path, encoding, newline):
    lines = ["a bird’s “red” beak", "", "  a café bird "]
    (tmp_path / "c.txt").write_bytes(newline.join(lines).encode(encoding))
    assert read_lines(tmp_path / "c.txt") == {1: lines[0], 3: "a café bird"}


@example("area m²,price €\n1,2\n")
@example("−5")
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_read_as_utf8(text):
    assert decoded(text.encode(), "a file") == text
