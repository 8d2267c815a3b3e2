"""Columns that name the rows rather than measure them: ids and dates."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.column_names import ColumnError
from spikefactor.sample.columns.frames import (
    LARGEST,
    MOSTLY,
    column_names,
    is_nested,
    loose_numbers,
)
from spikefactor.sample.table import MOST_CATEGORIES, MOST_SCREENED

ROLE = "case|subj|subject|participant|respondent|person|patient|student|record|sample|user|gene"
# A bare role may name a measurement too, as "patient" does a rating of patience.
ID_NAME = re.compile(
    rf"(?i:(.*[\W_])?id|id[\W_]\D*|unnamed: \d+|__index_level_\d+__|#|date|datetime|timestamp|"
    rf"({ROLE})[\W_]?(id|no\.?|nr|num|number|code)|(?P<role>{ROLE}))|.*[a-z](Id|ID)|"
)
TIME_NAMES = ("date", "datetime", "timestamp")
# So many whole numbers in order are no accident: the chance is 1 in 10!.
FEWEST_IN_ORDER = 10
# In a run of this length, ids with a few holes can be told from sorted scores.
LONG_RUN = 30
# Of the columns of whole numbers, the few with the most values in so many rows may be ids.
MOST_SUSPECTS, GLANCE = 3, 100
# A measurement has a tie for about every two values that are neighbours. So it is no chance if
# this many have none, or in a short column this share, or if ties are this many times rarer.
NEIGHBOURS, NEIGHBOURS_SHARE, NEIGHBOURS_PER_TIE = 20, 0.7, 5
# The middle half of random ids fills half of their range, and that of a normal sample a quarter.
FLAT = 0.4
# At least this share of random ids differ, and they span this share of the numbers up to 999….
DISTINCT, FILLED = 0.98, 0.85
# No measurement is this large in every row, given to the last digit, and varies as little.
LONG_NUMBER = 1e6
# Spreadsheets have counted more days than this since 1983, and other programs more seconds. The
# times of one study are within this factor of each other.
FIRST_SERIAL, ONE_STUDY = 30_000, 1.25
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
    # Ids and dates rise or fall in nearly every row, have many whole values, or have their name.
    trends = np.abs((head[1:] > head[:-1]).sum(axis=0) - (head[1:] < head[:-1]).sum(axis=0))
    is_suspect, is_whole = trends >= len(head) * MOSTLY, ~(head > np.floor(head)).any(axis=0)
    if (whole := np.flatnonzero(is_whole)).size:
        rows = np.sort(values[:: 1 + len(values) // GLANCE, whole], axis=0)
        steps = np.count_nonzero(rows[1:] > rows[:-1], axis=0)
        most = np.argsort(-steps, kind="stable")[:MOST_SUSPECTS]
        is_suspect[whole[most]] |= steps[most] >= MOST_CATEGORIES
        year = np.where(head[0] > LONG_NUMBER, head[0] / 10_000, head[0])
        is_suspect |= is_whole & (year >= FIRST_YEAR) & (year < LAST_YEAR)
    is_suspect |= np.fmin.reduce(head) > FIRST_SERIAL
    verdicts = {
        j: _is_id(values, j, name, at_edge=j in edges)
        for j, (name, may_be) in enumerate(zip(names, is_suspect.tolist(), strict=False))
        if may_be or (not name.isdigit() and ID_NAME.fullmatch(name))
    }
    return [j for j in verdicts if verdicts[j]], [j for j in verdicts if verdicts[j] is None]


def certain_ids(values: Array, names: tuple[str, ...], spared: Collection[object]) -> list[int]:
    """Return the positions of the ids, and refuse columns that may as well be measurements."""
    ids, possible = find_ids(values, names)
    if doubtful := [names[j] for j in possible if names[j] not in spared]:
        raise ColumnError(
            f"{list_names(doubtful)} may be an id, a time or a measurement: its numbers are unlike "
            f"those of the other columns. To analyse it, pass columns={['*', *doubtful]}.",
            doubtful,
        )
    return [j for j in ids if names[j] not in spared]


def _is_id(values: Array, position: int, name: str, *, at_edge: bool) -> bool | None:
    """Judge a column by its name, how it counts and how it compares with others. None is doubt."""
    # Spreadsheets count time in days, with the hour as a fraction.
    if at_edge and name.lower() in TIME_NAMES:
        return True
    column = values[np.isfinite(values[:, position]), position].clip(-LARGEST, LARGEST)
    if at_edge and _is_clock(column):
        return True
    if not len(column):
        return False
    others = np.delete(values[:, : MOST_COMPARED + 1], slice(position, position + 1), axis=1)
    # Among thousands of genes, a few are as large and as steady as serial times are.
    is_serial = len(values) >= max(LONG_RUN, values.shape[1]) and _is_serial(column)
    # Times of arrival follow any trend of the rows, but rise less smoothly than a population does.
    steps = np.diff(column) * np.sign(column[-1] - column[0])
    are_arrivals = is_serial and (steps >= 0).all() and steps.std() > MOSTLY * steps.mean()
    is_time = is_serial and _stands_apart(values[:, position], others, may_follow=are_arrivals)
    if (column > np.floor(column)).any():
        # Ids such as 3.12 number the members of a family, but ID is also an inner diameter.
        is_named = name.lower().endswith("id") and ID_NAME.fullmatch(name)
        is_code = is_named and not _correlates(values[:, position], others)
        return None if is_time or is_code else False
    named, levels = ID_NAME.fullmatch(name), np.unique(column)
    is_unique = len(levels) == len(column)
    # A few values under such a name are a rating of how patient someone is, or a flag.
    if named and not (is_unique or len(levels) > MOST_CATEGORIES or name.lower().endswith("id")):
        return False
    if named and not named["role"]:
        return True
    if len(column) >= FEWEST_IN_ORDER and ((steps == 1).all() or _is_calendar(column)):
        return True
    # Ranks are numbered too, but they correlate, or fill the table.
    if _is_numbering(column):
        are_ranks = 2 * sum(map(_is_numbering, others.T)) > others.shape[1]
        is_rank = are_ranks or _correlates(values[:, position], others)
        return bool(named or (steps >= 0).all() or not is_rank)
    is_sorted = at_edge and (steps > 0).all()
    is_scattered = len(levels) >= max(LONG_RUN, DISTINCT * len(column))
    is_arbitrary = is_scattered and (is_sorted or _are_arbitrary(levels, position == 0))
    if not (is_time or ((named or is_arbitrary) and _stands_apart(values[:, position], others))):
        return False
    return True if named else None


def _is_numbering(column: Array) -> bool:
    """Whether many neighbouring numbers occur equally often, as no measurement's values do."""
    levels, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(levels) <= MOST_CATEGORIES:
        return False
    steps, n_uneven = np.diff(levels), len(counts) - np.bincount(counts).max()
    needed = min(NEIGHBOURS, NEIGHBOURS_SHARE * len(levels)) + NEIGHBOURS_PER_TIE * n_uneven
    return bool(np.count_nonzero(steps == steps.min()) >= needed)


