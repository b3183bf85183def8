"""Telling which kind of dataset a folder holds."""

from pathlib import Path

from attngan.data.coco import coco_year, read_coco
from attngan.data.cub import is_cub, read_cub
from attngan.data.folders import read_folder
from attngan.data.photos import Source
from dgm_core.errors import InputError


def read_source(source: Path, folder_captions: bool = False) -> Source:
    """The photos below `source`. `folder_captions` is as for `read_folder`."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    if is_cub(source):
        return read_cub(source)
    if year := coco_year(source):
        return Source(read_coco(source, year))
    found = read_folder(source, folder_captions)
    if not any(photo.caption_source for photos in found.splits.values() for photo in photos):
        hint = "; --folder-captions uses the folders' names" if found.splits["train"] else ""
        raise InputError(
            f"{source} holds no captioned photos: expected CUB, COCO, a text file for each photo, "
            f"or a table with the columns file_name and caption{hint}"
        )
    return found
