"""Rows that are no observations. Totals, means and the like are known by their arithmetic."""

import math
import re
import warnings
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.frames import (
    MOSTLY,
    NUMERIC_KINDS,
    is_nested,
    loose_numbers,
    text_columns,
)
from spikefactor.sample.screening.first_rows import (
    MOST_ROWS,
    UNITS,
    count_descriptions,
    decimal_places,
)
from spikefactor.sample.screening.group_means import group_means
from spikefactor.sample.screening.sorted_totals import sorted_totals
from spikefactor.sample.table import FEWEST_ROWS, Table, left_out

# Such a label is no proof, since "Average" may be a category. It lets a coarse match count.
STATISTIC = re.compile(
    r"\W*((grand |sub-?)?totals?|sums?|means?|average|avg|median|min(imum)?|max(imum)?|count|n|"
    r"s\.?d|se|st(an)?d(ard)?\.? ?(dev\w*)?|var(iance)?|\d\d%)\W*",
    re.IGNORECASE,
)
# Columns on which the rows are judged, and cells in which running sums are followed.
PROBES, CELLS = 16, 250_000
# So many columns of text may name the groups that have statistics of their own.
MOST_GROUPINGS = 3
# These many first rows show which columns hold numbers, and what their usual range is.
GLANCE = 64
# A real row's mean distance from the columns' means is between these multiples of the usual one.
CENTRAL, REMOTE = 0.15, 2
# A column of normal values seldom reaches this many times its mean distance.
OUTLYING = 5.2
# The rest may be ids, or columns that nobody summed.
SHARE_MATCHING = 2 / 3
# A block of statistics above or below a table has at most this many rows.
BLOCK = 9
# The odds against a real row's matching by chance that convict a row with no telling label.
ODDS = 1e6
# A column counts towards those odds if the match is this many times finer than its spread.
FINE = 4
# A sum of unrounded values differs from the sum of the printed ones by less than this share.
SUM_ROUNDING = 0.01
# Rounding moves a value by half a unit, and floating point by a hair more.
HALF = 0.501


