"""What hides a time series: dates out of order, and single prices that were recorded wrongly."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.frames import MOSTLY
from spikefactor.sample.decisions.time_order import Persistence, random_walks
from spikefactor.sample.screening.first_rows import DATE
from spikefactor.sample.table import Table
from spikefactor.sample.transforms import autocorrelations

# A price changes by less than the first share in most rows, and never by this factor and back.
CALM, MOST_ROWS, WILD = 0.1, 0.8, 3.0
# A bad price is also this many of the usual steps from the median of so many rows around it.
FAR, AROUND = 20, 5
# In their right order, the rows' squared steps are less than this share of what they were.
SMOOTHER = 0.7
# So many first rows show which columns are calm, and so many columns which order is smooth.
GLANCE = 100


def in_date_order(table: Table) -> Table:
    """Return the rows sorted, if they are labelled by dates that are out of order."""
    order = None if table.clusters is not None else date_order(table.values, table.index)
    note = Note(Kind.LAYOUT, "The rows were out of order, and were sorted by their dates.")
    return table if order is None else table.take_rows(order).noting(note)


def date_order(values: Array, labels: pd.Index) -> np.ndarray | None:
    """Return the order of the rows' dates, if it makes their series plainly smoother.

    That settles which is the day and which the month, and spares years such as 60 or hours past
    midnight, which only seem to be out of order.
    """
    readings = _dates(labels) if labels.is_unique else []
    if not readings or any(
        it.is_monotonic_increasing or it.is_monotonic_decreasing for it in readings
    ):
        return None
    some, orders = values[:, :GLANCE], [each.argsort() for each in readings]
    with warnings.catch_warnings(action="ignore"):
        own, *others = (np.nanmedian(1 - autocorrelations(some[it])) for it in (np.s_[:], *orders))
    return orders[np.argmin(others)] if min(others) < SMOOTHER * own else None


def _dates(labels: pd.Index) -> list[pd.Index]:
    """Return each way to read all labels as dates, with the month first and with the day first."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        return [] if labels.hasnans else [labels]
    readings = []
    if re.match(DATE, str(labels[0])) and len(str(labels[0])) > len("2024-1"):
        for is_day_first in (False, True):
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                readings.append(pd.to_datetime(labels.astype("str"), dayfirst=is_day_first))
    return [each for each in readings if not each.hasnans]


def without_bad_prices(table: Table) -> Table:
    """Return the table less the values at which a walk leaps away and comes straight back."""
    with np.errstate(all="ignore"):
        head = table.values[:GLANCE]
        changes = np.abs(head[1:] / head[:-1] - 1)
        is_calm = (changes < CALM).sum(axis=0) >= MOST_ROWS * np.isfinite(changes).sum(axis=0)
        columns = np.flatnonzero(is_calm)
        columns = columns[_are_wild(table.values[1:, columns] / table.values[:-1, columns]).any(0)]
    if not len(columns):
        return table
    levels = pd.DataFrame(table.values[:, columns])
    around = levels.rolling(AROUND, center=True, min_periods=AROUND // 2 + 1).median()
    usual = (steps := levels.diff().abs())[steps > 0].median()
    is_bad = _are_wild(levels / around) & ((levels - around).abs() > FAR * usual)
    if not is_bad.any(axis=None):
        return table
    values = table.values.copy()
    values[:, columns] = levels.mask(is_bad)
    walks = random_walks(replace(table, values=values), Persistence())
    # One column that is sorted or grouped can pass for a walk, but not most of a table.
    if walks is None or len(walks.features) < MOSTLY * len(table.features):
        return table
    is_bad &= np.isin(table.names(columns), walks.features)
    if not (count := np.count_nonzero(is_bad)):
        return table
    values[:, columns], names = levels.mask(is_bad), table.names(columns[is_bad.any()])
    text = (
        f"Took {count:,} values for missing, since they have another sign than those around "
        f"them, or are over {WILD:g} times as large or as small: in {list_names(names)}. "
        "keep_strays=True keeps them."
    )
    return replace(table, values=values).noting(Note(Kind.BAD_PRICES, text, names))


def _are_wild[T: (np.ndarray, pd.DataFrame)](ratios: T) -> T:
    return (ratios < 1 / WILD) | (ratios > WILD)
