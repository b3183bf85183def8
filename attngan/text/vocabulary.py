"""The words that a model knows."""

from collections.abc import Sequence

from attngan.text.tokenizer import OWN_TOKENIZER, TOKENIZERS

PADDING = "<end>"
"""Entry 0. It pads captions in a batch and is never attended to."""


class Vocabulary:
    """Words by id, the most frequent first, and the tokeniser that found them."""

    def __init__(self, words: Sequence[str], tokenizer: str = OWN_TOKENIZER) -> None:
        self.tokenizer, self.tokenize = tokenizer, TOKENIZERS[tokenizer]
        self.words = tuple(words)
        self.ids = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self.ids
