"""Numbers as people write them: with either decimal mark, thousands separators and currency."""

import re
import unicodedata
from typing import Literal

DecimalMark = Literal["point", "comma"]

PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?", re.ASCII)
CURRENCY = re.compile(r"^([-+]?)[$€£¥] ?| ?[$€£¥]$")
ACCOUNTING_MINUS = re.compile(r"\((.*\d.*)\)|(\d.*)-")
MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "."])
"""What stands for a missing number, in lower case."""
SWAP_MARKS = str.maketrans(".,", ",.")


def parse_number(cell: str, decimal: DecimalMark) -> float | None:
    """The value of `cell` under this decimal mark, or None if it is then no number."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if negative := ACCOUNTING_MINUS.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    cell = CURRENCY.sub(r"\1", cell, count=1)
    if decimal == "comma":
        cell = cell.translate(SWAP_MARKS)
    if GROUPED.fullmatch(cell):
        cell = re.sub("[, '’]", "", cell)
    return float(cell) if PLAIN.fullmatch(cell) else None


def any_number(cell: str) -> float | None:
    """The value of `cell` under the first decimal mark that fits, or None."""
    number = parse_number(cell, "point")
    return parse_number(cell, "comma") if number is None else number
