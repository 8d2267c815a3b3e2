"""Weighted moments of pairs of columns, which merge stably across blocks of rows."""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array

TINY = np.finfo(float).tiny
# A column whose spread among a pair's rows is below this share of its own does not vary there.
NO_SPREAD = 1e-7
# A cell with less than this share of the rows is empty but for rounding.
EMPTY_CELL = 1e-12


class Moments(NamedTuple):
    """Entry (i, j) of each array describes column i over the rows that also have column j.

    In complete rows all but `products` are alike for every j, and keep one column that broadcasts.
    `squares` and `products` are sums about the means.
    """

    counts: Array
    totals: Array
    means: Array
    squares: Array
    products: Array

    @classmethod
    def of(cls, rows: Array, weights: Array | None) -> "Moments":
        """Return the moments of rows in which NaN is missing."""
        total = len(rows) if weights is None else weights.sum()
        mean = (rows.sum(axis=0) if weights is None else weights @ rows) / max(total, TINY)
        if np.isnan(mean).any():
            return cls._of_incomplete(rows, np.ones(len(rows)) if weights is None else weights)
        centred = rows - mean
        products = centred.T @ (centred if weights is None else centred * weights[:, None])
        count, totals = np.full((1, 1), float(len(rows))), np.full((1, 1), float(total))
        return cls(count, totals, mean[:, None], products.diagonal()[:, None], products)

    @classmethod
    def _of_incomplete(cls, rows: Array, weights: Array) -> "Moments":
        missing = np.isnan(rows)
        seen = (~missing).astype(float)
        weighted = seen * weights[:, None]
        shift = weights @ np.where(missing, 0, rows) / weighted.sum(axis=0).clip(TINY)
        centred = np.where(missing, 0, rows - shift)
        totals, sums = seen.T @ weighted, centred.T @ weighted
        means = sums / totals.clip(TINY)
        squares = ((centred**2).T @ weighted - sums * means).clip(0)
        products = centred.T @ (centred * weights[:, None]) - sums * means.T
        return cls(seen.T @ seen, totals, means + shift[:, None], squares, products)

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both blocks of rows (Chan, Golub and LeVeque 1983)."""
        totals = self.totals + other.totals
        share, step = other.totals / totals.clip(TINY), other.means - self.means
        between = self.totals * share
        return Moments(
            self.counts + other.counts,
            totals,
            self.means + share * step,
            self.squares + other.squares + between * step**2,
            self.products + other.products + between * step * step.T,
        )

    def take(self, columns: np.ndarray) -> "Moments":
        """Return the moments of some columns, with every array at its full size."""
        block = np.ix_(columns, columns)
        return Moments(*(np.broadcast_to(part, self.products.shape)[block] for part in self))

    def own(self, part: Array) -> Array:
        """Return each column's entry of one of the arrays, over all of the column's rows."""
        return np.broadcast_to(part, self.products.shape).diagonal().copy()

    def covariance(self) -> Array:
        """Return the covariance with divisor N.

        Each correlation uses its own rows' means and variances, as in R's `cor`, and is zero if
        either column does not vary there. The scales come from all of a column's values.
        """
        spread = np.sqrt(self.squares / self.totals.clip(TINY))
        scale = self.own(spread)
        varies = spread > NO_SPREAD * scale[:, None]
        units = np.where(varies & varies.T, spread * spread.T * self.totals, np.inf)
        return self.products / units * scale * scale[:, None]


def binary_tables(moments: Moments, low: Array, high: Array) -> Array:
    """Return the p x 2 x p x 2 weighted counts of columns that take only these two values."""
    span = high - low
    first = moments.totals * (moments.means - low[:, None]) / span[:, None]
    both = moments.products / np.outer(span, span) + first * first.T / moments.totals
    neither = moments.totals - first - first.T + both
    tables = np.array([[neither, first.T - both], [first - both, both]]).transpose(2, 0, 3, 1)
    return np.where(tables > EMPTY_CELL * moments.totals.max(), tables, 0)
