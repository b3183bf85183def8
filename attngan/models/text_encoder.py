"""The bi-LSTM that gives a code to each word and to the sentence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from attngan.models.architecture import Architecture

INITIAL_RANGE = 0.1


class TextCodes(NamedTuple):
    words: Tensor
    """[B, L, D], zero past each caption's length."""
    sentence: Tensor
    """[B, D]"""
    lengths: Tensor
    """[B]"""


class TextEncoder(nn.Module):
    def __init__(self, architecture: Architecture, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, architecture.embedding_size)
        nn.init.uniform_(self.embedding.weight, -INITIAL_RANGE, INITIAL_RANGE)
        self.dropout = nn.Dropout(0.0)  # DAMSM training sets the rate
        self.lstm = nn.LSTM(
            architecture.embedding_size,
            architecture.code_size // 2,
            batch_first=True,
            bidirectional=True,
        )

    def reorder_words(self, old_ids: list[int | None]) -> None:
        """Give word k the embedding of word `old_ids[k]`, or for None a new one."""
        old = self.embedding.weight.detach()
        table = old.new_empty(len(old_ids), old.shape[1]).uniform_(-INITIAL_RANGE, INITIAL_RANGE)
        for row, old_id in zip(table, old_ids, strict=True):
            if old_id is not None:
                row.copy_(old[old_id])
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)

    def forward(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        """`tokens` [B, L] and `lengths` [B] are on the CPU; the codes are on the model's device."""
        device = self.embedding.weight.device
        order = lengths.argsort(descending=True, stable=True)  # torch's own sort waits for a GPU
        back = order.argsort().to(device, non_blocking=True)
        embedded = self.dropout(self.embedding(tokens[order].to(device, non_blocking=True)))
        states, (final, _) = self.lstm(pack_padded_sequence(embedded, lengths[order], True))
        words, _ = pad_packed_sequence(states, batch_first=True)
        sentence = torch.cat([final[0], final[1]], 1)
        return TextCodes(words[back], sentence[back], lengths.to(device, non_blocking=True))
