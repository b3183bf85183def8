"""Writing a prepared dataset."""

import hashlib
import json
import math
import os
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.filesize import decimal

from attngan.data.photos import (
    Photo,
    Rectangle,
    crop_region,
    holds_box_labels,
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
STAGING_FOLDER = "attngan-prepare.partial"

Report = Callable[[str], None]
Crop = tuple[Photo, Rectangle]


def prepare(
    source: Path,
    out: Path,
    report: Report = print,
    *,
    test_share: float = 0.0,
    folder_captions: bool = False,
    detect_keypoints: Path | None = None,
) -> dict[str, int]:
    """Prepare the captioned photos in `source` into `out`. Returns each split's image count.

    `report` gets a line for each thing left out. `test_share` of the photos become the test split.
    With `folder_captions`, a photo that has no caption gets its folder's name.
    `detect_keypoints` is a model file, whose detector then marks the training photos.
    """
    splits, skeleton, notes = read_source(source, folder_captions)
    _require_free_folder(out)
    if skeleton and detect_keypoints:
        raise InputError(f"{source} has keypoints of its own: there are none to detect")
    skipped: list[tuple[str, str]] = []
    crops = {split: list(_plan(photos, skipped)) for split, photos in splits.items()}
    if not crops["train"]:
        reasons = Counter(reason for _, reason in skipped).most_common(1)
        cause = reasons[0][0] if reasons else "it is in the test split"
        raise InputError(f"{source} has no usable training photo; for most, {cause}")
    if test_share:
        crops = _with_test_split(crops, test_share, source)
    if detect_keypoints:
        from attngan.data.detection import with_detected_keypoints  # it imports torchvision

        crops["train"], skeleton = with_detected_keypoints(crops["train"], detect_keypoints)
    for line in (*notes, *(f"Skipped {name}: {reason}" for name, reason in skipped)):
        report(line)
    if skeleton and (bare := sum(not any(photo.keypoints) for photo, _ in crops["train"])):
        report(f"{bare:,} of the {len(crops['train']):,} training photos have no keypoints.")

    with _staging(out) as folder:
        sizes = (stored_size(region) for plan in crops.values() for _, region in plan)
        needed, free = 3 * sum(map(math.prod, sizes)), shutil.disk_usage(out).free
        report(f"The prepared dataset takes {decimal(needed)} of disk; {decimal(free)} is free.")
        if needed > free:
            raise InputError(f"not enough disk space for {out}: {decimal(needed)} is needed")
        written = {
            split: _write_split(plan, folder, split, report) for split, plan in crops.items()
        }
        if not written["train"]["images"]:
            raise InputError(f"{source} has no usable training photo")
        index = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "splits": written,
            "skeleton": skeleton and asdict(skeleton),
        }
        with replace_atomically(folder / INDEX_FILE) as stream:
            stream.write(json.dumps(index).encode())
        files = [file(folder, split) for split in crops for file in (pixels_file, entries_file)]
        _require_free_folder(out)
        for file in (*files, folder / INDEX_FILE):  # the index marks the dataset as whole
            file.rename(out / file.name)
    return {split: description["images"] for split, description in written.items()}


def _require_free_folder(out: Path) -> None:
    if (out / INDEX_FILE).exists():
        raise InputError(f"{out} already holds a prepared dataset: remove it or choose another")
    if out.exists() and any(path.name != STAGING_FOLDER for path in out.iterdir()):
        raise InputError(f"{out} is not empty: choose a new folder")


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A locked folder inside `out`. It is the only place where anything is replaced or deleted."""
    (folder := out / STAGING_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another attngan prepare is writing to {out}") from None
    with lock:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _plan(photos: list[Photo], skipped: list[tuple[str, str]]) -> Iterator[Crop]:
    """Adds the name of each unusable photo, and the reason, to `skipped`."""
    for photo in photos:
        try:
            if holds_box_labels(captions := photo.captions):
                raise ValueError("its text file holds box labels, as YOLO's do, not captions")
            if not any(map(tokenize, captions)):
                raise ValueError("it has no caption")
            yield photo, crop_region(photo)
        except UNREADABLE as error:
            skipped.append((photo.name, str(error)))


def _with_test_split(
    crops: dict[str, list[Crop]], share: float, source: Path
) -> dict[str, list[Crop]]:
    """The same photos every time, taken evenly from all classes."""
    if crops.get("test"):
        raise InputError(f"{source} has test photos of its own: leave out the test share")
    plan, chance = crops["train"], random.Random(0)
    if not 0 < share < 1 or not 2 <= (count := round(share * len(plan))) <= len(plan) - 2:
        raise InputError(f"a test share of {share} of {len(plan)} photos leaves a split under two")
    order = sorted(range(len(plan)), key=lambda k: (plan[k][0].label, chance.random()))
    held = {order[(2 * k + 1) * len(plan) // (2 * count)] for k in range(count)}
    return {
        "train": [crop for k, crop in enumerate(plan) if k not in held],
        "test": [plan[k] for k in sorted(held)],
    }


def _entry(photo: Photo, region: Rectangle) -> Entry:
    return Entry(
        photo.name,
        photo.label,
        *stored_size(region),
        tuple(filter(tokenize, photo.captions)),
        photo.box is not None,
        stored_keypoints(photo, region),
        photo.class_name,
    )


def _write_split(crops: list[Crop], out: Path, split: str, report: Report) -> dict[str, Any]:
    """Returns its entry in the index."""
    count, digest = 0, hashlib.sha256()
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
                digest.update(pixels)
                lines.write(json.dumps(asdict(_entry(photo, region))).encode() + b"\n")
                count += 1
    entries = sha256_of(entries_file(out, split))
    return {"images": count, "sha256": entries, "pixels_sha256": digest.hexdigest()}
