"""A text encoder on a frozen Hugging Face model, which knows words that no caption has."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attngan.models.architecture import Architecture
from attngan.models.text_encoder import TEXT_ENCODERS, TextCodes, TextEncoder
from attngan.text.tokenizer import tokenize
from attngan.text.vocabulary import Vocabulary
from dgm_core.errors import InputError


@TEXT_ENCODERS.register("pretrained")
class PretrainedEncoder(TextEncoder):
    """Linear maps of `architecture.language_model`'s outputs. A model file holds only these."""

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__(architecture, vocabulary)
        size = _load(architecture.language_model)[1].config.hidden_size
        self.words, self.sentence = (nn.Linear(size, architecture.code_size) for _ in range(2))

    @classmethod
    def known_words(cls, architecture: Architecture) -> list[str]:
        """The whole words among the language model's tokens."""
        tokenizer = _load(architecture.language_model)[0]
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        return [
            word for word in map(str.strip, texts) if word.isalpha() and tokenize(word) == [word]
        ]

    def forward(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        device = self.words.weight.device
        tokenizer, network = _load(self.architecture.language_model)
        rows = zip(tokens.tolist(), lengths.tolist(), strict=True)
        captions = [
            [self.vocabulary.words[token] for token in row[:length]] for row, length in rows
        ]
        pieces = tokenizer(captions, is_split_into_words=True, padding=True, return_tensors="pt")
        owners = torch.tensor(
            [[-1 if k is None else k for k in pieces.word_ids(row)] for row in range(len(captions))]
        )
        members = (owners[:, None] == torch.arange(int(lengths.max()))[:, None]).float().to(device)
        with torch.no_grad():
            states = network.to(device)(**pieces.to(device)).last_hidden_state
        words = self.dropout(F.normalize(members, 1, dim=2) @ states)  # each word's pieces' mean
        lengths = lengths.to(device, non_blocking=True)
        sentence = self.sentence(words.sum(1) / lengths[:, None]).tanh()
        return TextCodes(self.words(words).tanh() * members.amax(2, True), sentence, lengths)


@cache
def _load(name: str) -> tuple[Any, Any]:
    """The tokenizer and the network of a hub repository or a folder. None of its code is run."""
    if not find_spec("transformers"):
        raise InputError('this text encoder needs an extra: in the checkout, pip install ".[text]"')
    from transformers import AutoModel, AutoTokenizer

    try:
        with torch.inference_mode(False), torch.random.fork_rng([]):
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            network = AutoModel.from_pretrained(name, trust_remote_code=False, use_safetensors=True)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"could not load the language model {name}: {reason}") from error
    return tokenizer, network.float().requires_grad_(False).eval()
