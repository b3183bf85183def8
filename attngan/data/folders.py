"""Reading a user's photos, captioned by text files beside them or by metadata tables."""

from collections import defaultdict
from pathlib import Path

from attngan.data.metadata import METADATA_FILES, read_metadata
from attngan.data.photos import Photo
from dgm_core.files import read_lines

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
PHOTO_SUFFIXES |= {".heic", ".heif"}  # Pillow cannot open these, but they must be reported
TEST_FOLDERS = {"test", "val", "valid", "validation"}


def read_folder(source: Path) -> dict[str, list[Photo]]:
    """Top-level folders named as in TEST_FOLDERS are the test split. Other folders are classes."""
    files = sorted(path for path in source.rglob("*") if _is_visible(path.relative_to(source)))
    captions: dict[Path, list[str]] = defaultdict(list)
    classes: dict[Path, str] = {}
    for table in (path for path in files if path.name.lower() in METADATA_FILES):
        for row in read_metadata(table):
            captions[row.path] += row.captions
            if row.label:
                classes[row.path] = row.label
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    for path in files:
        if path.suffix.lower() in PHOTO_SUFFIXES and path not in captions:
            text = texts.get(path.with_suffix("")) or texts.get(path)  # a.txt or a.jpg.txt
            captions[path] = list(read_lines(text).values()) if text else []

    splits: dict[str, list[Photo]] = {"train": [], "test": []}
    labels: dict[str, int] = {}
    for path in sorted(captions):
        name = path.relative_to(source)
        label = labels.setdefault(classes.get(path, path.parent.name), len(labels))
        photo = Photo(name.as_posix(), path, tuple(captions[path]), label)
        splits["test" if name.parts[0].lower() in TEST_FOLDERS else "train"].append(photo)
    return splits


def _is_visible(name: Path) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in name.parts)
