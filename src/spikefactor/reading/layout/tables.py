"""Sort a file's records into tables, and the titles and notes between them."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.reading.layout.header import (
    Header,
    find_header,
    fitted_names,
    given_lines,
    repeats,
    tidy,
)
from spikefactor.reading.layout.numerals import is_number
from spikefactor.reading.layout.records import RowPattern, filled, is_missing, trimmed
from spikefactor.reading.layout.row_buffer import Cells, without_rows
from spikefactor.reading.layout.stacking import table_starts
from spikefactor.reading.sheet import Record, Request, Sheet, Tables, distinct_names
from spikefactor.sample.columns.frames import MOSTLY
from spikefactor.sample.screening.first_rows import DATE, NEARLY_ALL, is_numeric_header
from spikefactor.sample.table import FEWEST_ROWS

type Line = tuple[int, Record]

# A legend or a block of statistics may have this many lines besides one for each column.
LEGEND_LINES = 20

# A refusal lists this many tables, each with this much of its title.
MOST_LISTED, TITLE_LENGTH = 20, 70


class Block:
    """The rows under one header, from the lines `above` them and the first row's `line`.

    `breaks` has the title and the line of each row that a title or another line sets off.
    """

    def __init__(self, header: Header, pattern: RowPattern, above: list[Line], line: int) -> None:
        self.header, self.pattern, self.line = header, pattern, line
        self.breaks = {0: (self._title(above), line)}
        self.skipped = [n for n, each in above if filled(each) and each not in header.records]
        self.short: list[int] = []
        self.cells, self.needed = Cells(len(header.names)), len(trimmed(header.names))
        self.first: Record = []
        self.overlong: Line | None = None

    def __len__(self) -> int:
        return len(self.cells.firsts)

    def add(self, line: int, record: Record) -> None:
        """Add a row, and remember if it is too short or too long."""
        self.first = self.first or record
        if len(record) < self.needed:
            self.short.append(line)
        elif filled(record[self.cells.width :]):
            self.overlong = self.overlong or (line, record)
        self.cells.add(record)

    def pass_over(self, lines: list[Line]) -> None:
        """Keep the rows of missing markers, which may be answers, and skip the other lines."""
        for line, record in lines:
            if len(record) >= self.needed and all(map(is_missing, record)):
                self.cells.add(record)
            elif filled(record):
                self.skipped.append(line)
        if len(self) and any(
            len(each) < self.needed or _sets_off(each) or each in self.header.records
            for _, each in lines
        ):
            self.breaks[len(self)] = self._title(lines), lines[-1][0] + 1

    def _title(self, lines: list[Line]) -> str:
        titles = [each for _, each in lines if filled(each) and each not in self.header.records]
        return tidy(" ".join(titles[-1]))[:TITLE_LENGTH] if titles else ""

    def has_row(self, record: Record, previous: Record | None) -> bool:
        """Whether a record is a row, and not the header again, be that one of numbers."""
        if previous is not None and record[1:] == self.first[1:] and _are_names(record):
            return False
        return record not in self.header.records and self.pattern.is_row(record, previous)


class Part(NamedTuple):
    """One table of a file: some rows of a block, which start at a `line`."""

    block: Block
    frame: pd.DataFrame
    title: str
    line: int


def tabulate(head: list[Record], rest: Iterable[Record], decimal: str, request: Request) -> Sheet:
    """Return the table of a file, whose first records are enough to find its header."""
    given = [0] if request.holds_text else given_lines(request.header)
    block = _first_block(head, given, holds_text=request.holds_text)
    lines = enumerate(chain(head[block.line - 1 :], rest), block.line)
    blocks = _tables(_split(lines, block))
    parts = [part for each in blocks for part in _parts(each, decimal, request.label_columns)]
    chosen, notes = _choose(parts, request.table)
    sheets = [_sheet(each, request, is_judged=given is None) for each in chosen]
    frames = [each.frame for each in sheets]
    frame = pd.concat(frames, ignore_index=True) if frames[1:] else frames[0]
    notes += [note for each in sheets for note in each.notes]
    return Sheet(frame, sheets[0].labels, notes)


def _first_block(head: list[Record], given: list[int] | None, *, holds_text: bool) -> Block:
    """Pass over the titles, which fill few cells, and take the lines up to the first row."""
    start = given[0] if given else 0
    if not head[start:]:
        raise DataError("The file has no table from that header= on. Lines are counted from 0.")
    pattern = RowPattern.learn(head[start:], holds_text=holds_text)
    start = next(line for line in range(start, len(head)) if pattern.is_full(head[line]))
    # One word is enough to make a header of a first line that repeats no value: "id,2019,2020".
    cells = pattern.typed_cells(head[start])
    values = list(filter(pattern.is_value, cells))
    has_word = given is None and len(set(values)) == len(values) < len(cells)
    end = max([start, *given]) + 1 if given else start + has_word
    while given != [] and end < len(head) and not pattern.is_row(head[end], head[end - 1]):
        end += 1
    # Rows that lack most of their values are no titles, and those that lack all are no header.
    while end > start + 1 and all(map(is_missing, head[end - 1])):
        end -= 1
    while 0 < end <= start and _is_sparse_row(head[end - 1], pattern.width):
        end -= 1
    header = find_header(head[:end] if end > start else [], pattern, start if given else None)
    return Block(header, pattern, list(enumerate(head[:end], 1)), end + 1)


def _sets_off(record: Record) -> bool:
    """Whether a line is empty or a title, and no date or id without values, as on a holiday."""
    first = record[0] if record else ""
    is_title = not (is_missing(first) or is_number(first) or re.match(DATE, first))
    return filled(record) == is_title


def _is_sparse_row(record: Record, width: int) -> bool:
    cells = [cell for cell in record if not is_missing(cell)]
    return len(record) == width and bool(cells) and all(map(is_number, cells))


def _are_names(record: Record) -> bool:
    """Whether a line has different words in most cells, as a row without values has not."""
    count = len(record) - sum(map(is_missing, record))
    return count > max(1, len(record) / 2) and repeats(record) <= (1 - NEARLY_ALL) * count


def _split(lines: Iterable[Line], block: Block) -> list[Block]:
    """Give each row to its table. The lines since the last row decide whether a new one starts."""
    blocks, between = [block], list[Line]()
    for line, record in lines:
        if not block.has_row(record, between[-1][1] if between else None):
            between.append((line, record))
            continue
        if between and (new := _next_block(block, between, (line, record))) is not None:
            blocks.append(block := new)
        else:
            block.pass_over(between)
        between = []
        block.add(line, record)
    while between and filled(last := between[0][1]) >= block.needed and all(map(is_missing, last)):
        block.add(*between.pop(0))
    block.skipped += [line for line, record in between if not all(map(is_missing, record))]
    return blocks


def _next_block(block: Block, between: list[Line], row: Line) -> Block | None:
    """Start a block at a header that is new or set apart."""
    (line, record), header = row, block.header
    others = [other for _, other in between]
    headings = [each for each in others if len(each) >= len(record) - 1 and _are_names(each)]
    if not len(block) or not headings or all(other in header.records for other in others):
        return None
    if headings[-1] in header.records:
        return Block(header, block.pattern, between, line)
    pattern = RowPattern.of_rows([record], block.pattern.is_value, filled(headings[-1]))
    return Block(find_header(others, pattern), pattern, between, line)


def _tables(blocks: list[Block]) -> list[Block]:
    """Return the blocks that are tables. A few rows beside a table are none."""
    longest = max(blocks, key=len)
    tables = [each for each in blocks if len(each) >= FEWEST_ROWS or each.header == longest.header]
    if not len(longest):
        raise DataError("The file has a header but no rows. Pass a table of observations.")
    longest.skipped += [
        each.line + n for each in blocks if each not in tables for n in range(len(each))
    ]
    return tables


def _parts(block: Block, decimal: str, label_columns: Sequence[object]) -> list[Part]:
    """Parse a block, and cut it where its rows show that another table starts."""
    labels = [j for j, name in enumerate(block.header.names) if name in label_columns]
    frame, parts = block.cells.to_frame(decimal, labels), []
    titles = {row: title for row, (title, _) in block.breaks.items()}
    starts = table_starts(frame, block.cells.firsts, titles)
    for start, stop in pairwise([*starts, len(frame)]):
        row = max(row for row in block.breaks if row <= start)
        title, line = block.breaks[row]
        rows = frame[start:stop].reset_index(drop=True)
        rows = rows.loc[: rows.last_valid_index()] if stop < len(frame) else rows
        parts.append(Part(block, rows, title if row == start else "", line + start - row))
    return parts


def _choose(tables: list[Part], wanted: Tables | None) -> tuple[list[Part], list[Note]]:
    """Return the tables asked for, by position or by title."""
    if wanted is None and len(tables) == 1:
        return tables, []
    texts = [
        f"{number} is {title or 'untitled'!r} ({len(frame):,} rows from line {line:,})"
        for number, (_, frame, title, line) in enumerate(tables)
    ]
    count = f"{len(tables)} table{'s' * (len(tables) > 1)}"
    listing = f"The file holds {count}: {'; '.join(texts[:MOST_LISTED])}."
    if wanted is None:
        raise DataError(f"{listing} Choose one with table=0, or pool several with table=[0, 1].")
    entries = wanted if isinstance(wanted, Sequence) and not isinstance(wanted, str) else [wanted]
    numbers = [_position(str(entry), tables) for entry in entries]
    if None in numbers or not numbers:
        raise DataError(f"{listing} table={wanted!r} is not exactly one of them. Give its number.")
    chosen = [number for number in dict.fromkeys(numbers) if number is not None]
    text = f"Of the file's {len(tables)} tables, read these: {'; '.join(texts[n] for n in chosen)}."
    return [tables[number] for number in chosen], [Note(Kind.LAYOUT, text)]


def _position(entry: str, tables: list[Part]) -> int | None:
    if entry.isdecimal() and int(entry) < len(tables):
        return int(entry)
    titles, wanted = [each.title.casefold() for each in tables], tidy(entry).casefold()
    matches = [number for number, title in enumerate(titles) if wanted[:TITLE_LENGTH] == title]
    matches = matches or [number for number, title in enumerate(titles) if wanted in title]
    return matches[0] if len(matches) == 1 else None


def _side_notes(frame: pd.DataFrame, used: list[int]) -> list[int]:
    """Return the columns past an empty one that end early, as a legend or a table of means does.

    Those have about a line for each column at most. Items that only the first people got have more.
    """
    if not used or used[-1] - used[0] < len(used):
        return []
    ends = frame[used].notna().mul(np.arange(len(frame)), axis=0).max()
    runs = ends.groupby(np.subtract(used, np.arange(len(used)))).transform("max")
    return runs.index[runs < min(MOSTLY * runs.max(), len(used) + LEGEND_LINES)].tolist()


def _sheet(part: Part, request: Request, *, is_judged: bool) -> Sheet:
    """Name a table's columns."""
    block, frame = part.block, part.frame
    (names, labels, records), texts = block.header, []
    if block.overlong:
        line, record = block.overlong
        raise DataError(
            f"Line {line} has {len(record)} cells, but the table has {len(names)} columns. Look "
            "there for a separator that lacks its quotes."
        )
    if (
        not records
        and is_judged
        and part.line == block.line
        and is_numeric_header(frame, block.line)
    ):
        names = fitted_names(block.first, block.pattern)
        frame = without_rows(frame, np.arange(len(frame)) == 0).reset_index(drop=True)
        texts.append(f"Took the numbers in line {block.line} for the columns' names.")
    elif not records:
        texts.append("The file has no header, so its columns are numbered.")
    if block.skipped:
        texts.append(
            f"Skipped lines that are titles or notes: {list_names(sorted(block.skipped))}."
        )
    if block.short:
        texts.append(f"These lines end early, and the rest is missing: {list_names(block.short)}.")
    used = [j for j, name in enumerate(names) if name or frame[j].notna().any()]
    if request.screen and not request.has_columns and (aside := _side_notes(frame, used)):
        listed = list_names(names[j] or f"column {j + 1}" for j in aside)
        texts.append(f"Skipped what stands beside the table (screen=False keeps it): {listed}.")
        used = [j for j in used if j not in aside]
    frame = frame[used] if len(used) < len(names) else frame
    frame.columns, notes = distinct_names(
        names[j] or ("" if j == used[0] else f"Unnamed: {j}") for j in used
    )
    pairs = zip(frame.columns, (labels[j] for j in used if j < len(labels)), strict=False)
    described = {name: text for name, text in pairs if text not in ("", name, "Response")}
    return Sheet(frame, described, [*(Note(Kind.LAYOUT, text) for text in texts), *notes])
