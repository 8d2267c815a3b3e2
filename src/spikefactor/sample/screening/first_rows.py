"""First rows that are no observations: a header of numbers, or lines that describe the columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.frames import (
    CODE_TOLERANCE,
    MISSING_WORDS,
    MOSTLY,
    NONE,
    loose_numbers,
    text_columns,
)
from spikefactor.sample.table import FEWEST_ROWS, MOST_CATEGORIES

# A row is compared with this many rows below it, in this many columns.
MOST_ROWS, MOST_COLUMNS = 200, 200
# FRED-QD has two lines of codes, and Qualtrics two of text.
MOST_LINES = 3
# The places to which a number may be printed. The last is what single precision keeps.
UNITS = 10.0 ** -np.arange(7)
# A real row drops a last digit in a tenth of its cells. A round one drops this many, in most cells.
DIGITS_DROPPED, DROPPED_PER_CELL = 6, 0.7
# A few rows can be far from another by chance.
FEWEST_BELOW = 10
# A column's range is closed at an end that this many rows hold, as a scale's is.
CROWDED = 5
# Where more than this share of the rows are in order, as yield curves are, order is no evidence.
OFTEN = 0.01
NEARLY_ALL = 0.8
# 1/1/1990, 1990Q1, Jan-90, 1990 or 19900131.
DATE = (
    r"^(?:\d{1,4}(?:[-/.:]|[- ]?[QqMm])\d|(?:\d\d?[- ])?[A-Za-z]{3}[- ]\d|(?:19|20)(?:\d\d){1,3}$)"
)


class Contrast(NamedTuple):
    """A row's numbers, and the signs that it is unlike the rows below it.

    It `is_apart` if many of its numbers lie past the end of the items' scale, or further from
    their column than that column's range, and occur in no other row.
    """

    numbers: Array
    is_whole: bool
    is_rounder: bool
    is_apart: bool
    has_rare_order: bool


def is_numeric_header(frame: pd.DataFrame, line: int) -> bool:
    """Whether the first row of a table without a header of words names its columns."""
    head = frame.iloc[:MOST_ROWS, :MOST_COLUMNS]
    row = _contrast(loose_numbers(head), 0, 1)
    if row is None or len(set(row.numbers)) < len(row.numbers):
        return False
    counts_up = row.is_whole and (np.diff(row.numbers) == 1).all()
    could_be_answers = row.numbers.min() > 0 and row.numbers.max() < MOST_CATEGORIES
    looks_chosen = row.is_whole or (len(row.numbers) > 2 and _in_order(row.numbers))
    is_plain = (row.is_apart and looks_chosen) or (counts_up and not could_be_answers)
    if is_plain or row.is_rounder or _signs_in_label(head.iloc[:, 0], 0, 1):
        return True
    is_odd = (row.has_rare_order or row.is_apart) and len(frame) > FEWEST_BELOW
    if is_odd or (counts_up and len(row.numbers) > 2):
        raise DataError(
            f"Line {line} holds numbers that are unlike the rows below it. Pass header=True if "
            "they name the columns, or header=False if they are an observation."
        )
    return False


def count_descriptions(
    frame: pd.DataFrame, values: Array, labels: pd.Series, *, may_refuse: bool
) -> int:
    """Count the first rows that hold the columns' questions, units, codes, keys or maxima.

    A row of numbers takes two signs, such as an empty label and whole numbers above decimals. Whole
    numbers with one sign are refused, unless they are all the same, as prices that start at 100.
    """
    for count in range(MOST_LINES):
        if _holds_words(frame.iloc[:MOST_ROWS, :MOST_COLUMNS], count):
            continue
        if (row := _contrast(values[:MOST_ROWS], count, MOST_LINES)) is None:
            return count
        signs = (row.is_whole and row.is_rounder) + row.is_apart
        if signs + _signs_in_label(labels[:MOST_ROWS], count, MOST_LINES) > 1:
            continue
        is_odd = signs and row.is_whole and np.ptp(row.numbers) > 0
        if is_odd and may_refuse and len(frame) > FEWEST_BELOW:
            raise DataError(
                f"Row {count} holds whole numbers that are unlike the rows below it, as a line of "
                "codes, keys or maxima does. Delete it, or count it to a file's header, as in "
                f"header={[*range(count + 2)]}. If it is an observation, pass screen=False."
            )
        return count
    return MOST_LINES


def _holds_words(head: pd.DataFrame, row: int) -> bool:
    """Whether a row has a text of its own above most of the columns of numbers or answers."""
    if len(head) < MOST_LINES + FEWEST_BELOW or 2 * len(text_columns(head)) <= head.shape[1]:
        return False
    cells, is_number = head.map(str), np.isfinite(loose_numbers(head))
    own, below = cells.iloc[row], cells.iloc[MOST_LINES:]
    holds_values = (is_number.mean(axis=0) > MOSTLY) | (below.nunique() <= len(below) / FEWEST_ROWS)
    is_judged = holds_values & ~own.str.strip().str.lower().isin([*MISSING_WORDS, NONE])
    is_new = ~is_number[row] & (below != own).all()
    return bool(is_judged.sum() > 2 and is_new[is_judged].mean() > NEARLY_ALL)


def _contrast(values: Array, row: int, start: int) -> Contrast | None:
    """Compare a row with the rows from `start` on, in the numeric columns that it fills."""
    if len(values) < start + FEWEST_ROWS:
        return None
    values = values[:, np.isfinite(values[row]) & np.isfinite(values[start:]).any(axis=0)]
    numbers, below = values[row], values[start:][np.isfinite(values[start:]).any(axis=1)]
    if len(numbers) < 2:
        return None
    low, high = np.nanmin(below, axis=0), np.nanmax(below, axis=0)
    outside = np.maximum(low - numbers, numbers - high)
    is_closed = (below == np.where(numbers < low, low, high)).sum(axis=0) >= CROWDED
    is_outside = outside > np.where(is_closed, 0, high - low)
    n_apart = np.count_nonzero(is_outside & ~np.isin(numbers, below))
    # One or two cells are no sign: a time may start at 0, and a weight at 1.
    many = max(min(FEWEST_ROWS, len(numbers)), len(numbers) / 4)
    decimals = decimal_places(below)
    usual = np.nanmedian(decimals, axis=0)
    dropped = (usual - decimal_places(numbers)).sum()
    is_rounder = dropped >= max(DIGITS_DROPPED, DROPPED_PER_CELL * np.count_nonzero(usual))
    is_rounder &= dropped > np.nansum(usual - decimals, axis=1).max()
    return Contrast(
        numbers,
        is_whole=not (numbers % 1).any(),
        is_rounder=bool(is_rounder and np.count_nonzero(usual) >= many),
        is_apart=bool(n_apart >= many),
        has_rare_order=bool(_in_order(numbers) and _in_order(below).mean() < OFTEN),
    )


def decimal_places(values: Array) -> Array:
    """Return the number of decimal places of each value, though it be in single precision."""
    places = np.count_nonzero(~is_multiple(values[..., None], UNITS), axis=-1)
    return np.where(np.isnan(values), np.nan, places)


def is_multiple(values: Array, unit: Array) -> np.ndarray:
    """Mark the values that need no finer unit, though they be in single precision."""
    scaled = values / unit
    whole = np.rint(scaled)
    return np.abs(scaled - whole) <= CODE_TOLERANCE * (np.abs(whole) + CODE_TOLERANCE)


def _in_order(values: Array) -> np.ndarray:
    steps = np.diff(values)
    return (steps > 0).all(axis=-1) | (steps < 0).all(axis=-1)


def _signs_in_label(labels: pd.Series, row: int, start: int) -> int:
    """Count a label without digits as one sign among ids, and a word among dates as two."""
    label, others = labels.iloc[row], labels.iloc[start:].dropna()
    if any(map(str.isdigit, str(label))) or len(others) < FEWEST_ROWS:
        return 0
    text = others.astype("str").str.removesuffix(".0")
    numbers = pd.to_numeric(text, errors="coerce").dropna().to_numpy(float)
    if len(numbers) > NEARLY_ALL * len(others):
        are_ids = bool(_in_order(numbers))
    else:
        are_ids = pd.isna(label) or text.str.contains(r"\d").mean() > NEARLY_ALL
    if not (are_ids and text.is_unique):
        return 0
    return 2 if pd.notna(label) and text.str.contains(DATE).mean() > NEARLY_ALL else 1
