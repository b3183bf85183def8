"""Delimited text, which pandas splits into cells a block of rows at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgm_core.data.headers import Rows
from dgm_core.data.numerals import any_number
from dgm_core.errors import InputError

DELIMITERS = ("\t", ";", "|", ",")
"""By precedence: between any of the first three, a comma may belong to a number."""
TOTALS = re.compile(rb"\W*((grand )?totals?|sum):?\"?([\t;|,]|$)", re.IGNORECASE)
CELLS_AT_ONCE, HEAD_LINES = 2**16, 100

Block = tuple[NDArray[np.int64], NDArray[Any]]
"""Line numbers [n], and those lines' cells [n, width] as text."""


class CsvFile:
    """The cells of `text`. `name` is for messages."""

    def __init__(self, text: str, name: str, delimiter: str | None = None) -> None:
        self.name = name
        lines = text.removeprefix("# ").encode().splitlines()  # numpy's header is a comment
        del text
        self.first_lines = [line.decode() for line in lines[:HEAD_LINES]]
        self.delimiter = delimiter or _delimiter(self.first_lines)
        mark = None if self.delimiter == " " else self.delimiter.encode()
        widths = np.array([len(line.split(mark)) if line.strip() else 0 for line in lines], int)
        self.widths, self.width = widths, int(widths.max(initial=1))
        totals = [number for number, line in enumerate(lines) if TOTALS.match(line)]
        self.ends_in_totals = len(totals) == 1 and not any(
            line.strip(b" \t;|,") for line in lines[totals[0] + 1 :]
        )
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
            raise InputError(f"{self.name} has a quotation mark that is not closed") from None

    def head(self) -> Rows:
        """The first rows, from which the layout is worked out."""
        lines, cells = next(self.blocks())
        return {
            int(line): [cell.strip() for cell in row]
            for line, row in zip(lines, cells, strict=True)
            if line <= HEAD_LINES
        }

    def check_rows(self, after: int, cells: int) -> None:
        """Refuse a row of totals, and rows of fewer `cells` below line `after` that may be faults.

        Those are any between spaces, and a lone short last row: a footnote, or a file cut short.
        """
        if self.ends_in_totals:
            raise InputError(f"{self.name} ends in a row of totals: delete that row")
        filled = self.widths[after:].nonzero()[0] + after
        short = filled[self.widths[filled] < cells]
        if len(short) and (self.delimiter == " " or short[0] == filled[-1]):
            raise InputError(
                f"{self.name}, row {short[0] + 1} has {self.widths[short[0]]} cells, and the first "
                f"has {cells}"
            )


def _delimiter(lines: list[str]) -> str:
    """The mark that splits most lines into one number of cells. Spaces count only among numbers."""
    lines = [line[: csv.field_size_limit()] for line in lines if line.strip()] or [""]

    def agreement(mark: str) -> int:
        widths = Counter(len(next(csv.reader([line], delimiter=mark))) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best, words = max(DELIMITERS, key=agreement), lines[-1].split(" ")
    if best in lines[-1] or 2 * agreement(best) > len(lines):
        return best
    spaced = sum(map(bool, words)) > 1 and any(any_number(word) is not None for word in words)
    return " " if spaced else ","
