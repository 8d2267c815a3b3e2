"""The multivariate Student-t distribution as a function of each row's Mahalanobis distance.

A row with m observed values at squared distance d has, beside ½ log|Σ|, the loss
½(ν + m) log(1 + d/ν) + ½ m log(πν) + log Γ(ν/2) − log Γ((ν + m)/2), and EM gives it the weight
(ν + m)/(ν + d) (Lange, Little and Taylor 1989). An infinite ν is the Gaussian distribution.

The first three functions use only what Numba can compile, since the models' kernels call them.
"""

import math
from typing import Any

import numpy as np

from spikefactor.numerics.arrays import Array

# A covariance needs ν > 2. At the upper bound the distribution cannot be told from the Gaussian.
LOWEST_DF, HIGHEST_DF = 2.1, 1000.0
STARTING_DF = 8.0
# The spacing, in log ν, of the three points through which the search draws its parabola.
SPACING = 1e-2
# Even at the lowest ν, a row's scale is almost never below this share of the median row's.
QUIETEST = 0.05
# Nor is a row drawn so near the centre that the chance of it is below this.
UNLIKELY = 1e-6
# A row within this share of that least distance is on the centre.
ON_CENTRE = 0.25


def log_constant(size: float, df: float) -> float:
    """Return the log-density at the centre of a row with `size` values, where Σ = I."""
    if math.isinf(df):
        return -size * math.log(2 * math.pi) / 2
    return math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size * math.log(df * math.pi) / 2


def log_fall(distances: Any, sizes: Any, df: float) -> Any:
    """Return how far the log-density falls from the centre to these squared distances."""
    return distances / 2 if math.isinf(df) else (df + sizes) * np.log1p(distances / df) / 2


def row_weights(distances: Any, sizes: Any, df: float) -> Any:
    """Return (ν + m)/(ν + d), which is twice the slope of that fall."""
    return (1 + sizes / df) / (1 + distances / df)


def log_density(distances: Array, sizes: np.ndarray, df: float) -> Array:
    """Return the log-density of rows with `sizes` values, without the determinant's part."""
    constants = np.zeros(sizes.max() + 1)
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        constants[size] = log_constant(size, df)
    return constants[sizes] - log_fall(distances, sizes, df)


class Tails:
    """The Student-t loss of rows with these numbers of observed values and these case weights."""

    def __init__(self, counts: np.ndarray, weights: Array) -> None:
        self.counts = counts
        self._shares = weights / weights.sum()
        totals = np.bincount(counts, self._shares)
        self._by_count = [(size, totals[size]) for size in np.flatnonzero(totals).tolist()]
        self._sizes = counts.clip(1)
        self._floor = QUIETEST * self._sizes * UNLIKELY ** (2 / self._sizes)

    def plausible(self, distances: Array) -> Array:
        """Raise impossibly small distances.

        Many rows near one point would otherwise draw all the weight and collapse the scatter.
        Rows on the centre, such as a holiday's zero returns, say nothing of the tails, and count
        as typical.
        """
        middle = len(distances) // 2
        typical = np.partition(distances / self._sizes, middle)[middle]
        floor = self._floor * typical
        return np.where(distances < ON_CENTRE * floor, typical * self._sizes, distances.clip(floor))

    def row_weights(self, distances: Array, df: float) -> Array:
        """Return (ν + m)/(ν + d) for each row."""
        return row_weights(distances, self.counts, df)

    def loss(self, distances: Array, df: float) -> float:
        """Return the mean loss, without the determinant's part."""
        constant = sum(share * log_constant(size, df) for size, share in self._by_count)
        return float(self._shares @ log_fall(distances, self.counts, df) - constant)

    def better_df(self, distances: Array, df: float) -> float:
        """Take one Newton step in log ν, of length at most one, towards the smallest loss."""
        if math.isinf(df):
            return df
        below, at, above = (self.loss(distances, df * math.exp(h)) for h in (-SPACING, 0, SPACING))
        slope, curvature = (above - below) / (2 * SPACING), (above - 2 * at + below) / SPACING**2
        step = -slope / max(curvature, abs(slope), np.finfo(float).tiny)
        return min(max(df * math.exp(step), LOWEST_DF), HIGHEST_DF)


def variance_ratio(df: float) -> float:
    """Return ν/(ν − 2), the covariance over the scatter."""
    return 1 / (1 - 2 / df)
