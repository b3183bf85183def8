"""Tables of numbers in CSV files. pandas splits them into cells, a block of rows at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgm_core.data import headers
from dgm_core.data.numerals import DecimalMark, any_number, parse_number
from dgm_core.errors import InputError
from dgm_core.io.files import read_text, replace_atomically

DELIMITERS = ("\t", ";", "|", ",", " ")
"""By precedence: between any of the first three, a comma may belong to a number."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
CELLS_AT_ONCE, HEAD_LINES = 2**16, 100
DECISIVE_LEAD = 100
"""Once this many more cells fit one decimal mark than the other, the rest are not counted."""

Names = tuple[str, ...] | None
Block = tuple[NDArray[np.int64], NDArray[np.object_]]
"""Line numbers [n], and those lines' cells [n, width] as text."""


@dataclass(frozen=True)
class TableHints:
    """Answers to what a file may leave open. Where the file itself is clear, they are not used."""

    header: bool | None = None
    """Whether a first row that holds numbers names the columns."""
    decimal: DecimalMark | None = None


NO_HINTS = TableHints()


def read_csv(path: Path, hints: TableHints = NO_HINTS) -> tuple[NDArray[np.float64], Names]:
    """The file's numbers [n, d], and its column names if it has a header.

    Titles above the header, blank rows, empty columns and an unnamed index are left out.
    """
    file = _CsvFile(path)
    head = file.head()
    header_line = _header_line(file, head, hints.header) if head else 0
    rows = {line: row for line, row in head.items() if line > header_line}
    if not rows:
        raise InputError(f"{path} holds no row of numbers")
    header = head.get(header_line)
    first = header or next(iter(rows.values()))
    start = headers.index_columns(header, rows) if header else 0
    used = [
        place
        for place in range(start, headers.span(first))
        if first[place] or any(row[place] for row in rows.values())
    ]
    unused = sorted(set(range(start, file.width)) - set(used))
    names = tuple(header[place] or f"column {place + 1}" for place in used) if header else None
    decimal = _decimal_mark(file, header_line, used, hints.decimal)
    parts = []
    for lines, cells in file.blocks(after=header_line):
        if (overfull := (cells[:, unused] != "").any(1)).any():
            line, count = lines[overfull][0], sum(map(bool, cells[overfull][0, start:]))
            raise InputError(f"{path}, row {line} has {count} cells, and the first has {len(used)}")
        parts.append(_values((lines, cells[:, used]), decimal, names, path))
    return np.concatenate(parts), names


