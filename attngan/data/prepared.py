"""The prepared dataset: an index, and raw pixels that need no decoding."""

import json
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgm_core.errors import InputError

FORMAT, FORMAT_VERSION = "attngan-dataset", 1
INDEX_FILE = "dataset.json"


@dataclass(frozen=True)
class Entry:
    name: str
    label: int
    width: int
    height: int
    captions: tuple[str, ...]
    boxed: bool
    """Cropped around a subject's box, so that its border is background."""

    @property
    def byte_count(self) -> int:
        return self.width * self.height * 3


def pixels_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.pixels"


class PreparedSplit:
    def __init__(self, folder: Path, split: str) -> None:
        rows = _read_index(folder)["splits"].get(split)
        if not rows:
            raise InputError(f"{folder} has no {split} images")
        self.entries = [Entry(**{**row, "captions": tuple(row["captions"])}) for row in rows]
        self._offsets = [0, *accumulate(entry.byte_count for entry in self.entries)]
        self._path = pixels_file(folder, split)
        if not self._path.is_file() or self._path.stat().st_size != self._offsets[-1]:
            raise InputError(f"{self._path} is missing or cut short: run attngan prepare again")

    def __len__(self) -> int:
        return len(self.entries)

    def pixels(self, index: int) -> NDArray[np.uint8]:
        """One image, [height, width, 3]."""
        entry = self.entries[index]
        flat = np.fromfile(self._path, np.uint8, entry.byte_count, offset=self._offsets[index])
        return flat.reshape(entry.height, entry.width, 3)


def _read_index(folder: Path) -> dict[str, Any]:
    try:
        index: dict[str, Any] = json.loads((folder / INDEX_FILE).read_bytes())
        version = index["format_version"] if index["format"] == FORMAT else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise InputError(f"{folder} is not a prepared dataset: make one with attngan prepare")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}: upgrade attngan to read it")
    return index
