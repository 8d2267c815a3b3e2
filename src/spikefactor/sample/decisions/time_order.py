"""Evidence that the rows are a time series: random walks, and noise that persists."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import fitted
from spikefactor.sample.decisions.outlying_rows import EVIDENT
from spikefactor.sample.table import Table
from spikefactor.sample.transforms import SMOOTH, Transform, autocorrelations

# An autocorrelation below this adds under 2% to the variance of a correlation.
NEGLIGIBLE = 0.1
# Factors of the rough fit take up part of any persistence, so it is found by steps.
PERSISTENCE_STEPS = 4
# The filter divides by √(1 − φ²), so φ stays away from ±1.
MOST_PERSISTENCE = 0.99
# A random walk's N(1 − r) is below this 999 times in 1,000 (the Dickey-Fuller coefficient test).
# In a short series that says little, so r must also reach the second number.
UNIT_ROOT, LEAST_WALK = 30.0, 0.8
# Among many persistent series, some pass that test by chance. So a minority of walks must have a
# 1 − r this many times below the median column's.
APART = 4.0
# A series that only jumps between groups of rows has steps that correlate by -1/2.
LEAST_STEP_CORRELATION = -0.25
# Or its largest steps, this share of all, carry more than this share of their squares. In Gaussian
# steps they carry 0.28, and in daily returns about a half.
JUMPS, MOST_IN_JUMPS = 0.05, 0.75
# Each of g sorted groups but the last is undone by a jump: 1 − 1/g of the drift, less noise.
UNDONE = 1 / 3
# A column that was sorted within groups steps back in less than this share of its steps. Its
# neighbouring steps have a mean |a − b|/(a + b) of a half, and a steady drift's is below this.
MOST_RESTARTS, UNEVEN = 0.1, 0.42
# Repeats of the row before, below this share of the rows, explain no persistence that matters.
FEWEST_REPEATS = 0.02


class Persistence(NamedTuple):
    """The correlations r₁ and r₂ of each row's noise with the next row's and the next but one's.

    If the rows look sorted by a measurement, that may be the only cause of them.
    """

    first: float = 0.0
    second: float = 0.0
    looks_sorted: bool = False

    @property
    def fades(self) -> bool:
        """Whether φ = (r₁ − r₂)/(1 − r₁) matters. In rows that are listed by class, r₂ is r₁."""
        least = min(abs(self.first) / 2, NEGLIGIBLE) * (1 - self.first)
        fall = math.copysign(1, self.first) * (self.first - self.second)
        return fall > least and not self.looks_sorted


def noise_autocorrelation(table: Table, *, is_filtered: bool = False) -> Persistence:
    """Return the autocorrelations of a rough fit's residuals, or zeros if they are no matter.

    Rows that were sorted by some score have a mean that follows the score's quantiles. That trend
    is no persistence, so it is taken out. Of a table that `is_filtered`, any remainder matters.
    """
    n_rows, table = len(table.values), table.probe
    structure, factors = table.rough_fit
    residuals = table.standardised()
    residuals -= fitted(structure, factors)
    if table.has_missing:
        np.nan_to_num(residuals, copy=False)
    residuals *= np.sqrt(table.case_weights * factors.row_weights)[:, None]
    residuals /= np.sqrt(structure.noise)
    removed = np.column_stack([np.ones(n_rows), factors.scores])
    least = 0 if is_filtered else NEGLIGIBLE
    first, error = _lag_correlation(residuals, np.linalg.qr(removed).Q, 1)
    if abs(first) <= max(least, EVIDENT * error):
        return Persistence()
    from scipy.special import ndtri

    quantiles = ndtri((np.arange(n_rows) + 0.5) / n_rows)
    basis = np.linalg.qr(np.column_stack([removed, quantiles])).Q
    residuals -= np.outer(basis[:, -1], basis[:, -1] @ residuals)
    (first, error), (second, _) = (_lag_correlation(residuals, basis, lag) for lag in (1, 2))
    matters = abs(first) > max(least, EVIDENT * error) and (is_filtered or _may_be_series(table))
    return (
        Persistence(first, second, _is_sorted_by_measurement(table)) if matters else Persistence()
    )


def _lag_correlation(residuals: Array, basis: Array, lag: int) -> tuple[float, float]:
    """Return the residuals' pooled autocorrelation, and its standard error if there is none."""
    lagged = np.einsum("ij,ij->i", residuals[lag:], residuals[:-lag])
    total = np.einsum("ij,ij->", residuals, residuals).clip(np.finfo(float).tiny)
    # Removing the basis makes neighbours correlate, whatever the noise does.
    free = max(len(basis) - basis.shape[1], 1)
    excess = lagged.sum() / total + np.vdot(basis[lag:], basis[:-lag]) / free
    return float(excess), float(np.linalg.norm(lagged) / total)


def _may_be_series(table: Table) -> bool:
    """Whether most values follow another, in rows that were not sorted by their answers.

    Sorting by a column or by the total leaves it in order, and sorting further within its ties
    makes neighbours alike in the other columns too. So does listing equal answers together.
    """
    values, steps = table.values, _steps_with_total(table)
    in_order = ~((steps > 0).any(axis=0) & (steps < 0).any(axis=0))
    is_sorted = (in_order & ((steps == 0).mean(axis=0) > 0.5)).any()
    repeats = np.count_nonzero((steps == 0).all(axis=1))
    is_listed = repeats > FEWEST_REPEATS * len(steps) and table.few_valued.all()
    is_listed = is_listed and 2 * repeats > len(values) - len(np.unique(values, axis=0))
    followers = np.isfinite(steps[:, :-1]).sum(axis=0)
    return not (is_sorted or is_listed) and (2 * followers > np.isfinite(values).sum(axis=0)).all()


