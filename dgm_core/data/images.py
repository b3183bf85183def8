"""Small images from MNIST's files or from a folder, [n, c, h, w] from 0 to 255."""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from dgm_core.data.examples import MAX_VALUES, Data, check_size
from dgm_core.errors import InputError
from dgm_core.io.pictures import open_photo, photos_in
from dgm_core.io.progress import track

IDX_IMAGES, IDX_CLASSES = 0x803, 0x801


def mnist() -> Data:
    """The 60,000 training digits [n, 1, 28, 28], which torchvision downloads once."""
    from torchvision.datasets import MNIST

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dgm"
    try:
        digits = MNIST(cache, download=True)
    except RuntimeError:
        raise InputError(
            "could not download MNIST: give the folder with its files instead"
        ) from None
    return Data(digits.data[:, None].float(), classes=digits.targets)


def read_folder(folder: Path, size: int) -> Data:
    """Images [n, c, h, w]: MNIST's training file, else its test file, else every photo.

    Photos are cropped and scaled to `size` px, and have one channel if all are grey.
    """
    for pattern in ("train-images?idx3-ubyte*", "t10k-images?idx3-ubyte*"):
        if files := sorted(file for file in folder.rglob(pattern) if file.is_file()):
            return _read_digits(files[0])
    files = photos_in(folder)
    if 3 * len(files) * size**2 > MAX_VALUES:
        raise InputError(f"{len(files):,} images of {size} px are over {MAX_VALUES:,} values")
    fitted = (
        ImageOps.fit(open_photo(file), (size, size)) for file in track(files, "images", len(files))
    )
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in fitted])).permute(0, 3, 1, 2)
    pixels = pixels[:, :1] if (pixels == pixels[:, :1]).all() else pixels
    return Data(pixels.float().contiguous())


def _read_digits(path: Path) -> Data:
    """With their classes, if the file of labels lies beside theirs."""
    digits = _read_idx(path, IDX_IMAGES)[:, None]
    check_size(digits.shape, str(path))
    beside = path.parent.glob(f"{path.name.split('-')[0]}-labels?idx1-ubyte*")
    labels = min((file for file in beside if file.is_file()), default=None)
    classes = _read_idx(labels, IDX_CLASSES).long() if labels else None
    if classes is not None and len(classes) != len(digits):
        raise InputError(f"{labels} has {len(classes):,} labels for {len(digits):,} images")
    return Data(digits.float(), classes=classes)


def _read_idx(path: Path, magic: int) -> Tensor:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        header = np.frombuffer(content, ">u4", 1 + magic % 256)  # the last byte counts the axes
        if header[0] == magic:
            values = np.frombuffer(content, np.uint8, offset=header.nbytes)
            return torch.tensor(values.reshape(header[1:]))
    except (ValueError, EOFError, gzip.BadGzipFile):
        pass
    raise InputError(f"{path} is cut short or is not an MNIST file")
