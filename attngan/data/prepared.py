"""The prepared dataset: an index, and raw pixels that need no decoding."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attngan.data.photos import Keypoints
from attngan.pose.skeleton import Skeleton
from dgm_core.errors import InputError
from dgm_core.io.files import sha256_of

FORMAT, FORMAT_VERSION = "attngan-dataset", 3
OLDEST_VERSION = 2
"""Version 2 is version 3 without keypoints and class names."""
INDEX_FILE = "dataset.json"


@dataclass(frozen=True)
class Entry:
    """All but the pixels of one stored image."""

    name: str
    label: int
    width: int
    height: int
    captions: tuple[str, ...]
    boxed: bool
    """Cropped around a subject's box, so that its border is background."""
    keypoints: Keypoints = ()
    class_name: str = ""

    def keypoint_array(self, count: int) -> NDArray[np.float32]:
        """[count, 3]: x, y and 1, or zeros for a keypoint that is hidden or was never marked."""
        rows = [(*point, 1) if point else (0, 0, 0) for point in self.keypoints or [None] * count]
        return np.array(rows, np.float32)


def pixels_file(folder: Path, split: str) -> Path:
    """Where the dataset in `folder` keeps the split's pixels."""
    return folder / f"{split}.pixels"


def entries_file(folder: Path, split: str) -> Path:
    """Where it keeps the split's entries, one JSON object a line."""
    return folder / f"{split}.jsonl"


class PreparedSplit:
    """It keeps five numbers an image in memory. Pixels and captions are read when asked for."""

    def __init__(self, folder: Path, split: str) -> None:
        index = _read_index(folder)
        description = index["splits"].get(split)
        self.skeleton = Skeleton.from_json(index["skeleton"]) if index.get("skeleton") else None
        if not description or not description["images"]:
            raise InputError(f"{folder} has no {split} images")
        self.digest: str = description["sha256"]
        self._stored_pixels_digest: str | None = description.get("pixels_sha256")
        self._pixels, self._entries = pixels_file(folder, split), entries_file(folder, split)
        if not self._entries.is_file() or sha256_of(self._entries) != self.digest:
            raise InputError(f"{self._entries} is missing or changed: run attngan prepare again")
        table, self.boxed = np.empty((description["images"], 4), np.int64), True
        with self._entries.open("rb") as lines:
            for row, line in zip(table, lines, strict=True):
                entry = _parse(line)
                row[:] = entry.label, entry.height, entry.width, len(line)
                self.boxed &= entry.boxed
        self.labels, self._sizes = table[:, 0].copy(), table[:, 1:3].copy()
        self._line_starts = np.append(0, table[:, 3].cumsum())
        self._offsets = np.append(0, (3 * self._sizes.prod(1)).cumsum())
        if not self._pixels.is_file() or self._pixels.stat().st_size != self._offsets[-1]:
            raise InputError(f"{self._pixels} is missing or cut short: run attngan prepare again")

    @cached_property
    def pixels_digest(self) -> str:
        """With `digest`, which covers all but the pixels, it identifies the split."""
        return self._stored_pixels_digest or sha256_of(self._pixels)

    def __len__(self) -> int:
        return len(self.labels)

    def entries(self) -> Iterator[Entry]:
        """All of them, in order."""
        with self._entries.open("rb") as lines:
            yield from map(_parse, lines)

    def entry(self, index: int) -> Entry:
        """That of image `index`."""
        with self._entries.open("rb") as lines:
            lines.seek(self._line_starts[index])
            return _parse(lines.readline())

    def pixels(self, index: int) -> NDArray[np.uint8]:
        """One image, [height, width, 3]."""
        start, end = map(int, self._offsets[index : index + 2])
        flat = np.fromfile(self._pixels, np.uint8, end - start, offset=start)
        return flat.reshape(*self._sizes[index], 3)


def _parse(line: bytes) -> Entry:
    fields = json.loads(line)
    keypoints = tuple(point and tuple(point) for point in fields.get("keypoints", ()))
    return Entry(**{**fields, "captions": tuple(fields["captions"]), "keypoints": keypoints})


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
    if version < OLDEST_VERSION:
        raise InputError(f"{folder} has the old format {version}: run attngan prepare again")
    return index
