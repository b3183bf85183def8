"""From tensors to pictures, and pictures into a captioned grid."""

import textwrap
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

FONT_SIZE, LINE_HEIGHT, CHARACTER_WIDTH, MARGIN = 15, 19, 7.4, 4


def to_pictures(images: Tensor) -> list[Image.Image]:
    """`images` is [B, 3, H, W] in [-1, 1]."""
    pixels = (images.permute(0, 2, 3, 1) * 127.5).add_(128).to(torch.uint8).cpu().numpy()
    return [Image.fromarray(image) for image in pixels]


def image_grid(pictures: Sequence[Image.Image], titles: Sequence[str]) -> Image.Image:
    """`pictures` of one size in rows, under a title for each column."""
    width, height = pictures[0].size
    wrapped = [textwrap.wrap(title, int(width / CHARACTER_WIDTH), max_lines=5) for title in titles]
    header = LINE_HEIGHT * max(map(len, wrapped)) + 2 * MARGIN
    rows = -(-len(pictures) // len(titles))
    grid = Image.new("RGB", (width * len(titles), header + height * rows), "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(FONT_SIZE)
    for column, lines in enumerate(wrapped):
        for row, line in enumerate(lines):
            draw.text((column * width + MARGIN, MARGIN + row * LINE_HEIGHT), line, "black", font)
    for index, picture in enumerate(pictures):
        row, column = divmod(index, len(titles))
        grid.paste(picture, (column * width, header + row * height))
    return grid