class _CsvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path).removeprefix("# ")  # numpy writes its header as a comment
        lines = text.encode().splitlines()
        del text
        last = next((line for line in reversed(lines) if line.strip()), b"").decode()
        self.delimiter = next((mark for mark in DELIMITERS if mark in last.strip(" ")), ",")
        self.first_lines = [line.decode() for line in lines[:HEAD_LINES]]
        mark = None if self.delimiter == " " else self.delimiter.encode()
        self.width = max((len(line.split(mark)) for line in lines), default=0) or 1
        # pandas takes the width from the first line, so it gets one as wide as any other.
        widest = self.delimiter.join(map(str, range(self.width))).encode()
        self.content = b"\n".join([widest, *lines, b""])

    def blocks(self, after: int = 0) -> Iterator[Block]:
        """The rows below line `after`, less the blank ones."""
        import pandas as pd

        try:
            for frame in pd.read_csv(
                io.BytesIO(self.content),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(HEAD_LINES, CELLS_AT_ONCE // self.width),
            ):
                lines, cells = frame.index.to_numpy() + 1, frame.to_numpy()
                kept = (lines > after) & (cells != "").any(1)
                yield lines[kept], cells[kept]
        except pd.errors.ParserError:
            raise InputError(f"{self.path} has a quotation mark that is not closed") from None

    def head(self) -> headers.Rows:
        """The first rows, from which the layout is worked out."""
        lines, cells = next(self.blocks())
        return {
            int(line): [cell.strip() for cell in row]
            for line, row in zip(lines, cells, strict=True)
            if line <= HEAD_LINES
        }


def _header_line(file: _CsvFile, head: headers.Rows, hint: bool | None) -> int:
    """0 if there is no header."""
    if line := headers.text_header(head, file.first_lines):
        return line
    line = next(iter(head))
    is_header = headers.first_row_is_header(head, file.first_lines) if hint is None else hint
    if is_header is None:
        raise InputError(
            f"{file.path}, row {line}: {file.first_lines[line - 1][:40]!r} could be column names "
            "or data: give --header or --no-header"
        )
    return line if is_header else 0


def _decimal_mark(
    file: _CsvFile, header_line: int, used: list[int], hint: DecimalMark | None
) -> DecimalMark:
    """The mark under which more cells are numbers. Cells such as 1.234 or 1,234 fit both."""
    doubtful, has_commas = "", False
    marked_columns, plain_columns = set(), set()
    for lines, cells in file.blocks(after=header_line):
        lead_of_point = 0
        for (row, column), cell in np.ndenumerate(cells[:, used]):
            if "." not in cell and "," not in cell:
                plain_columns.add(column)
                continue
            by_point = parse_number(cell, "point") is not None
            by_comma = parse_number(cell, "comma") is not None
            lead_of_point += by_point - by_comma
            if abs(lead_of_point) >= DECISIVE_LEAD:
                break
            if by_point and by_comma:
                doubtful = doubtful or f"row {lines[row]}: the mark in {cell.strip()}"
                has_commas |= "," in cell
                marked_columns.add(column)
        if lead_of_point:
            return "point" if lead_of_point > 0 else "comma"
    # Points could group thousands where decimal commas are usual, or beside unmarked numbers.
    points_may_group = file.delimiter == ";" or (
        file.delimiter != "," and bool(marked_columns & plain_columns)
    )
    if not doubtful or (file.delimiter == "," and not has_commas):
        return "point"
    if hint is None and (has_commas or points_may_group):
        raise InputError(
            f"{file.path}, {doubtful} could be for thousands or decimals: give --decimal point or "
            "--decimal comma"
        )
    return hint or "point"


def _values(block: Block, decimal: DecimalMark, names: Names, path: Path) -> NDArray[np.float64]:
    lines, cells = block
    if decimal == "point" and "_" not in "".join(cells.ravel().tolist()):  # float() takes 1_0
        with suppress(ValueError):
            if np.isfinite(plain := cells.astype(np.float64)).all():
                return plain
    values = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        if (number := parse_number(cell, decimal)) is None:
            fault = f"{cell[:40]!r} is not a number" if cell.strip() else "the value is missing"
            raise InputError(f"{path}, {cell_name(int(lines[row]), column, names)}: {fault}")
        values[row, column] = number
    return values


def cell_name(row: int, column: int, names: Names) -> str:
    """For messages. `row` counts from 1, and `column` from 0."""
    return f"row {row}, column {repr(names[column]) if names else column + 1}"


def numbers_from_objects(array: NDArray[Any], names: Names, source: str) -> NDArray[np.float64]:
    """A data frame's or a list's cells of mixed types, as numbers of the same shape."""
    values = np.empty(array.shape)
    for index, cell in np.ndenumerate(array.astype(object)):
        try:
            values[index] = float(cell)
        except (TypeError, ValueError):
            place = cell_name(index[0] + 1, index[1], names)
            raise InputError(f"{source}, {place}: {cell!r} is not a number") from None
    return values


def written_name(name: str) -> str:
    """A column's name in a file: with an apostrophe, if a spreadsheet would run it as a formula."""
    return f"'{name}" if name.startswith(FORMULA_STARTS) else name


def write_csv(path: Path, values: NDArray[Any], names: Sequence[str] | None) -> None:
    """Write `values` [n, d]. Names that are numbers are quoted, which marks them as a header."""
    text = io.StringIO()
    if names:
        numeric = any(any_number(name) is not None for name in names)
        quoting: Any = csv.QUOTE_ALL if numeric else csv.QUOTE_MINIMAL
        csv.writer(text, lineterminator="\n", quoting=quoting).writerow(map(written_name, names))
    rows = values.tolist() if values.dtype == np.float64 else values.astype(str).tolist()
    csv.writer(text, lineterminator="\n").writerows(rows)
    with replace_atomically(path) as stream:
        stream.write(text.getvalue().encode())
