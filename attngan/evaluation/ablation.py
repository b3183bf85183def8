"""Switching word attention off, to measure what it adds."""

from torch import Tensor

from attngan.models.text_encoder import TextCodes
from attngan.text_to_image import TextToImage


class UniformAttention(TextToImage):
    """Every pixel weighs all of a caption's words alike."""

    def encode_tokens(self, tokens: Tensor, lengths: Tensor) -> TextCodes:
        text = super().encode_tokens(tokens, lengths)
        # The words' projection is linear, so attending to copies of their mean is the same thing.
        mean = text.words.sum(1, keepdim=True) / text.lengths[:, None, None]
        return text._replace(words=mean.expand_as(text.words))
