"""Tables of numbers in CSV files."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgm_core.errors import InputError
from dgm_core.files import read_text, replace_atomically

DELIMITERS = ("\t", ";", "|", ",")
"""By precedence: between any of the first three, a comma may belong to a number."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
MISSING_MARKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Names = tuple[str, ...] | None


def read_csv(path: Path) -> tuple[NDArray[np.float64], Names]:
    """The numbers, and the column names if a row of text stands above them."""
    text = read_text(path).replace("\N{MINUS SIGN}", "-")
    last_line = text.rstrip().rpartition("\n")[2]
    delimiter = next((mark for mark in DELIMITERS if mark in last_line), ",")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}") from None
    rows = {line: row for line, row in numbered if any(row)}
    start = next((line for line, row in rows.items() if _is_data(row)), None)
    if start is None:
        raise InputError(f"{path} holds no row of numbers")
    above = [row for line, row in rows.items() if line < start]  # a title, then the header
    header = above[-1] if above else []
    rows = {line: row for line, row in rows.items() if line >= start}
    width = len(header) or len(rows[start])
    for line, row in rows.items():
        if any(row[width:]):
            raise InputError(f"{path}, row {line} has {len(row)} cells, and the first has {width}")
    used = sorted({i for row in (header, *rows.values()) for i, cell in enumerate(row) if cell})
    if header and not header[0] and _counts_rows([row[0] for row in rows.values()]):
        used = used[1:]  # the index that pandas and R write
    names = tuple(header[i] or f"column {i + 1}" for i in used) if above else None
    comma = _has_decimal_commas(rows, path)
    values = np.empty((len(rows), len(used)))
    for target, (line, row) in zip(values, rows.items(), strict=True):
        for place, index in enumerate(used):
            cell = row[index] if index < len(row) else ""
            plain = cell.replace(",", ".") if comma else cell
            if not NUMBER.fullmatch(plain):
                fault = f"{cell[:40]!r} is not a number" if cell else "the value is missing"
                raise InputError(f"{path}, {cell_name(line, place, names)}: {fault}")
            target[place] = float(plain)
    return values, names


def _is_data(row: list[str]) -> bool:
    numeric = [bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in row if cell]
    return any(numeric) or all(cell.lower() in MISSING_MARKS for cell in row)


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(n) for n in range(first, first + len(cells))] for first in (0, 1))


def _has_decimal_commas(rows: dict[int, list[str]], path: Path) -> bool:
    with_commas = [(line, cell) for line, row in rows.items() for cell in row if "," in cell]
    if with_commas and all(THOUSANDS_OR_DECIMALS.fullmatch(cell) for _, cell in with_commas):
        line, cell = with_commas[0]
        raise InputError(
            f"{path}, row {line}: the comma in {cell} could mark thousands or decimals: "
            "save it with decimal points and no thousands separator"
        )
    return bool(with_commas) and not any("." in cell for row in rows.values() for cell in row)


def cell_name(row: int, column: int, names: Names) -> str:
    return f"row {row}, column {repr(names[column]) if names else column + 1}"


def numbers_from_objects(array: NDArray[Any], names: Names, source: str) -> NDArray[np.float64]:
    """For a data frame or list of mixed types."""
    values = np.empty(array.shape)
    for index, cell in np.ndenumerate(array.astype(object)):
        try:
            values[index] = float(cell)
        except (TypeError, ValueError):
            place = cell_name(index[0] + 1, index[1], names)
            raise InputError(f"{source}, {place}: {cell!r} is not a number") from None
    return values


def write_csv(path: Path, values: NDArray[Any], names: Sequence[str] | None) -> None:
    """A name that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if names:
        writer.writerow(f"'{name}" if name.startswith(FORMULA_STARTS) else name for name in names)
    writer.writerows(values.tolist() if values.dtype == np.float64 else values.astype(str).tolist())
    with replace_atomically(path) as stream:
        stream.write(text.getvalue().encode())
