"""Columns that name the rows rather than measure them: ids and dates."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.numerics.arrays import Array
from spikefactor.sample.frames import LARGEST, MOSTLY, column_names, is_nested, loose_numbers
from spikefactor.sample.table import MOST_CATEGORIES, MOST_SCREENED

ROLE = (
    "case|subj|subject|participant|respondent|resp|person|patient|student|record|sample|serial|"
    "user|gene|probe"
)
# The groups are for names that a measurement may have too, as patience and nitric oxide do.
ID_NAME = re.compile(
    rf"(?i:(.*[\W_])?id|id[\W_]\D*|unnamed: \d+|__index_level_\d+__|#|date|datetime|timestamp|"
    rf"({ROLE})[\W_]?(id|no\.?|nr|num|number|code)|(?P<role>{ROLE})|"
    r"(?P<counter>index|row|obs|no\.?|nr\.?))|.*[a-z](Id|ID)|"
)
TIME_NAMES = ("date", "datetime", "timestamp")
# So many whole numbers in order are no accident: the chance is 1 in 10!.
FEWEST_IN_ORDER = 10
# In a run of this length, ids with a few holes can be told from sorted scores.
LONG_RUN = 30
# Steps that differ by less than this share are equal but for rounding.
EVEN = 0.15
FIRST_YEAR, LAST_YEAR = 1900, 2100
# Other columns with which a doubtful one is compared.
MOST_COMPARED = 30
# A correlation this many standard errors from zero is none that an id would have.
CORRELATED = 4
# In a long table an id may show a slight trend, which a correlation must exceed as well.
SLIGHT = 0.2
# Columns whose spreads are within this factor, and whose ranges overlap, are in the same units.
ALIKE = 3


def find_ids(values: Array, names: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Return the positions of the columns that name the rows, and of those that may."""
    head, edges = values[:FEWEST_IN_ORDER, :MOST_SCREENED], (0, len(names) - 1)
    # Ids and dates rise or fall in nearly every row, are as large as years, or have their name.
    trends = np.abs((head[1:] > head[:-1]).sum(axis=0) - (head[1:] < head[:-1]).sum(axis=0))
    may_be_year = (head[0] >= FIRST_YEAR) & (head[0] == np.floor(head[0]))
    is_suspect = ((trends >= len(head) * MOSTLY) | may_be_year).tolist()
    verdicts = {
        j: _is_id(values, j, name, at_edge=j in edges)
        for j, name in enumerate(names[:MOST_SCREENED])
        if is_suspect[j] or (not name.isdigit() and ID_NAME.fullmatch(name))
    }
    return [j for j in verdicts if verdicts[j]], [j for j in verdicts if verdicts[j] is None]


def certain_ids(values: Array, names: tuple[str, ...], spared: Collection[object]) -> list[int]:
    """Return the positions of the ids, and refuse columns that may as well be measurements."""
    ids, possible = find_ids(values, names)
    if doubtful := [names[j] for j in possible if names[j] not in spared]:
        raise DataError(
            f"{list_names(doubtful)} may be an id or a measurement: its numbers never repeat, "
            f"and it is unlike the other columns. Leave it out with exclude={doubtful}, or analyse "
            f"it with columns={['*', *doubtful]}."
        )
    return [j for j in ids if names[j] not in spared]


def _is_id(values: Array, position: int, name: str, *, at_edge: bool) -> bool | None:
    """Judge a column by its name, how it counts and how it compares with others. None is doubt."""
    # Spreadsheets count time in days, with the hour as a fraction.
    if at_edge and name.lower() in TIME_NAMES:
        return True
    column = values[np.isfinite(values[:, position]), position]
    if at_edge and _is_clock(column):
        return True
    if not len(column) or (column > np.floor(column)).any():
        return False
    named, distinct = ID_NAME.fullmatch(name), len(np.unique(column))
    is_unique = distinct == len(column)
    # A few values under such a name are a rating of how patient someone is, or a flag.
    if named and not (is_unique or distinct > MOST_CATEGORIES or name.lower().endswith("id")):
        return False
    if named and not (named["role"] or named["counter"]):
        return True
    steps = np.diff(column) * np.sign(column[-1] - column[0])
    if len(column) >= FEWEST_IN_ORDER and ((steps == 1).all() or _is_calendar(column)):
        return True
    if not (named or (at_edge and len(column) >= LONG_RUN and (steps > 0).all())):
        return False
    counts_up = np.mean(np.abs(steps) == max(1, steps.min(initial=np.inf))) >= MOSTLY
    if counts_up or (is_unique and np.ptp(column) < 2 * len(column)):
        return True
    if _resembles_the_others(values, position):
        return False
    if named and named["role"]:
        return True
    return None if is_unique else False


def _is_clock(column: Array) -> bool:
    """Whether the numbers rise in equal steps, as decimal years or seconds do."""
    steps = np.diff(column.clip(-LARGEST, LARGEST))
    return len(column) >= LONG_RUN and bool(np.ptp(steps) < EVEN * steps.min())


def _is_calendar(column: Array) -> bool:
    """Whether the numbers are dates such as 20240131, years in order, or months that come round."""
    year, month, day = column // 10_000, column // 100 % 100, column % 100
    are_dates = (year >= FIRST_YEAR) & (year < LAST_YEAR) & (month <= 12) & (day <= 31)
    steps, low, high = np.diff(column), column.min(), column.max()
    are_years = FIRST_YEAR <= low < high < LAST_YEAR and np.isin(steps, [0, 1]).all()
    are_months = low == 1 and 2 < high <= 12 and ((steps == 1) | (steps == low - high)).all()
    return bool((are_dates & (month * day > 0)).all() or are_years or are_months)


def _resembles_the_others(values: Array, position: int) -> bool:
    """Whether a column correlates with another, or has the units of many others."""
    others = np.delete(values[:, : MOST_COMPARED + 1], slice(position, position + 1), axis=1)
    frame = pd.DataFrame(np.column_stack([values[:, position], others]).clip(-LARGEST, LARGEST))
    spread, middle = frame.std().to_numpy(), frame.median().to_numpy()
    if not (spread[1:] > 0).any():
        return False
    alike = (spread < ALIKE * spread[0]) & (spread[0] < ALIKE * spread)
    alike &= np.abs(middle - middle[0]) < ALIKE * spread
    correlations = frame.corr("spearman", min_periods=len(frame) // 2)[0].iloc[1:].abs()
    return bool(
        alike[1:].mean() >= MOSTLY
        or correlations.max() > max(SLIGHT, CORRELATED / np.sqrt(len(frame)))
    )


def find_label(frame: pd.DataFrame, barred: Collection[int]) -> str | None:
    """Return the first column that can label the rows: an id or a date that never repeats."""
    names, last = column_names(frame)[:MOST_SCREENED], frame.shape[1] - 1
    for position, name in enumerate(names):
        at_edge = position in (0, last)
        if position in barred or not (at_edge or ID_NAME.fullmatch(name)):
            continue
        column = frame.iloc[:, position]
        if is_nested(column) or column.hasnans or not column.is_unique:
            continue
        others = np.delete(range(min(last + 1, MOST_COMPARED)), slice(position, position + 1))
        if np.isnan(loose_numbers(column.head(LONG_RUN).to_frame())).mean() > MOSTLY:
            is_label = position == 0 or bool(ID_NAME.fullmatch(name))
        else:
            values = loose_numbers(frame.iloc[:, [position, *others]])
            is_label = bool(_is_id(values, 0, name, at_edge=at_edge))
        if is_label:
            return name
    return None
