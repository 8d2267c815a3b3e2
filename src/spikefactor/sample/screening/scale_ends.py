"""A missing code right beside a scale, as 0 is beside 1 to 4, which would pass for its end."""

from collections.abc import Iterator

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.sample.screening.stray_values import FEWEST_ANSWERS, Finding
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, MOST_SCREENED, Table

# A scale's ends are judged on about this many of its cells, and on at least this many rows.
CELLS, FEWEST_ROWS = 12_000, 200
# A value this many times rarer than its neighbour is rare.
RARE = 8
# The other answers predict a real extreme answer at least this well, relative to a linear model.
LEAST_SLOPE = 1 / 3
# The scores that convict an end and that cast doubt on it. benchmarks/screening.py measures them.
CERTAIN, DOUBTFUL = 7, 5.5


def false_ends(table: Table) -> Iterator[Finding]:
    """Yield the ends of shared scales that do not behave as answers do."""
    low, high = table.extremes
    if len(low) > MOST_SCREENED or len(table.values) < FEWEST_ANSWERS:
        return
    ranges = set(zip(low.tolist(), high.tolist(), strict=True))
    scales = [(a, b) for a, b in ranges if a % 1 == b % 1 == 0 and 2 <= b - a <= MOST_CATEGORIES]
    is_free = np.ones(len(low), bool)
    for first, last in sorted(scales, key=lambda scale: (scale[0] - scale[1], scale)):
        # Items that lack one of the ends share the scale too.
        is_item = is_free & (low >= first) & (high <= last) & (high - low >= last - first - 1)
        if len(items := np.flatnonzero(is_item)) >= FEWEST_ITEMS:
            is_free &= ~is_item
            yield from _false_ends(table, items, int(first), int(last))


def _false_ends(table: Table, items: np.ndarray, first: int, last: int) -> Iterator[Finding]:
    """Score each end by how little the rows that hold it are extreme, and by how rare it is.

    On a real scale the counts fall smoothly, so that n₀ is about n₁²/n₂ if the end and the next
    two values have n₀, n₁ and n₂ cells. The score adds twice the logarithm of the shortfall.
    """
    cells = table.values[:: 1 + len(table.values) // max(FEWEST_ROWS, CELLS // len(items)), items]
    if (np.abs(cells - np.rint(cells)) > 0).any():
        return
    predictions = None
    for end, inwards in ((first, 1), (last, -1)):
        holders = items[table.extremes[inwards < 0][items] == end]
        on_scale = f"the scale from {first + (end == first)} to {last - (end == last)}"
        is_blank = end == first <= 0
        if is_blank and _fills_rows(table.values[:, items], end):
            yield Finding(end, holders, f"it fills whole rows and is otherwise rare on {on_scale}")
            continue
        n_0, n_1, n_2 = (np.count_nonzero(cells == end + k * inwards) for k in range(3))
        if n_0 >= n_1 * (RARE if is_blank else 1) or (last - first < 3 and not is_blank):
            continue
        predictions = predictions or _predictions(cells)
        unrelated = _unrelatedness(cells == end, *predictions)
        score = unrelated + 2 * np.log(max(1, n_1**2 / max(n_1, n_2) / max(1, n_0)))
        if score > DOUBTFUL:
            # A column or two may have a longer scale than the rest.
            is_certain = (score if len(holders) >= FEWEST_ITEMS else unrelated) > CERTAIN
            is_unrelated = 2 * unrelated > score
            sign = "tells nothing of a row's other answers on" if is_unrelated else "is rare beside"
            yield Finding(end, holders, f"it {sign} {on_scale}", bool(is_certain))


def _fills_rows(cells: Array, end: int) -> bool:
    """Whether people who skipped most of a form left this value, and few others did."""
    at, beside = cells == end, cells == end + 1
    filled = (at.sum(axis=1) >= max(FEWEST_ITEMS, at.shape[1] / 2)) & ~beside.any(axis=1)
    elsewhere = np.count_nonzero(at[~filled])
    return bool(filled.sum() > bool(elsewhere) and RARE * elsewhere < np.count_nonzero(beside))


def _predictions(cells: Array) -> tuple[Array, Array, Array]:
    """Predict each cell by the others of its row, weighted by their correlations in other rows.

    Return the standardised predictions y, what a linear model expects of them given the cells'
    standardised values z, which is rz, and the variance 1 − r² that it leaves in each column.
    """
    seen, tiny = cells == cells, np.finfo(float).tiny
    z = np.where(seen, cells, 0)
    z = (z - z.sum(axis=0) / seen.sum(axis=0).clip(1)) * seen
    z /= np.sqrt(np.vecdot(z, z, axis=0) / len(z) + tiny)
    y = z @ (z.T @ z) - z * (len(z) + np.vecdot(z, z)[:, None] - z * z)
    y /= np.sqrt(np.vecdot(y, y, axis=0) / len(z) + tiny)
    r = (np.vecdot(y, z, axis=0) / len(z)).clip(0, 0.95)
    return y, r * z, 1 - r * r


def _unrelatedness(at: np.ndarray, predicted: Array, expected: Array, variances: Array) -> float:
    """Return the log odds that the predictions at these cells have the slope 0 and not 2/3.

    The cells of one row are not independent, so m of them count as √m.
    """
    rows, columns = np.nonzero(at)
    weights = expected[at] / variances[columns] / np.sqrt(np.bincount(rows)[rows])
    return float(weights @ (LEAST_SLOPE * expected[at] - predicted[at]))
