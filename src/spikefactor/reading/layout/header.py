"""Find the columns' names and labels among the lines above a table's rows."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from spikefactor.errors import DataError
from spikefactor.reading.layout.records import RowPattern, filled, is_comment
from spikefactor.reading.sheet import HeaderLines, Record
from spikefactor.sample.screening.first_rows import NEARLY_ALL


class Header(NamedTuple):
    """The columns' names and labels, and the lines that hold them, if any do."""

    names: list[str]
    labels: list[str]
    records: list[Record]


def tidy(cell: str) -> str:
    """Return a cell on one line, with single spaces."""
    return " ".join(cell.split())


def given_lines(header: HeaderLines) -> list[int] | None:
    """Return the lines that `header=` gives, which are none for no header, or None to find them."""
    if isinstance(header, str) and header == "auto":
        return None
    if header is None or isinstance(header, bool):
        return [0] if header else []
    lines: list[Any] = list(header) if isinstance(header, Sequence) else [header]
    if not all(isinstance(line, Integral) and int(line) >= 0 for line in lines):
        raise DataError(
            f"header is {header!r}. Give header=True, header=False, or the number of the "
            "header's line, counted from 0."
        )
    return sorted(map(int, lines))


def find_header(above: list[Record], pattern: RowPattern, given: int | None = None) -> Header:
    """Return the header among the lines above some rows. Its names may be on a `given` line."""
    full = [line for line, record in enumerate(above) if pattern.is_full(record)]
    if not full:
        return Header([str(position) for position in range(pattern.width)], [], [])
    # Qualtrics ends its header with a line of tags, below the names and their labels.
    if tags := [line for line in full[1:] if any('{"ImportId"' in cell for cell in above[line])]:
        first, *second = [line for line in full if line < tags[0]][-2:]
        names, labels = above[first], above[second[0]] if second else []
    else:
        best = _line_of_names(above, full, pattern) if given is None else given
        names, labels, first = _with_neighbour(above, best)
    return Header(fitted_names(names, pattern), list(map(tidy, labels)), above[first:])


def fitted_names(record: Record, pattern: RowPattern) -> list[str]:
    """Return a name for every cell of a row. R leaves the column of row names out of the header."""
    names = list(map(tidy, record))
    names[0] = names[0].removeprefix("# ")
    lacks_first = len(names) == pattern.width - 1 and pattern.fills_last
    return ["", *names] if lacks_first else names


def repeats(record: Record) -> int:
    """Count the filled cells that are the same as an earlier one."""
    return filled(record) - len(set(record) - {""})


def _line_of_names(above: list[Record], full: list[int], pattern: RowPattern) -> int:
    """Return the first of the full lines that names nearly every column once."""
    # A title of many words is set off from the header, or is not as long as a row.
    last_break = max((line for line in range(full[-1]) if filled(above[line]) < 2), default=0)
    full = [line for line in full if line >= last_break]
    full = [line for line in full if pattern.width - len(above[line]) in (0, 1)] or full
    # One name may be absent, that of the row labels.
    counts = {n: min(filled(above[n]), pattern.fullest - 1) - repeats(above[n]) for n in full}
    return next(line for line in full if counts[line] >= NEARLY_ALL * max(counts.values()))


def _with_neighbour(lines: list[Record], best: int) -> tuple[Record, Record, int]:
    """Return the names, their labels and their first line. It may take two lines to name them."""
    above, names, below = [[], *lines, []][best : best + 3]
    if _completes(above, names, has_repeats=repeats(names) > 0):
        return *_joined(above, names), best - 1
    if _completes(below, names, has_repeats=min(repeats(names), repeats(below)) > 1):
        return *_joined(names, below), best
    return names, below, best


def _completes(other: Record, names: Record, *, has_repeats: bool) -> bool:
    """Whether a neighbouring line names columns that this one leaves empty or names twice."""
    if len(other) != len(names) or filled(other) < 2 or is_comment(other):
        return False
    fills_blanks = any(cell and not name for cell, name in zip(other[1:], names[1:], strict=True))
    return has_repeats or fills_blanks


def _joined(upper: Record, lower: Record) -> tuple[list[str], list[str]]:
    """Join a line of questions, each above its first item only, to the line of their items."""
    upper, lower = list(map(tidy, upper)), list(map(tidy, lower))
    uses, names, labels, question = Counter(lower), [], [], ""
    for position, item in enumerate(lower):
        question = upper[position] or (question if item else "")
        is_alone = upper.count(question) == 1 and "" not in upper[position : position + 2]
        label = " - ".join(filter(None, [question, item]))
        names.append(question if is_alone or not item else item if uses[item] == 1 else label)
        labels.append(names[-1] if is_alone else label)
    return names, labels
