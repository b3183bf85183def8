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
from dgm_core.data.numerals import DecimalMark
from dgm_core.data.toy import TOY_SETS, toy_set
from dgm_core.errors import InputError

MAX_VALUES = 2**29
MAX_COLUMNS, MAX_SIDE = 20_000, 256


@dataclass(frozen=True)
class Data:
    """A table [n, d] or images [n, c, h, w] on the CPU, in the user's own units."""

    values: Tensor
    columns: tuple[str, ...] | None = None
    """A table's column names, if it has them."""

    def in_order_of(self, columns: tuple[str, ...] | None) -> "Data":
        """The table with its columns in the order of `columns`, if both have names.

        They must be the same names. The apostrophe that `write_csv` may put before one does not
        count.
        """
        if not columns or not self.columns:
            return self
        own, wanted = (
            [tables.written_name(name).strip() for name in names]
            for names in (self.columns, columns)
        )
        if own == wanted:
            return self
        if sorted(own) != sorted(wanted) or len(set(wanted)) < len(wanted):
            raise InputError(f"the columns {list(self.columns)} are not {list(columns)}")
        return Data(self.values[:, [own.index(name) for name in wanted]], columns)

    def digest(self) -> str:
        """A hash of the values and names, by which a run knows its data again."""
        digest = hashlib.sha256(repr((tuple(self.values.shape), self.columns)).encode())
        digest.update(self.values.contiguous().numpy().data)
        return digest.hexdigest()


def load_data(
    source: Any,
    image_size: int = 32,
    header: bool | None = None,
    decimal: DecimalMark | None = None,
) -> Data:
    """Read and check `source`: an array, a data frame, a built-in set's name, a file or a folder.

    A folder holds MNIST's files, or images, which are cropped and scaled to `image_size` px.
    `header` and `decimal` settle what a CSV file leaves open: whether a first row of numbers names
    the columns, and whether the mark in 1.234 or 1,234 is the decimal one.
    """
    if decimal not in (None, "point", "comma"):
        raise InputError(f"decimal must be point or comma, not {decimal!r}")
    if isinstance(source, Data):
        return source
    if isinstance(source, str) and source in TOY_SETS:
        return Data(toy_set(source), ("x", "y"))
    if isinstance(source, str) and source == "mnist":
        return Data(images.mnist())
    if isinstance(source, str | PathLike):
        return _read(Path(source), image_size, tables.TableHints(header, decimal))
    names = getattr(source, "columns", None)
    return _checked(source, None if names is None else tuple(map(str, names)), "the data")


def _read(path: Path, image_size: int, hints: tables.TableHints) -> Data:
    if path.is_dir():
        return _checked(images.read_folder(path, image_size, MAX_VALUES), None, str(path))
    if not path.exists():
        names = ", ".join([*TOY_SETS, "mnist"])
        raise InputError(f"{path} is not a file, a folder or a built-in set ({names})")
    if path.suffix.lower() != ".npy":
        return _checked(*tables.read_csv(path, hints), str(path))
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
