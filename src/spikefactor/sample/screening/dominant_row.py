"""One row that carries most of the variance, and so would be a factor by itself."""

import numpy as np

from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.table import Table

# Among fewer rows, or at less than this many times the other rows' size, that happens by chance.
FEWEST_ROWS, LEAST_RATIO = 10, 25
# The bound rests on an estimate of the variances, so rows are examined somewhat below a half.
SUSPECT = 0.4
EXTREMES_NOTE = Note(
    Kind.DOMINANT_ROW,
    "The columns' most extreme values carry most of the variance, so the results rest on them. "
    "Look for a row of totals or an error, and remove it.",
)


def dominant_row(table: Table, mean: Array, variances: Array) -> int | None:
    """Return the row with over half of the variance, of the standardised or of the raw values.

    The columns' `mean` and `variances`, with their extremes, clear most tables at no cost.
    """
    n_rows, weights = len(table.values), table.case_weights
    bound = weights.max() * share_of_extremes(table.extremes, mean, variances, table.counts)
    if n_rows < FEWEST_ROWS or bound < SUSPECT:
        return None
    squares = np.nan_to_num(table.values - np.nanmean(table.values, axis=0), copy=False)
    squares *= squares
    for sizes in (squares @ (1 / (weights @ squares)), squares.sum(axis=1)):
        row = int((sizes * weights).argmax())
        has_most = sizes[row] * weights[row] > sizes @ weights / 2
        if has_most and sizes[row] > LEAST_RATIO * np.delete(sizes, row).mean():
            return row
    return None


def share_of_extremes(
    extremes: tuple[Array, Array], mean: Array, variances: Array, counts: Array | float
) -> float:
    """Return the share of the variance in each column's farthest value, which no row can exceed."""
    reach = np.maximum(extremes[1] - mean, mean - extremes[0]) ** 2 / counts
    return float(max(np.mean(reach / variances), reach.sum() / variances.sum()))


def dominant_row_note(label: object) -> Note:
    """Name the row, for the methods that keep it."""
    text = (
        f"Row {label} carries most of the variance, so the results rest on it. If it is a total or "
        "an error, remove it. Sample.prepared() leaves it out, unless keep_strays=True."
    )
    return Note(Kind.DOMINANT_ROW, text, [label])
