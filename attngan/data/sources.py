"""Telling which kind of dataset a folder holds."""

from pathlib import Path

from attngan.data.coco import coco_year, read_coco
from attngan.data.cub import is_cub, read_cub
from attngan.data.folders import read_folder
from attngan.data.photos import Photo
from dgm_core.errors import InputError


def read_source(source: Path) -> dict[str, list[Photo]]:
    """The photos of each split."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    if is_cub(source):
        return read_cub(source)
    if year := coco_year(source):
        return read_coco(source, year)
    splits = read_folder(source)
    if not any(photo.caption_source for photo in splits["train"]):
        raise InputError(
            f"{source} holds no captioned photos: expected CUB, COCO, a .txt file beside each "
            "photo, metadata.csv or metadata.jsonl"
        )
    return splits
