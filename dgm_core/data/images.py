"""Small images from MNIST's files or from a folder, as bytes [n, c, h, w]."""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from dgm_core.errors import InputError
from dgm_core.io.pictures import open_photo, photos_in
from dgm_core.io.progress import track

IDX_HEADER_BYTES, IDX_IMAGES = 16, 0x803


def mnist() -> Tensor:
    """The 60,000 training digits [n, 1, 28, 28], which torchvision downloads once."""
    from torchvision.datasets import MNIST

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dgm"
    try:
        digits: Tensor = MNIST(cache, download=True).data
    except RuntimeError:
        raise InputError(
            "could not download MNIST: give the folder with its files instead"
        ) from None
    return digits[:, None].float()


def read_folder(folder: Path, size: int, max_values: int) -> Tensor:
    """Images [n, c, h, w]: MNIST's training file, else its test file, else every photo.

    Photos are cropped and scaled to `size` px, and have one channel if all are grey. More than
    `max_values` values are refused.
    """
    for pattern in ("train-images?idx3-ubyte*", "t10k-images?idx3-ubyte*"):
        if files := sorted(file for file in folder.rglob(pattern) if file.is_file()):
            return _read_idx(files[0])
    files = photos_in(folder)
    if 3 * len(files) * size**2 > max_values:
        raise InputError(f"{len(files):,} images of {size} px are over {max_values:,} values")
    fitted = (
        ImageOps.fit(open_photo(file), (size, size)) for file in track(files, "images", len(files))
    )
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in fitted])).permute(0, 3, 1, 2)
    return pixels[:, :1] if (pixels == pixels[:, :1]).all() else pixels


def _read_idx(path: Path) -> Tensor:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, count, height, width = np.frombuffer(content, ">u4", 4)
        pixels = np.frombuffer(content, np.uint8, offset=IDX_HEADER_BYTES)
        if magic == IDX_IMAGES:
            return torch.tensor(pixels.reshape(count, 1, height, width))
    except (ValueError, EOFError, gzip.BadGzipFile):
        pass
    raise InputError(f"{path} is cut short or is not an MNIST image file")