def _are_arbitrary(levels: Array, is_first: bool) -> bool:
    """Whether sorted numbers are as long as serial ones, or spread as evenly as random ids.

    After the first column, random ids must also fill all numbers of their length.
    """
    low, first, _, third, high = levels[np.arange(5) * (len(levels) - 1) // 4].tolist()
    limit = 10 ** np.ceil(np.log10(max(high, 1)))
    fills_digits = high - low > FILLED * limit
    is_flat = third - first > FLAT * (high - low) and (is_first or fills_digits)
    return low >= 0 and (is_flat or LONG_NUMBER < low > high / 2)


def _is_clock(column: Array) -> bool:
    """Whether the numbers rise in equal steps, as decimal years or seconds do."""
    steps = np.diff(column)
    return len(column) >= LONG_RUN and bool(np.ptp(steps) < EVEN * steps.min())


def _is_serial(column: Array) -> bool:
    """Whether the numbers are large and close together, as days or seconds since an epoch are."""
    low, high = column.min(), column.max()
    return bool(FIRST_SERIAL < low < high < ONE_STUDY * low)


def _is_calendar(column: Array) -> bool:
    """Whether the numbers are dates such as 20240131, years in order, or months that come round."""
    year, month, day = column // 10_000, column // 100 % 100, column % 100
    are_dates = (year >= FIRST_YEAR) & (year < LAST_YEAR) & (month <= 12) & (day <= 31)
    steps, low, high = np.diff(column), column.min(), column.max()
    are_years = FIRST_YEAR <= low < high < LAST_YEAR and np.isin(steps, [0, 1]).all()
    are_months = low == 1 and 2 < high <= 12 and ((steps == 1) | (steps == low - high)).all()
    return bool((are_dates & (month * day > 0)).all() or are_years or are_months)


def _stands_apart(column: Array, others: Array, *, may_follow: bool = False) -> bool:
    """Whether a column has units of its own, and no correlation unless it `may_follow` a trend."""
    known = column[np.isfinite(column)].clip(-LARGEST, LARGEST)
    return not _shares_units(known, others) and (may_follow or not _correlates(column, others))


def _shares_units(column: Array, others: Array) -> bool:
    """Whether most other columns have about the same centre and spread."""
    spread, centre = column.std(), column.mean()
    frame = pd.DataFrame(others.clip(-LARGEST, LARGEST))
    spreads = frame.std()
    alike = spreads.between(spread / ALIKE, spread * ALIKE)
    return bool((alike & ((frame.mean() - centre).abs() < ALIKE * spreads)).mean() >= MOSTLY)


def _correlates(column: Array, others: Array) -> bool:
    ranks = pd.DataFrame(np.column_stack([column, others])).rank()
    correlations = ranks.corr(min_periods=len(ranks) // 2)[0].iloc[1:].abs()
    return bool(correlations.max() > max(SLIGHT, CORRELATED / np.sqrt(len(ranks))))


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
