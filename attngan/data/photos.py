"""A captioned photo, and the part of it that training uses."""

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

Rectangle = tuple[int, int, int, int]
"""Left, top, right, bottom."""

Keypoints = tuple[tuple[float, float] | None, ...]
"""The x and y of each of a skeleton's keypoints, in pixels. None where it is hidden."""


@dataclass(frozen=True, slots=True)
class Photo:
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

    @property
    def captions(self) -> tuple[str, ...]:
        source = self.caption_source
        return tuple(read_lines(Path(source)).values()) if isinstance(source, str) else source


class Source(NamedTuple):
    splits: dict[str, list[Photo]]
    skeleton: Skeleton | None = None


def crop_region(photo: Photo) -> Rectangle:
    """A square 1.5 times the box's longer side, clipped to the image and to 2:1."""
    with Image.open(photo.path) as image:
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
    with Image.open(photo.path) as image:
        if _is_turned(photo):
            ImageOps.exif_transpose(image, in_place=True)
        cropped = to_rgb(image).crop(region)
    return cropped.resize(stored_size(region), Image.Resampling.BILINEAR).tobytes()


def _is_turned(photo: Photo) -> bool:
    """Whether EXIF orientation applies. A box refers to the pixels as they are stored."""
    return photo.box is None
