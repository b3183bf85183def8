"""Data as the methods take it: a table [n, d] or images [n, c, h, w]."""

import hashlib
import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgm_core.data.columns import ColumnType, label_keys
from dgm_core.data.numerals import parse_number
from dgm_core.errors import InputError

MAX_VALUES, MAX_COLUMNS, MAX_SIDE = 2**29, 20_000, 256


def check_size(shape: Sequence[int], name: str) -> None:
    """Refuse data of `shape` that is empty, over a limit, or neither a table nor images."""
    size = math.prod(shape)
    if len(shape) not in (2, 4) or not size:
        raise InputError(f"{name} must be [n, d] or [n, c, h, w], not {list(shape)}")
    if size > MAX_VALUES or shape[1] > MAX_COLUMNS or max((0, *shape[2:])) > MAX_SIDE:
        raise InputError(
            f"{name} is {list(map(int, shape))}; the limits are {MAX_VALUES:,} values, "
            f"{MAX_COLUMNS:,} columns and {MAX_SIDE} px"
        )


@dataclass(frozen=True)
class Data:
    """A table [n, d] or images [n, c, h, w] on the CPU, in the user's own units."""

    values: Tensor
    columns: tuple[str, ...] | None = None
    """A table's column names, if it has them."""
    types: tuple[ColumnType, ...] | None = None
    """What a table's columns hold. None means plain numbers."""
    classes: Tensor | None = None
    """[n], for images that come with classes, as MNIST's do."""

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        """`types`, with the default spelt out."""
        return self.types or (ColumnType(),) * self.values.shape[1]

    @property
    def identifiers(self) -> list[str]:
        """The names of the columns that only name their rows."""
        pairs = zip(self.columns or (), self.column_types, strict=False)
        return [name for name, kind in pairs if kind.identifier]

    def typed_columns(self) -> Iterator[tuple[Tensor, ColumnType]]:
        """Each column's values [n] and type."""
        return zip(self.values.T, self.column_types, strict=True)

    def rows(self, places: Tensor) -> "Data":
        """The examples at `places`, which are indices or a mask."""
        classes = None if self.classes is None else self.classes[places]
        return replace(self, values=self.values[places], classes=classes)

    def without(self, identifiers: Collection[str], note: bool = False) -> "Data":
        """The table less any columns of these names. `note` logs which those were."""
        names = self.columns or ()
        if not (dropped := [name for name in names if name in identifiers]):
            return self
        if len(dropped) == len(names):
            raise InputError(f"the table has only identifiers, {dropped}: give --column NAME=ROLE")
        if note:
            logging.getLogger(__name__).warning(
                "Left out as identifiers: %s. To keep one, give --column NAME=category or number.",
                ", ".join(map(repr, dropped)),
            )
        return self._select([place for place, name in enumerate(names) if name not in dropped])

    def in_order_of(self, columns: tuple[str, ...] | None) -> "Data":
        """The table with its columns in the order of `columns`, if both have names.

        They must be the same names, but for identifiers. The apostrophe that `write_csv` may put
        before one does not count.
        """
        if not columns or not self.columns:
            return self
        own, wanted = label_keys(self.columns), label_keys(columns)
        if own == wanted:
            return self
        pairs = zip(own, self.column_types, strict=True)
        needed = [name for name, kind in pairs if name in wanted or not kind.identifier]
        if sorted(needed) != sorted(wanted) or len(set(wanted)) < len(wanted):
            raise InputError(f"the columns {list(self.columns)} are not {list(columns)}")
        return replace(self._select([own.index(name) for name in wanted]), columns=columns)

    def with_types(self, types: Sequence[ColumnType]) -> "Data":
        """The table with its labels numbered as in `types`, or as numbers where it has none."""
        values = self.values.clone()
        for place, (own, wanted) in enumerate(zip(self.column_types, types, strict=True)):
            name = repr(self.columns[place]) if self.columns else place + 1
            if own.labels and not wanted.labels:
                numbers = [parse_number(key, "point") for key in label_keys(own.labels)]
                if None in numbers:
                    label = own.labels[numbers.index(None)]
                    raise InputError(f"column {name} holds {label!r}, which is not a number")
                codes = values[:, place].nan_to_num(-1).long()
                values[:, place] = torch.tensor([*numbers, np.nan], dtype=values.dtype)[codes]
            if wanted.labels and own.labels != wanted.labels:
                codes, found = own.series(values[:, place].double().numpy()).factorize()
                places = {key: code for code, key in enumerate(label_keys(wanted.labels))}
                keys = label_keys(found.tolist())
                if unknown := [key for key in keys if key not in places]:
                    raise InputError(f"column {name} had no {unknown[0]!r} in the training data")
                values[:, place] = torch.tensor([*map(places.get, keys), np.nan])[codes]
        return replace(self, values=values, types=tuple(types))

    def to_frame(self) -> Any:
        """The table as a pandas data frame, with each column in its own type."""
        import pandas as pd

        if self.values.dim() > 2:
            raise InputError("images do not fit in a data frame")
        columns = [
            pd.Series(values.numpy())
            if kind.kind == "number"
            else kind.series(values.double().numpy())
            for values, kind in self.typed_columns()
        ]
        frame = pd.concat(columns, axis=1)
        return frame.set_axis(self.columns, axis=1) if self.columns else frame

    def digest(self) -> str:
        """A hash of the values, names and labels, by which a run knows its data again."""
        digest = hashlib.sha256(repr((tuple(self.values.shape), self.columns)).encode())
        digest.update(self.values.contiguous().numpy().data)
        for kind in self.types or ():
            digest.update(repr(kind.labels).encode() if kind.labels else b"")
        return digest.hexdigest()

    def _select(self, places: list[int]) -> "Data":
        names = self.columns and tuple(self.columns[place] for place in places)
        return Data(self.values[:, places], names, tuple(self.column_types[p] for p in places))
