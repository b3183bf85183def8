"""Reading COCO 2014 or 2017 from its official caption files."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from attngan.data.photos import Photo
from dgm_core.errors import InputError

SPLITS = {"train": "train", "test": "val"}


def coco_year(source: Path) -> str | None:
    """The latest year that `source` has both training captions and training images for."""
    years = [file.stem[-4:] for file in sorted(source.glob("annotations/captions_train20??.json"))]
    with_images = [year for year in years if (source / f"train{year}").is_dir()]
    return (with_images or years or [""])[-1] or None


def read_coco(source: Path, year: str) -> dict[str, list[Photo]]:
    """COCO's validation images are the test split. It has no classes."""
    return {
        split: _read_part(source, f"{part}{year}")
        for split, part in SPLITS.items()
        if split == "train" or (source / "annotations" / f"captions_{part}{year}.json").exists()
    }


def _needed_fields(record: dict[str, Any]) -> Any:
    """Pairs take a third of the memory of whole records."""
    if "file_name" in record:
        return record["id"], record["file_name"]
    return (record["image_id"], record["caption"]) if "image_id" in record else record


def _read_part(source: Path, part: str) -> list[Photo]:
    file, folder = source / "annotations" / f"captions_{part}.json", source / part
    if not folder.is_dir():
        raise InputError(f"{source} has {file.name}, but no folder {part} with its images")
    try:
        content = json.loads(file.read_bytes(), object_hook=_needed_fields)
        captions = defaultdict(list)
        for key, caption in content["annotations"]:
            captions[key].append(caption.strip())
        return [
            Photo(name, str(folder / name), tuple(captions[key]), label)
            for label, (key, name) in enumerate(content["images"])
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a COCO caption file ({error!r})") from error
