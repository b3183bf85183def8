"""Numbers as people write them: with either decimal mark, and with thousands separators."""

import re
import unicodedata
from typing import Literal

DecimalMark = Literal["point", "comma"]

PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?", re.ASCII)
SWAP_MARKS = str.maketrans(".,", ",.")


def parse_number(cell: str, decimal: DecimalMark) -> float | None:
    """The value of `cell` under this decimal mark, or None if it is then no number."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if decimal == "comma":
        cell = cell.translate(SWAP_MARKS)
    if GROUPED.fullmatch(cell):
        cell = re.sub("[, '’]", "", cell)
    return float(cell) if PLAIN.fullmatch(cell) else None


def any_number(cell: str) -> float | None:
    """The value of `cell` under the first decimal mark that fits, or None."""
    number = parse_number(cell, "point")
    return parse_number(cell, "comma") if number is None else number
