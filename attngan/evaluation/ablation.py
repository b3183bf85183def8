"""Switching word attention off, to measure what it adds."""

from collections.abc import Iterable

from attngan.models.text_encoder import TextCodes
from attngan.text.encoding import Caption
from attngan.text_to_image import TextToImage


class UniformAttention(TextToImage):
    """Every pixel weighs all of a caption's words alike."""

    def encode(self, captions: Iterable[Caption]) -> TextCodes:
        text = super().encode(captions)
        # The words' projection is linear, so attending to copies of their mean is the same thing.
        mean = text.words.sum(1, keepdim=True) / text.lengths[:, None, None]
        return text._replace(words=mean.expand_as(text.words))
