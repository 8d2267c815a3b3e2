"""A correlation or covariance matrix as papers print it."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.reading.layout.numerals import MINUS
from spikefactor.reading.layout.records import trimmed
from spikefactor.reading.sheet import Record, Sheet

# A number with any marks of significance, or in brackets if it is a reliability on the diagonal.
ENTRY = re.compile(
    rf"(?P<bracket>[(\[])?(?P<minus>{MINUS} ?)?\+?"
    r"(?P<digits>(?:\d+(?:[.,]\d+|\.$)?|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"[)\]]? ?(?P<marks>[*∗⁎†‡+ᵃᵇᶜ]*|[abc]|ns)"
)
BLANK = re.compile(rf"(?:{MINUS}|[—―_.])*|NA|NaN|nan")
ORDINAL = re.compile(r"\(?(\d+)[.)]?")
STATISTIC = re.compile(
    r"(?i:means?|m|sd|s\.d\.|std\.? ?dev\w*\.?|standard deviations?|α|ω|alpha|omega|range|"
    r"skew(ness)?|kurtosis|min|max|ave|cr|reliability)|[Nn]"
)
CAPTION = re.compile(r"(table|notes?)\b", re.IGNORECASE)
# A printed matrix has at most this many more columns than rows, or rows than columns.
MOST_EXTRAS = 15


class Line(NamedTuple):
    """A record split into the variable's name and its entries."""

    name: str
    cells: list[str]


def could_be_matrix(records: list[Record]) -> bool:
    """Whether the records are about as many as they are long."""
    lengths = [len(record) for record in records if any(record)]
    return abs(max(lengths, default=0) - len(lengths)) <= MOST_EXTRAS


def read_matrix(records: list[Record]) -> Sheet:
    """Return the matrix, with NaN in an empty triangle, less any means and deviations beside it."""
    records = [[cell.strip() for cell in record] for record in records if any(record)]
    header, above, lines = _find_lines(records)
    lines = _without_statistics(header, lines)
    names = [cell for cell in header if cell and not STATISTIC.fullmatch(cell)]
    lengths = [len(line.cells) for line in lines]
    if lines and lengths == list(range(1, len(lines) + 1)) and _lacks_diagonal(lines):
        first = above or (names[-len(lines)] if len(names) >= len(lines) else "")
        lines = [Line(first, []), *lines]
    elif lengths == list(range(len(lines), 0, -1)):
        lines = [Line(name, [""] * row + cells) for row, (name, cells) in enumerate(lines)]
    size = len(lines)
    if size < 2 or max(lengths) > size or max(lengths) < size - 1:
        raise DataError(
            f"With n_obs the file must hold a square or triangular matrix, but it has {size} rows "
            f"of up to {max(lengths, default=0)} numbers. For rows of data, leave out n_obs."
        )
    values, notes = _values(lines, any("correlat" in cell.lower() for cell in records[0]))
    labels = [line.name for line in lines]
    if not all(labels):
        labels = names[-size:] if len(names) >= size else [str(row) for row in range(size)]
    columns = names[-size:] if set(names[-size:]) == set(labels) else labels
    return Sheet(pd.DataFrame(values, index=labels, columns=columns), {}, notes)


def _is_entry(cell: str) -> bool:
    return bool(ENTRY.fullmatch(cell) or BLANK.fullmatch(cell))


def _line(record: Record) -> Line:
    """Take the name off a record, and its running number off the name."""
    start = int(len(record) > 1 and bool(ORDINAL.fullmatch(record[0])) and not _is_entry(record[1]))
    end = next((j for j in range(start, len(record)) if _is_entry(record[j])), len(record))
    return Line(re.sub(r"^\(?\d+[.)]\s+", "", " ".join(record[start:end])), trimmed(record[end:]))


