"""Tell a file's rows from its other lines, by how the rows of its first table look."""

from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple, Self

from spikefactor.errors import DataError
from spikefactor.reading.layout.numerals import is_number
from spikefactor.reading.sheet import Record
from spikefactor.sample.columns.frames import MISSING_WORDS, NONE

# Columns and rows that are examined to tell a header from data.
GLANCE = 40
# A word in so many different lines is an answer or a category, and no name.
FEWEST_USES = 3
# So many lines in a row, with so many values each, are a table and no list of settings.
TABLE_LINES, TABLE_VALUES = 10, 3


class RowPattern(NamedTuple):
    """What a table's rows are like.

    They have `width` cells, of which the fullest line fills `fullest`. The `typed` columns hold
    values, which are numbers, or words that recur as answers do. Rows that end in a separator
    have a last cell that is always empty, and otherwise `fills_last` holds.
    """

    is_value: Callable[[str], bool]
    width: int
    fullest: int
    typed: list[int]
    fills_last: bool

    @classmethod
    def learn(cls, head: list[Record], *, holds_text: bool) -> Self:
        """Return the pattern of the first long run of equally wide records with values."""
        uses = Counter(cell for line in {_ends(each[1:]) for each in head} for cell in set(line))
        words = {cell for cell, n in uses.items() if n >= FEWEST_USES and not is_missing(cell)}
        is_value = (
            bool
            if holds_text
            else lambda cell: cell in words or is_number(cell) or cell.lower() == NONE
        )

        def n_values(record: Record) -> int:
            return min(TABLE_VALUES, sum(map(is_value, _ends(record)))) * (not is_comment(record))

        runs = groupby(filter(any, head), lambda record: n_values(record) and len(record))
        tables = [list(run) for width, run in runs if width]
        if not tables:
            raise DataError("The file holds no numbers or answers. Pass a table of observations.")
        body = max(tables, key=lambda run: sum(map(n_values, run[:TABLE_LINES])))
        fullest = max(filled(record) for record in head if len(record) == len(body[0]))
        return cls.of_rows(body[-GLANCE:], is_value, fullest)

    @classmethod
    def of_rows(cls, rows: list[Record], is_value: Callable[[str], bool], fullest: int) -> Self:
        """Return the pattern of rows that are equally wide."""
        width, typed = len(rows[0]), []
        for j in range(0, width, max(1, width // GLANCE)):
            kinds = [is_value(row[j]) for row in rows if not is_missing(row[j])]
            typed += [j] * (2 * sum(kinds) >= len(kinds) > 0)
        return cls(is_value, width, fullest, typed, any(row[-1].strip() for row in rows))

    def is_full(self, record: Record) -> bool:
        """Whether a line fills most columns, as a header does and a title or a remark does not."""
        is_remark = is_comment(record) and len(record) < self.fullest - 1
        return filled(record) > self.fullest / 2 and not is_remark

    def is_row(self, record: Record, previous: Record | None) -> bool:
        """Whether a record is an observation. `previous` is the line before, unless it is one."""
        if not any(map(self.is_value, record)):
            return False
        if previous is None and len(record) >= self.width:
            return True
        kinds = list(map(self.is_value, self.typed_cells(record)))
        if 2 * sum(kinds) < len(kinds) or (is_comment(record) and len(record) < self.width):
            return False
        is_set_off = previous is not None and not self.is_full(previous)
        is_sparse = is_set_off and filled(record) <= min(2, self.width / 3)
        starts_with_number = len(record) > 1 and is_number(next(filter(str.strip, record), ""))
        return starts_with_number or not (is_sparse or len(record) <= self.width / 2)

    def typed_cells(self, record: Record) -> list[str]:
        """Return what a record has in the columns of values."""
        return [record[j] for j in self.typed if j < len(record) and not is_missing(record[j])]


def _ends(record: Record) -> tuple[str, ...]:
    return (*record[:GLANCE], *record[GLANCE:][-GLANCE:])


def filled(record: Record) -> int:
    """Count the cells that are not empty."""
    return len(record) - record.count("")


def trimmed(record: Record) -> Record:
    """Return a record without the empty cells at its end."""
    end = next((j for j in range(len(record), 0, -1) if record[j - 1].strip()), 0)
    return record[:end]


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or says that it has no value."""
    return cell.strip().lower() in MISSING_WORDS


def is_comment(record: Record) -> bool:
    """Whether a line starts with # and not with an error of Excel's."""
    return bool(record) and record[0].startswith("#") and not is_missing(record[0])
