"""Text encoders give a code to each word of a caption, and to the whole sentence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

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

    capturable = False
    """Whether it also takes tokens on the device, reads none on the host, and keeps their width."""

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

    capturable = True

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
        """Packed sequences vary in shape, so each caption is instead read twice: the forward
        direction has its padding after it, and the backward one before it."""
        device, width = self.embedding.weight.device, tokens.shape[1]
        tokens, lengths = (part.to(device, non_blocking=True) for part in (tokens, lengths))
        places, ends = torch.arange(width, device=device), lengths[:, None]
        embedded = self.dropout(self.embedding(tokens))
        onward, backward = self._states(embedded, _at(embedded, (places + ends) % width))
        backward = _at(backward, (places + width - ends) % width)
        words = torch.cat([onward, backward], 2) * (places < ends)[..., None]
        last = (onward * (places == ends - 1)[..., None]).sum(1)  # OpenVINO misreads a gather here
        return TextCodes(words, torch.cat([last, backward[:, 0]], 1), lengths)

    def _states(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The forward direction's states on `first` [B, L, E], and the other's on `second`."""
        rows, size = first.shape[0], self.lstm.hidden_size
        if not first.is_cpu or torch.compiler.is_compiling():  # cuDNN wants its weights whole
            states = self.lstm(torch.cat([first, second]))[0]
            return states[:rows, :, :size], states[rows:, :, size:]
        start = [first.new_zeros(1, rows, size)] * 2
        onward, backward = (
            torch.lstm(words, start, [*weights], True, 1, 0.0, self.training, False, True)[0]
            for words, weights in zip((first, second.flip(1)), self.lstm.all_weights, strict=True)
        )
        return onward, backward.flip(1)


def _at(states: Tensor, places: Tensor) -> Tensor:
    """From `states` [B, L, D], those at `places` [B, N]."""
    return states.gather(1, places[..., None].expand(-1, -1, states.shape[2]))
