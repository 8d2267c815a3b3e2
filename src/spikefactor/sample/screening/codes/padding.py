"""Zeros that stand for the times at which a series has no value."""

import re
from collections.abc import Iterator

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.sample.decisions.time_order import LEAST_WALK
from spikefactor.sample.screening.codes.stray_values import MOST_MISSING, Finding
from spikefactor.sample.screening.first_rows import DATE
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, Table
from spikefactor.sample.transforms import autocorrelations

# So many zeros in a row are no chance, in a series that seldom has one.
SHORTEST_RUN = 10
# That is judged on so many rows beside the run, since a stock may be thinly traded for some years.
NEARBY = 250
# A level that is this many of its usual steps from zero does not drop there in one.
FAR = 8
# A series rises in at least this share of its steps, and falls in as many.
EITHER_WAY = 0.2
# Columns that are examined.
MOST_SUSPECTS = 20


def padding_zeros(table: Table) -> Iterator[Finding]:
    """Yield the zero, if prices jump to it, or if it fills the first or last rows of changes."""
    values, (low, high) = table.values, table.extremes
    has_run = ~(values[:SHORTEST_RUN].any(axis=0) & values[-SHORTEST_RUN:].any(axis=0))
    is_suspect = ((low == 0) & (high > 0)) | ((low < 0) & has_run)
    suspects = np.flatnonzero(is_suspect & ((high % 1 > 0) | (high > MOST_CATEGORIES)))
    count = sum(_is_padded(values[:, j]) for j in suspects[:MOST_SUSPECTS])
    # One such column may be a product with a dummy, in rows that are sorted by that.
    if count >= FEWEST_ITEMS or (count and _is_series(table)):
        holders = np.flatnonzero((values == 0).any(axis=0) & ~table.few_valued)
        yield Finding(0, holders, "it interrupts or pads the series")


def _is_series(table: Table) -> bool:
    if re.match(DATE, str(table.index[0])):
        return True
    return bool(np.median(autocorrelations(table.values[:, :MOST_SUSPECTS])) > LEAST_WALK)


def _is_padded(column: Array) -> bool:
    """Whether the other values are changes of either sign, or a walk that is far from zero."""
    column = column[~np.isnan(column)]
    steps = np.diff(series := column[column != 0])
    # A column that was sorted, or that counts the time, moves one way only.
    if (
        len(np.unique(series)) <= MOST_CATEGORIES
        or min(np.mean(steps > 0), np.mean(steps < 0)) < EITHER_WAY
    ):
        return False
    if series.min() < 0:
        ends = (each for each in (column, column[::-1]) if not each[:SHORTEST_RUN].any())
        return any(np.mean(np.trim_zeros(it)[:NEARBY] == 0) < MOST_MISSING for it in ends)
    # Steps grow with a price, so each value beside a zero is judged by those near it.
    is_beside = (np.convolve(column == 0, [1, 0, 1], "same") > 0)[column != 0]
    near = np.convolve(np.abs(np.append(steps, steps[-1])), np.ones(SHORTEST_RUN), "same")
    near /= np.convolve(np.ones(len(series)), np.ones(SHORTEST_RUN), "same")
    is_abrupt = series[is_beside].sum() > FAR * near[is_beside].sum()
    return bool(is_abrupt and autocorrelations(series[:, None])[0] > LEAST_WALK)
