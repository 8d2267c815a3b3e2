"""Where another table starts below the first, though no header says so."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from spikefactor.sample.columns.frames import MOSTLY, loose_numbers
from spikefactor.sample.screening.first_rows import DATE, FEWEST_BELOW, MOST_COLUMNS, NEARLY_ALL
from spikefactor.sample.screening.square_matrix import is_square_matrix
from spikefactor.sample.table import FEWEST_ROWS

# Shorter labels, such as 1, 2 and 3, may number the rows of each group of one table.
SHORTEST_LABEL = 4
# Two parts of one column seldom differ so many times in size.
UNLIKE = 4
# A column and its standardised copy correlate this much, even if that was rounded.
COPIED = 0.99


def table_starts(frame: pd.DataFrame, labels: Sequence[str], breaks: Collection[int]) -> list[int]:
    """Return the first row of each table. A title or an empty line is above each of the `breaks`.

    A column that changes with the parts, as the firm's name does in a panel, makes them one table.
    """
    frame = frame.iloc[:, :MOST_COLUMNS]
    is_dated = all(re.match(DATE, label) for label in labels[:FEWEST_BELOW])
    is_dated &= not any(re.fullmatch(r"\d+\.\d+", label) for label in labels[:FEWEST_BELOW])
    starts = _where_labels_restart(labels, range(len(labels)) if is_dated else breaks)
    runs = [frame[start:stop] for start, stop in pairwise([*breaks, len(frame)])]
    for above, below in pairwise(run for run in runs if len(run) >= FEWEST_BELOW):
        is_filled = {part.iloc[:, -1].notna().mean() for part in (above, below)}
        if is_filled == {0, 1} or _are_unlike(above, below, is_dated=is_dated):
            starts.append(below.index[0])
    starts += [run.index[0] for run in runs[1:] if _is_derived(runs[0], run)]
    starts = sorted({0, *starts})
    if len(starts) > 1:
        is_steady = frame.eq(frame.shift()).mean() > NEARLY_ALL
        is_steady &= ~(loose_numbers(frame) % 1 > 0).any(axis=0)
        firsts = frame.iloc[starts]
        if (is_steady & (firsts.ne(firsts.shift())[1:].mean() > MOSTLY)).any():
            return [0]
    return starts


def _where_labels_restart(labels: Sequence[str], rows: Collection[int]) -> list[int]:
    """Return those of the rows at which a run of labels comes again, or years follow months."""
    starts, seen = [0], dict[str, int]()
    for row, label in enumerate(labels if len(rows) > 1 else ()):
        is_new = label in seen or len(label) != len(labels[row - 1])
        if is_new and row in rows and len(seen) >= max(FEWEST_BELOW, MOSTLY * (row - starts[-1])):
            before, after = labels[row - FEWEST_BELOW : row], labels[row : row + FEWEST_ROWS]
            comes_again = label in seen and after == labels[seen[label] : seen[label] + FEWEST_ROWS]
            is_respelt = set(map(len, before)).isdisjoint(map(len, after)) and all(
                re.match(DATE, each) for each in (before[0], label)
            )
            is_respelt &= label.isdigit() or before[0].isdigit()
            is_run = len(set(after)) == FEWEST_ROWS and len(label) >= SHORTEST_LABEL
            if is_run and (comes_again or is_respelt):
                starts, seen = [*starts, row], {}
        seen.setdefault(label, row)
    return starts[1:]


def _is_derived(first: pd.DataFrame, later: pd.DataFrame) -> bool:
    """Whether rows are a matrix of the first ones' correlations, or those rows in other units."""
    if len(later) < FEWEST_ROWS or (len(later) != len(first) and len(later) > later.shape[1]):
        return False
    numbers = pd.DataFrame(loose_numbers(later)).dropna(axis=1, how="all")
    if len(later) == len(first) >= FEWEST_BELOW:
        with np.errstate(all="ignore"):
            correlations = numbers.corrwith(pd.DataFrame(loose_numbers(first))).dropna()
        return bool((correlations > COPIED).mean() > MOSTLY)
    return is_square_matrix(numbers.to_numpy()) and bool((numbers % 1 > 0).any(axis=None))


def _are_unlike(above: pd.DataFrame, below: pd.DataFrame, *, is_dated: bool) -> bool:
    """Whether most columns differ in size or level. A series wanders, so its changes count."""
    parts = (pd.DataFrame(loose_numbers(part)) for part in (above, below))
    one, other = (part.diff() if is_dated else part for part in parts)
    sizes = (one.abs().mean() / other.abs().mean()).replace([0, np.inf], np.nan)
    is_shifted = (one.mean() - other.mean()).abs() > one.std() + other.std()
    return bool((is_shifted | ~sizes.between(1 / UNLIKE, UNLIKE))[sizes.notna()].mean() > MOSTLY)
