"""Split delimited text into records of cells."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mode

from spikefactor.errors import DataError
from spikefactor.reading.layout.numerals import is_number
from spikefactor.reading.sheet import Record

# In order of preference when two split the text equally well.
SEPARATORS = "\t;|,"
WHITESPACE = " "
# The separator is judged on this many lines, each cut to this many characters.
TRIAL_LINES, TRIAL_WIDTH = 60, 2000
# A word that comes this often is an answer, and counts as a number does.
FEWEST_REPEATS = 3
# Values count this many times over if a line of as many names goes with them.
HEADED = 100


def split_text(text: str, separator: str | None) -> tuple[Iterator[Record], str]:
    """Return the records of a text, and the separator, which is found if none is given."""
    if not text.strip():
        raise DataError("The file is empty. Pass a file with a table in it.")
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=None)
    if separator is None:
        head = (line for line in stream if line.strip() and not line.startswith("#"))
        separator = _best_separator([line[:TRIAL_WIDTH] for line in islice(head, TRIAL_LINES)])
        stream.seek(0)
    elif not (isinstance(separator, str) and len(separator) == 1):
        raise DataError(f"separator is {separator!r}. Give one character.")
    return _split(stream, separator), separator


def _split(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == WHITESPACE:
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _best_separator(lines: list[str]) -> str:
    """Return the separator that sets most numbers and answers apart. Spaces need twice as many."""

    def score(separator: str) -> tuple[float, int]:
        records = [next(_split([line], separator), []) for line in lines]
        cells = Counter(cell for record in records for cell in record)
        numbers = sum(count for cell, count in cells.items() if is_number(cell.rstrip("*")))
        if separator == WHITESPACE:
            return numbers / 2, 0
        preferred = set(SEPARATORS.partition(separator)[0])
        words = Counter(cell for record in records if len(record) > 1 for cell in record)
        answers = sum(
            count
            for cell, count in words.items()
            if count >= FEWEST_REPEATS
            and cell
            and preferred.isdisjoint(cell)
            and not is_number(cell)
        )
        # A cell may hold a list, such as 3|1|2, whose separator the header lacks.
        width = mode(map(len, records or [[]]))
        has_header = any(
            0 <= width - len(each) <= 1 < len(each) and not any(map(is_number, each))
            for each in records
        )
        return (numbers + answers) * (HEADED if has_header else 1), cells.total()

    return max(SEPARATORS + WHITESPACE, key=score)
