"""Where each word of a caption matches an image."""

from collections.abc import Iterable

from PIL import Image

from attngan.attention_figure import lit_by
from attngan.matching import MAP_SIZE, Matcher, Picture, square
from attngan.text.encoding import Caption
from attngan.text.lexicon import FUNCTION_WORDS
from dgm_core.io.pictures import image_grid, stacked


def match_figure(matcher: Matcher, pairs: Iterable[tuple[Picture, str | Caption]]) -> Image.Image:
    """A row for each image and caption: the image under its score, then lit by each word."""
    rows = []
    for picture, text in pairs:
        caption = matcher.read(text) if isinstance(text, str) else text
        image, score = square(picture, MAP_SIZE), float(matcher.score(picture, caption))
        cells, titles = [image], [f"{score:.3f}: {' '.join(caption.words)}"]
        for word, weights in zip(caption.words, matcher.word_maps(image, caption), strict=True):
            if word not in FUNCTION_WORDS:
                cells.append(lit_by(image, weights))
                titles.append(word)
        rows.append(image_grid(cells, titles))
    return stacked(rows)
