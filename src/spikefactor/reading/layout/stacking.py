"""Where another table starts below the first, though no header says so."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pandas as pd

from spikefactor.reading.layout.numerals import is_number
from spikefactor.sample.columns.frames import MOSTLY, loose_numbers
from spikefactor.sample.screening.first_rows import (
    CROWDED,
    DATE,
    FEWEST_BELOW,
    MOST_COLUMNS,
    NEARLY_ALL,
)
from spikefactor.sample.screening.identifiers import CORRELATED, DISTINCT
from spikefactor.sample.screening.square_matrix import is_square_matrix
from spikefactor.sample.table import FEWEST_ROWS

# Two parts of a table seldom differ so many times in size in most columns, or half that in all.
UNLIKE = 4
# A column and its standardised copy correlate this much, even if that was rounded.
COPIED = 0.99
# The rows that are set off are compared with at least this many above them.
MOST_COMPARED = 500
FRACTION = re.compile(r"[-+]?\d*[.,]\d+(?i:e[-+]?\d+)?")


def table_starts(
    frame: pd.DataFrame, labels: Sequence[str], titles: Mapping[int, str]
) -> list[int]:
    """Return the first row of each table. The rows in `titles` are set off, perhaps by no words.

    A column that changes with the parts, as the firm's name does in a panel, makes them one table.
    So does one that runs on in order through them, as an id or a sorted total does.
    """
    frame = frame.iloc[:, :MOST_COLUMNS]
    are_labels = not any(map(FRACTION.fullmatch, labels[:FEWEST_BELOW]))
    is_dated = are_labels and all(re.match(DATE, label) for label in labels[:FEWEST_BELOW])
    starts = _where_dates_restart(labels, titles) if is_dated else [0]
    for cut, stop in pairwise([*sorted({*titles, *starts})[1:], len(frame)]):
        start = max(each for each in starts if each <= cut)
        if cut - start < FEWEST_BELOW or stop - cut < FEWEST_ROWS:
            continue
        before, after = set(labels[start:cut]), set(labels[cut:stop])
        # Rows without labels of their own cannot show that a title only heads a group of them.
        if are_labels and len(before) + len(after) > DISTINCT * (stop - start):
            is_new = len(before & after) > MOSTLY * len(after)
        else:
            is_new = titles[cut][:1] not in ("", "#") and is_number(labels[cut])
        above = frame[max(start, cut - max(stop - cut, MOST_COMPARED)) : cut]
        one, other = (pd.DataFrame(loose_numbers(part)) for part in (above, frame[cut:stop]))
        if is_new or _is_derived(one, other) or _are_unlike(one, other, is_dated=is_dated):
            starts.append(cut)
    starts.sort()
    return [0] if len(starts) > 1 and _are_joined(frame, starts, is_dated=is_dated) else starts


def _are_joined(frame: pd.DataFrame, starts: list[int], *, is_dated: bool) -> bool:
    numbers, firsts = loose_numbers(frame), frame.iloc[starts]
    is_steady = (frame.eq(frame.shift()).mean() > NEARLY_ALL) & ~(numbers % 1 > 0).any(axis=0)
    steps = np.diff(np.column_stack([numbers, np.nansum(numbers, axis=1)]), axis=0)
    is_sorted = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    runs_on = not is_dated and (is_sorted & (np.count_nonzero(steps, axis=0) > FEWEST_BELOW)).any()
    return bool(runs_on or (is_steady & (firsts.ne(firsts.shift())[1:].mean() > MOSTLY)).any())


def _where_dates_restart(labels: Sequence[str], breaks: Collection[int]) -> list[int]:
    """Return the rows at which a series begins, goes over its dates again, or has another unit."""
    starts, seen, turns = [0], dict[str, int](), list[int]()
    for row, label in enumerate(labels):
        last, start = labels[row - 1], starts[-1]
        turns += [row] * (row > start and label < last)
        is_odd = label in seen or label < last or len(label) != len(last)
        if is_odd and len(seen) >= max(FEWEST_BELOW, NEARLY_ALL * (row - start)):
            after = labels[row : row + FEWEST_BELOW]
            # Dates of birth repeat too, but only those of a series do so in their first order.
            places = [seen[each] for each in after if each in seen] if label in seen else []
            comes_again = len(places) >= NEARLY_ALL * len(after) and places == sorted(places)
            units = [set(map(_unit, each)) for each in (labels[row - FEWEST_ROWS : row], after)]
            has_new_unit = units[0].isdisjoint(units[1]) and re.match(DATE, label)
            if len(set(after)) == len(after) >= FEWEST_ROWS and (comes_again or has_new_unit):
                # The second table may have begun at an earlier date than the first.
                earlier = turns if len(turns) == 1 else [n for n in breaks if start < n <= row]
                starts.append(max(earlier, default=row) if label == labels[start] else row)
                seen, turns = {labels[at]: at for at in range(starts[-1], row)}, []
        seen.setdefault(label, row)
    return starts


@lru_cache(maxsize=2 * FEWEST_BELOW)
def _unit(date: str) -> int | str:
    """Return 1 for a year, 2 for a month, 3 for a day or a time, and Q for a quarter."""
    fields = len(date) // 2 - 1 if date.isdigit() else len(re.findall(r"\d+|[A-Za-z]{3}", date))
    return "Q" if "Q" in date.upper() else min(fields, 3)


def _is_derived(above: pd.DataFrame, below: pd.DataFrame) -> bool:
    """Whether rows are a matrix of correlations, or are about the same cases as those above.

    Then their steps from row to row correlate, which two stretches of a series do not.
    """
    numbers = below.dropna(axis=1, how="all").to_numpy()
    if len(below) != len(above):
        return is_square_matrix(numbers) and bool((numbers % 1 > 0).any())
    with np.errstate(all="ignore"):
        correlations = below.diff().corrwith(above.diff()).dropna()
    return bool((correlations > min(COPIED, CORRELATED / np.sqrt(len(below)))).mean() > MOSTLY)


def _are_unlike(above: pd.DataFrame, below: pd.DataFrame, *, is_dated: bool) -> bool:
    """Whether the rows have another length, or most columns another size, level or scale.

    A series wanders, so its changes count.
    """
    if len(below) < FEWEST_BELOW:
        return False
    if {part.iloc[:, -1].notna().mean() for part in (above, below)} == {0, 1}:
        return True
    one, other = (part.diff() if is_dated else part for part in (above, below))
    sizes = (one.abs().mean() / other.abs().mean()).replace([0, np.inf], np.nan)
    is_shifted = (one.mean() - other.mean()).abs() > one.std() + other.std()
    differs = is_shifted | ~sizes.between(1 / UNLIKE, UNLIKE)
    # Weaker signs count if nearly every column has them, but a series' volatility changes so.
    hints = differs | ~sizes.between(2 / UNLIKE, UNLIKE / 2)
    for closed, beyond in ((one, other), (other, one), (-one, -other), (-other, -one)):
        n_beyond, at_end = (beyond > closed.max()).sum(), (closed == closed.max()).sum()
        hints |= (at_end >= CROWDED) & (n_beyond * min(1, len(closed) / len(beyond)) >= CROWDED)
    is_judged = sizes.notna()
    has_hints = not is_dated and hints[is_judged].mean() > NEARLY_ALL
    return bool(has_hints or differs[is_judged].mean() > MOSTLY)
