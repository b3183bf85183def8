"""Loading data from wherever the user has it, and checking it once."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from dgm_core.data import images, tables
from dgm_core.data.columns import ColumnType, Kind, Role, label_keys
from dgm_core.data.examples import Data, check_size
from dgm_core.data.numerals import DecimalMark
from dgm_core.data.toy import TOY_SETS, toy_set
from dgm_core.errors import InputError

__all__ = ["Data", "check_roles", "load_data", "read_data"]

ARRAY_KINDS: dict[str, Kind] = {"b": "boolean", "i": "integer", "u": "integer"}


def load_data(
    source: Any,
    image_size: int = 32,
    header: bool | None = None,
    decimal: DecimalMark | None = None,
    roles: Mapping[str, Role] | None = None,
) -> Data:
    """Read and check `source`: an array, a data frame, a built-in set's name, a file or a folder.

    A folder holds MNIST's files, or images, which are cropped and scaled to `image_size` px.
    `header` and `decimal` settle what a CSV file leaves open: whether the first row names the
    columns, and whether the mark in 1.234 or 1,234 is the decimal one. `roles` says by name that a
    column is a "number", a "category" or an "identifier".
    """
    data = read_data(source, image_size, tables.TableHints(header, decimal, roles or {}))
    if len(data.values) < 2:
        raise InputError(f"{_name(source)} needs at least 2 examples, not {len(data.values)}")
    check_roles(roles or {}, data)
    return data


def check_roles(roles: Mapping[str, Role], *samples: Data) -> None:
    """Refuse a role for a column that none of `samples` has."""
    names = (data.columns or range(1, data.values.shape[1] + 1) for data in samples)
    known = {key for some in names for key in label_keys(some)}
    if unknown := [name for name in label_keys(roles) if name not in known]:
        raise InputError(f"there is no column {unknown[0]!r} to give a role to")


def read_data(source: Any, image_size: int, hints: tables.TableHints) -> Data:
    """`load_data`, for which one example is enough, and roles may be for other tables' columns."""
    if hints.decimal not in (None, "point", "comma"):
        raise InputError(f"decimal must be point or comma, not {hints.decimal!r}")
    if unknown := [role for role in hints.roles.values() if role not in get_args(Role)]:
        raise InputError(f"a column is a number, a category or an identifier, not {unknown[0]!r}")
    if isinstance(source, Data):
        return source
    if isinstance(source, str) and source in TOY_SETS:
        return Data(toy_set(source), ("x", "y"))
    if isinstance(source, str) and source == "mnist":
        return images.mnist()
    if isinstance(source, str | PathLike):
        data = _read(Path(source), image_size, hints)
    elif hasattr(source, "columns"):
        data = _of_frame(source, hints)
    else:
        data = _of_array(source, hints, _name(source))
    return _checked(data, _name(source))


def _name(source: Any) -> str:
    return str(source) if isinstance(source, str | PathLike) else "the data"


def _read(path: Path, image_size: int, hints: tables.TableHints) -> Data:
    if path.is_dir():
        return images.read_folder(path, image_size)
    if not path.exists():
        names = ", ".join([*TOY_SETS, "mnist"])
        raise InputError(f"{path} is not a file, a folder or a built-in set ({names})")
    if path.suffix.lower() != ".npy":
        return tables.read_table(path, hints)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError(f"{path} is not a whole .npy file of numbers") from None
    return _of_array(array, hints, str(path))


def _of_frame(frame: Any, hints: tables.TableHints) -> Data:
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame  # Polars and Arrow
    data = tables.from_frame(frame, hints, "the data")
    is_single = _is_single(frame.iloc[:1].to_numpy().dtype)
    return replace(data, values=data.values.float()) if is_single else data


def _of_array(array: Any, hints: tables.TableHints, name: str) -> Data:
    if isinstance(array, Tensor):
        array = array.detach().cpu()
        array = array.float() if array.dtype == torch.bfloat16 else array
    array = np.asarray(array)
    array = array[:, None] if array.ndim in (1, 3) else array  # one column, or one channel
    check_size(array.shape, name)
    if array.ndim == 4:
        if array.shape[3] in (1, 3, 4) and array.shape[1] > 4:
            raise InputError(f"{name} is {list(array.shape)}, but images must be [n, c, h, w]")
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers, not {array.dtype}")
        return Data(torch.from_numpy(np.array(array, np.float32, order="C")))
    if array.dtype.kind not in "biuf" or hints.roles:
        import pandas as pd

        return tables.from_frame(pd.DataFrame(array), hints, name, named=False)
    values = np.array(array, np.float32 if _is_single(array.dtype) else np.float64, order="C")
    kind = ColumnType(ARRAY_KINDS.get(array.dtype.kind, "number"))
    return Data(torch.from_numpy(values), None, (kind,) * values.shape[1])


def _is_single(dtype: Any) -> bool:
    """Whether float32 holds such numbers exactly."""
    return bool(dtype.kind in "biuf" and (dtype.itemsize < 4 or dtype == np.float32))


def _checked(data: Data, name: str) -> Data:
    values = data.values
    if values.dim() > 2 and not values.isfinite().all():
        image = int((~values.isfinite()).nonzero()[0, 0]) + 1
        raise InputError(f"{name}, image {image}: a value is missing or infinite")
    if values.isinf().any():
        row, column = values.isinf().nonzero()[0].tolist()
        place = tables.cell_name(row + 1, column, data.columns)
        raise InputError(f"{name}, {place}: a value is infinite")
    return data
