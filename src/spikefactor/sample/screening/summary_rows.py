"""Rows that are no observations. Totals, means and the like are known by their arithmetic."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.frames import MOSTLY, Declared, loose_numbers, text_columns
from spikefactor.sample.screening.first_rows import MOST_LINES, count_descriptions
from spikefactor.sample.table import FEWEST_ROWS, Table, left_out

# Such a label is no proof, since "Average" may be a category. It lets a coarse match count.
STATISTIC = re.compile(
    r"\W*((grand |sub-?)?totals?|sums?|means?|average|avg|median|min(imum)?|max(imum)?|count|n|"
    r"s\.?d|se|st(an)?d(ard)?\.? ?(dev\w*)?|var(iance)?|\d\d%)\W*",
    re.IGNORECASE,
)
# Columns on which the arithmetic is checked. The sums of very many rows need fewer.
PROBES, FEWEST_PROBES, VERY_MANY = 16, 4, 16_000
# These many first rows show which columns hold numbers, and what their usual range is.
GLANCE = 64
# A row may hold the means if it is within this share of the columns' ranges from them.
CENTRAL = 0.03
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
# The places to which a statistic may be printed. The last is what single precision keeps.
UNITS = 10.0 ** -np.arange(7)


def may_hold_summaries(table: Table) -> bool:
    """Whether a table of numbers is worth searching, at a cost that every method can bear.

    It is if a row at either end holds about the means or the sums, or is alone in its range or in
    its lack of decimals, or if a column's largest value is half of its sum, or a third.
    """
    if (n_rows := len(table.values)) <= FEWEST_ROWS:
        return False
    labels = (table.index[0], table.index[-1])
    if any(isinstance(label, str) and STATISTIC.fullmatch(label) for label in labels):
        return True
    (low, high), step = table.extremes, 1 + len(table.features) // (PROBES + 1)
    values, low, high = table.values[:, ::step], low[::step], high[::step]
    ends, inner = values[[0, -2, -1]], values[1 : min(GLANCE, n_rows - 2)]
    with np.errstate(all="ignore"):
        total = np.ones(n_rows) @ (np.nan_to_num(values) if table.has_gaps else values)
        shares = total / table.counts[::step], total / 2, total / 3
        differences = (ends - shares[0], ends - shares[1], [high - shares[1], high - shares[2]])
        is_near = np.abs(np.concatenate(differences)) < CENTRAL * (high - low)
    if is_near.sum(axis=1).max() >= max(2, SHARE_MATCHING * len(low)):
        return True
    if not (ends[0] > np.floor(ends[0])).any() and (inner > np.floor(inner)).any():
        return True
    is_extreme = (ends == low) | (ends == high)
    return bool(
        np.count_nonzero(is_extreme) > 2
        and (is_extreme & (inner[:, None] != ends).all(axis=0)).sum(axis=1).max() > 2
    )


def rows_without_data(
    frame: pd.DataFrame, declared: Declared, named: Collection[object] = ()
) -> tuple[np.ndarray, list[Note]]:
    """Return a mask of the rows that summarise the others or describe the columns, and notes."""
    if len(frame) <= FEWEST_ROWS:
        return np.zeros(len(frame), bool), []
    codes = [pd.to_numeric(code, errors="coerce") for code in declared]
    values = _probes(frame, PROBES if len(frame) < VERY_MANY else FEWEST_PROBES)
    labels, are_named = _labels(frame)
    found = _summaries(values, labels, are_named)
    if codes and not found.any():
        # A spreadsheet adds up the missing codes too, and a statistics program does not.
        found = _summaries(np.where(np.isin(values, codes), np.nan, values), labels, are_named)
    described = np.zeros(len(frame), bool)
    if not found[0]:
        described[: count_descriptions(frame, codes, named)] = True
    if not found[-1]:
        described[::-1][: count_descriptions(frame, codes, named, from_end=True)] = True
    reasons = {
        "totals or other statistics of the rows": found,
        "descriptions of columns": described,
    }
    return found | described, [
        left_out(f"as {reason}", labels[rows], Kind.ROWS_LEFT_OUT)
        for reason, rows in reasons.items()
        if rows.any()
    ]


def _summaries(values: Array, labels: pd.Index, named: np.ndarray) -> np.ndarray:
    # Empty columns give NaN, which matches nothing.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = _scan(values, named)
        _refuse_rows_beyond(found, values, labels)
        rest = np.flatnonzero(~found)
        # Statistics may stand above the rows, and sorting may have moved a total among them.
        largest = rest[[np.nansum(np.abs(values[rest]), axis=1).argmax()]]
        for rows in (largest, *(rest[:count] for count in range(1, MOST_LINES + 1))):
            body = values[np.setdiff1d(rest, rows, assume_unique=True)]
            found[rows] |= len(body) >= FEWEST_ROWS and all(
                _summarises(values[row], body, lenient=False) for row in rows[::-1]
            )
    return found


def _probes(frame: pd.DataFrame, count: int) -> Array:
    """Return some of the numeric columns, spread across the table."""
    part = frame.iloc[:, :: max(1, frame.shape[1] // (2 * count))]
    is_number = np.isfinite(loose_numbers(part.iloc[:: 1 + len(part) // GLANCE]))
    numeric = np.flatnonzero(is_number.mean(axis=0) > MOSTLY * is_number.mean())
    return loose_numbers(part.iloc[:, numeric[:: max(1, len(numeric) // count)]])


def _labels(frame: pd.DataFrame) -> tuple[pd.Index, np.ndarray]:
    """Return each row's index or first text, and whether that names a statistic."""
    texts = text_columns(frame.iloc[:, :PROBES])
    in_index = frame.index.dtype.kind == "O"
    if not (in_index or texts):
        return frame.index, np.zeros(len(frame), bool)
    text = pd.Index(map(str, frame.index if in_index else frame.iloc[:, texts[0]]), dtype=object)
    is_word = ~text.str.fullmatch(r"[-\d.]*|nan")
    return text.where(is_word, frame.index.to_flat_index()), text.str.fullmatch(STATISTIC)


