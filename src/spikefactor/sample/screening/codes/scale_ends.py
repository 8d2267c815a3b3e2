"""A missing code right beside a scale, as 0 is beside 1 to 4, which would pass for its end."""

import math
from collections.abc import Iterator

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.sample.screening.codes.stray_values import FEWEST_ANSWERS, MOST_MISSING, Finding
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, MOST_SCREENED, Table

# A scale's ends are judged on about this many of its cells, and on at least this many rows.
CELLS, FEWEST_ROWS = 8000, 200
# Fewer cells say too little of their rows to be worth the work.
FEWEST_CELLS = 3
# A value this many times rarer than its neighbour is rare.
RARE = 8
# The rows that hold a real end are at least this share as extreme as a linear model expects.
LEAST_SLOPE = 1 / 3
# Items that are nearly copies are no surer evidence than those that correlate this much.
LARGEST_CORRELATION = 0.95
# An effect that is learnt from few cells is shrunk, as if this many more had shown none.
PRIOR_CELLS = 10
# The scores that convict an end and that cast doubt on it. benchmarks/screening.py measures them.
CERTAIN, DOUBTFUL = 7, 5.5
# Log odds this large for a value's being alike in all items overrule what its rows say.
DECISIVE = 40
# A scale that starts at -1 ends at 1. Below any longer one, -1 has these log odds of being a code.
UNUSUAL_START = 5
# These scales are so much more common than one with a further point, in log odds.
USUAL_SCALES, UNUSUAL_LENGTH = {(1, 5), (1, 7)}, 2
# The only long scale that is judged: a slider from 0 to 100, with -1 where nobody moved it.
CODED_SLIDER = (-1, 100)


def false_ends(table: Table) -> Iterator[Finding]:
    """Yield the ends of shared scales that do not behave as answers do."""
    low, high = (each[:MOST_SCREENED] for each in table.extremes)
    if len(table.values) < FEWEST_ANSWERS:
        return
    ranges = dict(enumerate(zip(low.tolist(), high.tolist(), strict=True)))
    scales = {(a, b) for a, b in ranges.values() if a % 1 == b % 1 == 0}
    for first, last in sorted(scales, key=lambda scale: (scale[0] - scale[1], scale)):
        # Items that lack one of the ends share the scale too.
        forms = (first, last), (first + 1, last), (first, last - 1)
        is_scale = 2 <= last - first <= MOST_CATEGORIES or (first, last) == CODED_SLIDER
        if is_scale and (first, last) in ranges.values():
            items = [j for j, own in ranges.items() if own in forms]
            if len(items) >= FEWEST_ITEMS:
                ranges = {j: own for j, own in ranges.items() if own not in forms}
                yield from _false_ends(table, np.array(items), int(first), int(last))


