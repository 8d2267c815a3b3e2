"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

import pandas as pd

from spikefactor.errors import DataError

MINUS = "[-−–‒﹣－]"
CURRENCY = "[$€£¥]"
GROUP = "[ '’\u00a0\u202f]"
NUMBER = re.compile(
    rf"\s*['(]?(?:{MINUS}|\+)?\s?{CURRENCY}?\s?{MINUS}?"
    rf"(?:(?:\d+|\d{{1,3}}(?:(?:[.,]|{GROUP})\d{{3}})+)(?:\.\d*|,\d+)?|[.,]\d+)"
    rf"(?:e(?:{MINUS}|\+)?\d+)?\s?(?:%|{CURRENCY})?[-)]?\s*|\s*(?:true|false|[-+]?inf)\s*",
    re.IGNORECASE,
)
OTHER_MARK = {".": ",", ",": "."}
# One mark before three digits may be a decimal mark or may group thousands.
EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# One column of decimals has more than this share of the numbers that are examined.
RARE = 0.005


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, under any convention."""
    return NUMBER.fullmatch(cell) is not None


def decimal_mark(cells: Iterable[str], separator: str | None) -> str:
    """Return the decimal mark that most of the numbers prove, or else the customary one."""
    votes, doubtful, numbers = {".": 0, ",": 0}, None, list(filter(is_number, cells))
    for cell in numbers:
        digits = re.sub(r"[^\d.,]", "", cell)
        marks = re.sub(r"\d", "", digits)
        if EITHER.fullmatch(digits):
            doubtful = cell if marks == "," else doubtful
        elif marks:
            # A mark that comes twice groups thousands, so the other one is the decimal mark.
            votes[marks[-1] if marks.count(marks[-1]) == 1 else OTHER_MARK[marks[-1]]] += 1
    # Where commas separate the cells, a rare "3,4" is two ticks of one question.
    votes[","] *= separator != "," or votes[","] > RARE * len(numbers)
    if any(votes.values()) or doubtful is None:
        return max(votes, key=votes.__getitem__)
    if separator == ";":
        return ","
    raise DataError(
        f"The comma in {doubtful!r} may be a decimal mark or may group thousands. Pass "
        'decimal="," for the first, or decimal="." for the second.'
    )


def plain(text: pd.Series, decimal: str) -> pd.Series:
    """Respell a column's numbers as Python writes them, and leave all other text as it is."""
    text = text.str.strip()
    thousands = re.escape(OTHER_MARK[decimal])
    numbers = text[text.str.fullmatch(NUMBER, na=False)]
    numbers = numbers.str.replace(MINUS, "-", regex=True)
    numbers = numbers.str.replace(f"{CURRENCY}|{GROUP}", "", regex=True)
    numbers = numbers.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    numbers = numbers.str.replace(r"^(.*)-$", r"-\1", regex=True)
    grouped = numbers.str.match(rf"[-+]?[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+(?:\D|$)")
    numbers = numbers.mask(grouped, numbers.str.replace(thousands, "", regex=True))
    numbers = numbers.str.replace(decimal, ".")
    # Percentages among plain numbers have no common unit, so they stay text and are refused.
    if numbers.str.endswith("%").mean() > 0.5:
        numbers = numbers.str.removesuffix("%")
    text[numbers.index] = numbers
    return text
