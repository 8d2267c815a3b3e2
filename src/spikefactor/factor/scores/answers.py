"""The values that people add up, and how each follows the normal variable behind it.

An ordinal item is a step function of its latent variable z, and so a series Σ_n a_n He_n(z)/√n!
in Hermite polynomials. Two items whose latent variables correlate ρ then correlate
Σ_n a_n b_n ρⁿ (Mehler's formula), which turns a latent factor model into one of the answers.
"""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.moments import Moments
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.sample import Sample, centred_rows, root_of, table_of
from spikefactor.sample.table import MOST_CATEGORIES

# The series' remainder is below 0.001 for communalities up to 0.95.
TERMS = 60


class Answers(NamedTuple):
    """What reliability and determinacy need to know of ordinal items, beside the fit.

    Attributes
    ----------
    root
        R with RᵀR the Pearson covariance of the values as they were recorded.
    series
        Each item's a_1, a_2, …, for variance one. It is (1) where the fit is of the values.
    score_root
        For latent correlations, the same root of E[z | answer], from which scores are computed.
    """

    root: Array
    series: Array
    score_root: Array | None = None

    @classmethod
    def continuous(cls, root: Array) -> "Answers":
        """Return the answers of features that are analysed as they were recorded."""
        return cls(root, np.ones((root.shape[1], 1)))


def answers_of(sample: Sample) -> Answers | None:
    """Return the answers of a sample of ordinal items that has its rows, and otherwise None."""
    if sample.rows is None:
        return None
    table = table_of(sample)
    if table.ordinal is None:
        # Whole numbers on a short scale are found from the extremes, at no cost to the fit.
        low, high = table.extremes
        known = np.array([low, high, table.values[0]])
        is_ordinal = (high - low < MOST_CATEGORIES).all() and not (known % 1 > 0).any()
        return Answers.continuous(root_of(sample, standardize=False)) if is_ordinal else None
    series = np.zeros((sample.n_features, TERMS))
    series[:, 0] = 1
    for column in np.flatnonzero(table.ordinal):
        series[column] = hermite_series(table.values[:, column], table.case_weights)
    recorded, scored = (
        _pairwise_root(values, table.weights)
        for values in (table.values, centred_rows(sample, standardize=True))
    )
    return Answers(recorded, series, scored)


def _pairwise_root(values: Array, weights: Array | None) -> Array:
    if len(values) > values.shape[1]:
        return matrix_root(Moments.of(values, weights).covariance())
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    return centred / np.sqrt(np.isfinite(values).sum(axis=0))


def hermite_series(values: Array, weights: Array, terms: int = TERMS) -> Array:
    """Return a_n = Σ_c step_c φ(τ_c) He_{n−1}(τ_c) / (sd √n!), from the thresholds τ."""
    from scipy.special import ndtri

    seen = ~np.isnan(values)
    levels, codes = np.unique(values[seen], return_inverse=True)
    shares = np.bincount(codes, weights[seen]) / weights[seen].sum()
    thresholds = ndtri(shares.cumsum()[:-1])
    steps = np.diff(levels) * np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
    orders = np.arange(1, terms + 1)
    series = steps @ np.polynomial.hermite_e.hermevander(thresholds, terms - 1)
    variance = shares @ (levels - shares @ levels) ** 2
    return series / np.sqrt(orders.cumprod(dtype=float) * variance)
