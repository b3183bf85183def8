"""Tables of numbers in CSV files."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgm_core.errors import InputError
from dgm_core.io.files import read_text, replace_atomically

DELIMITERS = ("\t", ";", "|", ",")
"""By precedence: between any of the first three, a comma may belong to a number."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?", re.ASCII)
SWAP_MARKS = str.maketrans(".,", ",.")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Names = tuple[str, ...] | None
Rows = dict[int, list[str]]


def read_csv(path: Path) -> tuple[NDArray[np.float64], Names]:
    """The numbers, and the column names if a row of text stands above them."""
    rows = _rows_by_line(path)
    header = _take_header(rows)
    if not rows:
        raise InputError(f"{path} holds no row of numbers")
    width = len(header or next(iter(rows.values())))
    for line, row in rows.items():
        if any(row[width:]):
            raise InputError(f"{path}, row {line} has {len(row)} cells, and the first has {width}")
        row += [""] * (width - len(row))
    used = [i for i in range(width) if any(row[i] for row in (header, *rows.values()) if row)]
    if header and not header[0] and _counts_up([row[0] for row in rows.values()]):
        used = used[1:]  # the index that pandas and R write
    names = tuple(header[i] or f"column {i + 1}" for i in used) if header else None
    point = _decimal_mark(rows, path)
    values = np.empty((len(rows), len(used)))
    for target, (line, row) in zip(values, rows.items(), strict=True):
        for place, index in enumerate(used):
            if (number := _number(cell := row[index], point)) is None:
                fault = f"{cell[:40]!r} is not a number" if cell else "the value is missing"
                raise InputError(f"{path}, {cell_name(line, place, names)}: {fault}")
            target[place] = number
    return values, names


def _rows_by_line(path: Path) -> Rows:
    text = read_text(path)
    last_line = text.rstrip().rpartition("\n")[2]
    delimiter = next((mark for mark in DELIMITERS if mark in last_line), ",")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}") from None
    return {line: row for line, row in numbered if any(row)}


def _take_header(rows: Rows) -> list[str]:
    """Remove the first of the fullest rows of text above the numbers, and any title above it."""
    above = list(takewhile(lambda line: not _is_data(rows[line]), rows))
    if not above and rows:  # pandas numbers columns that have no names
        line, first = next(iter(rows.items()))
        whole = (cell.isdigit() for row in islice(rows.values(), 100) for cell in row if cell)
        above = [line] * (
            _counts_up(list(filter(None, first)), (0,)) and len(first) > 1 and not all(whole)
        )
    if not above:
        return []
    place = above.index(max(above, key=lambda line: sum(map(bool, rows[line]))))
    return [rows.pop(line) for line in above[: place + 1]][-1]


def _is_data(row: list[str]) -> bool:
    return any(_number(cell, point) is not None for cell in row for point in ".,")


def _counts_up(cells: list[str], starts: tuple[int, ...] = (0, 1)) -> bool:
    return any(cells == [str(n) for n in range(first, first + len(cells))] for first in starts)


def _number(cell: str, point: str) -> float | None:
    if not NUMBER.fullmatch(cell) or point == ",":
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        cell = cell.translate(SWAP_MARKS) if point == "," else cell
        cell = re.sub("[, ']", "", cell) if GROUPED.fullmatch(cell) else cell
    return float(cell) if NUMBER.fullmatch(cell) else None


def _decimal_mark(rows: Rows, path: Path) -> str:
    """The one under which the cells with commas are numbers."""
    commas = [(line, cell) for line, row in rows.items() for cell in row if "," in cell]
    if not commas:
        return "."
    cells = [cell for row in rows.values() for cell in row if "," in cell or "." in cell]
    fits = {point: sum(_number(cell, point) is not None for cell in cells) for point in ".,"}
    if fits["."] == fits[","] == len(cells):
        raise InputError(
            f"{path}, row {commas[0][0]}: the comma in {commas[0][1]} could mark thousands or "
            "decimals: save it with decimal points and no thousands separator"
        )
    return max(fits, key=fits.__getitem__)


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
