"""Finding a table's header and its index columns, from its first rows."""

import re
import statistics
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile

import numpy as np

from dgm_core.data.numerals import MISSING, any_number

Rows = dict[int, list[str]]
"""The stripped cells of the rows that are not blank, by line number."""

INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?")
"""pandas and R leave their index unnamed. pandas calls it "Unnamed: 0" when it reads it back."""
MIN_ROWS_FOR_A_RANGE = 10


def span(row: Sequence[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def usual_span(rows: Rows) -> int:
    """The commonest span of `rows`."""
    return statistics.mode(span(row) for row in reversed(rows.values()))


def text_header(rows: Rows, lines: Sequence[str]) -> int | None:
    """The line of the row of text that names the columns, if there is one. Titles may precede it.

    `lines` are the file's first lines as written.
    """
    width, texts = usual_span(rows), []
    for line, row in rows.items():
        if all(any_number(cell) is None for cell in row):
            texts.append(line)
        elif span(row) >= width and (texts or line + 1 in rows):
            break
    only_labels = len(texts) > len(rows) / 2 + 1

    def fitness(line: int) -> tuple[bool, ...]:
        row = rows[line]
        fits = span(row) >= width, sum(map(bool, row)) > min(1, width - 1)
        is_prose = ", " in lines[line - 1]
        return (*fits, only_labels or line + 1 in rows, not is_prose)

    # Of equals it takes the first, so that a second row of text is reported, not passed over.
    return max(texts, key=fitness, default=None)


def recurs(line: int, rows: Rows) -> bool:
    """Whether most cells of the row at `line` come again below it, as labels do and names don't."""
    below = [row for number, row in rows.items() if number > line and row != rows[line]]
    again = [any(row[n] == cell for row in below) for n, cell in enumerate(rows[line]) if cell]
    return 2 * sum(again) > len(again)


def first_row_is_header(rows: Rows, lines: Sequence[str]) -> bool | None:
    """For a first row that holds numbers. None means that it could be either."""
    (line, cells), *others = rows.items()
    if not others:
        return False
    all_quoted = lines[line - 1].count('"') >= 2 * sum(map(bool, cells))
    needs_quotes = all("," in cell for cell in cells if cell)
    if all_quoted and not needs_quotes and all('"' not in lines[n - 1] for n, _ in others):
        return True
    unnamed_index = not cells[0] and all(row[0] for _, row in others)
    skipped = 1 if unnamed_index else 0
    numeric = [
        place
        for place in range(skipped, len(cells))
        if any(_numbers([row[place]]) not in ([], [None]) for _, row in others)
    ]
    first, *rest = (_numbers([row[place] for place in numeric]) for row in rows.values())
    labels = [number for number in first if number is not None]
    data = [[number for number in row if number is not None] for row in rest]
    as_pandas_numbers_them = [cell for cell in cells if cell] == list(map(str, range(len(first))))
    has_fractions = not all(number.is_integer() for row in data for number in row)
    if as_pandas_numbers_them and (unnamed_index or (len(first) > 1 and has_fractions)):
        return True
    if unnamed_index or len(labels) < len(first):
        return None
    stands_out = len(data) > 1 and any(
        looks_so(labels) and not any(map(looks_so, data)) for looks_so in _LABEL_PATTERNS
    )
    return None if stands_out or _far_outside(labels, data) else False


def index_columns(header: Sequence[str], rows: Rows) -> int:
    """How many leading columns are an index: unnamed, and holding labels or whole numbers."""

    def is_index(place: int) -> bool:
        numbers = _numbers([row[place] for row in rows.values()])
        whole = all(number is None or number.is_integer() for number in numbers)
        return bool(INDEX_NAME.fullmatch(header[place])) and whole

    return len(list(takewhile(is_index, range(span(header) - 1))))


def _numbers(row: Sequence[str]) -> list[float | None]:
    return [any_number(cell) for cell in row if cell.casefold() not in MISSING]


def _counts_from_zero(row: Sequence[float]) -> bool:
    return len(row) > 1 and list(row) == list(range(len(row)))


def _whole_and_rising(row: Sequence[float]) -> bool:
    rising = len(row) > 1 and all(a < b for a, b in pairwise(row))
    return rising and all(number.is_integer() for number in row)


def _evenly_spaced(row: Sequence[float]) -> bool:
    steps = np.diff(row)
    return len(row) > 2 and steps[0] != 0 and bool(np.allclose(steps, steps[0], 1e-6, 0))


def _years(row: Sequence[float]) -> bool:
    distinct = len(set(row)) == len(row) > 1
    return distinct and all(number.is_integer() and 1800 <= number <= 2200 for number in row)


_LABEL_PATTERNS: list[Callable[[Sequence[float]], bool]] = [
    _counts_from_zero,
    _whole_and_rising,
    _evenly_spaced,
    _years,
]
"""A first row is in doubt if it has one of these, and no other row does."""


def _far_outside(first: Sequence[float], data: Sequence[Sequence[float]]) -> bool:
    """Whether in every column, `first` is further from the data's range than that range is wide."""
    columns = np.array([row for row in data if len(row) == len(first)]).T
    if not first or columns.ndim < 2 or columns.shape[1] < MIN_ROWS_FOR_A_RANGE:
        return False
    low, high = columns.min(1), columns.max(1)
    return bool((np.maximum(low - first, first - high) > high - low).all())
