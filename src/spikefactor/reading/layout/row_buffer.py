"""Rows of text cells, gathered compactly and parsed at once."""

import csv
import io
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from spikefactor.reading.layout.numerals import plain
from spikefactor.reading.sheet import Record

# Cells are handed to pandas between control characters, which no text needs quoting against.
CELL_END, RECORD_END = "\x1f", "\x1e"
PADDED = re.compile(r"0\d+")


class Cells:
    """The rows of one table. `firsts` holds each row's first cell."""

    def __init__(self, width: int) -> None:
        self.width, self.buffer = width, io.BytesIO()
        self.firsts: list[str] = []

    def add(self, record: Record) -> None:
        """Add a row, cut to the width or filled up with empty cells."""
        padding = CELL_END * (self.width - max(len(record), 1))
        self.buffer.write((CELL_END.join(record[: self.width]) + padding + RECORD_END).encode())
        self.firsts.append(record[0].strip() if record else "")

    def to_frame(self, decimal: str, labels: Collection[int] = ()) -> pd.DataFrame:
        """Return the rows under numbered columns, each as numbers if it holds nothing else.

        The columns of `labels`, and a first column of ids, stay text if numbers would lose some.
        """
        self.buffer.seek(0)
        frame = pd.read_csv(
            self.buffer,
            sep=CELL_END,
            lineterminator=RECORD_END,
            quoting=csv.QUOTE_NONE,
            names=range(self.width),
            decimal=decimal,
            dtype=dict.fromkeys(labels, "str"),
            keep_default_na=False,
            na_values=["", "NA", "NaN", "null"],
            skip_blank_lines=False,
            low_memory=False,
        )
        # A row may be labelled NA, so a first column of text is taken as it was written.
        if frame[0].dtype.kind == "i" and frame[0].is_unique:
            labels = [*labels, 0] if any(map(PADDED.fullmatch, self.firsts)) else labels
        if frame[0].dtype == "str" or 0 in labels:
            frame[0] = pd.Series([cell or None for cell in self.firsts], dtype="str")
        # The copy joins the parser's separate columns, which makes every later step quick.
        frame = frame.copy()
        for position in frame.columns[frame.dtypes == "str"]:
            parsed = numbers_if_all(plain(frame[position], decimal))
            if not (position in labels and _loses_spelling(frame[position], parsed)):
                frame[position] = parsed
        return frame


def _loses_spelling(text: pd.Series, parsed: pd.Series) -> bool:
    """Whether numbers drop the zeros of 007, or merge 1.1 and 1.10. But 07 beside 7 is the same."""
    text = text.str.strip()
    if text.str.replace(r"^0+(?=\d)|\.0$", "", regex=True).nunique() > parsed.nunique():
        return True
    return bool(text.str.fullmatch(PADDED).any() and text.nunique() == parsed.nunique())


def numbers_if_all(column: pd.Series) -> pd.Series:
    """Return a column of text as numbers, unless some of it is none."""
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.count() == column.count() else column


def without_rows(frame: pd.DataFrame, dropped: np.ndarray) -> pd.DataFrame:
    """Drop rows that are no data, and read as numbers the columns whose only words were theirs."""
    frame = frame[~dropped]
    for name in frame.columns[frame.dtypes == "str"]:
        frame[name] = numbers_if_all(frame[name])
    return frame
