"""Poses as users hold them: a JSON record, a PNG that carries one, or a photo."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from attngan.limits import MAX_POSE_FILE_BYTES
from attngan.models.model import Model
from attngan.pose.pose import BACKGROUND_SHAPE, Pose
from attngan.pose.skeleton import Skeleton
from dgm_core.errors import InputError
from dgm_core.io.files import read_text
from dgm_core.io.pictures import open_photo, to_rgb

PoseRecord = dict[str, Any]
"""{"keypoints": {name: [x, y], ...}, "background": [5][4][4]}. The background is optional."""
PoseSource = str | PathLike[str] | Image.Image | Mapping[str, Any]

PNG_FIELD = "pose"
DECIMALS = 6


def to_records(pose: Pose, skeleton: Skeleton) -> list[PoseRecord]:
    """One for each row."""
    keypoints, backgrounds = (
        part.cpu().double().round(decimals=DECIMALS).tolist() for part in pose
    )
    return [
        {
            "keypoints": {
                name: [x, y]
                for name, (x, y, visible) in zip(skeleton.keypoints, points, strict=True)
                if visible
            },
            "background": background,
        }
        for points, background in zip(keypoints, backgrounds, strict=True)
    ]


def read_pose(source: PoseSource, model: Model) -> tuple[Tensor, Tensor | None]:
    """The keypoints [K, 3] that `source` gives, and its background [5, 4, 4] if it has one."""
    if (skeleton := model.generator.skeleton) is None:
        raise InputError("this model takes no pose: it was trained without keypoints")
    if isinstance(source, Mapping):
        return _from_record(source, skeleton, "the pose")
    if isinstance(source, Image.Image):
        name, image = "the pose image", to_rgb(ImageOps.exif_transpose(source))
    elif not (path := Path(source)).is_file():
        raise InputError(f"there is no pose file at {path}")
    elif path.suffix.lower() == ".json":
        return _from_json(read_text(path, MAX_POSE_FILE_BYTES), skeleton, str(path))
    else:
        name, image = str(path), open_photo(path)
    if PNG_FIELD in image.info:
        return _from_json(image.info[PNG_FIELD], skeleton, name)
    from attngan.pose.estimation import estimate_pose  # it imports torchvision

    pose = estimate_pose(image, model, name)
    return pose.keypoints[0], pose.background[0]


def _from_json(text: str, skeleton: Skeleton, name: str) -> tuple[Tensor, Tensor | None]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    return _from_record(record, skeleton, name)


def _from_record(record: Any, skeleton: Skeleton, name: str) -> tuple[Tensor, Tensor | None]:
    points = record.get("keypoints") if isinstance(record, Mapping) else None
    if not isinstance(points, Mapping) or not any(point is not None for point in points.values()):
        example = json.dumps({"keypoints": {skeleton.keypoints[0]: [0.5, 0.4]}})
        raise InputError(f"{name} has no keypoints: write them as {example}")
    keypoints = torch.zeros(len(skeleton.keypoints), 3)
    for key, point in points.items():
        if key not in skeleton.keypoints:
            raise InputError(
                f"{name} has the keypoint {key!r}; the model's are {', '.join(skeleton.keypoints)}"
            )
        if point is not None:
            fault = f"{name}: {key} must be [x, y], as shares of the image's side from 0 to 1"
            row = keypoints[skeleton.keypoints.index(key)]
            row[:2], row[2] = _numbers(point, (2,), fault), 1
    if (background := record.get("background")) is None:
        return keypoints, None
    fault = f"{name}: the background must be 5×4×4 numbers, as a generated PNG records them"
    return keypoints, _numbers(background, BACKGROUND_SHAPE, fault)


def _numbers(values: Any, shape: tuple[int, ...], fault: str) -> Tensor:
    """A part may lie outside the image, but not so far that the numbers must be pixels."""
    try:
        numbers = torch.tensor(values, dtype=torch.float32)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputError(fault) from None
    if numbers.shape != shape or not (numbers.abs() <= 3).all():
        raise InputError(fault)
    return numbers
