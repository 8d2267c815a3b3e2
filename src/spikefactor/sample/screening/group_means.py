"""The means of groups, which sorting has moved away from their rows."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.sample.columns.frames import LARGEST, MOSTLY
from spikefactor.sample.screening.first_rows import (
    MOST_ROWS,
    NEARLY_ALL,
    UNITS,
    decimal_places,
    is_multiple,
)
from spikefactor.sample.screening.sorted_totals import ODDS
from spikefactor.sample.table import FEWEST_ROWS

# So many rows, spread over the table, show how many decimal places a column has.
GLANCE = 15
# The means of groups hold less than this share of their rows' variance.
BETWEEN_GROUPS = 0.4
# Fewer cells than this with further places may be a few finer measurements.
FEWEST_MEANS = 15
# A mean has further places in more than this share of the columns. In the rest it came out round.
FINER = 0.25
# Sets of the most central rows are tried up to this size.
MOST_GROUPS = 60
# No group is this many times smaller than the largest.
LOPSIDED = 10


def group_means(values: Array) -> np.ndarray:
    """Return a mask of a few rows that vary as little as means do, and have another sign of it.

    Either they have more decimal places than the rest, or they average to the others' mean.
    """
    found, is_known = np.zeros(len(values), bool), np.abs(values) < LARGEST
    if len(values) < 2 * FEWEST_ROWS or values.shape[1] < FEWEST_ROWS:
        return found
    values = np.where(is_known, values, np.nan)
    centred, counts = np.where(is_known, values, 0), is_known.sum(axis=0).clip(1)
    centred -= is_known * (np.ones(len(values)) @ centred / counts)
    # Each row's mean square, as a share of that of all rows.
    shares = unit_columns(centred) ** 2 @ counts / is_known.sum(axis=1).clip(1)
    central = np.flatnonzero((shares < BETWEEN_GROUPS) & is_known.any(axis=1))
    if len(central) < 2:
        return found
    finer = _finer_rows(values)
    if finer.any() and np.median(shares[finer]) < BETWEEN_GROUPS:
        # Unlike a calm stretch of a series, means lie on both sides of the centre.
        is_around = (centred[finer] > 0).any(axis=0) & (centred[finer] < 0).any(axis=0)
        if is_around.mean() > MOSTLY:
            return finer
    central = central[shares[central].argsort()][: min(MOST_GROUPS, len(values) // FEWEST_ROWS)]
    unit = 10 ** -np.nanmax(decimal_places(values[central[:2]]))
    found[central[: _count_averaging(centred / unit, central)]] = True
    return found


def _finer_rows(values: Array) -> np.ndarray:
    """Mark a few rows that have further places throughout, where the others have next to none."""
    some = np.nan_to_num(decimal_places(values[:: 1 + len(values) // GLANCE]))
    places = np.sort(some, axis=0)[len(some) * 2 // 3]
    if (places == len(UNITS)).all():
        return np.zeros(len(values), bool)
    is_finer = (values == values) & ~is_multiple(values, 10**-places) & (places < len(UNITS))
    counts = is_finer.sum(axis=1)
    found = counts > max(1, FINER * is_finer.shape[1])
    are_few = FEWEST_ROWS <= found.sum() <= len(found) / FEWEST_ROWS
    if not are_few or counts[found].sum() < FEWEST_MEANS or counts[~found].sum() > found.sum():
        return np.zeros_like(found)
    # Where means fill the missing values, some columns or most cells keep their answers.
    cells = is_finer[found]
    return found & (cells.any(axis=0).mean() > NEARLY_ALL and cells.mean() > MOSTLY)


def _count_averaging(rows: Array, order: np.ndarray) -> int:
    """Return how many first rows of an order average to zero against the odds, or else 0.

    The rows are in units of their last place. Groups of one size weigh alike. The means of any
    others are linearly dependent, and each weight that is fitted costs a dimension of evidence.
    The odds are the volume over which the average would scatter by chance.
    """
    first, p = rows[order], rows.shape[1]
    misses = np.abs(first.cumsum(axis=0)).max(axis=1) / np.sqrt(1 + np.arange(len(first)))
    trials = [(np.ones(last + 1), 0) for last in np.flatnonzero(misses < 1)]
    triangle = np.linalg.qr(first[: p - 1].T, "r")
    for last in np.flatnonzero(np.abs(triangle.diagonal()) < LOPSIDED * np.sqrt(p))[:FEWEST_ROWS]:
        trials.append((np.append(np.linalg.lstsq(first[:last].T, -first[last])[0], 1), last))
    for weights, n_fitted in trials:
        head = first[: len(weights)]
        is_even = len(head) > 1 and weights.min() > weights.max() / LOPSIDED
        if is_even and np.abs(weights @ head).max() < np.linalg.norm(weights):
            some = rows[:: 1 + len(rows) // MOST_ROWS]
            spreads = np.linalg.svdvals(some) / np.linalg.norm(some) * np.linalg.norm(head)
            if np.log((spreads / np.sqrt(len(head))).clip(1))[n_fitted:].sum() > np.log(ODDS):
                return len(head)
    return 0
