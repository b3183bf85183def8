"""Reading a user's file of captions."""

from pathlib import Path

from charset_normalizer import from_bytes

from attngan.limits import MAX_CAPTION_FILE_BYTES
from dgm_core.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_caption_file(path: Path) -> dict[int, str]:
    """One caption a line, by line number. Blank lines are skipped."""
    with path.open("rb") as stream:
        content = stream.read(MAX_CAPTION_FILE_BYTES + 1)
    if len(content) > MAX_CAPTION_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CAPTION_FILE_BYTES // 10**6} MB")
    text = from_bytes(content, cp_isolation=ENCODINGS).best()
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    lines = enumerate(map(str.strip, str(text).splitlines()), 1)
    if not (captions := {number: line for number, line in lines if line}):
        raise InputError(f"{path} holds no caption")
    return captions
