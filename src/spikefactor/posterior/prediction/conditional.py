"""The law of a row's factors and missing values given its other values, mixed over draws."""

from typing import NamedTuple

import numpy as np

from spikefactor.factor.scores.ordinal_likelihood import filtered_factors
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior.rows.row_law import Law


class Moments(NamedTuple):
    """Each row's log-density, and the mean and variance of its factors and of each missing cell."""

    log_density: Array
    scores: Array
    score_variances: Array
    cells: Array
    cell_variances: Array


def condition(law: Law, lower: Array, upper: Array) -> Moments:
    """Average over the draws, for rows whose values lie between bounds that are NaN if missing."""
    count, (rows, columns) = len(law.df), np.nonzero(np.isnan(lower))
    is_exact = np.array_equal(lower, upper, equal_nan=True)
    seen = ObservedRows(lower) if is_exact else None
    # Rows with one pattern of missing values share their variances, unless values are intervals.
    pattern_of = seen.pattern_of if seen else np.arange(len(lower))
    densities = np.full(len(lower), -np.inf)
    score_sums, cell_sums = np.zeros((2, len(lower), law.root.shape[1])), np.zeros((2, len(rows)))
    draws = law.mean, law.common, law.uniquenesses, law.df, law.root, law.factor_mean
    for mean, loadings, noise, df, root, factor_mean in zip(*draws, strict=True):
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


def mixed(means: list[Array], variances: list[Array], weights: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a mixture, whose parts are along the first axis."""
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (np.array(means) - mean) ** 2)).sum(axis=0)