def _is_sorted_by_measurement(table: Table) -> bool:
    """Whether a column with few ties, or the total, was sorted as a whole or within groups.

    Its steps go one way but for a few large restarts, as a date's or a price index's may. But the
    gaps between sorted values are uneven: of two neighbours a and b, a/(a + b) is uniform.
    """
    steps = _steps_with_total(table)
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    is_one_way = np.minimum(rises, falls) < MOST_RESTARTS * (rises + falls)
    is_one_way &= 2 * (rises + falls) > len(steps)
    for column in steps.T[is_one_way] * np.sign(rises - falls)[is_one_way, None]:
        gaps, restarts = column[column >= 0], -column[column < 0]
        sums = gaps[1:] + gaps[:-1]
        is_uneven = np.mean(np.abs(np.diff(gaps))[sums > 0] / sums[sums > 0]) > UNEVEN
        if is_uneven and 2 * np.count_nonzero(restarts > gaps.mean()) >= len(restarts):
            return True
    return False


def _steps_with_total(table: Table) -> Array:
    return np.diff(np.column_stack([table.values, np.nansum(table.values, axis=1)]), axis=0)


def random_walks(table: Table, noise: Persistence) -> Transform | None:
    """Return the transform that turns the table's random walks into their steps, if it has any.

    The steps are returns if the walks are positive and their logarithms' steps are likelier.
    """
    correlations = autocorrelations(table.values)
    walks = (correlations > LEAST_WALK) & (len(table.values) * (1 - correlations) < UNIT_ROOT)
    if walks.mean() >= 0.5:
        levels = table.values[:, walks]
        is_series = (_wander(levels) | (noise.fades & ~_start_over(levels))).mean() > 0.5
        walks = (correlations > SMOOTH) & is_series
    elif (walks := walks & (APART * (1 - correlations) < np.median(1 - correlations))).any():
        walks[walks] = _wander(table.values[:, walks]) & (not (table.is_wide or noise.looks_sorted))
    if not walks.any():
        return None
    levels, name = table.values[:, walks], "differences"
    if not (levels <= 0).any() and table.pivots.keys().isdisjoint(table.names(walks)):
        logs = np.log(levels)
        plain, relative = (np.nanstd(np.diff(each, axis=0), axis=0) for each in (levels, logs))
        moves = (plain > 0) & (relative > 0)
        gains = np.log(plain[moves] / relative[moves]) - np.nanmean(logs[1:, moves], axis=0)
        name = "returns" if gains.sum() > 0 else name
    return Transform.learn(name, table, table.names(walks))


def _wander(levels: Array) -> np.ndarray:
    """Mark the columns that move by many lasting steps, and not by jumps between groups of rows.

    A price's steps grow with it, so positive levels are judged by their logarithms too.
    """
    steps = np.diff(levels, axis=0)
    logs = np.log(levels, out=levels.copy(), where=~(levels <= 0).any(axis=0))
    squares = np.sort(np.nan_to_num([steps, np.diff(logs, axis=0)]) ** 2, axis=1)
    largest = squares[:, -math.ceil(JUMPS * len(steps)) :].sum(axis=1)
    is_gradual = (largest < MOST_IN_JUMPS * squares.sum(axis=1)).any(axis=0)
    return is_gradual & (autocorrelations(steps) > LEAST_STEP_CORRELATION)


def _start_over(levels: Array) -> np.ndarray:
    """Mark the columns whose jumps undo a steady drift, as in rows sorted within each group."""
    steps = np.nan_to_num(np.diff(levels, axis=0))
    steps = np.take_along_axis(steps, np.abs(steps).argsort(axis=0), axis=0)
    small, jumps = np.split(steps, [-math.ceil(JUMPS * len(steps))])
    drift = small.sum(axis=0)
    is_steady = np.abs(drift) > EVIDENT * np.linalg.norm(small, axis=0)
    return is_steady & (-jumps.sum(axis=0) * drift > UNDONE * drift**2)


def without_persistence(table: Table, first_guess: float) -> tuple[Table, float]:
    """Return the table with its noise's autocorrelation φ filtered out, and φ."""
    persistence, left = 0.0, first_guess
    for _ in range(PERSISTENCE_STEPS):
        persistence = min(max(persistence + left, -MOST_PERSISTENCE), MOST_PERSISTENCE)
        design = None if table.design is None else _filtered(table.design, persistence)
        filtered = replace(table, values=_filtered(table.values, persistence), design=design)
        if not (left := noise_autocorrelation(filtered, is_filtered=True).first):
            break
    return filtered, persistence


def _filtered(values: Array, persistence: float) -> Array:
    """Return (xₜ − φxₜ₋₁)/√(1 − φ²) about the mean, and the first row as it is.

    This is the transform of Prais and Winsten, scaled so that an autoregression keeps its
    covariance.
    """
    mean = np.nanmean(values, axis=0)
    centred = values - mean
    centred[1:] = (centred[1:] - persistence * centred[:-1]) / math.sqrt(1 - persistence**2)
    return centred + mean
