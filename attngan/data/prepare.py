"""Writing a prepared dataset."""

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from rich.filesize import decimal

from attngan.data.photos import (
    Photo,
    Rectangle,
    crop_region,
    stored_keypoints,
    stored_pixels,
    stored_size,
)
from attngan.data.prepared import (
    FORMAT,
    FORMAT_VERSION,
    INDEX_FILE,
    Entry,
    entries_file,
    pixels_file,
)
from attngan.data.sources import read_source
from attngan.text.tokenizer import tokenize
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically, sha256_of
from dgm_core.io.pictures import UNREADABLE
from dgm_core.io.progress import track

PHOTOS_IN_FLIGHT = 256

Report = Callable[[str], None]
Crop = tuple[Photo, Rectangle]


def prepare(source: Path, out: Path, report: Report = print) -> dict[str, int]:
    """Prepare the captioned photos in `source` into `out`. Returns each split's image count."""
    splits, skeleton = read_source(source)
    files = [file(out, split) for split in splits for file in (pixels_file, entries_file)]
    _require_free_folder(out, {file.name for file in files})
    crops = {split: list(_plan(photos, report)) for split, photos in splits.items()}
    needed = sum(
        3 * math.prod(stored_size(region)) for plan in crops.values() for _, region in plan
    )
    out.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(out).free
    report(f"The prepared dataset takes {decimal(needed)} of disk; {decimal(free)} is free.")
    if needed > free:
        raise InputError(f"not enough disk space for {out}: {decimal(needed)} is needed")

    counts = {split: _write_split(plan, out, split, report) for split, plan in crops.items()}
    if not counts["train"]:
        for file in files:
            file.unlink()
        raise InputError(f"{source} has no usable training image")
    described = {
        split: {"images": count, "sha256": sha256_of(entries_file(out, split))}
        for split, count in counts.items()
    }
    index = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "splits": described,
        "skeleton": skeleton and asdict(skeleton),
    }
    with replace_atomically(out / INDEX_FILE) as stream:  # last: it marks the dataset as whole
        stream.write(json.dumps(index).encode())
    return counts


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
        try:
            if not any(map(tokenize, photo.captions)):
                raise ValueError("it has no caption")
            yield photo, crop_region(photo)
        except UNREADABLE as error:
            report(f"Skipped {photo.name}: {error}")


def _entry(photo: Photo, region: Rectangle) -> Entry:
    captions = tuple(filter(tokenize, photo.captions))
    return Entry(
        photo.name,
        photo.label,
        *stored_size(region),
        captions,
        photo.box is not None,
        stored_keypoints(photo, region),
        photo.class_name,
    )


def _write_split(crops: list[Crop], out: Path, split: str, report: Report) -> int:
    """Returns how many images it holds."""
    count = 0
    starts = range(0, len(crops), PHOTOS_IN_FLIGHT)
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,  # Pillow releases the GIL
        replace_atomically(pixels_file(out, split)) as stream,
        replace_atomically(entries_file(out, split)) as lines,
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
                lines.write(json.dumps(asdict(_entry(photo, region))).encode() + b"\n")
                count += 1
    return count
