"""Sort a file's records into tables, and the titles and notes between them."""

from collections.abc import Iterable, Sequence
from itertools import chain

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
from spikefactor.reading.sheet import Record, Request, Sheet, Tables, distinct_names
from spikefactor.sample.screening.first_rows import NEARLY_ALL, is_numeric_header
from spikefactor.sample.table import FEWEST_ROWS

type Line = tuple[int, Record]

# A refusal lists this many tables, each with this much of its title.
MOST_LISTED, TITLE_LENGTH = 20, 70
# A shorter first cell, such as 1, may come again by chance. A date that does starts a new table.
SHORTEST_DATE = 4


class Block:
    """One table of a file, from the lines `above` it and the number of its first row's `line`."""

    def __init__(self, header: Header, pattern: RowPattern, above: list[Line], line: int) -> None:
        self.header, self.pattern, self.line = header, pattern, line
        titles = {n: each for n, each in above if filled(each) and each not in header.records}
        self.title = tidy(" ".join(titles[max(titles)]))[:TITLE_LENGTH] if titles else ""
        self.skipped, self.short = list(titles), list[int]()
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
        """Keep the place of rows that have no value, and skip the other lines."""
        for line, record in lines:
            if len(record) >= self.needed and all(map(is_missing, record)):
                self.cells.add([])
            elif filled(record):
                self.skipped.append(line)

    def has_row(self, record: Record, previous: Record | None) -> bool:
        """Whether a record is a row, and not the header again, be that one of numbers."""
        if previous is not None and record[1:] == self.first[1:] and _are_names(record):
            return False
        return record not in self.header.records and self.pattern.is_row(record, previous)


def tabulate(head: list[Record], rest: Iterable[Record], decimal: str, request: Request) -> Sheet:
    """Return the table of a file, whose first records are enough to find its header."""
    given = [0] if request.holds_text else given_lines(request.header)
    block = _first_block(head, given, holds_text=request.holds_text)
    lines = enumerate(chain(head[block.line - 1 :], rest), block.line)
    chosen, notes = _choose(_split(lines, block), request.table)
    sheets = [_sheet(each, decimal, is_judged=given is None) for each in chosen]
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


def _is_sparse_row(record: Record, width: int) -> bool:
    cells = [cell for cell in record if not is_missing(cell)]
    return len(record) == width and bool(cells) and all(map(is_number, cells))


def _are_names(record: Record) -> bool:
    return filled(record) > 1 and repeats(record) <= (1 - NEARLY_ALL) * filled(record)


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
    block.skipped += [line for line, record in between if not all(map(is_missing, record))]
    return blocks


def _next_block(block: Block, between: list[Line], row: Line) -> Block | None:
    """Start a table at a header that is new or set apart, or where the first date comes again."""
    (line, record), firsts, header = row, block.cells.firsts, block.header
    others = [other for _, other in between]
    headings = [each for each in others if len(each) >= len(record) - 1 and _are_names(each)]
    restarts = (
        len(block) >= FEWEST_ROWS
        and len(record[0]) >= SHORTEST_DATE
        and record[0] == firsts[0]
        and firsts.count(record[0]) == 1
    )
    is_repeated = all(other in header.records for other in others)
    if not len(block) or not (restarts or (headings and not is_repeated)):
        return None
    if not headings or headings[-1] in header.records:
        return Block(header, block.pattern, between, line)
    pattern = RowPattern.of_rows([record], block.pattern.is_value, filled(headings[-1]))
    return Block(find_header(others, pattern), pattern, between, line)


def _choose(blocks: list[Block], wanted: Tables | None) -> tuple[list[Block], list[Note]]:
    """Return the tables asked for, by position or by title. A few rows beside a table are none."""
    longest = max(blocks, key=len)
    tables = [each for each in blocks if len(each) >= FEWEST_ROWS or each.header == longest.header]
    if not len(longest):
        raise DataError("The file has a header but no rows. Pass a table of observations.")
    longest.skipped += [
        each.line + n for each in blocks if each not in tables for n in range(len(each))
    ]
    if wanted is None and len(tables) == 1:
        return tables, []
    texts = [
        f"{number} is {each.title or 'untitled'!r} ({len(each):,} rows from line {each.line:,})"
        for number, each in enumerate(tables)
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


def _position(entry: str, tables: list[Block]) -> int | None:
    if entry.isdecimal() and int(entry) < len(tables):
        return int(entry)
    titles, wanted = [each.title.casefold() for each in tables], tidy(entry).casefold()
    matches = [number for number, title in enumerate(titles) if wanted[:TITLE_LENGTH] == title]
    matches = matches or [number for number, title in enumerate(titles) if wanted in title]
    return matches[0] if len(matches) == 1 else None


def _sheet(block: Block, decimal: str, *, is_judged: bool) -> Sheet:
    """Parse a table, and name its columns."""
    (names, labels, records), texts = block.header, []
    if block.overlong:
        line, record = block.overlong
        raise DataError(
            f"Line {line} has {len(record)} cells, but the table has {len(names)} columns. Look "
            "there for a separator that lacks its quotes."
        )
    frame = block.cells.to_frame(decimal)
    if not records and is_judged and is_numeric_header(frame, block.line):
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
    frame = frame[used] if len(used) < len(names) else frame
    frame.columns, notes = distinct_names(
        names[j] or ("" if j == used[0] else f"Unnamed: {j}") for j in used
    )
    pairs = zip(frame.columns, (labels[j] for j in used if j < len(labels)), strict=False)
    described = {name: text for name, text in pairs if text not in ("", name, "Response")}
    return Sheet(frame, described, [*(Note(Kind.LAYOUT, text) for text in texts), *notes])
