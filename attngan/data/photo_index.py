"""The photos below a folder, and finding one by the name that a caption file gives it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath, PureWindowsPath

_TEST = re.compile(r"(test|testing|val|valid|validation|dev)[ _-]?(set|data|images|\d*)", re.I)
_TRAIN = re.compile(r"(train|training|restval|trainval)[ _-]?(set|data|images|\d*)", re.I)


def split_named(word: str) -> str | None:
    """The split, "train" or "test", that a folder's name or a table's cell stands for, if any."""
    return "test" if _TEST.fullmatch(word) else "train" if _TRAIN.fullmatch(word) else None


class PhotoIndex:
    """Photos by their paths from the source folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        self._by_file: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for name in self.names:
            file = PurePosixPath(name.casefold())
            self._by_file[file.name].append(name)
            self._by_file[file.stem].append(name)
            self._folders.update(file.parent.parts)

    def find(self, reference: str, folder: str = "") -> list[str]:
        """The photos that fit `reference` best. A file in `folder` gave it.

        It may lack leading folders and the suffix, and differ in letter case and kind of slash.
        The best fit is the exact path from `folder`, or else the path with the most in common.
        """
        parts = PureWindowsPath(reference.strip()).parts
        if not parts:
            return []
        exact = PurePosixPath(folder, *parts).as_posix()
        wanted = PurePosixPath(exact.casefold()).parts

        def fit(name: str) -> tuple[bool, int, int, int]:
            folders = PurePosixPath(name.casefold()).parent.parts
            return (
                exact in (name, name.rpartition(".")[0]),
                _shared(folders[::-1], wanted[-2::-1]),
                _shared(folders, wanted),
                len(set(folders) & set(wanted[:-1])),
            )

        # If cats/1.jpg is missing, dogs/1.jpg must not get its caption.
        required = self._folders.intersection(wanted[:-1])
        namesakes = self._by_file.get(wanted[-1], ())
        fits = {
            name: fit(name) for name in namesakes if required <= set(name.casefold().split("/"))
        }
        best = max(fits.values(), default=None)
        return [name for name, score in fits.items() if score == best]


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """How many items both start with."""
    differing = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
