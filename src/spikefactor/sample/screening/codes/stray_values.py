"""Values that lie beyond an empty stretch, further or more often than a tail would put them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, Table

# Missing codes by custom, such as -1, 8, 77, 998 and -99.99. Those with decimals exceed this size.
CUSTOMARY, FRACTIONAL_CODE = re.compile(r"-1|-?(9*[89]|9+7|66|777?|888?|99+\.9+)"), 99
# These many rows show where a column may have an empty stretch, and these many are then examined.
GLANCE, MOST_COLUMNS = 150, 200
# Among fewer values than this, only a stretch of so many times their range is not empty by chance.
FEWEST_ANSWERS, VERY_FAR = 20, 5
# More different values beyond an empty stretch are a tail.
MOST_CODES = 4
# An empty stretch is at least this many of the column's usual steps.
WIDE = 1.5
# A value near the others that takes more than this share of the answers is a point of their scale.
MOST_MISSING = 0.15
# A bipolar scale has at least so many points, and this share of the answers on its negative side.
SHORTEST_BIPOLAR, RAREST_SIDE = 4, 0.1
# A column is like another if this share of its values lie within the other's range.
ALIKE = 0.25
# A tail's rate of decay is learnt from at least this many of its largest values.
TAIL_VALUES = 8
# The logarithms of the odds that convict a value, and of those that it has for being a customary
# code, or for being further from a scale than the scale is long.
CERTAIN, BY_SIGN = 10, 2
# A repeated code in a column of its own kind is so many times further out than the last steps.
STEPS = 3
# Items share a scale if they end at the same value, or within a point on a scale this short.
SHORT_SCALE = 7
# The evidence of a run of this many columns counts by half.
SHORT_RUN = 4


class Finding(NamedTuple):
    """A value that is no answer, with the columns that hold it and the evidence."""

    code: float
    columns: np.ndarray
    evidence: str
    is_certain: bool = True


def stray_values(table: Table) -> Iterator[Finding]:
    """Yield the values that stand apart from their columns by more than chance explains."""
    edges: dict[float, dict[int, float]] = defaultdict(dict)
    for column in _columns_with_holes(table):
        for code, edge in _strays_in(table.values[:, column]):
            edges[code][column] = edge
    for code, of_holders in edges.items():
        holders = np.sort(list(of_holders))
        if code < 0 and _is_on_bipolar_scale(code, table.values[:, holders]):
            continue
        if _best_odds(table, code, holders, max(of_holders.values())) > CERTAIN:
            yield Finding(code, holders, "it stands apart from the other values")


def _columns_with_holes(table: Table) -> list[int]:
    """Return the columns worth examining, at a cost that every method can bear.

    They have an empty stretch, and an end that is a whole number or as large as a code.
    """
    ends = np.array(table.extremes)
    may_be_codes = (ends == np.rint(ends)) | (np.abs(ends) > FRACTIONAL_CODE)
    columns = np.flatnonzero(may_be_codes.any(axis=0))
    rows = table.values[:: 1 + len(table.values) // GLANCE, columns]
    rows = np.sort(np.concatenate([rows, ends[:, columns]]), axis=0)
    holes = np.fmax.reduce(rows[1:] - rows[:-1])
    likely, others = [], []
    for j, hole in zip(columns[holes > 1].tolist(), holes[holes > 1].tolist(), strict=True):
        low, high = ends[:, j].tolist()
        if _is_customary(low, 0) or _is_customary(high, 0) or (low < 0 and low % 1 == 0):
            likely.append(j)
        # Any other end needs the stretch of a value two steps past a scale.
        elif hole >= (high - low) * 2 / (MOST_CATEGORIES + 1):
            others.append(j)
    return (likely + others)[:MOST_COLUMNS]


def _strays_in(values: Array) -> Iterator[tuple[float, float]]:
    """Yield the few values beyond the widest empty stretch near each end of a column.

    Each comes with the last value before that stretch, negated at the low end.
    """
    levels, counts = np.unique(values[values == values], return_counts=True)
    for sign in (1, -1) if len(levels) > 2 else ():
        rising, n = sign * levels[::sign], counts[::sign]
        steps, first = rising[1:] - rising[:-1], max(1, len(levels) - 1 - MOST_CODES)
        split = first + int(steps[first:].argmax()) + 1
        hole, usual = steps[split - 1], np.sort(steps[: split - 1])[(split - 1) // 2]
        edge, width = rising[split - 1], rising[split - 1] - rising[0]
        least = WIDE * usual if n.sum() >= FEWEST_ANSWERS else VERY_FAR * max(1, width)
        # Low codes are zero or negative, and high ones lie above values that are not negative.
        if hole <= 1 or hole < least or rising[split] < 0 or edge < 0 < sign:
            continue
        is_far = hole > max(width, MOST_CODES - 1)
        is_rare = n[split:].sum() < MOST_MISSING * n.sum()
        is_off_scale = is_rare and usual == 1 and width < MOST_CATEGORIES
        for code in (sign * rising[split:])[::-1].tolist():
            # Zero is often a real value, so it must be far as well as rare.
            is_odd = is_far and is_rare if code == 0 else is_off_scale or (is_far and code % 1 == 0)
            # What lies short of a real value is part of a tail.
            if not (is_odd or _is_customary(code, edge)):
                break
            yield code, edge


def _is_on_bipolar_scale(code: float, values: Array) -> bool:
    """Whether nearly all values have their mirror images, as on a scale from −3 to 3 without 0."""
    levels, counts = np.unique_counts(values[values == values])
    shares, is_mirrored = counts / counts.sum(), np.isin(levels, -levels)
    return bool(
        code in levels[is_mirrored]
        and np.count_nonzero(is_mirrored) >= SHORTEST_BIPOLAR
        and shares[~is_mirrored].sum() < MOST_MISSING
        and shares[is_mirrored & (levels < 0)].sum() > RAREST_SIDE
    )


def _is_customary(code: float, edge: float) -> bool:
    """Whether a code is a usual one, or a small negative number below values that are not."""
    is_small = code in range(-MOST_CATEGORIES, 0)
    return (is_small and edge <= 0) or CUSTOMARY.fullmatch(f"{code:.7g}") is not None


def _best_odds(table: Table, code: float, holders: np.ndarray, edge: float) -> float:
    """Return the log odds for a code in the run of columns that speaks most for it.

    The items of a scale stand together. So a run ends at a column that is like the holders, but
    has values far into the empty stretch. A short run between such columns may be chance.
    """
    sign, first = 1 if code > 0 else -1, max(0, holders[0] - MOST_COLUMNS // 2)
    rows = sign * table.values[:, first : first + MOST_COLUMNS]
    holds = np.isin(first + np.arange(rows.shape[1]), holders)
    counts, start = (rows == abs(code)).sum(axis=0) * holds, np.nanmin(rows[:, holds])
    rows[(rows >= abs(code)) & holds] = np.nan
    inside = ((rows >= start) & (rows <= edge)).sum(axis=0)
    is_alike = holds | (inside > ALIKE * (rows == rows).sum(axis=0))
    is_break = is_alike & ~holds & (np.fmax.reduce(rows) >= (edge + abs(code)) / 2)
    runs, odds = np.where(is_alike & ~is_break, np.cumsum(is_break), -1), []
    for run in runs == np.unique(runs[holds])[:, None]:
        trust = run.sum() / (run.sum() + SHORT_RUN * is_break.any())
        odds.append(trust * _log_odds(rows[:, run], code, counts[run]))
    return float(max(odds) - np.log1p(is_break.sum()))


def _log_odds(rows: Array, code: float, counts: np.ndarray) -> float:
    """Weigh a code, which each column holds so often, against a tail of the other values.

    A tail would put λ values in the empty stretch and μ at the code, which n cells hold. The log
    odds are λ + √n log(n/μ), since repeats come in heaps and are worth less than their number.
    """
    tops, start, n = np.fmax.reduce(rows), np.nanmin(rows), int(counts.sum())
    edge, is_customary = tops.max(), _is_customary(code, tops.max())
    hole, width = abs(code) - edge, edge - start
    is_short = width < SHORT_SCALE and start * edge >= 0
    is_scale = np.count_nonzero(tops >= edge - is_short) >= FEWEST_ITEMS
    # Without a scale, one value out is an outlier, and a small hole lies between two categories.
    last_step = np.diff(np.unique(rows[rows == rows])[-MOST_CODES:]).max(initial=0)
    is_far = hole > width or edge <= 0 or abs(code) > FRACTIONAL_CODE
    is_plain = is_customary and (is_far or (n > 1 and hole >= STEPS * last_step))
    if hole <= 1 or not (is_plain or is_scale or np.count_nonzero(counts) >= FEWEST_ITEMS):
        return 0
    in_stretch, at_code = _expected_counts(rows, abs(code))
    # A common value may be the end of a scale whose last point but one nobody chose.
    if code > 0 and hole <= 2 and n > MOST_MISSING * len(rows) * np.count_nonzero(counts):
        return in_stretch
    signs = is_customary + bool(is_scale and hole > width)
    return in_stretch + math.sqrt(n) * max(0, math.log(n / at_code)) + BY_SIGN * signs


def _expected_counts(values: Array, code: float) -> tuple[float, float]:
    """Return how many values the tail of these would put between them and a code, and at it.

    The tail is geometric, with a rate r that is only as sure as its k values make it. So the
    share of it beyond a distance d is (1 + rd/k)^−k, as in Lomax's distribution.
    """
    values = np.sort(values[values == values])
    threshold = min(values[-TAIL_VALUES:][0], values[values < values[-1]].max(initial=values[0]))
    tail = values[values >= threshold]
    # Numbers that are not whole are taken to have two decimals.
    step = 0.01 if (tail % 1).any() else 1
    rate = np.log1p(step / max(tail.mean() - threshold, step / len(tail))) / step
    distances = np.array([tail[-1] + step, code, code + step]) - threshold
    beyond = len(tail) * (1 + rate * distances / len(tail)) ** -len(tail)
    return beyond[0] - beyond[1], max(beyond[1] - beyond[2], np.finfo(float).eps ** 2)
