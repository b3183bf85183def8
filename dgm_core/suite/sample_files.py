"""Writing samples as a table, an array or a picture."""

from pathlib import Path

import numpy as np
from torch import Tensor

from dgm_core.data.columns import ColumnType
from dgm_core.data.dataset import Data
from dgm_core.data.tables import write_csv
from dgm_core.errors import InputError
from dgm_core.io.files import replace_atomically, require_new
from dgm_core.io.pictures import SUFFIXES, save_new_picture
from dgm_core.suite.model import Model

MAX_SHEET_IMAGES = 2500


def check_new_samples(path: Path, shape: tuple[int, ...]) -> None:
    """Before slow work: that `path` is free, and of a kind that can hold `shape`."""
    suffix, on_images = path.suffix.lower(), len(shape) > 2
    allowed = (*(() if on_images else (".csv", ".parquet")), ".npy", *SUFFIXES)
    if suffix not in allowed:
        raise InputError(f"{path} must end in {', '.join(allowed)}")
    if on_images and suffix in SUFFIXES and shape[0] > MAX_SHEET_IMAGES:
        raise InputError(f"a picture holds up to {MAX_SHEET_IMAGES:,} images: write a .npy file")
    require_new(path)


def save_samples(model: Model, samples: Tensor, path: Path) -> None:
    """Write `model`'s `samples` [n, ...] in the format that the suffix of `path` names."""
    if samples.dim() > 2 and path.suffix.lower() in SUFFIXES:
        from dgm_core.suite.figures import sheet

        save_new_picture([sheet(samples, *model.pixel_limits)], path)
    else:
        save_values(samples, model.columns, path, model.types)


def save_values(
    values: Tensor,
    columns: tuple[str, ...] | None,
    path: Path,
    types: tuple[ColumnType, ...] | None = None,
) -> None:
    """Write `values` [n, ...] as .csv, .parquet or .npy, or as a scatter plot."""
    if path.suffix.lower() == ".csv":
        write_csv(path, values.numpy(), columns, types)
    elif path.suffix.lower() == ".parquet":
        if columns and len(set(columns)) < len(columns):
            raise InputError("Parquet cannot hold two columns of one name: write a .csv file")
        with replace_atomically(path) as stream:
            Data(values, columns, types).to_frame().rename(columns=str).to_parquet(stream)
    elif path.suffix.lower() == ".npy":
        with replace_atomically(path) as stream:
            np.save(stream, values.numpy())
    else:
        from dgm_core.suite.figures import scatter

        save_new_picture([scatter(values, Data(values, columns, types))], path)