def _scan(values: Array, named: np.ndarray) -> np.ndarray:
    """Find the rows that summarise a run of rows above them, or all the data above them."""
    found, start = np.zeros(len(values), bool), 0
    while (row := _next_summary(values, named, start)) is not None:
        run, above = values[start:row], values[:row][~found[:row]]
        found[row], start = True, row + 1
        while start < len(values) and any(
            _summarises(values[start], body, lenient=named[start] or start > len(values) - BLOCK)
            for body in (run, above)
        ):
            found[start], start = True, start + 1
    return found


def _next_summary(values: Array, named: np.ndarray, start: int) -> int | None:
    rest = values[start:]
    before = np.nancumsum(rest, axis=0) - rest
    means = before / (np.cumsum(rest == rest, axis=0) - 1)
    is_sum = _mostly(np.abs(rest - before) < SUM_ROUNDING * np.abs(rest), rest)
    # Among the rows, only means that are printed to two places or more can prove themselves.
    is_mean = _mostly((np.abs(rest - means) < UNITS[2]) & (rest % 1 > 0), rest)
    is_mean &= np.cumsum(is_mean) <= BLOCK
    at_end = np.arange(len(rest)) >= len(rest) - BLOCK
    # If the first row with a statistic's name is none, the later ones are a category.
    first_named = named[start:] & (np.cumsum(named[start:]) == 1)
    # Such a name needs no fine match near the end of a long table, or if no other row follows.
    is_last = np.logical_and.accumulate((named[start:] | np.isnan(rest).all(axis=1))[::-1])[::-1]
    is_alone = first_named & (at_end if len(rest) > 2 * BLOCK else is_last)
    for row in np.flatnonzero(is_sum | is_mean | at_end | first_named):
        if row >= FEWEST_ROWS and _summarises(rest[row], rest[:row], lenient=is_alone[row]):
            return start + int(row)
    return None


def _mostly(matches: np.ndarray, values: Array) -> np.ndarray:
    """Whether each row matches in most of the columns that it fills."""
    filled = np.isfinite(values).sum(axis=-1)
    return matches.sum(axis=-1) >= np.maximum(2, SHARE_MATCHING * filled)


def _summarises(row: Array, body: Array, *, lenient: bool) -> bool:
    """Whether a row is a statistic of the body, to the places that it is printed to.

    In each column a real row would match with a chance of about the tolerance over the spread.
    """
    in_units = row[np.isfinite(row)] / UNITS[:, None]
    is_printed_to = (np.abs(in_units - np.round(in_units)) < UNITS[-1]).all(axis=1)
    unit = np.maximum(UNITS[is_printed_to].max(initial=UNITS[-1]), UNITS[-1] * np.abs(row))
    count, total = np.isfinite(body).sum(axis=0), np.nansum(body, axis=0)
    variance = np.nansum((body - total / count) ** 2, axis=0) / (count - 1)
    mean, spread = total / count, np.sqrt(variance)
    # A sum or a count proves itself by lying apart from every value, as zeros among zeros do not.
    apart = np.fmin.reduce(np.abs(body - row))
    # Each statistic, how far rounding in the body may move it, and the spread that it stands in.
    trials = [
        (total, 0, apart),
        (total, np.minimum(unit * np.sqrt(count), SUM_ROUNDING * np.abs(total)), apart),
        (count, 0, apart),
        *((each, 0, spread) for each in (mean, spread, spread * np.sqrt(1 - 1 / count), variance)),
    ]
    if lenient:
        # A sum or a mean that was typed in may have missed the latest rows.
        trials += [(total, np.abs(total) / FINE * (apart > spread), apart)]
        trials += [(mean, spread / FINE, spread), (spread / np.sqrt(count), 0, spread)]
        trials += [(each, 0, spread) for each in np.nanquantile(body, np.linspace(0, 1, 5), 0)]
    for statistic, slack, width in trials:
        tolerance = HALF * unit + slack
        if _mostly(matches := np.abs(row - statistic) <= tolerance, row):
            fineness = (width / (2 * tolerance))[matches]
            if lenient or np.log(fineness[fineness > FINE]).sum() > np.log(ODDS):
                return True
    return False


def _refuse_rows_beyond(found: np.ndarray, values: Array, labels: pd.Index) -> None:
    """Refuse a few rows after the statistics, which may be more statistics or late arrivals."""
    if not found.any() or found[:-BLOCK].any() or len(found) <= 2 * BLOCK:
        return
    beyond = ~found & (np.cumsum(found) > 0) & np.isfinite(values).any(axis=1)
    if beyond.any():
        raise DataError(
            f"Row {labels[found][0]} holds statistics of the rows above it, and the rows "
            f"{list_names(labels[beyond])} follow it. Delete those that are no observations, or "
            "keep every row with screen=False."
        )
