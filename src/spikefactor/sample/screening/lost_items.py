"""Tables whose numeric columns are only leftovers: answers that stayed text, or long form."""

from collections import Counter
from itertools import combinations, islice

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.frames import MOSTLY, is_nested, texts_of
from spikefactor.sample.screening.metadata import item_span
from spikefactor.sample.table import FEWEST_ITEMS, MOST_CATEGORIES, MOST_SCREENED, Table

DATE_OR_TIME = r"\d[-/.:]\d"
# So many numeric columns are data of their own, however much text stands beside them.
MOST_LEFTOVERS = 15
# In a wider table than this, only text and ids are tried as the person and the item.
MOST_LONG_COLUMNS = 15
# A long table has a value and perhaps a response time, beside columns such as age.
MOST_MEASURES = 3
# Fewer rows than this can cross two columns by chance.
FEWEST_LONG_ROWS = 24
# A long table has a row for at least this share of the pairs of an id and an item.
FILLED_PAIRS = 0.25
# Or no pair repeats, although chance would repeat this many.
REPEATS = 6


def refuse_lost_items(frame: pd.DataFrame, table: Table, texts: list[int], n_ids: int) -> None:
    """Refuse a table that has a block of items whose answers have no order, or is mostly text.

    Much text beside the items of a scale, and a few questions of yes or no, only describe the rows.
    """
    if not texts:
        return
    n_kept = int(np.count_nonzero(table.counts)) - n_ids
    words = {str(frame.columns[j]): text for j, text in texts_of(frame, texts).items()}
    lost = [name for name, text in words.items() if text.str.contains(DATE_OR_TIME).mean() < MOSTLY]
    answers = {name: set(words[name].unique()) for name in lost}
    answers = {name: each for name, each in answers.items() if 1 < len(each) <= MOST_CATEGORIES}
    columns_with = Counter(word for each in answers.values() for word in each)
    items = [
        n for n, each in answers.items() if max(columns_with[word] for word in each) >= FEWEST_ITEMS
    ]
    n_lost = sum(1 + (len(answers[name]) > 2) for name in items)
    are_leftovers = len(item_span(table)) <= max(FEWEST_ITEMS, n_kept / 2)
    are_leftovers &= 0 < n_kept < min(len(lost), MOST_LEFTOVERS)
    if are_leftovers or n_lost > n_kept:
        seen = sorted(set().union(*(answers[name] for name in items or answers)))
        raise DataError(
            f"Much of the table is text in no known order: {list_names(items or lost)}. That "
            f"leaves {n_kept} numeric columns. List the answers from the lowest to the highest "
            "with answers=, or choose the features with columns=."
            + f" The answers are: {list_names(map(repr, seen))}."
            * bool(seen)
        )


def refuse_long_form(frame: pd.DataFrame, values: Array, labelling: list[int]) -> None:
    """Refuse a table in which two columns cross, as ids and items do, with few values to a pair.

    `labelling` holds the positions of the text and id columns.
    """
    n_rows, width = frame.shape
    if n_rows < FEWEST_LONG_ROWS or width > (MOST_SCREENED if labelling else MOST_MEASURES + 1):
        return
    head = values[:FEWEST_LONG_ROWS, : width * (width <= MOST_LONG_COLUMNS)]
    whole = np.flatnonzero((head == np.round(head)).all(axis=0)).tolist()
    keys = {
        position: pd.factorize(frame.iloc[:, position], use_na_sentinel=False)[0]
        for position in sorted({*labelling, *whole})[:MOST_LONG_COLUMNS]
        if not is_nested(frame.iloc[:, position])
    }
    for (first, rows), (second, items) in combinations(keys.items(), 2):
        sizes = rows.max() + 1, items.max() + 1
        if min(sizes) < FEWEST_ITEMS or not _cross(rows, items, {first, second} <= {*labelling}):
            continue
        others = np.delete(np.arange(width), [first, second, *labelling])
        varying = (
            j for j in others if _varies(values[:, j], rows) and _varies(values[:, j], items)
        )
        measures = list(islice(varying, MOST_MEASURES + 1))
        # Three measurements of each country in each year are a panel, and can have a factor.
        has_answers = any(len(np.unique(values[:, j])) <= MOST_CATEGORIES for j in measures)
        if 0 < len(measures) < MOST_MEASURES + has_answers and min(sizes) > 2 * len(measures):
            one, other = (first, second) if sizes[0] >= sizes[1] else (second, first)
            index, columns, value = (str(frame.columns[j]) for j in (one, other, measures[0]))
            raise DataError(
                f"The table is in long form: each row has one {index} and one {columns}. Give "
                f"each {columns} a column of its own, as pandas does with "
                f"table.pivot(index = {index!r}, columns = {columns!r}, values = {value!r}). If "
                "the rows are the observations, choose the features with columns=."
            )


def _cross(rows: np.ndarray, items: np.ndarray, are_labels: bool) -> bool:
    """Whether no pair of codes repeats where many would by chance, or labels fill a grid evenly."""
    n_rows, n_cells = len(rows), (rows.max() + 1) * (items.max() + 1)
    n_pairs = len(np.unique(rows * (items.max() + 1) + items))
    shares = [(each * (each - 1.0)).sum() / n_rows for each in map(np.bincount, (rows, items))]
    # The same items may be asked in several waves, but numbers that repeat are just values.
    is_grid = FILLED_PAIRS * n_cells <= n_rows <= n_pairs / FILLED_PAIRS
    return bool((n_pairs == n_rows and np.prod(shares) / 2 > REPEATS) or (are_labels and is_grid))


def _varies(column: Array, groups: np.ndarray) -> bool:
    """Whether a column varies within the groups, as an age does not within a person's rows."""
    return bool(pd.Series(column).groupby(groups).nunique().max() > 1)
