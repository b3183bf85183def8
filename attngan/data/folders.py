"""Reading a user's photos, captioned by text files beside them or by metadata tables."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from attngan.data.metadata import METADATA_FILES, read_metadata
from attngan.data.photos import Photo
from dgm_core.io.files import visible_files
from dgm_core.io.pictures import PHOTO_SUFFIXES

TEST_FOLDERS = {"test", "val", "valid", "validation"}


def read_folder(source: Path) -> dict[str, list[Photo]]:
    """Top-level folders named as in TEST_FOLDERS are the test split. Other folders are classes."""
    files = visible_files(source)
    captions: dict[str, list[str]] = defaultdict(list)
    classes: dict[str, str] = {}
    for table in (name for name in files if PurePosixPath(name).name.lower() in METADATA_FILES):
        for row in read_metadata(source / table):
            name = row.path.relative_to(source).as_posix()
            captions[name] += row.captions
            if row.label:
                classes[name] = row.label
    texts = {name[:-4]: name for name in files if name.lower().endswith(".txt")}
    photos = {name for name in files if name.lower().endswith(PHOTO_SUFFIXES)}

    splits: dict[str, list[Photo]] = {"train": [], "test": []}
    labels: dict[str, int] = {}
    for name in sorted(photos.union(captions)):
        path = source / name
        label = labels.setdefault(classes.get(name, path.parent.name), len(labels))
        text = texts.get(name.removesuffix(path.suffix)) or texts.get(name)  # a.txt or a.jpg.txt
        listed = name in captions or text is None
        own = tuple(captions.get(name, ())) if listed else str(source / str(text))
        split = "test" if name.partition("/")[0].lower() in TEST_FOLDERS else "train"
        splits[split].append(Photo(name, str(path), own, label))
    return splits