def may_hold_summaries(table: Table) -> bool:
    """Whether a table of numbers is worth searching, at a cost that every method can bear.

    It is if a row at either end has a telling label, lies at the centre or far from it, or differs
    from the rest in having decimals. So it is if the columns reach much further on one side of
    their mean than on the other, or reach far and some rows add up to the rest, or if the means
    of groups stand among the rows.
    """
    if (n_rows := len(table.values)) <= FEWEST_ROWS:
        return False
    if _is_name(table.index[0]) or _is_name(table.index[-1]):
        return True
    some = np.s_[:: 1 + len(table.features) // (PROBES + 1)]
    values, (low, high) = table.values[:, some], table.extremes
    rows = np.concatenate([values[:1], values[-2:], values[1 : -2 : 1 + n_rows // GLANCE]])
    has_decimals = (rows > np.floor(rows)).any(axis=1)
    with np.errstate(all="ignore"):
        total = np.ones(n_rows) @ (np.nan_to_num(values) if table.has_missing else values)
        mean = total / table.counts[some]
        distances = np.fmax(np.abs(rows - mean), 0)
        usual = distances[3:].sum(axis=0) / len(distances[3:])
        ends = np.fmax(distances[:3] / usual, 0).sum(axis=1) / len(usual)
        reaches_far = np.abs((high + low)[some] - 2 * mean) > 2 * math.log(n_rows) * usual
        has_outliers = np.fmax(high[some] - mean, mean - low[some]) > OUTLYING * usual
    return bool(
        any(not CENTRAL < end < REMOTE for end in ends.tolist())
        or set(has_decimals[:3].tolist()) != {has_decimals[3:].any()}
        or np.count_nonzero(reaches_far) >= MOSTLY * len(usual)
        or (np.count_nonzero(has_outliers) >= MOSTLY * len(usual) and sorted_totals(values).any())
        or group_means(values).any()
    )


def rows_without_data(
    frame: pd.DataFrame, codes: Iterable[float | str], named: Collection[object] = ()
) -> tuple[np.ndarray, list[Note]]:
    """Return a mask of the rows that summarise the others or describe the columns, and notes.

    `codes` mean a missing value. A description whose label is `named` by an option is wanted.
    """
    if len(frame) <= FEWEST_ROWS:
        return np.zeros(len(frame), bool), []
    values, labels = _probes(frame), _labels(frame)
    texts = (frame.iloc[:, j] for j in text_columns(frame.iloc[:, :PROBES])[:MOST_GROUPINGS])
    groups = [pd.factorize(column)[0] for column in texts if not is_nested(column)]
    is_code = np.isin(values, [pd.to_numeric(code, errors="coerce") for code in codes])
    known = np.where(is_code, np.nan, values)
    # Empty columns give NaN, which matches nothing.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        totals = _summaries(values, labels, groups)
        # A spreadsheet adds up the missing codes too, and a statistics program does not.
        if is_code.any() and not totals.any():
            totals = _summaries(known, labels, groups)
    # A first row whose label is like the rest is one of them, so only numbers leave a doubt.
    may_refuse = labels.dtype.kind in NUMERIC_KINDS and not totals[0]
    above = count_descriptions(frame, known, labels, may_refuse=may_refuse)
    below = count_descriptions(frame[::-1], known[::-1], labels.iloc[::-1], may_refuse=False)
    described = np.zeros(len(frame), bool)
    described[:above], described[len(frame) - below :] = not totals[0], not totals[-1]
    described[described] = [str(label) not in named for label in labels[described]]
    has_text = labels.notna() & (labels.dtype.kind == "O")
    names = pd.Index(np.where(has_text, labels.astype(object), labels.index.astype(object)))
    reasons = {
        "totals or other statistics of the rows": totals,
        "descriptions of columns": described,
    }
    return totals | described, [
        left_out(f"as {reason}", names[rows], Kind.ROWS_LEFT_OUT)
        for reason, rows in reasons.items()
        if rows.any()
    ]


def _probes(frame: pd.DataFrame) -> Array:
    """Return some of the numeric columns, spread across the table."""
    part = frame.iloc[:, :: max(1, frame.shape[1] // (2 * PROBES))]
    is_number = np.isfinite(loose_numbers(part.iloc[:: 1 + len(part) // GLANCE]))
    numeric = np.flatnonzero(is_number.mean(axis=0) > MOSTLY * is_number.mean())
    return loose_numbers(part.iloc[:, numeric[:: max(1, len(numeric) // PROBES)]])


def _labels(frame: pd.DataFrame) -> pd.Series:
    """Return the index, or where that only numbers the rows, the first text or the first column."""
    index = frame.index.to_flat_index()
    if frame.shape[1] and (isinstance(index, pd.RangeIndex) or index.dtype.kind == "i"):
        column = frame.iloc[:, [*text_columns(frame.iloc[:, :PROBES]), 0][0]]
        return index.to_series() if is_nested(column) else column.set_axis(index)
    return index.to_series()


def _summaries(values: Array, labels: pd.Series, groups: list[np.ndarray]) -> np.ndarray:
    """Find the rows that summarise those above them, those below them, or all others."""
    found = _below_their_rows(values, labels)
    # Rows after the last statistics may be more statistics, or late arrivals.
    after = np.flatnonzero(found).max(initial=-1) + 1
    is_block = len(values) > 2 * BLOCK and found.any() and not found[:-BLOCK].any()
    if is_block and np.isfinite(values[after:]).any():
        raise DataError(
            f"Row {labels[found].iloc[0]} holds statistics of the rows above it, and the rows "
            f"{list_names(labels.iloc[after:])} follow it. Delete those that are no observations, "
            "or keep every row with screen=False."
        )
    upwards = np.flatnonzero(~found)[::-1]
    found[upwards] = _below_their_rows(values[upwards], labels.iloc[upwards])
    # Sorting may have moved the statistics of all rows, or of groups, among the rows.
    for codes in [np.zeros(len(values), int), *groups]:
        found[~found] = _within_groups(values[~found], codes[~found])
    marked = labels.isna() | labels.astype("str").str.contains("total|sum", case=False)
    found[~found] = sorted_totals(values[~found], marked.to_numpy()[~found])
    found[~found] = group_means(values[~found])
    return found


def _within_groups(values: Array, codes: np.ndarray) -> np.ndarray:
    """Find the rows that are half of their group's sum, or its mean, and so that of the others."""
    grouped = pd.DataFrame(values).groupby(codes)
    sums, means = (grouped.transform(name).to_numpy() for name in ("sum", "mean"))
    found = np.zeros(len(values), bool)
    is_large = np.bincount(codes + 1)[codes + 1] > FEWEST_ROWS
    is_sum, is_mean = _are_near(values, sums - values, means)
    # Where values are as small as the second place, every row is near the mean.
    misses = np.nansum(np.abs(values - means), axis=1)
    is_mean &= misses == pd.Series(misses).groupby(codes).transform("min").to_numpy()
    for row in np.flatnonzero(is_large & (is_sum | is_mean))[:MOST_ROWS]:
        others = (codes == codes[row]) & (np.arange(len(values)) != row)
        found[row] = _summarises(values[row], values[others], lenient=False)
    return found


def _are_near(values: Array, sums: Array, means: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows that are about these sums, and about these means."""
    is_sum = np.abs(values - sums) < SUM_ROUNDING * np.abs(values)
    # Among the rows, only means that are printed to two places or more can prove themselves.
    is_mean = (np.abs(values - means) < UNITS[2]) & (values > np.floor(values))
    return _mostly(is_sum, values), _mostly(is_mean, values)


def _below_their_rows(values: Array, labels: pd.Series) -> np.ndarray:
    """Find the rows that summarise a run of rows above them, or all above them."""
    found, start, end = np.zeros(len(values), bool), 0, len(values) - BLOCK
    while (row := _next_summary(values[start:], labels.iloc[start:])) is not None:
        bodies = values[start : start + row], values[: start + row][~found[: start + row]]
        found[start + row], start = True, start + row + 1
        while start < len(values) and any(
            _summarises(values[start], body, lenient=start > end or _is_name(labels.iloc[start]))
            for body in bodies
        ):
            found[start], start = True, start + 1
    return found


def _next_summary(values: Array, labels: pd.Series) -> int | None:
    """Try the last rows, and any other that is about the running sum or mean of a few columns."""
    few = values[:, : max(2, CELLS // max(1, len(values)))]
    before = np.nancumsum(few, axis=0) - few
    means = before / (np.cumsum(few == few, axis=0) - 1)
    is_sum, is_mean = _are_near(few, before, means)
    at_end = np.arange(len(few)) >= len(few) - BLOCK
    for row in np.flatnonzero(is_sum | (is_mean & (np.cumsum(is_mean) <= BLOCK)) | at_end).tolist():
        label = labels.iloc[row]
        # A label that recurs is a category.
        is_named = at_end[row] and _is_name(label) and (labels == label).sum() == 1
        if _summarises(values[row], values[:row], lenient=is_named):
            return row
    return None


def _is_name(label: object) -> bool:
    return isinstance(label, str) and STATISTIC.fullmatch(label) is not None


def _mostly(matches: np.ndarray, values: Array) -> np.ndarray:
    """Whether each row matches in most of the columns that it fills."""
    filled = np.isfinite(values).sum(axis=-1)
    return matches.sum(axis=-1) >= np.maximum(2, SHARE_MATCHING * filled)


def _summarises(row: Array, body: Array, *, lenient: bool) -> bool:
    """Whether a row is a statistic of the body, to the places that it is printed to.

    In each column a real row would match with a chance of about the tolerance over the spread, or
    over the statistic's distance from the median if that is more. A `lenient` match needs no odds.
    """
    # The copy of a row that dwarfs the others is about their sum, too.
    if len(body) < FEWEST_ROWS or (not lenient and (body == row).all(axis=1).any()):
        return False
    unit = np.maximum(10 ** -np.nanmax(decimal_places(row), initial=0), UNITS[-1] * np.abs(row))
    count, total = np.isfinite(body).sum(axis=0), np.nansum(body, axis=0)
    mean = total / count
    spread = np.sqrt(np.nansum((body - mean) ** 2, axis=0) / (count - 1))
    statistics = [total, count, mean, spread, spread * np.sqrt(1 - 1 / count), spread**2]
    # These may be off: a sum by the rounding in the body, and what was typed in by the latest rows.
    rough = [(total, np.minimum(unit * np.sqrt(count), SUM_ROUNDING * np.abs(total)))]
    if lenient:
        statistics += [spread / np.sqrt(count), *np.nanquantile(body, np.linspace(0, 1, 5), axis=0)]
        is_apart = np.fmin.reduce(np.abs(body - row)) > spread
        rough += [(total, np.abs(total) / FINE * is_apart), (mean, spread / FINE)]
    targets, slack = np.array([(each, 0 * unit) for each in statistics] + rough).swapaxes(0, 1)
    tolerance = HALF * unit + slack
    matches = np.abs(row - targets) <= tolerance
    # Quartiles, since totals that are still in the body inflate its standard deviation.
    some = np.sort(body[:: 1 + len(body) // MOST_ROWS], axis=0)
    places = np.outer([0.25, 0.5, 0.75], np.isfinite(some).sum(axis=0)).astype(int)
    low, middle, high = np.take_along_axis(some, places, axis=0)
    # Whole numbers match to any number of places, or not at all.
    is_whole = (row % 1 == 0) & ~(some % 1 > 0).any(axis=0)
    fineness = np.maximum(high - low, np.abs(row - middle)) / np.maximum(2 * tolerance, is_whole)
    # Columns that are copies of each other, even after centring, count once.
    copies = np.isclose(spread, spread[:, None], atol=0).sum(axis=1).clip(1)
    log_odds = np.log(np.where(matches & (fineness > FINE), fineness, 1)) @ (1 / copies)
    return bool((_mostly(matches, row) & (lenient | (log_odds > np.log(ODDS)))).any())
