"""Rows, or a covariance, in the form that the density reads."""

from typing import Any, NamedTuple, Self

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.numerics.woodbury import ObservedRows


class Statistics(NamedTuple):
    """Rows that have the same likelihood as the data.

    Row i has the residual `values[i] − ones[i] · mean` on the features in
    `patterns[pattern_of[i]]`, and zeros elsewhere. Its squared distance counts `weights[i]` times,
    and its determinant `counts[i]` times. For a row of the data these two are equal.
    """

    values: Array
    ones: Array
    patterns: Array
    pattern_of: np.ndarray
    counts: Array
    weights: Array

    def centred(self, mean: Array) -> Self:
        """Take off a mean that is known."""
        means = self.ones[:, None] * mean * self.patterns[self.pattern_of]
        return self._replace(values=self.values - means)

    def completed(self) -> Self:
        """Return p + 1 complete rows, with the mean and covariance of the observed pairs."""
        seen, p = self.patterns[self.pattern_of], self.values.shape[1]
        pairs, n = ((seen.T * self.counts) @ seen).clip(1), self.counts.sum()
        mean = (self.weights * self.ones) @ self.values / pairs.diagonal()
        covariance = (self.values.T * self.weights) @ self.values / pairs - np.outer(mean, mean)
        # With a share s observed, a variance rests on sn rows and a covariance on s²n.
        worth = np.full(p + 1, n * (pairs.diagonal().mean() / n) ** 1.5)
        values = np.ascontiguousarray(np.vstack([mean, matrix_root(covariance)]))
        one_pattern = np.ones((1, p)), np.zeros(p + 1, int)
        return type(self)(values, np.eye(1, p + 1)[0], *one_pattern, worth / (p + 1), worth)


def row_statistics(rows: Array, weights: Array, *, sufficient: bool) -> Statistics:
    """Return the statistics of rows with NaN for a missing value.

    Gaussian rows with one mean and one pattern matter only through the products of [1, x]. With
    `sufficient`, the triangular root of those, which has p + 1 rows, replaces any more.
    """
    seen = ObservedRows(np.ascontiguousarray(rows, float))
    table = np.column_stack([np.ones(len(rows)), seen.pattern_of, weights, weights])
    values, sizes = seen.values, np.bincount(seen.pattern_of)
    kept = np.ones(len(rows), bool)
    for pattern in np.flatnonzero((sizes > rows.shape[1] + 1) & sufficient):
        members = np.flatnonzero(seen.pattern_of == pattern)
        terms = np.column_stack([np.ones(len(members)), seen.values[members]])
        root = np.linalg.qr(terms * np.sqrt(weights[members, None]), mode="r")
        first, values = members[: len(root)], values.copy() if values is seen.values else values
        values[first], table[first, 0], kept[members[len(root) :]] = root[:, 1:], root[:, 0], False
        table[first, 2:] = weights[members].sum() / len(root), 1
    ones, pattern_of, counts, weights = table[kept].T.copy()
    return Statistics(values[kept], ones, seen.patterns, pattern_of.astype(int), counts, weights)


@compiled
def plain_statistics(rows: Array, weights: Array) -> tuple[Any, ...]:
    """Return the `Statistics` of rows that are known only when the graph runs."""
    m, p = rows.shape
    values, patterns, pattern_of = rows.copy(), np.ones((m, p)), np.zeros(m, np.int64)
    is_complete = True
    for i in range(m):
        pattern_of[i] = i
        for j in range(p):
            if np.isnan(rows[i, j]):
                values[i, j], patterns[i, j], is_complete = 0.0, 0.0, False
    if is_complete:
        patterns, pattern_of = np.ones((1, p)), np.zeros(m, np.int64)
    return values, np.ones(m), patterns, pattern_of, weights.copy(), weights.copy()


@compiled
def root_statistics(root: Array, dof: float, patterns: Array, shares: Array) -> tuple[Any, ...]:
    """Return the `Statistics` of the covariance RᵀR, whose `dof` are shared among patterns."""
    m, p = root.shape
    size = m * len(shares)
    values, pattern_of = np.empty((size, p)), np.empty(size, np.int64)
    counts, weights = np.empty(size), np.empty(size)
    for i in range(size):
        pattern_of[i] = g = i // m
        counts[i], weights[i] = dof * shares[g] / m, dof * shares[g]
        for j in range(p):
            values[i, j] = root[i % m, j] * patterns[g, j]
    return values, np.zeros(size), patterns.copy(), pattern_of, counts, weights
