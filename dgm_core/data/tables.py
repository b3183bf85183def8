"""Reading tables from CSV, Excel and Parquet files and from data frames, and writing CSV."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dgm_core.data import cells, headers
from dgm_core.data.columns import (
    Column,
    ColumnType,
    Role,
    label_keys,
    of_numbers,
    of_series,
    with_role,
    written_text,
)
from dgm_core.data.csv_file import CsvFile
from dgm_core.data.examples import Data, check_size
from dgm_core.data.numerals import DecimalMark, any_number, parse_number
from dgm_core.errors import InputError
from dgm_core.io.files import read_text, replace_atomically

DECISIVE_LEAD = 100
"""Once this many more cells fit one decimal mark than the other, the rest are not counted."""
MAX_WORKBOOK_BYTES = 100_000_000

Names = tuple[str, ...] | None


@dataclass(frozen=True)
class TableHints:
    """Answers to what a file may leave open. Where it is clear, the first two are not used."""

    header: bool | None = None
    """Whether a first row that could be data names the columns."""
    decimal: DecimalMark | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)
    """By a column's name, or by its number from 1 if there is no header."""

    def roles_of(self, names: Names, count: int) -> list[Role | None]:
        """The role, if any, of each of `count` columns."""
        roles = dict(zip(label_keys(self.roles), self.roles.values(), strict=True))
        return [roles.get(key) for key in label_keys(names or range(1, count + 1))]


NO_HINTS = TableHints()


def read_table(path: Path, hints: TableHints = NO_HINTS) -> Data:
    """The table in a Parquet file, on an .xlsx file's first filled sheet, or in delimited text.

    Titles above the header, blank rows, empty columns and an unnamed index are left out.
    """
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return from_frame(_parquet_frame(path), hints, str(path))
    if suffix in (".xls", ".ods"):
        raise InputError(f"{path} is in a format that is not read: save it as .xlsx or .csv")
    if suffix in (".xlsx", ".xlsm"):
        return _from_text(CsvFile(_sheet_text(path), str(path), ","), hints)
    return _from_text(CsvFile(read_text(path), str(path)), hints)


def read_csv(path: Path, hints: TableHints = NO_HINTS) -> tuple[NDArray[np.float64], Names]:
    """The values [n, d] of a table that must hold a number in each cell, and its column names."""
    table = read_table(path, hints)
    for column, (values, kind) in enumerate(table.typed_columns()):
        if kind.kind not in ("number", "integer") or values.isnan().any():
            name = repr(table.columns[column]) if table.columns else column + 1
            raise InputError(f"{path}, column {name}: a value is missing or is not a number")
    return table.values.numpy(), table.columns


def from_frame(frame: Any, hints: TableHints, source: str, named: bool = True) -> Data:
    """The table in a pandas data frame, less its index. `source` is for messages."""
    import pandas as pd

    check_size(frame.shape, source)
    names, columns = tuple(map(str, frame.columns)) if named else None, []
    roles, rows = hints.roles_of(names, frame.shape[1]), np.arange(len(frame)) + 1
    for place, (_, series) in enumerate(frame.items()):
        if (column := of_series(series.infer_objects())) is None:
            texts = pd.Categorical(series.astype(object).map(str).where(series.notna(), ""))
            cell = partial(_cell_name, source, rows, place, names)
            column = cells.of_text(texts, hints.decimal or "point", roles[place], cell, True)
        columns.append(column)
    return _table(columns, names, roles)


def _from_text(file: CsvFile, hints: TableHints) -> Data:
    head = file.head()
    header_line = _header_line(file, head, hints.header) if head else 0
    rows = {line: row for line, row in head.items() if line > header_line}
    if not rows:
        raise InputError(f"{file.name} holds no row of numbers or labels")
    header = head.get(header_line)
    first = header or next(iter(rows.values()))
    start = headers.index_columns(header, rows) if header else 0
    end = headers.span(first) if header else max(headers.span(first), headers.usual_span(rows))
    used = [n for n in range(start, end) if first[n] or any(row[n] for row in rows.values())]
    check_size((int(np.count_nonzero(file.widths)), len(used)), file.name)
    file.check_rows(header_line or next(iter(rows)), end)
    names = tuple(header[place] or f"column {place + 1}" for place in used) if header else None
    roles = hints.roles_of(names, len(used))
    decimal = _decimal_mark(file, header_line, used, hints.decimal)
    unused = sorted(set(range(start, file.width)) - set(used))
    lines, numbers = _plain_columns(file, header_line, used, unused, decimal)
    rest = [n for n, role in enumerate(roles) if n not in numbers or role == "category"]
    columns = {place: of_numbers(values) for place, values in numbers.items()}
    texts = _text_columns(file, header_line, [used[place] for place in rest])
    for place, column in zip(rest, texts, strict=True):
        cell = partial(_cell_name, file.name, lines, place, names)
        columns[place] = cells.of_text(column, decimal, roles[place], cell)
    table = _table([columns[place] for place in range(len(used))], names, roles)
    empty = table.values.isnan().all(1)
    return table.rows(~empty) if empty.any() else table


def _table(columns: list[Column], names: Names, roles: list[Role | None]) -> Data:
    values, types = zip(*map(with_role, columns, names or [None] * len(roles), roles), strict=True)
    return Data(torch.from_numpy(np.stack(values, 1)), names, types)


