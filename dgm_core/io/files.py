"""Reading text files, and writing files so that an interruption loses nothing."""

import hashlib
import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

from dgm_core.errors import InputError

TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_TEXT_BYTES = 500_000_000


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only once it is whole and on disk."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def require_new(path: Path) -> None:
    """Check, before slow work, that `path` can be created and would replace nothing."""
    if path.exists():
        raise InputError(f"{path} already exists: choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The text of a file in one of TEXT_ENCODINGS. The path "-" is standard input."""
    with nullcontext(sys.stdin.buffer) if path == Path("-") else path.open("rb") as stream:
        content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes // 10**6} MB")
    return decoded(content, str(path))


def decoded(content: bytes, name: str) -> str:
    """`content` in the first of TEXT_ENCODINGS in which it is valid. `name` is for the message."""
    fits = from_bytes(content, cp_isolation=TEXT_ENCODINGS, threshold=math.inf)
    texts = (
        str(fit) for code in TEXT_ENCODINGS for fit in fits if code in fit.could_be_from_charset
    )
    if (text := next(texts, None)) is None or "\0" in text:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252")
    return text


def read_lines(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> dict[int, str]:
    """The lines that are not blank, stripped, by line number."""
    lines = io.StringIO(read_text(path, max_bytes), newline=None)
    return {number: line for number, line in enumerate(map(str.strip, lines), 1) if line}


def visible_files(folder: Path) -> list[str]:
    """The files below `folder`, as sorted relative paths, less hidden ones and macOS's litter.

    Links to folders are followed, unless they lead back up.
    """

    def walk(here: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
        with os.scandir(here) as entries:
            visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
        for entry in visible:
            if not entry.is_dir():
                yield prefix + entry.name
            elif (inner := Path(entry).resolve()) not in above:
                yield from walk(inner, f"{prefix}{entry.name}/", above | {inner})

    top = folder.resolve()
    return sorted(walk(top, "", frozenset([top, *top.parents])))


def sha256_of(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
