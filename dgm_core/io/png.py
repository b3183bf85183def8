"""Writing PNG files quickly."""

import struct
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo, putchunk

try:
    from isal.isal_zlib import compressobj
except ImportError:  # it has no wheel for this platform
    from zlib import compressobj  # type: ignore[assignment]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
TRUECOLOUR, AVERAGE_FILTER = 2, 3
ROWS_AT_ONCE = 256


def write_png(picture: Image.Image, stream: BinaryIO, fields: PngInfo | None = None) -> None:
    """Write `picture` and its text `fields`, without loss.

    Pillow tries five filters on each row. One filter and ISA-L's deflate take a fifth of the time
    of its quickest level, and give a photo a smaller file.
    """
    if picture.mode != "RGB":
        picture.save(stream, "PNG", pnginfo=fields, compress_level=1)
        return
    stream.write(SIGNATURE)
    putchunk(stream, b"IHDR", struct.pack(">IIBBBBB", *picture.size, 8, TRUECOLOUR, 0, 0, 0))
    for kind, content, _ in fields.chunks if fields else ():
        putchunk(stream, kind, content)
    deflate = compressobj(1)
    for top in range(0, picture.height, ROWS_AT_ONCE):
        if packed := deflate.compress(_filtered(picture, top).data):
            putchunk(stream, b"IDAT", packed)
    putchunk(stream, b"IDAT", deflate.flush())
    putchunk(stream, b"IEND")


def _filtered(picture: Image.Image, top: int) -> np.ndarray:
    """Rows from `top` on: each value less the mean of its neighbours to the left and above."""
    box = -1, top - 1, picture.width, min(top + ROWS_AT_ONCE, picture.height)
    padded = np.asarray(picture.crop(box)).reshape(-1, 3 * picture.width + 3)  # with zeros
    left, above = padded[1:, :-3], padded[:-1, 3:]
    rows = np.full((len(left), 1 + 3 * picture.width), AVERAGE_FILTER, np.uint8)
    rows[:, 1:] = padded[1:, 3:] - (left & above) - ((left ^ above) >> 1)  # no overflow in 8 bits
    return rows
