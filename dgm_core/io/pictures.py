"""From tensors to pictures, and pictures into grids and files."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically, require_new, visible_files
from dgm_core.io.png import write_png

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif")
PHOTO_SUFFIXES = (
    *SUFFIXES,
    *(".jfif", ".jpe", ".pjpeg", ".jp2", ".avif", ".bmp", ".tif", ".tiff", ".tga", ".ppm", ".pgm"),
    *(".heic", ".heif", ".jxl"),  # Pillow cannot open these, but they must not be passed over
)
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
FONT_SIZE, LINE_HEIGHT, CHARACTER_WIDTH, MARGIN = 15, 19, 7.4, 4
PALETTE_SIDE = 96


def to_rgb(image: Image.Image) -> Image.Image:
    """In 8 bits a channel, with white behind anything transparent."""
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        values = np.asarray(image)
        values = np.nan_to_num(values.view(np.uint32) if image.mode == "I" else values, posinf=0)
        peak = float(values.max())
        if image.mode.startswith("I;16"):
            white = 65535.0
        else:  # 32 bits say nothing of the range in use
            white = 1.0 if image.mode == "F" and peak < 2 else max(peak, 255)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def photos_in(folder: Path, least: int = 2) -> list[Path]:
    """The image files below `folder`, in order. Other files are named on standard error."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    files = visible_files(folder)
    names = [name for name in files if name.lower().endswith(PHOTO_SUFFIXES)]
    if len(names) < least:
        raise InputError(f"{folder} holds {'no image' if least == 1 else 'fewer than two images'}")
    others: dict[str, list[str]] = {}
    for name in sorted(set(files) - set(names)):
        others.setdefault(Path(name).suffix.lower(), []).append(name)
    for first, *rest in others.values():
        more = f" and {len(rest):,} more of its kind" if rest else ""
        print(f"Left out {first}{more}: not an image file", file=sys.stderr)
    return [folder / name for name in names]


def open_photo(path: Path, least_size: int | None = None) -> Image.Image:
    """Upright, in RGB. A JPEG may come smaller, which is quicker, but not under `least_size`."""
    try:
        with Image.open(path) as image:
            if least_size:
                image.draft(None, (least_size, least_size))
            return to_rgb(ImageOps.exif_transpose(image))
    except UNREADABLE as error:
        raise InputError(f"{path} is not a readable image ({error})") from None


def to_bytes(images: Tensor) -> Tensor:
    """From `images` [B, 3, H, W] in [-1, 1] to contiguous [B, H, W, 3] in 8 bits."""
    return (images.permute(0, 2, 3, 1) * 127.5).add_(128).to(torch.uint8).contiguous()


def to_pictures(images: Tensor) -> list[Image.Image]:
    """`images` is [B, 3, H, W] in [-1, 1]."""
    return [Image.fromarray(image) for image in to_bytes(images).cpu().numpy()]


def to_tensor(pictures: Sequence[Any], device: torch.device | None = None) -> Tensor:
    """RGB pictures of one size, or their arrays, as channels-last [B, 3, H, W] in [-1, 1]."""
    return torch.from_numpy(np.array(pictures)).to(device).permute(0, 3, 1, 2) / 127.5 - 1


def tile(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    """`pictures` of one size, row by row."""
    width, height = pictures[0].size
    sheet = Image.new("RGB", (width * columns, height * -(-len(pictures) // columns)), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return sheet


def image_grid(pictures: Sequence[Image.Image], titles: Sequence[str]) -> Image.Image:
    """`pictures` of one size in rows, under a title for each column."""
    width = pictures[0].width
    wrapped = [textwrap.wrap(title, int(width / CHARACTER_WIDTH), max_lines=5) for title in titles]
    header = LINE_HEIGHT * max(map(len, wrapped)) + 2 * MARGIN
    body = tile(pictures, len(titles))
    grid = Image.new("RGB", (body.width, header + body.height), "white")
    grid.paste(body, (0, header))
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(FONT_SIZE)
    for column, lines in enumerate(wrapped):
        for row, line in enumerate(lines):
            draw.text((column * width + MARGIN, MARGIN + row * LINE_HEIGHT), line, "black", font)
    return grid


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    """`pictures` of any sizes, one under another."""
    size = max(row.width for row in pictures), sum(row.height for row in pictures)
    sheet, top = Image.new("RGB", size, "white"), 0
    for row in pictures:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def check_new_picture(path: Path) -> None:
    """Check, before slow work, that a picture can be saved as `path`."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in {', '.join(SUFFIXES)}")
    require_new(path)


def save_new_picture(frames: Sequence[Image.Image], path: Path) -> None:
    """Several frames make a looping animation."""
    kind = Image.registered_extensions()[path.suffix.lower()]
    with replace_atomically(path) as stream:
        if len(frames) > 1:
            first, *rest = map(_with_palette, frames) if kind == "GIF" else frames
            first.save(stream, kind, save_all=True, append_images=rest, duration=80, loop=0)
        elif kind == "PNG":
            write_png(frames[0], stream)
        else:
            frames[0].save(stream, kind, quality=90)


def _with_palette(frame: Image.Image) -> Image.Image:
    """Median cut on a sample of the pixels is as accurate as on all, and tens of times as fast."""
    palette = frame.resize((PALETTE_SIDE, PALETTE_SIDE), Image.Resampling.NEAREST).quantize()
    return frame.quantize(palette=palette, dither=Image.Dither.NONE)