def _false_ends(table: Table, items: np.ndarray, first: int, last: int) -> Iterator[Finding]:
    """Score each end by how little it has to do with its rows and items, and by how rare it is.

    On a real scale the counts fall smoothly, so that n₀ is about n₁²/n₂ if the end and the next
    two values have n₀, n₁ and n₂ cells. The score adds twice the logarithm of the shortfall.
    """
    step = max(1, len(table.values) // max(FEWEST_ROWS, CELLS // len(items)))
    cells = table.values[::step, items]
    # A low code is zero or negative.
    for end, inwards in [(first, 1), (last, -1)] if first <= 0 else [(last, -1)]:
        holders = items[table.extremes[end == last][items] == end]
        rest = first + (end == first), last - (end == last)
        scale = f"the scale from {rest[0]} to {rest[1]}"
        is_shared = len(holders) >= FEWEST_ITEMS
        if end == first and is_shared and _fills_rows(table.values[:, holders], end):
            yield Finding(end, holders, f"it fills whole rows and is otherwise rare on {scale}")
            continue
        n_0, n_1, n_2 = (int(np.count_nonzero(cells == end + k * inwards)) for k in range(3))
        if n_0 >= (RARE * n_1 if end == first else MOST_MISSING * cells.size):
            continue
        # Fractions are no answers, though a few may be means in the place of missing ones.
        if RARE * np.count_nonzero(cells > np.floor(cells)) > cells.size:
            return
        unrelated = _unrelatedness(cells, end) if n_0 >= FEWEST_CELLS else 0.0
        # Failed calls gather in some rows, as extreme answers do. Many columns tell them apart.
        if unrelated < 0 and len(items) > DECISIVE and _evenness(cells, end, inwards) > DECISIVE:
            unrelated = 0.0
        if unrelated < -2 * CERTAIN:
            continue
        # Counts that reach the same height by chance have few values there, and are no items.
        other_end = first + last - end
        is_closed = np.count_nonzero(cells == other_end) >= FEWEST_CELLS * len(items)
        is_few = is_closed and n_0 < MOST_MISSING * cells.size
        if is_few and n_0 >= FEWEST_CELLS:
            unrelated += _evenness(cells, end, inwards) / 2
            unrelated += _moderation(cells, end, end + inwards, other_end)
        score = unrelated + 2 * math.log(max(1, n_1**2 / max(1, n_1, n_2) / max(1, n_0)))
        score += UNUSUAL_START * (end == -1 and last > 1) + UNUSUAL_LENGTH * (
            is_few and rest in USUAL_SCALES
        )
        if score > DOUBTFUL:
            # A column or two may have a longer scale than the rest.
            is_certain = (score if is_shared else unrelated) > CERTAIN
            is_unrelated = 2 * unrelated > score
            sign = "tells nothing of a row's other answers on" if is_unrelated else "is rare beside"
            yield Finding(end, holders, f"it {sign} {scale}", is_certain)


def _fills_rows(cells: Array, end: int) -> bool:
    """Whether people who skipped most of a form left this value, and few others did."""
    at, beside = cells == end, cells == end + 1
    filled = (at.sum(axis=1) >= max(FEWEST_ITEMS, at.shape[1] / 2)) & ~beside.any(axis=1)
    elsewhere = np.count_nonzero(at[~filled])
    return bool(filled.sum() > bool(elsewhere) and RARE * elsewhere < np.count_nonzero(beside))


def _unrelatedness(cells: Array, end: int) -> float:
    """Return the log odds that the rows which hold a value are no more extreme than any other.

    Each standardised answer z is predicted by the others of its row, weighted by their correlations
    with its item in the other rows. That prediction y, standardised, has the mean rz and the
    variance 1 − r², but under a code the mean zero. The m cells of one row count as √m.
    """
    is_missing = np.isnan(cells)
    if is_missing.any():
        means = np.nansum(cells, axis=0) / (~is_missing).sum(axis=0).clip(1)
        cells = np.where(is_missing, means, cells)
    z = unit_columns(cells - np.ones(len(cells)) @ cells / len(cells))
    y = unit_columns(z @ (z.T @ z) - z * (1 + np.vecdot(z, z)[:, None] - z * z))
    r = np.minimum(np.vecdot(y.T, z.T), LARGEST_CORRELATION)
    holds = (cells == end) & ~is_missing
    expected = holds * z * r
    of_rows = (expected * (LEAST_SLOPE * expected - y)) @ (len(z) / (1 - r * r))
    return float(of_rows @ (1 / np.sqrt(holds.sum(axis=1).clip(1))))


def _moderation(cells: Array, end: int, beside: int, other_end: int) -> float:
    """Return the log odds that the rows which hold a value give no more extreme answers than any.

    Some people like both ends of a scale, even on unrelated items. If a row's standardised distance
    from the middle, y, has the mean μ where the other end is chosen, each cell adds μ²/2 − μy.
    """
    holds, at_other_end = cells == end, cells == other_end
    is_answer = (cells == cells) & ~holds
    distances = np.where(is_answer, np.abs(cells - (beside + other_end) / 2), 0)
    distances -= is_answer * (distances.sum(axis=0) / is_answer.sum(axis=0).clip(1))
    y = unit_columns(distances.sum(axis=1, keepdims=True) - distances) * math.sqrt(len(cells))
    mean = max(0, np.vdot(y, at_other_end) / (np.count_nonzero(at_other_end) + PRIOR_CELLS))
    of_rows = np.vecdot(holds, mean * (mean / 2 - y))
    return float(of_rows @ (1 / np.sqrt(holds.sum(axis=1).clip(1))))


def _evenness(cells: Array, end: int, inwards: int) -> float:
    """Return the log odds that all items hold a value alike, and not as they hold its neighbour.

    The neighbour's counts have a sampling error, and fall where the value's rise. The bias of both
    is taken off. The odds are limited by how well equal counts fit, since the items may follow
    neither rule.
    """
    counts, beside = (cells == end).sum(axis=0), (cells == end + inwards).sum(axis=0) + 1
    bias = counts.sum() * (1 / (2 * beside.mean()) + 1 / len(cells))
    odds = counts @ np.log(beside.mean() / beside) - bias
    misfit = counts @ np.log(counts.clip(1) / counts.mean())
    return float(min(odds, max(0, len(counts) - misfit)))
