"""Reading pickles of plain data without running any code in them."""

import io
import pickle
from pathlib import Path
from typing import Any

from dgm_core.errors import InputError


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def load_plain_pickle(path: Path) -> Any:
    """Lists, dicts, strings and numbers, also as Python 2 wrote them."""
    content = path.read_bytes()
    if content.count(b"\n") == content.count(b"\r\n"):  # Windows or git took it for text
        content = content.replace(b"\r\n", b"\n")
    try:
        return _PlainDataUnpickler(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:
        refuse_failed_download(path)
        raise InputError(f"{path} is not a pickle of plain data: {error}") from error


def refuse_failed_download(path: Path) -> None:
    """Raise InputError if `path` holds what a download leaves in place of the file."""
    with path.open("rb") as stream:
        start = stream.read(200).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise InputError(f"{path} is a saved web page, not the file itself: download it again")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself: run git lfs pull")
