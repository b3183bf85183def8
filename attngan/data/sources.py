"""Telling which kind of dataset a folder holds."""

from pathlib import Path

from attngan.data.coco import coco_year, read_coco
from attngan.data.cub import is_cub, read_cub
from attngan.data.folders import read_folder
from attngan.data.keypoints import KEYPOINTS_FILE, with_keypoints
from attngan.data.photos import Source
from dgm_core.errors import InputError


def read_source(source: Path) -> Source:
    """The photos of each split, and their skeleton if they have keypoints."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    if is_cub(source):
        return read_cub(source)
    if year := coco_year(source):
        return Source(read_coco(source, year))
    splits = read_folder(source)
    if not any(photo.caption_source for photo in splits["train"]):
        raise InputError(
            f"{source} holds no captioned photos: expected CUB, COCO, a .txt file beside each "
            "photo, metadata.csv or metadata.jsonl"
        )
    marks = source / KEYPOINTS_FILE
    return with_keypoints(splits, marks) if marks.exists() else Source(splits)
