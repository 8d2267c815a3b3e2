"""The probability of a row of ordinal answers under a factor model of their latent variables."""

import numpy as np
from scipy.special import ndtr, ndtri

from spikefactor.numerics.arrays import Array

# An answer that the model all but rules out keeps this probability, so that its log is finite.
SMALLEST_PROBABILITY = 1e-12
# Stands for an infinite threshold.
FAR = 40.0


def latent_bounds(seen: Array, values: Array) -> Array:
    """Return the thresholds below and above each value, from an item's values as they were `seen`.

    A value that was never seen counts as the next one above it, or as the highest.
    """
    levels, counts = np.unique(seen[~np.isnan(seen)], return_counts=True)
    thresholds = np.concatenate([[-FAR], ndtri(counts.cumsum()[:-1] / counts.sum()), [FAR]])
    codes = np.searchsorted(levels, values).clip(max=len(levels) - 1)
    return np.where(np.isnan(values), np.nan, [thresholds[codes], thresholds[codes + 1]])


def log_probability(lower: Array, upper: Array, loadings: Array, uniquenesses: Array) -> Array:
    """Return each row's log P(lower < Λf + e < upper)."""
    return filtered_factors(lower, upper, loadings, uniquenesses)[0]


def filtered_factors(
    lower: Array, upper: Array, loadings: Array, uniquenesses: Array
) -> tuple[Array, Array, Array]:
    """Return each row's log-probability, and the mean and covariance of its factors.

    Assumed density filtering (Minka 2001) takes the items in turn, and the factors' posterior
    given those so far is replaced by the normal one with its moments. Equal bounds are a
    continuous value, which adds its density, and NaN is a missing value.
    """
    n_rows, k = len(lower), loadings.shape[1]
    mean, covariance = np.zeros((n_rows, k)), np.tile(np.eye(k), (n_rows, 1, 1))
    total = np.zeros(n_rows)
    for low, high, loading, uniqueness in zip(
        lower.T, upper.T, loadings, uniquenesses, strict=True
    ):
        shared = covariance @ loading
        spread = np.sqrt(shared @ loading + uniqueness)
        log_mass, shift, shrinkage = _restricted(*(([low, high] - mean @ loading) / spread))
        total += log_mass - np.where(low == high, np.log(spread), 0)
        shared /= spread[:, None]
        mean += shift[:, None] * shared
        covariance -= shrinkage[:, None, None] * shared[:, :, None] * shared[:, None, :]
    return total, mean, covariance


def _restricted(a: Array, b: Array) -> Array:
    """Return the log mass, the mean and one less the variance of N(0, 1) between a and b."""
    mass = np.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a)).clip(SMALLEST_PROBABILITY)
    log_a, log_b = (-(each**2 + np.log(2 * np.pi)) / 2 for each in (a, b))
    at_a, at_b = np.exp(log_a) / mass, np.exp(log_b) / mass
    shift = at_a - at_b
    interval = [np.log(mass), shift, (shift**2 + b * at_b - a * at_a).clip(0, 1)]
    return np.nan_to_num(np.where(a == b, [log_a, a, np.ones_like(a)], interval) * ~np.isnan(a))
