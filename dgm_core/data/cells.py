"""From a column of text cells to numbers, booleans, dates or labels."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dgm_core.data.columns import (
    FEW_VALUES,
    Column,
    ColumnType,
    Role,
    Values,
    of_numbers,
    of_series,
    tidied,
)
from dgm_core.data.numerals import MISSING, DecimalMark, any_number, parse_number
from dgm_core.errors import InputError

Place = Callable[[int], str]
"""Names the cell in a row, for messages."""

ZERO_PADDED = re.compile(r"^0\d+$", re.MULTILINE)
"""Such cells are codes, as postcodes are, and would lose their zeros as numbers."""
UNIT = re.compile(r"(?<=\d)(\s*%|\s+[^\d\s]{1,5})$")
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"((?P<year_first>\d{4}[-/]\d\d?[-/]\d\d?)"
    r"|\d\d?(?P<mark>[-/.])\d\d?(?P=mark)\d{4}"
    r"|(?P<short_year>\d\d?/\d\d?/\d\d)"
    rf"|(\d\d?[- ]{MONTH}[- ]|{MONTH} \d\d?,? )\d{{4}})(?P<time>[ T]\d.*)?"
)
RARE_SHARE = 0.05


def plain_numbers(cells: Any, decimal: DecimalMark) -> Values | None:
    """A quick reading of text `cells` [n], or None unless each is a plain number or empty."""
    text = "\n".join(cells.tolist())
    if "_" in text or ("." in text and decimal == "comma") or ZERO_PADDED.search(text):
        return None  # float() takes 1_0
    try:
        values: Values = np.where(cells == "", "nan", cells).astype(np.float64)
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def of_text(
    cells: Any, decimal: DecimalMark, role: Role | None, place: Place, verbatim: bool = False
) -> Column:
    """The column whose text `cells` [n] are given as a pandas Categorical.

    Numbers with a stray word or a unit are refused, unless `role` says what the column is.
    Labels are tidied, unless `verbatim`.
    """
    texts = list(map(tidied, cells.categories))
    if role not in ("category", "identifier"):
        present = np.array([text.casefold() not in MISSING for text in texts])
        numbers = np.array([parse_number(text, decimal) for text in texts], np.float64)
        words = present & np.isnan(numbers)
        if not words.any() and (role or not any(map(ZERO_PADDED.fullmatch, texts))):
            return of_numbers(numbers[cells.codes])
        kept = [text if known else None for text, known in zip(texts, present, strict=True)]
        if found := _booleans(kept) or _dates(kept, cells.codes, place):
            return found[0][cells.codes], found[1]
        if words.any() and (role or _meant_as_numbers(kept, np.bincount(cells.codes))):
            row = int(words[cells.codes].argmax())
            raise InputError(
                f"{place(row)}: {texts[cells.codes[row]][:40]!r} is not a number: correct it, or "
                "give --column NAME=category"
            )
    texts = list(cells.categories) if verbatim else texts
    places = {text: number for number, text in enumerate(sorted(set(texts) - {""}))}
    codes = np.array([places.get(text, np.nan) for text in texts], np.float64)
    return codes[cells.codes], ColumnType("text" if places else "number", tuple(places))


def _booleans(texts: list[str | None]) -> Column | None:
    truth = {"false": 0.0, "true": 1.0, None: np.nan}
    keys = [text and text.casefold() for text in texts]
    if not truth.keys() >= set(keys):
        return None
    return np.array([truth[key] for key in keys]), ColumnType("boolean")


def _dates(texts: list[str | None], codes: Any, place: Place) -> Column | None:
    """Dates with a four-digit year. Where it comes last, only one order may fit them all."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    matches = [DATE.fullmatch(text) for text in texts if text]
    if 2 * sum(map(bool, matches)) <= len(matches):
        return None
    first = next(filter(None, matches))
    formats = ["ISO8601" if first["year_first"] or first["short_year"] else "mixed"]
    if mark := first["mark"]:
        time = (guess_datetime_format(f"2000-01-01{first['time'] or ''}") or "")[len("%Y-%m-%d") :]
        orders = [("d", "m")] if mark == "." else [("d", "m"), ("m", "d")]
        formats = [f"%{a}{mark}%{b}{mark}%Y{time}" for a, b in orders]
    cells = pd.Series(texts, dtype=object)
    zoned = bool(re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", first[0]))
    readings = [pd.to_datetime(cells, format=f, errors="coerce", utc=zoned) for f in formats]
    best, *others = sorted(readings, key=lambda dates: -dates.count())
    faults, reason = best.isna() & cells.notna(), "is not a date"
    if others and not faults.any() and others[0].count() == best.count():
        faults, reason = best.notna() & (best != others[0]), "could be day first or month first"
    if faults.any():
        row = int(faults.to_numpy()[codes].argmax())
        raise InputError(
            f"{place(row)}: {cells[codes[row]][:40]!r} {reason}: write dates as 2024-01-31, or "
            "give --column NAME=category"
        )
    return of_series(best)


def _meant_as_numbers(texts: list[str | None], counts: Any) -> bool:
    """Whether these are numbers with a few faults, and not labels of which some are numbers."""
    present = np.array([text is not None for text in texts])
    numeric = np.array([any_number(text or "") is not None for text in texts])
    measured = np.array([any_number(UNIT.sub("", text or "")) is not None for text in texts])
    total, many = counts[present].sum(), measured.sum() > FEW_VALUES
    fractions = sum(bool((any_number(text or "") or 0) % 1) for text in texts)
    if fractions > FEW_VALUES or (many and (present & ~measured).sum() <= 3):
        return True
    words = counts[present & ~numeric].sum()
    return bool(2 * words <= total and words <= max(1, RARE_SHARE * total))
