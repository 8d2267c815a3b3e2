"""What hides a time series: dates out of order, and single prices that were recorded wrongly."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.decisions.time_order import LEAST_WALK
from spikefactor.sample.screening.first_rows import DATE
from spikefactor.sample.table import Table
from spikefactor.sample.transforms import autocorrelations

# A price changes by less than the first share in most rows, and never by this factor and back.
CALM, MOST_ROWS, WILD = 0.1, 0.8, 3.0
# A bad price is also this many of the usual steps from the median of so many rows around it.
FAR, AROUND = 20, 5
# So many first rows show which columns are calm.
GLANCE = 100


def in_date_order(table: Table) -> Table:
    """Return the rows sorted, if they are labelled by different dates that are out of order."""
    readings = _dates(table.index) if table.index.is_unique else []
    if not readings or any(
        each.is_monotonic_increasing or each.is_monotonic_decreasing for each in readings
    ):
        return table
    note = Note(Kind.LAYOUT, "The rows were out of order, and were sorted by their dates.")
    return table.take_rows(readings[0].argsort()).noting(note)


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
    steps = levels.diff().abs()
    is_bad = _are_wild(levels / around) & (
        (levels - around).abs() > FAR * steps[steps > 0].median()
    )
    is_bad = is_bad.to_numpy() & (autocorrelations(levels.mask(is_bad).to_numpy()) > LEAST_WALK)
    if not is_bad.any():
        return table
    values, names = table.values.copy(), table.names(columns[is_bad.any(axis=0)])
    values[:, columns] = levels.mask(is_bad)
    text = (
        f"Took {is_bad.sum():,} values for missing, since they have another sign than those around "
        f"them, or are over {WILD:g} times as large or as small: in {list_names(names)}. "
        "keep_strays=True keeps them."
    )
    return replace(table, values=values).noting(Note(Kind.OTHER, text, names))


def _are_wild[T: (np.ndarray, pd.DataFrame)](ratios: T) -> T:
    return (ratios < 1 / WILD) | (ratios > WILD)
