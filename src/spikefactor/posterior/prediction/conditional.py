"""The moments of a row's factors and missing values given its other values, over all draws."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from spikefactor.factor.scores.ordinal_likelihood import filtered_factors
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import ObservedRows, information, invert_shifted
from spikefactor.posterior.rows.row_distribution import RowDistribution

# A row of a series counts this much less for the volatility with each step away, as in
# RiskMetrics. The fitted volatility counts as this many rows.
DECAY, FITTED_ROWS = 0.94, 1.0
# Ordinal answers cost ten times as much to condition on, so only every so many draws are used.
ORDINAL_THINNING = 4


class Moments(NamedTuple):
    """Each row's log-density, and the mean and variance of its factors and of each missing cell."""

    log_density: Array
    scores: Array
    score_variances: Array
    cells: Array
    cell_variances: Array


def condition(draws: RowDistribution, lower: Array, upper: Array) -> Moments:
    """Average over the draws, for rows whose values lie between bounds that are NaN if missing."""
    seen = ObservedRows(lower) if np.array_equal(lower, upper, equal_nan=True) else None
    draws = draws if seen else draws.take(slice(None, None, ORDINAL_THINNING))
    count, (rows, columns) = len(draws.df), np.nonzero(np.isnan(lower))
    # Rows with one pattern of missing values share their variances, unless values are intervals.
    pattern_of = seen.pattern_of if seen else np.arange(len(lower))
    densities = np.full(len(lower), -np.inf)
    score_sums = np.zeros((2, len(lower), draws.root.shape[1]))
    cell_sums = np.zeros((2, len(rows)))
    fields = draws.mean, draws.common, draws.uniquenesses, draws.df, draws.root, draws.factor_mean
    for mean, loadings, noise, df, root, factor_mean in zip(*fields, strict=True):
        stretch = np.ones(len(lower))
        if seen:
            scores, spreads, distances = seen.given(loadings, noise, mean)
            ratio = 1 - 2 / df
            density = seen.log_density(loadings * ratio**0.5, noise * ratio, df, mean)
            if np.isfinite(df):
                stretch = (df - 2 + distances) / (df - 2 + seen.sizes)
        else:
            density, scores, spreads = filtered_factors(lower - mean, upper - mean, loadings, noise)
        densities = np.logaddexp(densities, density)
        factors = factor_mean + scores @ root.T
        variances = stretch[:, None] * np.vecdot(root @ spreads, root)[pattern_of]
        score_sums += factors, variances + factors**2
        if len(rows):
            cells = mean[columns] + (scores @ loadings.T)[rows, columns]
            variances = np.vecdot(loadings @ spreads, loadings) + noise
            cell_sums += cells, stretch[rows] * variances[pattern_of[rows], columns] + cells**2
    scores, cells = score_sums[0] / count, cell_sums[0] / count
    return Moments(
        densities - np.log(count),
        scores,
        score_sums[1] / count - scores**2,
        cells,
        cell_sums[1] / count - cells**2,
    )


def precisions(patterns: Array, loadings: Array, noise: Array) -> Array:
    """Return one over each feature's variance given the others that a pattern has."""
    weighted = loadings / noise[:, None]
    spreads = invert_shifted(information(patterns, loadings, weighted))[0]
    return 1 / noise - np.vecdot(weighted @ spreads, weighted)


def volatilities(draws: RowDistribution, rows: Array) -> Array:
    """Return for each cell of a series how many times the model's sd its errors have thereabouts.

    Each observed value is predicted from the rest of its row. The squared errors, over what
    the model expects of them, are averaged with weights that decay in both directions.
    """
    draws, seen, is_seen = draws.centre(), ObservedRows(rows), ~np.isnan(rows)
    loadings, noise, df = draws.common, draws.uniquenesses, draws.df
    scores, _, distances = seen.given(loadings, noise, draws.mean)
    precision = np.where(is_seen, precisions(seen.patterns, loadings, noise)[seen.pattern_of], 1)
    errors = np.where(is_seen, rows - draws.mean - scores @ loadings.T, 0) / noise / precision**0.5
    if np.isfinite(df):
        rest = (df - 2 + distances[:, None] - errors**2) / (df - 3 + seen.sizes[:, None]).clip(1)
        errors /= np.sqrt(rest)

    def nearby(values: Array) -> Array:
        forward, backward = (lfilter([1], [1, -DECAY], values[::way], 0)[::way] for way in (1, -1))
        return forward + backward - values + FITTED_ROWS

    return np.sqrt(nearby(errors**2) / nearby(is_seen * 1.0))


def mixed(means: list[Array], variances: list[Array], weights: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a mixture, whose parts are along the first axis."""
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (np.array(means) - mean) ** 2)).sum(axis=0)
