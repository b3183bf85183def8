"""Files that list many photos' captions: CSV, TSV, JSON lines, Flickr's, COCO's and Karpathy's."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from attngan.data.photo_index import split_named
from dgm_core.errors import InputError
from dgm_core.io.files import read_lines, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".txt", ".token")
FILE_COLUMNS = (
    *("file_name", "filename", "file_path", "filepath", "image_path", "img_path", "image_name"),
    *("image_file", "image", "img", "photo", "file", "path", "image_id"),
)
CAPTION_COLUMNS = (
    *("text", "caption", "captions", "prompt", "sentences", "sentence", "comment"),
    *("description", "title"),
)
DELIMITERS = ",;\t|"
HEADER_LINES = 20
FLICKR_LINE = re.compile(r"([^\t]+)#\d+\t(.*)")

Records = Iterator[tuple[str, dict[str, Any]]]
"""Each with its place in the file, for messages."""


class Row(NamedTuple):
    """What one record says of a photo. Texts that it lacks are empty."""

    place: str
    """Such as "captions.csv line 3"."""
    photo: str
    captions: list[str]
    label: str
    class_name: str
    split: str | None


class NotATableError(InputError):
    """The file is something other than a list of captions."""


def read_table(table: Path) -> list[Row]:
    """The rows of a file with one of TABLE_SUFFIXES."""
    readers = {".jsonl": _json_lines, ".json": _json_document}
    rows: list[Row] = []
    for place, record in readers.get(table.suffix.lower(), _text_records)(table):
        cells = {_column_name(key): value for key, value in record.items()}
        photo, texts = (
            next((name for name in names if name in cells), None)
            for names in (FILE_COLUMNS, CAPTION_COLUMNS)
        )
        if photo is None or texts is None or not _cell(cells[photo]):
            raise (InputError if rows else NotATableError)(
                f"{table} {place} needs a file_name and one of {', '.join(CAPTION_COLUMNS)}"
            )
        rows.append(_row(f"{table} {place}", _cell(cells[photo]), cells[texts], cells))
    return rows


def _row(place: str, photo: str, texts: Any, cells: dict[str, Any]) -> Row:
    if ".." in PureWindowsPath(photo).parts:
        raise InputError(f"{place}: the file_name must be a file inside its folder")
    texts = texts if isinstance(texts, list) else [texts]
    captions = [_cell(text.get("raw") if isinstance(text, dict) else text) for text in texts]
    label, class_name, split = (_cell(cells.get(key)) for key in ("label", "class_name", "split"))
    if split and not split_named(split):
        raise InputError(f"{place}: the split must be train, val or test, not {split!r}")
    return Row(place, photo, list(filter(None, captions)), label, class_name, split_named(split))


def _cell(value: Any) -> str:
    missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if missing else " ".join(str(value).split())


def _column_name(header: str) -> str:
    return "_".join(header.lower().split())


def _text_records(table: Path) -> Records:
    """The header is the first line that names a file column. It also shows the delimiter."""
    lines = list(io.StringIO(read_text(table), newline=None))
    if lines and FLICKR_LINE.match(lines[0]):
        for number, line in enumerate(lines, 1):
            if match := FLICKR_LINE.match(line):
                yield f"line {number}", {"file_name": match[1], "text": match[2]}
            elif line.strip():
                raise InputError(f"{table} line {number} is not: photo#number, a tab, a caption")
        return
    for start, line in enumerate(lines[:HEADER_LINES]):
        delimiter = max(DELIMITERS, key=line.count)
        header = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        if len(header) > 1 and any(_column_name(name) in FILE_COLUMNS for name in header):
            yield from _delimited(table, lines, start + 1, header, delimiter)
            return
    raise NotATableError(f"{table} has no file_name column")


def _delimited(table: Path, lines: list[str], start: int, header: list[str], mark: str) -> Records:
    rows = csv.reader(lines[start:], delimiter=mark, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if any(row[len(header) :]):
                raise csv.Error(f"too many cells: put a caption with {mark!r} in quotes")
            if any(map(str.strip, row)):
                cells = dict(zip(header, row + [""] * len(header), strict=False))
                yield f"line {start + rows.line_num}", cells
    except csv.Error as error:
        raise InputError(f"{table} line {start + rows.line_num}: {error}") from None


def _json_lines(table: Path) -> Records:
    for number, line in read_lines(table).items():
        try:
            yield f"line {number}", {**json.loads(line)}
        except (ValueError, TypeError):
            raise InputError(f"{table} line {number} is not a JSON object") from None


def _json_document(table: Path) -> Records:
    """A list of records; or "images", with COCO's "annotations" or Karpathy's "sentences"."""
    try:
        content = json.loads(read_text(table))
        records = [{**r} for r in (content if isinstance(content, list) else content["images"])]
        captions = defaultdict(list)
        for note in [] if isinstance(content, list) else content.get("annotations", []):
            if "caption" in note:
                captions[note["image_id"]].append(note["caption"])
        for record in records:
            if captions:
                record["captions"] = captions[record["id"]]
            if "filepath" in record and "filename" in record:
                record["filename"] = f"{record['filepath']}/{record['filename']}"
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise NotATableError(f"{table} is not a JSON list of captions ({error!r})") from None
    yield from ((f"record {number}", record) for number, record in enumerate(records, 1))
