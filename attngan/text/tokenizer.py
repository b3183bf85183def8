"""Splitting a caption into words."""

import unicodedata
from collections.abc import Callable

import regex

# NLTK's RegexpTokenizer is this engine's `findall`, but importing NLTK takes over a second.
_LETTERS_AND_DIGITS, _WORD_CHARACTERS = regex.compile(r"[^\W_]+"), regex.compile(r"\w+")
_CLAUSE_ENDS = regex.compile(r"(?![:：])[\p{Terminal_Punctuation}\n|)]")
_INVISIBLE = dict.fromkeys([0xAD, 0x200C, 0x200D, 0x2060, 0xFE0E, 0xFE0F])
"""Soft hyphen, joiners and emoji selectors, which NLTK's versions treat differently."""


def _fold(caption: str) -> str:
    joined = caption.translate(_INVISIBLE)
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", joined).casefold())


def clauses(caption: str) -> list[str]:
    """The text between commas, full stops and the like. A colon or "(" ends no clause."""
    return list(_CLAUSE_ENDS.split(caption))


def tokenize(caption: str) -> list[str]:
    """Runs of letters and digits, after NFKC normalisation and case folding."""
    return list(_LETTERS_AND_DIGITS.findall(_fold(caption)))


def tokenize_as_authors(caption: str) -> list[str]:
    """As the authors' release: underscores join words, and letters outside ASCII are cut out."""
    words = (word.encode("ascii", "ignore") for word in _WORD_CHARACTERS.findall(_fold(caption)))
    return [word.decode() for word in words if word]


OWN_TOKENIZER, AUTHORS_TOKENIZER = "nltk-words-1", "nltk-ascii-words-1"
TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    OWN_TOKENIZER: tokenize,
    AUTHORS_TOKENIZER: tokenize_as_authors,
}
"""By the name in a model file: a model only works with the tokeniser it was trained with."""
