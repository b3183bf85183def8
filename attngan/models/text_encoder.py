"""Text encoders give a code to each word of a caption, and to the whole sentence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from attngan.models.architecture import Architecture
from attngan.registry import Registry
from attngan.text.vocabulary import Vocabulary

INITIAL_RANGE = 0.1


class TextCodes(NamedTuple):
    """A batch of B captions of up to L words, as codes of D values."""

    words: Tensor
    """[B, L, D], zero past each caption's length."""
    sentence: Tensor
    """[B, D]"""
    lengths: Tensor
    """[B]"""


class TextEncoder(nn.Module):
    """What a text encoder must do. Its codes have `architecture.code_size` values."""

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.architecture, self.vocabulary = architecture, vocabulary
        self.dropout = nn.Dropout(0.0)  # DAMSM training sets the rate

    @classmethod
    def known_words(cls, architecture: Architecture) -> list[str]:
        """Words that it understands before any training. They join a new model's vocabulary."""
        return []

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Take up a changed vocabulary, and keep what was learnt of the words that stay."""
        self.vocabulary = vocabulary

    def forward(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        """`tokens` [B, L] and `lengths` [B] are on the CPU; the codes are on the model's device."""
        raise NotImplementedError


TEXT_ENCODERS = Registry[TextEncoder]("text encoder")


def new_text_encoder(architecture: Architecture, vocabulary: Vocabulary) -> TextEncoder:
    """An untrained one, of the kind that `architecture` names."""
    return TEXT_ENCODERS[architecture.text_encoder](architecture, vocabulary)


@TEXT_ENCODERS.register("lstm")
class LstmEncoder(TextEncoder):
    """The paper's bidirectional LSTM, on word embeddings that are learnt from the captions."""

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__(architecture, vocabulary)
        self.embedding = nn.Embedding(len(vocabulary), architecture.embedding_size)
        nn.init.uniform_(self.embedding.weight, -INITIAL_RANGE, INITIAL_RANGE)
        self.lstm = nn.LSTM(
            architecture.embedding_size,
            architecture.code_size // 2,
            batch_first=True,
            bidirectional=True,
        )

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        old, old_ids = self.embedding.weight.detach(), self.vocabulary.ids
        table = old.new_empty(len(vocabulary), old.shape[1]).uniform_(-INITIAL_RANGE, INITIAL_RANGE)
        kept = [word for word in vocabulary.words if word in old_ids]
        table[[vocabulary.ids[word] for word in kept]] = old[[old_ids[word] for word in kept]]
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        super().set_vocabulary(vocabulary)

    def forward(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        device = self.embedding.weight.device
        order = lengths.argsort(descending=True, stable=True)  # torch's own sort waits for a GPU
        back = order.argsort().to(device, non_blocking=True)
        embedded = self.dropout(self.embedding(tokens[order].to(device, non_blocking=True)))
        states, (final, _) = self.lstm(pack_padded_sequence(embedded, lengths[order], True))
        words, _ = pad_packed_sequence(states, batch_first=True)
        sentence = torch.cat([final[0], final[1]], 1)
        return TextCodes(words[back], sentence[back], lengths.to(device, non_blocking=True))
