"""Zeros that stand for the time before a series began, or after it ended."""

from collections.abc import Iterator

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.sample.decisions.time_order import LEAST_WALK
from spikefactor.sample.screening.codes.stray_values import MOST_COLUMNS, MOST_MISSING, Finding
from spikefactor.sample.table import MOST_CATEGORIES, Table
from spikefactor.sample.transforms import autocorrelations

# So many zeros in a row are no chance, in a series that seldom has one.
SHORTEST_RUN = 10
# A level that is this many of its usual steps from zero does not drop there in one.
FAR = 8
# A series rises in at least this share of its steps, and falls in as many.
EITHER_WAY = 0.2


def padding_zeros(table: Table) -> Iterator[Finding]:
    """Yield the zero, if it fills the first or the last rows of some series."""
    values = table.values
    ends_early = ~np.array([values[:SHORTEST_RUN].any(axis=0), values[-SHORTEST_RUN:].any(axis=0)])
    suspects = np.flatnonzero(ends_early.any(axis=0))[:MOST_COLUMNS]
    if any(_is_padded(values[:, j], ends_early[:, j]) for j in suspects):
        holders = np.flatnonzero((values == 0).any(axis=0) & ~table.few_valued)
        yield Finding(0, holders, "it pads the first or the last rows of some")


def _is_padded(column: Array, ends_early: np.ndarray) -> bool:
    """Whether what the zeros enclose are changes of either sign, or levels that end abruptly."""
    series = np.trim_zeros(column[~np.isnan(column)])
    if len(np.unique(series)) <= MOST_CATEGORIES or np.mean(series == 0) > MOST_MISSING:
        return False
    # A column that was sorted, or that counts the time, moves one way only.
    if min(np.mean(np.diff(series) > 0), np.mean(np.diff(series) < 0)) < EITHER_WAY:
        return False
    # Steps grow with a price, so each end is judged by those beside it.
    ends = np.array([series[:SHORTEST_RUN], series[::-1][:SHORTEST_RUN]])[ends_early]
    is_abrupt = (ends[:, 0] > FAR * np.abs(np.diff(ends)).mean(axis=1)).any()
    return bool(
        series.min() < 0 or (is_abrupt and autocorrelations(series[:, None])[0] > LEAST_WALK)
    )
