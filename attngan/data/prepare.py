"""Writing a prepared dataset."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from PIL import Image
from rich.filesize import decimal

from attngan.data.photos import Photo, Rectangle, crop_region, stored_pixels, stored_size
from attngan.data.prepared import FORMAT, FORMAT_VERSION, INDEX_FILE, Entry, pixels_file
from attngan.data.sources import read_source
from attngan.text.tokenizer import tokenize
from dgm_core.errors import InputError
from dgm_core.files import replace_atomically
from dgm_core.progress import track

PHOTOS_IN_FLIGHT = 256
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

Report = Callable[[str], None]
Crop = tuple[Photo, Rectangle]


def prepare(source: Path, out: Path, report: Report = print) -> dict[str, int]:
    """Prepare the captioned photos in `source` into `out`. Returns each split's image count."""
    splits = read_source(source)
    _require_free_folder(out, {pixels_file(out, split).name for split in splits})
    crops = {split: list(_plan(photos, report)) for split, photos in splits.items()}
    needed = sum(_entry(*crop).byte_count for planned in crops.values() for crop in planned)
    out.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(out).free
    report(f"The prepared dataset takes {decimal(needed)} of disk; {decimal(free)} is free.")
    if needed > free:
        raise InputError(f"not enough disk space for {out}: {decimal(needed)} is needed")

    entries = {
        split: _write_pixels(planned, out, split, report) for split, planned in crops.items()
    }
    if not entries["train"]:
        for split in entries:
            pixels_file(out, split).unlink()
        raise InputError(f"{source} has no usable training image")
    index = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "splits": {split: [asdict(entry) for entry in rows] for split, rows in entries.items()},
    }
    with replace_atomically(out / INDEX_FILE) as stream:  # last: it marks the dataset as whole
        stream.write(json.dumps(index).encode())
    return {split: len(rows) for split, rows in entries.items()}


def _require_free_folder(out: Path, own_files: set[str]) -> None:
    """Only what an interrupted prepare left behind may be overwritten."""
    if (out / INDEX_FILE).exists():
        raise InputError(f"{out} already holds a prepared dataset: remove it or choose another")
    if out.exists() and any(
        path.name.removesuffix(".partial") not in {*own_files, INDEX_FILE} for path in out.iterdir()
    ):
        raise InputError(f"{out} is not empty: choose a new folder")


def _plan(photos: list[Photo], report: Report) -> Iterator[Crop]:
    for photo in photos:
        captions = tuple(caption for caption in photo.captions if tokenize(caption))
        try:
            if not captions:
                raise ValueError("it has no caption")
            yield replace(photo, captions=captions), crop_region(photo)
        except UNREADABLE as error:
            report(f"Skipped {photo.name}: {error}")


def _entry(photo: Photo, region: Rectangle) -> Entry:
    return Entry(
        photo.name, photo.label, *stored_size(region), photo.captions, photo.box is not None
    )


def _write_pixels(crops: list[Crop], out: Path, split: str, report: Report) -> list[Entry]:
    entries = []
    starts = range(0, len(crops), PHOTOS_IN_FLIGHT)
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,  # Pillow releases the GIL
        replace_atomically(pixels_file(out, split)) as stream,
    ):
        for start in track(starts, split, len(starts)):
            chunk = crops[start : start + PHOTOS_IN_FLIGHT]
            jobs = [pool.submit(stored_pixels, *crop) for crop in chunk]
            for (photo, region), job in zip(chunk, jobs, strict=True):
                try:
                    pixels = job.result()
                except UNREADABLE as error:
                    report(f"Skipped {photo.name}: {error}")
                    continue
                stream.write(pixels)
                entries.append(_entry(photo, region))
    return entries
