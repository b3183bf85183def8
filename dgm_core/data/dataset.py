"""Data as the methods take it: a table [n, d] or images [n, c, h, w], checked once."""

import hashlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgm_core.data import images, tables
from dgm_core.data.toy import TOY_SETS, toy_set
from dgm_core.errors import InputError

MAX_VALUES = 2**29
MAX_COLUMNS, MAX_SIDE = 20_000, 256


@dataclass(frozen=True)
class Data:
    values: Tensor
    columns: tuple[str, ...] | None = None
    """A table's column names, if it has them."""

    def in_order_of(self, columns: tuple[str, ...] | None) -> "Data":
        """Where both have names, they must be the same ones, and decide the order."""
        if not columns or not self.columns or self.columns == columns:
            return self
        if sorted(self.columns) != sorted(columns) or len(set(columns)) < len(columns):
            raise InputError(f"the columns {list(self.columns)} are not {list(columns)}")
        return Data(self.values[:, [self.columns.index(name) for name in columns]], columns)

    def digest(self) -> str:
        digest = hashlib.sha256(repr((tuple(self.values.shape), self.columns)).encode())
        digest.update(self.values.contiguous().numpy().data)
        return digest.hexdigest()


def load_data(source: Any, image_size: int = 32) -> Data:
    """From an array, a data frame, a built-in set's name, a table file, or a folder.

    A folder holds MNIST's files, or images, which are cropped and scaled to `image_size`.
    """
    if isinstance(source, Data):
        return source
    if isinstance(source, str) and source in TOY_SETS:
        return Data(toy_set(source), ("x", "y"))
    if isinstance(source, str) and source == "mnist":
        return Data(images.mnist())
    if isinstance(source, str | PathLike):
        return _read(Path(source), image_size)
    names = getattr(source, "columns", None)
    return _checked(source, None if names is None else tuple(map(str, names)), "the data")


def _read(path: Path, image_size: int) -> Data:
    if path.is_dir():
        return _checked(images.read_folder(path, image_size, MAX_VALUES), None, str(path))
    if not path.exists():
        names = ", ".join([*TOY_SETS, "mnist"])
        raise InputError(f"{path} is not a file, a folder or a built-in set ({names})")
    if path.suffix.lower() != ".npy":
        return _checked(*tables.read_csv(path), str(path))
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError(f"{path} is not a whole .npy file of numbers") from None
    return _checked(array, None, str(path))


def _checked(array: Any, columns: tuple[str, ...] | None, name: str) -> Data:
    if isinstance(array, Tensor):
        array = array.detach().cpu()
        array = array.float() if array.dtype == torch.bfloat16 else array
    array = np.asarray(array)
    array = array[:, None] if array.ndim in (1, 3) else array  # one column, or one channel
    if array.ndim not in (2, 4) or len(array) < 2 or not array.size:
        raise InputError(
            f"{name} must be [n, d] or [n, c, h, w] with n at least 2, not {list(array.shape)}"
        )
    if (
        array.size > MAX_VALUES
        or array.shape[1] > MAX_COLUMNS
        or max((0, *array.shape[2:])) > MAX_SIDE
    ):
        raise InputError(
            f"{name} is {list(array.shape)}; the limits are {MAX_VALUES:,} values, "
            f"{MAX_COLUMNS:,} columns and {MAX_SIDE} px"
        )
    if array.ndim == 4 and array.shape[3] in (1, 3, 4) and array.shape[1] > 4:
        raise InputError(f"{name} is {list(array.shape)}, but images must be [n, c, h, w]")
    if array.dtype.kind not in "biuf":
        array = tables.numbers_from_objects(array, columns, name)
    precise = array.ndim == 2 and array.dtype.itemsize >= 4 and array.dtype != np.float32
    values = torch.from_numpy(np.array(array, np.float64 if precise else np.float32, order="C"))
    if not values.isfinite().all():
        row, column, *_ = (~values.isfinite()).nonzero()[0].tolist()
        place = (
            f"image {row + 1}" if values.dim() > 2 else tables.cell_name(row + 1, column, columns)
        )
        raise InputError(f"{name}, {place}: a value is missing or infinite")
    return Data(values, columns)
