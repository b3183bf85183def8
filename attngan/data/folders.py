"""Reading a user's photos: an index of them, and each source of captions matched to it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from attngan.data.caption_tables import TABLE_SUFFIXES, NotATableError, read_table
from attngan.data.keypoints import KEYPOINTS_FILE, with_keypoints
from attngan.data.photo_index import PhotoIndex, split_named
from attngan.data.photos import Photo, Source, holds_box_labels
from attngan.data.pickles import load_plain_pickle
from attngan.data.shards import read_shard
from dgm_core.errors import InputError
from dgm_core.io.files import read_lines, visible_files
from dgm_core.io.pictures import PHOTO_SUFFIXES

SIDECAR_SUFFIXES = (".txt", ".caption")
GENERIC_FOLDERS = {"images", "image", "img", "imgs", "photos", "pictures", "jpg", "jpegimages"}


@dataclass
class _Facts:
    """What the caption sources say of one photo."""

    captions: list[str] = field(default_factory=list)
    sidecars: list[tuple[tuple[bool, bool], str]] = field(default_factory=list)
    """Text files named after it, each with its rank."""
    label: str = ""
    class_name: str = ""
    is_test: bool = False


def read_folder(source: Path, folder_captions: bool = False) -> Source:
    """With `folder_captions`, a photo that has no caption gets its folder's name."""
    files = visible_files(source)
    shards = [name for name in files if name.lower().endswith(".tar")]
    index = PhotoIndex(name for name in files if name.lower().endswith(PHOTO_SUFFIXES))
    facts: dict[str, _Facts] = defaultdict(_Facts)
    notes: list[str] = []
    for name in sorted(set(files) - {*index.names, *shards, KEYPOINTS_FILE}):
        if not any(
            read(source, PurePosixPath(name), index, facts, notes)
            for read in (_read_sidecar, _read_split_list, _read_table)
        ):
            notes.append(f"Left out {name}: it is neither a photo nor a photo's captions")

    photos = [Photo(name, str(source / name), (), 0) for name in index.names]
    photos += [photo for name in shards for photo in read_shard(source, name)]
    splits: dict[str, list[Photo]] = {"train": [], "test": []}
    labels: dict[object, int] = {}
    for photo in photos:
        known, path = facts.pop(photo.name, _Facts()), Path(photo.path).relative_to(source)
        folders = [part for part in path.parent.parts if not split_named(part)]
        captions = photo.caption_source or tuple(known.captions) or _sidecar(source, known)
        if folder_captions and not captions:
            captions = _folder_caption([source.resolve().name, *folders])
        kind = normalize("NFKC", known.label or known.class_name).casefold().rstrip(".")
        label = labels.setdefault(kind or tuple(folders), len(labels))
        in_test = known.is_test or "test" in map(split_named, path.parent.parts)
        splits["test" if in_test or (photo.span and _is_test_file(path.name)) else "train"].append(
            replace(photo, caption_source=captions, label=label, class_name=known.class_name)
        )
    found = Source(splits, notes=tuple(notes))
    return (
        with_keypoints(found, source / KEYPOINTS_FILE, index) if KEYPOINTS_FILE in files else found
    )


def _read_sidecar(
    source: Path, file: PurePosixPath, index: PhotoIndex, facts: dict[str, _Facts], notes: list[str]
) -> bool:
    """a.txt or a.jpg.txt, beside a.jpg or in a tree that runs parallel to the photos'."""
    if file.suffix.lower() not in SIDECAR_SUFFIXES:
        return False
    photos = index.find(file.stem, str(file.parent))
    folders = {PurePosixPath(name).parent for name in photos}
    if len(folders) > 1:
        raise InputError(f"{source / file} could be the caption of {photos[0]} or of {photos[-1]}")
    for name in photos:
        whole_name = PurePosixPath(name).name.casefold() == file.stem.casefold()
        facts[name].sidecars.append(((folders == {file.parent}, whole_name), str(file)))
    return bool(photos)


def _sidecar(source: Path, facts: _Facts) -> str | tuple[()]:
    """The nearest and most exactly named, unless another holds captions and it does not."""
    files = [source / name for _, name in sorted(facts.sidecars, reverse=True)]
    if len(files) > 1:
        files.sort(key=lambda file: holds_box_labels(read_lines(file).values()))
    return str(files[0]) if files else ()


def _read_split_list(
    source: Path, file: PurePosixPath, index: PhotoIndex, facts: dict[str, _Facts], notes: list[str]
) -> bool:
    """test/filenames.pickle, or a text file such as test.txt with a photo's name on each line."""
    if file.name == "filenames.pickle" and (split := split_named(file.parent.name)):
        names = list(map(str, load_plain_pickle(source / file)))
    elif file.suffix.lower() == ".txt" and (split := _split_of_file(file.name)):
        names = list(read_lines(source / file).values())
        if not names or not index.find(names[0]):
            return False
    else:
        return False
    for name in names:
        if not (photos := index.find(name)):
            notes.append(f"Left out {name}: {file} lists it, but there is no such photo")
        for photo in photos:
            facts[photo].is_test |= split == "test"
    return True


def _read_table(
    source: Path, file: PurePosixPath, index: PhotoIndex, facts: dict[str, _Facts], notes: list[str]
) -> bool:
    if file.suffix.lower() not in TABLE_SUFFIXES or index.find(file.stem, str(file.parent)):
        return False
    try:
        rows = read_table(source / file)
    except NotATableError:
        if file.stem.lower() in ("metadata", "captions") and file.suffix.lower() != ".json":
            raise
        return False
    in_test = _is_test_file(file.name) or "test" in map(split_named, file.parent.parts)
    for row in rows:
        photos = index.find(row.photo, str(file.parent))
        if len(photos) > 1:  # as in captions_val.json, for train/1.jpg and val/1.jpg
            wanted = row.split == "test" or in_test
            photos = [
                p for p in photos if ("test" in map(split_named, p.split("/"))) == wanted
            ] or photos
        if len(photos) > 1:
            raise InputError(f"{row.place}: {row.photo} could be {photos[0]} or {photos[1]}")
        if not photos:
            notes.append(f"Left out {row.photo}: {row.place} names it, but there is no such photo")
        for known in (facts[name] for name in photos):
            known.captions += [caption for caption in row.captions if caption not in known.captions]
            known.label, known.class_name = (
                row.label or known.label,
                row.class_name or known.class_name,
            )
            known.is_test |= row.split == "test" if row.split else in_test
    return True


def _split_of_file(name: str) -> str | None:
    """As in test.txt, captions_val2017.json, Flickr_8k.testImages.txt and val-0001.tar."""
    splits = set(map(split_named, re.split(r"[\W_]+", name))) - {None}
    return splits.pop() if len(splits) == 1 else None


def _is_test_file(name: str) -> bool:
    return _split_of_file(name) == "test"


def _folder_caption(folders: list[str]) -> tuple[str, ...]:
    """The innermost telling folder's name, less a number in front as in 001.Blue_Jay or 10_dog."""
    telling = [name for name in folders if name.lower() not in GENERIC_FOLDERS]
    return tuple(re.sub(r"^\d+[._ -]+", "", name).replace("_", " ") for name in telling[-1:])
