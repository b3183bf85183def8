"""The words that a model knows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attngan.text.tokenizer import OWN_TOKENIZER, TOKENIZERS

PADDING = "<end>"
"""Entry 0. It pads captions in a batch and is never attended to."""


class Vocabulary:
    """Words by id, the most frequent first, and the tokeniser that found them."""

    def __init__(self, words: Sequence[str], tokenizer: str = OWN_TOKENIZER) -> None:
        self.tokenizer, self.tokenize = tokenizer, TOKENIZERS[tokenizer]
        self.words = tuple(words)
        self.ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def count(cls, captions: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        return cls([PADDING, *(word for word, n in counts.most_common() if n >= min_count)])

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self.ids
