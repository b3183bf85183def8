"""Captions as the commands take and report them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from attngan.limits import MAX_CAPTION_FILE_BYTES, MAX_IMAGES
from dgm_core.errors import InputError

if TYPE_CHECKING:
    from attngan.matching import Matcher
    from attngan.text.encoding import Caption
    from attngan.text_to_image import TextToImage


def read_captions(
    reader: "TextToImage | Matcher", typed: list[str], file: Path | None, most: int = MAX_IMAGES
) -> dict[str, "Caption"]:
    """The typed captions and then the file's, each under a name for its place."""
    from dgm_core.io.files import read_lines

    texts = {f"caption {number}": text for number, text in enumerate(typed, 1)}
    if file is not None:
        name = "standard input" if file == Path("-") else file
        if not (lines := read_lines(file, MAX_CAPTION_FILE_BYTES)):
            raise InputError(f"{name} holds no caption")
        texts |= {f"{name} line {number}": text for number, text in lines.items()}
    if not texts:
        raise InputError("give a caption, or a file of them with --captions")
    if len(texts) > most:
        raise InputError(f"one call takes up to {most:,} captions, not {len(texts):,}")
    captions = {}
    for place, text in texts.items():
        try:
            captions[place] = reader.read(text)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return captions


def report_notes(captions: dict[str, "Caption"]) -> None:
    """Print each caption's notes to standard error, after its place."""
    for place, caption in captions.items():
        for note in caption.notes:
            print(f"{place}: {note}", file=sys.stderr)
