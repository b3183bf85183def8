"""What a table's columns hold. In memory every cell is a number, and a missing one is NaN."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "integer", "boolean", "date", "text", "category"]
Role = Literal["number", "category", "identifier"]
"""What a user can say that a column is."""
Values = NDArray[np.float64]
Label = str | int | float

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^index$)|[a-z]I[Dd]$")
FEW_VALUES, YEARS = 20, (1800, 2200)
LARGEST_INTEGER = 2**53


@dataclass(frozen=True)
class ColumnType:
    """How a column's numbers are read. A date is seconds since 1970, and a boolean is 0 or 1."""

    kind: Kind = "number"
    labels: tuple[Label, ...] = ()
    """Of text or a category, whose cells are places in this."""
    ordered: bool = False
    """Whether the labels have an order."""
    zone: str | None = None
    """A date's time zone."""
    identifier: bool = False
    """Whether it only names its rows. Models and distances leave such a column out."""

    def series(self, values: Values) -> Any:
        """`values` [n] as a pandas series of this type."""
        import pandas as pd

        cells, missing = pd.Series(values), np.isnan(values)
        if self.labels:
            codes = np.where(missing, -1, values).astype(np.int64)
            cells = pd.Series(pd.Categorical.from_codes(codes, self.labels, self.ordered))
            return cells if self.kind == "category" else cells.astype(cells.cat.categories.dtype)
        if self.kind == "date":
            dates = pd.to_datetime((1e6 * cells).round().astype("Int64"), unit="us")
            return dates.dt.tz_localize("UTC").dt.tz_convert(self.zone) if self.zone else dates
        if self.kind == "integer":
            return cells.astype("Int64" if missing.any() else "int64")
        if self.kind == "boolean":
            return cells.astype("boolean" if missing.any() else "bool")
        return cells


Column = tuple[Values, ColumnType]


def of_numbers(values: Values) -> Column:
    """A column that was written as numbers: of integers, if all are whole."""
    present = values[~np.isnan(values)]
    whole = (present == present.round()).all() and (np.abs(present) < LARGEST_INTEGER).all()
    return values, ColumnType("integer" if whole and len(present) else "number")


def of_series(series: Any) -> Column | None:
    """A pandas series by its dtype, or None if it holds text or other objects."""
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = series.cat.categories.tolist()
        labels = [label if isinstance(label, Label) else str(label) for label in labels]
        codes = series.cat.codes.to_numpy(np.float64)
        kind = ColumnType("category", tuple(labels), series.cat.ordered)
        return np.where(codes < 0, np.nan, codes), kind
    if series.dtype.kind == "M":
        zone = series.dt.tz
        since = (series.dt.tz_convert(None) if zone else series) - np.datetime64(0, "s")
        seconds = since.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        return seconds, ColumnType("date", zone=zone and getattr(zone, "key", "UTC"))
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    if series.dtype.kind not in "biuf":
        return None
    values = series.to_numpy(np.float64, na_value=np.nan)
    if series.dtype.kind in "iu":
        return of_numbers(values)
    return values, ColumnType("boolean" if series.dtype.kind == "b" else "number")


def with_role(column: Column, name: str | None, role: Role | None) -> Column:
    """`column` in the user's `role`. Without one, a named column may be found an identifier."""
    values, kind = column
    if role == "category" and not kind.labels:
        return of_series(kind.series(values).astype("category")) or column
    found = role == "identifier" if role else name is not None and _identifies(column, name)
    return values, replace(kind, identifier=found)


def _identifies(column: Column, name: str) -> bool:
    """Mostly distinct text, mostly distinct whole numbers named as an ID, or a row counter."""
    values, kind = column
    present = values[~np.isnan(values)]
    if kind.kind in ("boolean", "date") or (present != present.round()).any():
        return False
    distinct = len(np.unique(present))
    if 2 * distinct <= len(present) or distinct < 3:
        return False
    if IDENTIFIER_NAME.search(name):
        return True
    if kind.labels:
        return distinct > FEW_VALUES or distinct == len(values) > 4
    low, high = present.min(), present.max()
    is_time = YEARS[0] <= low <= high <= YEARS[1] or low >= 1e9
    return bool(FEW_VALUES < distinct == len(values) == high - low + 1) and not is_time


def written_text(text: str) -> str:
    """Text in a CSV file: with an apostrophe, if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def tidied(text: str) -> str:
    """A label as a file has it, without what cannot be seen or what `written_text` added."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_STARTS) else text


def label_keys(labels: Any) -> list[str]:
    """Labels as they are matched between tables, whichever way each was stored."""
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in labels)
    return [tidied(str(label)) for label in whole]
