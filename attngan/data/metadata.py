"""Reading metadata.csv and metadata.jsonl, as Hugging Face image folders have them."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from dgm_core.errors import InputError
from dgm_core.io.files import read_lines, read_text

METADATA_FILES = ("metadata.csv", "metadata.jsonl")
FILE_COLUMN, LABEL_COLUMN = "file_name", "label"
CAPTION_COLUMNS = ("text", "caption", "captions", "prompt")
DELIMITERS = ",;\t|"


class Row(NamedTuple):
    path: Path
    captions: list[str]
    label: str


def read_metadata(table: Path) -> Iterator[Row]:
    records = _csv_records(table) if table.suffix.lower() == ".csv" else _json_records(table)
    for line, record in records:
        cells = {_column_name(key): value for key, value in record.items()}
        column = next((name for name in CAPTION_COLUMNS if name in cells), None)
        if column is None or not isinstance(cells.get(FILE_COLUMN), str):
            raise InputError(
                f"{table} line {line} needs {FILE_COLUMN} and one of {', '.join(CAPTION_COLUMNS)}"
            )
        name = PureWindowsPath(cells[FILE_COLUMN].strip())  # it takes both kinds of slash
        if name.anchor or ".." in name.parts or not name.parts:
            raise InputError(f"{table} line {line}: {FILE_COLUMN} must be a file inside its folder")
        texts = cells[column] if isinstance(cells[column], list) else [cells[column]]
        captions = [" ".join(str(text).split()) for text in texts if text is not None]
        label = cells.get(LABEL_COLUMN)
        yield Row(
            table.parent.joinpath(*name.parts),
            captions,
            "" if label is None else str(label).strip(),
        )


def _column_name(header: str) -> str:
    return "_".join(header.lower().split())


def _csv_records(table: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The header is the first line that names the file column. It also shows the delimiter."""
    lines = list(io.StringIO(read_text(table), newline=None))
    for start, line in enumerate(lines):
        delimiter = max(DELIMITERS, key=line.count)
        header = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        if FILE_COLUMN not in map(_column_name, header):
            continue
        rows = csv.reader(
            lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            for row in rows:
                number = start + 1 + rows.line_num
                if any(row[len(header) :]):
                    raise csv.Error(f"too many cells: put a caption with {delimiter!r} in quotes")
                if any(map(str.strip, row)):
                    yield number, dict(zip(header, row + [""] * len(header), strict=False))
        except csv.Error as error:
            raise InputError(f"{table} line {start + 1 + rows.line_num}: {error}") from None
        return
    raise InputError(f"{table} has no {FILE_COLUMN} column")


def _json_records(table: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(table).items():
        try:
            yield number, {**json.loads(line)}
        except (ValueError, TypeError):
            raise InputError(f"{table} line {number} is not a JSON object") from None