def _plain_columns(
    file: CsvFile, header_line: int, used: list[int], unused: list[int], decimal: DecimalMark
) -> tuple[NDArray[np.int64], dict[int, NDArray[np.float64]]]:
    """The rows' line numbers, and the columns that hold only plain numbers, by place in `used`."""
    all_lines = []
    parts: dict[int, list[Any]] = {place: [] for place in range(len(used))}
    for lines, block in file.blocks(after=header_line):
        if (overfull := (block[:, unused] != "").any(1)).any():
            line, count = lines[overfull][0], sum(map(bool, block[overfull][0, used[0] :]))
            raise InputError(
                f"{file.name}, row {line} has {count} cells, and the first has {len(used)}"
            )
        all_lines.append(lines)
        for place in list(parts):
            if (values := cells.plain_numbers(block[:, used[place]], decimal)) is None:
                del parts[place]
            else:
                parts[place].append(values)
    return np.concatenate(all_lines), {n: np.concatenate(parts.pop(n)) for n in list(parts)}


def _text_columns(file: CsvFile, header_line: int, places: list[int]) -> list[Any]:
    """The columns at `places`, each as a pandas Categorical."""
    import pandas as pd

    blocks = (block for _, block in file.blocks(after=header_line) if len(block)) if places else ()
    parts = [[pd.Categorical(block[:, place]) for place in places] for block in blocks]
    return [pd.api.types.union_categoricals(column) for column in zip(*parts, strict=True)]


def _parquet_frame(path: Path) -> Any:
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        check_size((metadata.num_rows, metadata.num_columns), str(path))
        return parquet.read_table(path).to_pandas()
    except ArrowException:
        raise InputError(f"{path} is cut short or is not a Parquet file") from None


def _sheet_text(path: Path) -> str:
    """As CSV, since a sheet has the titles, gaps and numbers stored as text that such files do."""
    import pandas as pd

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over {MAX_WORKBOOK_BYTES // 10**6} MB: save it as .csv")
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            options = {"header": None, "dtype": object, "na_filter": False}
            sheets = ((name, pd.read_excel(book, name, **options)) for name in book.sheet_names)
            name, sheet = next((pair for pair in sheets if pair[1].size), ("", pd.DataFrame()))
            if name and len(book.sheet_names) > 1:
                logging.getLogger(__name__).warning("Reading the sheet %r of %s.", name, path)
    except (ImportError, PermissionError):
        raise
    except Exception:  # zipfile, the XML parser and openpyxl each have errors of their own
        raise InputError(f"{path} is cut short or is not an Excel workbook") from None
    return str(sheet.to_csv(header=False, index=False))


def _header_line(file: CsvFile, head: headers.Rows, hint: bool | None) -> int:
    """0 if there is no header."""
    line = headers.text_header(head, file.first_lines)
    if line and not headers.recurs(line, head):
        return line
    is_header = None if line else headers.first_row_is_header(head, file.first_lines)
    line, is_header = line or next(iter(head)), is_header if hint is None else hint
    if is_header is None:
        raise InputError(
            f"{file.name}, row {line}: {file.first_lines[line - 1][:40]!r} could be column names "
            "or data: give --header or --no-header"
        )
    return line if is_header else 0


def _decimal_mark(
    file: CsvFile, header_line: int, used: list[int], hint: DecimalMark | None
) -> DecimalMark:
    """The mark under which more cells are numbers. Cells such as 1.234 or 1,234 fit both."""
    doubtful, has_commas = "", False
    marked_columns, plain_columns = set(), set()
    for lines, block in file.blocks(after=header_line):
        lead_of_point = 0
        for (row, column), cell in np.ndenumerate(block[:, used]):
            if "." not in cell and "," not in cell:
                if cell[-1:].isdigit():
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
            f"{file.name}, {doubtful} could be for thousands or decimals: give --decimal point or "
            "--decimal comma"
        )
    return hint or "point"


def _cell_name(source: str, rows: NDArray[np.int64], column: int, names: Names, row: int) -> str:
    return f"{source}, {cell_name(int(rows[row]), column, names)}"


def cell_name(row: int, column: int, names: Names) -> str:
    """For messages. `row` counts from 1, and `column` from 0."""
    return f"row {row}, column {repr(names[column]) if names else column + 1}"


def write_csv(
    path: Path,
    values: NDArray[Any],
    names: Sequence[str] | None,
    types: tuple[ColumnType, ...] | None = None,
) -> None:
    """Write `values` [n, d]. Names that are numbers are quoted, which marks them as a header."""
    text = io.StringIO()
    if names:
        numeric = any(any_number(name) is not None for name in names)
        quoting: Any = csv.QUOTE_ALL if numeric else csv.QUOTE_MINIMAL
        csv.writer(text, lineterminator="\n", quoting=quoting).writerow(map(written_text, names))
    frame = Data(torch.from_numpy(values), None, types).to_frame()
    for place, kind in enumerate(types or ()):
        if kind.labels:
            frame[place] = frame[place].map(_written_label, na_action="ignore")
    frame.to_csv(text, header=False, index=False, lineterminator="\n")
    with replace_atomically(path) as stream:
        stream.write(text.getvalue().encode())


def _written_label(label: Any) -> str:
    return written_text(label) if isinstance(label, str) else str(label)
