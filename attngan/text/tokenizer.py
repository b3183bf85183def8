"""Splitting a caption into words."""

import importlib.util
import sys
import unicodedata
from collections.abc import Callable
from typing import Any


def _import_regexp_tokenizer() -> Any:
    """NLTK's class alone. Importing the whole package, and SciPy with it, takes over a second."""
    packages = [] if "nltk" in sys.modules else ["nltk", "nltk.tokenize"]
    try:
        for name in packages:
            spec = importlib.util.find_spec(name)
            if spec is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            sys.modules[name] = importlib.util.module_from_spec(spec)  # its __init__ is not run
        return importlib.import_module("nltk.tokenize.regexp").RegexpTokenizer
    finally:
        if packages:  # so that a later `import nltk` gets all of it
            for name in [name for name in sys.modules if name.partition(".")[0] == "nltk"]:
                del sys.modules[name]


_RegexpTokenizer = _import_regexp_tokenizer()
_LETTERS_AND_DIGITS, _WORD_CHARACTERS = _RegexpTokenizer(r"[^\W_]+"), _RegexpTokenizer(r"\w+")
_INVISIBLE = dict.fromkeys([0xAD, 0x200C, 0x200D, 0x2060, 0xFE0E, 0xFE0F])
"""Soft hyphen, joiners and emoji selectors, which NLTK's versions treat differently."""


def _fold(caption: str) -> str:
    joined = caption.translate(_INVISIBLE)
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", joined).casefold())


def tokenize(caption: str) -> list[str]:
    """Runs of letters and digits, after NFKC normalisation and case folding."""
    return list(_LETTERS_AND_DIGITS.tokenize(_fold(caption)))


def tokenize_as_authors(caption: str) -> list[str]:
    """As the authors' release: underscores join words, and letters outside ASCII are cut out."""
    words = (word.encode("ascii", "ignore") for word in _WORD_CHARACTERS.tokenize(_fold(caption)))
    return [word.decode() for word in words if word]


OWN_TOKENIZER, AUTHORS_TOKENIZER = "nltk-words-1", "nltk-ascii-words-1"
TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    OWN_TOKENIZER: tokenize,
    AUTHORS_TOKENIZER: tokenize_as_authors,
}
"""By the name in a model file: a model only works with the tokeniser it was trained with."""
