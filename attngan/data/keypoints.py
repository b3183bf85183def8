"""Reading keypoints.json: the keypoints and class names of a user's photos, in COCO's format."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from attngan.data.photo_index import PhotoIndex
from attngan.data.photos import Keypoints, Photo, Source
from attngan.pose.skeleton import Skeleton
from dgm_core.errors import InputError
from dgm_core.io.files import read_text

KEYPOINTS_FILE = "keypoints.json"


def with_keypoints(source: Source, file: Path, index: PhotoIndex) -> Source:
    """`source`, with what `file` says of each photo. Of several subjects, the largest counts."""
    try:
        skeleton, marks = _read(json.loads(read_text(file)))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a COCO keypoints file ({error!r})") from error
    matches = {name: index.find(name) for name in marks}
    if unclear := [name for name, photos in matches.items() if len(photos) > 1]:
        raise InputError(f"{file}: {unclear[0]} could be {' or '.join(matches[unclear[0]][:2])}")
    absent = [name for name, photos in matches.items() if not photos]
    notes = [
        f"Left out {name}: {file.name} marks it, but there is no such photo" for name in absent
    ]
    marks = {photo: marks[name] for name, photos in matches.items() for photo in photos}
    if not any(any(keypoints) for keypoints, _ in marks.values()):
        raise InputError(f"{file} marks no keypoint in any of the photos")

    def marked(photo: Photo) -> Photo:
        keypoints, class_name = marks.get(photo.name, ((), ""))
        return replace(photo, keypoints=keypoints, class_name=photo.class_name or class_name)

    splits = {split: list(map(marked, photos)) for split, photos in source.splits.items()}
    return Source(splits, skeleton, (*source.notes, *notes))


def _read(content: dict[str, Any]) -> tuple[Skeleton, dict[str, tuple[Keypoints, str]]]:
    categories = {c["id"]: c for c in content["categories"] if c.get("keypoints")}
    first, *others = categories.values()
    if any(other["keypoints"] != first["keypoints"] for other in others):
        raise ValueError("its categories have different keypoints")
    names = dict(enumerate((name.strip().lower() for name in first["keypoints"]), 1))
    skeleton = Skeleton(
        tuple(names.values()),
        tuple((names[start], names[end]) for start, end in first.get("skeleton", ())),
        {word.lower(): tuple(parts) for word, parts in first.get("synonyms", {}).items()},
    )
    files = {i["id"]: str(i["file_name"]) for i in content["images"]}
    subjects = [
        (files[a["image_id"]], _points(a["keypoints"], len(names)), categories[a["category_id"]])
        for a in content["annotations"]
        if a["category_id"] in categories and a.get("keypoints")
    ]
    subjects.sort(key=lambda subject: _span(subject[1]))
    return skeleton, {
        name: (points, kind["name"] if others else "") for name, points, kind in subjects
    }


def _points(numbers: list[float], count: int) -> Keypoints:
    if len(numbers) != 3 * count or not all(map(math.isfinite, numbers)):
        raise ValueError(f"an annotation's keypoints are not {3 * count} numbers")
    triples = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    return tuple((x, y) if marked else None for x, y, marked in triples)


def _span(keypoints: Keypoints) -> float:
    return sum(max(axis) - min(axis) for axis in zip(*filter(None, keypoints), strict=True))
