"""Subtotals that sorting has moved away from their rows."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.sample.screening.first_rows import MOST_ROWS, UNITS, decimal_places
from spikefactor.sample.table import FEWEST_ROWS

# A table has totals at up to this many levels, such as class, school and all.
MOST_LEVELS = 3
# In a column that was summed, the largest row is at least this many times the median size.
LARGER = 2.5
# At most this many rows are added to the largest ones, or taken from them.
MOST_CHOICES = 8
# The odds against a match by chance that convict a set of rows, besides what its search cost.
ODDS = 1e7
# A direction with this share of the largest variance is a relation among the columns.
FLAT = 1e-8
# Rounding moves a sum by less than this share of what chance would.
SLIGHT = 0.2


def sorted_totals(values: Array, marked: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of the rows that add up to all others, once for each level of totals.

    With L levels they hold L/(L + 1) of each column's sum, whichever rows each one covers. They
    are sought among the largest rows, and the rows that their labels have `marked` are tried too.
    """
    rows, nothing = np.where(np.isnan(values), 0, values), np.zeros(len(values), bool)
    sizes = np.abs(rows)
    sizes /= sizes.mean(axis=0).clip(np.finfo(float).tiny)
    largest = np.argsort(-np.vecdot(sizes, sizes))[: len(rows) // FEWEST_ROWS]
    is_summed = sizes[largest[0]] > LARGER * np.median(sizes[:: 1 + len(rows) // MOST_ROWS], axis=0)
    if np.count_nonzero(is_summed) < FEWEST_ROWS:
        return nothing
    rows = rows[:, is_summed]
    # In these coordinates the rows' common size weighs no more than their other differences.
    scaled = rows / np.abs(rows[largest[0]])
    variances, axes = np.linalg.eigh(scaled.T @ scaled)
    is_kept = variances > FLAT * variances[-1]
    white = scaled @ (axes[:, is_kept] / np.sqrt(variances[is_kept]))
    for levels in range(MOST_LEVELS, 0, -1):
        searched = _adding_up_to(white.sum(axis=0) * levels / (levels + 1), white, largest)
        for chosen, n_choices in [searched] if marked is None else [(marked, 0), searched]:
            needed = np.log(ODDS) + n_choices * np.log(len(largest))
            if levels <= chosen.sum() <= len(largest) and _log_odds(rows, chosen, levels) > needed:
                return chosen & rows.any(axis=1)
    return nothing


def _adding_up_to(target: Array, rows: Array, order: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a mask of rows whose sum is near a target, and the number of choices that it took.

    Take the first rows of the order that come nearest, then add or remove one while that helps.
    """
    chosen, rows = np.zeros(len(rows), bool), rows[order]
    misses, squares = rows.cumsum(axis=0) - target, np.vecdot(rows, rows)
    last = np.vecdot(misses, misses).argmin()
    miss, signs, n_choices = misses[last], np.where(np.arange(len(rows)) > last, 1, -1), 1
    while n_choices < MOST_CHOICES and (gains := -squares - 2 * signs * (rows @ miss)).max() > 0:
        row, n_choices = gains.argmax(), n_choices + 1
        miss, signs[row] = miss + signs[row] * rows[row], -signs[row]
    chosen[order[signs < 0]] = True
    return chosen, n_choices


def _log_odds(rows: Array, chosen: np.ndarray, levels: int) -> float:
    """Weigh against chance that the chosen rows have the others' sum, but for rounding.

    The odds are the volume over which the difference would scatter, in units of its errors.
    """
    terms = rows * np.where(chosen, -1 / levels, 1)[:, None]
    errors, scatter = np.abs(np.ones(len(rows)) @ terms), np.sqrt(column_squares(terms))
    if (errors > SLIGHT * scatter).any():
        return 0
    # Totals may be printed to fewer places than their rows.
    unit = 10 ** -decimal_places(rows[chosen][:MOST_ROWS]).max(axis=0) + UNITS[-1] * scatter
    if (errors > unit * np.sqrt(len(rows))).any() or (
        np.abs(~chosen @ rows) <= unit + errors
    ).all():
        return 0
    lengths = np.linalg.svdvals(terms / (unit + 2 * errors))
    return float(np.log((np.sqrt(2 * np.pi) * lengths).clip(1)).sum())
