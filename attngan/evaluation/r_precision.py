"""Does an image match its own caption better than others, by a DAMSM?"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from attngan.data.classes import effective_labels
from attngan.evaluation import metrics
from attngan.evaluation.features import Extractor
from attngan.evaluation.reference import Photos
from attngan.limits import MAX_CAPTION_FILE_BYTES
from attngan.matching import Matcher
from dgm_core.errors import InputError
from dgm_core.io.files import read_text

CAPTIONS_AT_ONCE = 256


def image_codes(matcher: Matcher) -> Extractor:
    """DAMSM's code for each whole image, of unit length."""
    return lambda images: F.normalize(matcher.encode_images(images).image)


def r_precision(
    matcher: Matcher, codes: Tensor, texts: Sequence[str], reference: Photos
) -> tuple[float, int] | None:
    """The score of images' `codes` [N, D] with their `texts`, and how many of them counted.

    A text has the class of the reference photo that it describes, or else one of its own.
    Texts of which DAMSM knows no word are left out. None if fewer than two classes remain.
    """
    entries = map(reference.split.entry, reference.indices)
    classes = effective_labels(reference.split.labels[reference.indices]).tolist()
    labels = {t: label for e, label in zip(entries, classes, strict=True) for t in e.captions}
    read = {}
    for row, text in enumerate(texts):
        with suppress(InputError):
            read[row] = matcher.read(text)
    own = torch.tensor([labels.setdefault(texts[row], -1 - row) for row in read])
    if len(own.unique()) < 2:
        return None
    captions = list(read.values())
    sentences = [
        matcher.encode_captions(captions[start : start + CAPTIONS_AT_ONCE]).sentence.cpu()
        for start in range(0, len(captions), CAPTIONS_AT_ONCE)
    ]
    return metrics.r_precision(codes[list(read)], F.normalize(torch.cat(sentences)), own), len(own)


def caption_of(path: Path) -> str:
    """From the text file of the same name, or else as `attngan generate` records it. Or empty."""
    if (beside := path.with_suffix(".txt")).is_file():
        return read_text(beside, MAX_CAPTION_FILE_BYTES).strip().partition("\n")[0].strip()
    with Image.open(path) as image:
        return str(image.info.get("caption", ""))