def _counts_up(cells: list[str]) -> bool:
    matches = [ORDINAL.fullmatch(cell) for cell in cells if cell and not STATISTIC.fullmatch(cell)]
    numbers = [int(match[1]) if match else -1 for match in matches]
    return len(numbers) > 1 and numbers in (
        list(range(first, first + len(numbers))) for first in (0, 1)
    )


def _find_lines(records: list[Record]) -> tuple[Record, str, list[Line]]:
    """Return the header, any name that stands alone above the entries, and the lines of entries."""
    header: Record = []
    lines: list[Line] = []
    above = ""
    for record in records:
        line = _line(record)
        is_row = any(line.cells) and all(map(_is_entry, line.cells))
        if CAPTION.match(record[0]) and (len(record) < 3 or not is_row):
            continue
        if not lines and (not is_row or _counts_up(line.cells)):
            if sum(map(bool, record)) > 1 and not (header and ORDINAL.fullmatch(record[0])):
                header, above = record, ""
            elif header:
                above = line.name
        elif is_row and not STATISTIC.fullmatch(line.name):
            lines.append(line)
        elif (
            not is_row
            and sum(bool(ENTRY.fullmatch(cell)) for cell in line.cells) > len(line.cells) / 2
        ):
            word = next(cell for cell in line.cells if not _is_entry(cell))
            raise DataError(f"The row of {line.name} holds {word!r}. Every entry must be a number.")
    if not any(line.name for line in lines) and _counts_up([line.cells[0] for line in lines]):
        lines = [Line(cells[0], cells[1:]) for _, cells in lines]
    return header, above, lines


def _without_statistics(header: Record, lines: list[Line]) -> list[Line]:
    """Drop the columns of means and the like that the header names before or after the matrix."""
    names = {line.name for line in lines}
    kinds = "".join(
        "s" if STATISTIC.fullmatch(cell) and cell not in names else "v" for cell in header if cell
    )
    if not (match := re.fullmatch(r"(?:v{0,2}(s+))?(v+)(s*)", kinds)):
        return lines
    start = len(match[1] or "")
    if match[3]:
        lines = [Line(name, cells[: -len(match[3])]) for name, cells in lines]
    return [Line(name, trimmed(cells[start:])) for name, cells in lines]


def _lacks_diagonal(lines: list[Line]) -> bool:
    """Whether a triangle's last entries are correlations, rather than ones, dashes or variances."""
    matches = [ENTRY.fullmatch(line.cells[-1]) for line in lines]
    if not all(match and not match["bracket"] for match in matches):
        return False
    ends = np.array([_number(line.cells[-1]) for line in lines])
    if (np.abs(ends) >= 1).any():
        return False
    triangle = np.zeros((len(lines), len(lines)))
    triangle[np.tril_indices(len(lines))] = [_number(cell) for line in lines for cell in line.cells]
    return any(match and match["marks"] for match in matches) or bool(
        np.linalg.eigvalsh(np.nan_to_num(triangle))[0] < 0
    )


def _number(cell: str) -> float:
    match = ENTRY.fullmatch(cell)
    if match is None:
        return np.nan
    return float(match["digits"].replace(",", ".")) * (-1 if match["minus"] else 1)


def _values(lines: list[Line], is_titled_correlations: bool) -> tuple[Array, list[Note]]:
    """Return the numbers, with ones on the diagonal if it shows dashes or reliabilities."""
    values = np.full((len(lines), len(lines)), np.nan)
    for row, line in enumerate(lines):
        values[row, : len(line.cells)] = list(map(_number, line.cells))
    diagonal = values.diagonal()
    brackets = any(
        "".join(cells[row : row + 1])[:1] in ("(", "[") for row, (_, cells) in enumerate(lines)
    )
    is_marked = is_titled_correlations or brackets or np.isnan(diagonal).any()
    if not is_marked or (np.abs(values) > 1).any():
        return values, []
    replaced = (diagonal < 1).any()
    np.fill_diagonal(values, 1)
    note = Note(Kind.LAYOUT, "Took the diagonal for reliabilities, and put ones there.")
    return values, [note] if replaced else []
