"""A captioned photo, and the part of it that training uses."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps

from attngan.pose.skeleton import Skeleton
from dgm_core.io.files import read_lines
from dgm_core.io.pictures import to_rgb

SHORT_SIDE = 304
"""Stored size. Training crops 256 px from it."""

MAX_ASPECT = 2
BOX_MARGIN = 1.5
_BOX_LABEL = re.compile(r"\d+(?:\s+-?[\d.][\d.e-]*){4,}")

Rectangle = tuple[int, int, int, int]
"""Left, top, right, bottom."""

Keypoints = tuple[tuple[float, float] | None, ...]
"""The x and y of each of a skeleton's keypoints, in pixels. None where it is hidden."""


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo of a source folder, not yet opened."""

    name: str
    path: str
    caption_source: tuple[str, ...] | str
    """The captions, or their file. Files are read late, so that a large set takes little memory."""
    label: int
    """Photos with one label never serve as each other's mismatches."""
    box: tuple[float, float, float, float] | None = None
    """The subject's left, top, width and height."""
    keypoints: Keypoints = ()
    class_name: str = ""
    """What a user would type to get this class, such as "blue jay"."""
    span: tuple[int, int] | None = None
    """Its offset and length in bytes, if `path` is an archive."""

    @property
    def captions(self) -> tuple[str, ...]:
        """All of them, read from their file if they have one."""
        source = self.caption_source
        return tuple(read_lines(Path(source)).values()) if isinstance(source, str) else source

    def open(self) -> Image.Image:
        """Its pixels are read only when they are first used."""
        if self.span is None:
            return Image.open(self.path)
        with Path(self.path).open("rb") as archive:
            archive.seek(self.span[0])
            return Image.open(io.BytesIO(archive.read(self.span[1])))


class Source(NamedTuple):
    """What a source folder holds."""

    splits: dict[str, list[Photo]]
    skeleton: Skeleton | None = None
    notes: tuple[str, ...] = ()
    """A line for each file that was left out."""


def holds_box_labels(lines: Collection[str]) -> bool:
    """Whether every line is five numbers or more, as in the label files of object detectors."""
    return bool(lines) and all(_BOX_LABEL.fullmatch(line) for line in lines)


def crop_region(photo: Photo) -> Rectangle:
    """A square 1.5 times the box's longer side, clipped to the image and to 2:1."""
    with photo.open() as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        on_its_side = _is_turned(photo) and orientation in range(5, 9)
        turned_on_opening = image.format == "TIFF"
        left, top = 0, 0
        right, bottom = image.size[::-1] if on_its_side and not turned_on_opening else image.size
    if photo.box is not None:
        x, y, width, height = map(int, photo.box)
        radius = int(max(width, height) * BOX_MARGIN / 2)
        centre_x, centre_y = x + width // 2, y + height // 2
        left, right = max(left, centre_x - radius), min(right, centre_x + radius)
        top, bottom = max(top, centre_y - radius), min(bottom, centre_y + radius)
    if right <= left or bottom <= top:
        raise ValueError("its box lies outside the image")
    spare_x = max(0, right - left - MAX_ASPECT * (bottom - top)) // 2
    spare_y = max(0, bottom - top - MAX_ASPECT * (right - left)) // 2
    return left + spare_x, top + spare_y, right - spare_x, bottom - spare_y


def stored_size(region: Rectangle) -> tuple[int, int]:
    """Width and height once the short side is SHORT_SIDE."""
    width, height = region[2] - region[0], region[3] - region[1]
    short = min(width, height)
    return width * SHORT_SIDE // short, height * SHORT_SIDE // short


def stored_keypoints(photo: Photo, region: Rectangle) -> Keypoints:
    """In the pixels of `stored_pixels`."""
    left, top, right, _ = region
    scale = stored_size(region)[0] / (right - left)
    return tuple(
        point and (round((point[0] - left) * scale, 1), round((point[1] - top) * scale, 1))
        for point in photo.keypoints
    )


def stored_pixels(photo: Photo, region: Rectangle) -> bytes:
    """The region as rows of RGB bytes, at its stored size."""
    with photo.open() as image:
        if _is_turned(photo):
            ImageOps.exif_transpose(image, in_place=True)
        cropped = to_rgb(image).crop(region)
    return cropped.resize(stored_size(region), Image.Resampling.BILINEAR).tobytes()


def _is_turned(photo: Photo) -> bool:
    """Whether EXIF orientation applies. A box refers to the pixels as they are stored."""
    return photo.box is None
