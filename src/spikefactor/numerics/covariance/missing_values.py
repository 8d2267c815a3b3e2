"""The Gaussian distribution of each row's missing values given the others, under a full covariance.

With K the inverse covariance, and x a centred row with zeros at the missing positions G, the values
there have covariance (K_GG)⁻¹ and mean −(K_GG)⁻¹ (Kx)_G. So a row costs an inverse the size of G,
rows with one pattern share it, and patterns that lack equally many values go in one batch.
"""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import distinct_patterns

# Entries of the inverses in one batch, which bounds the memory.
BATCH_ENTRIES = 1_000_000


class Conditional(NamedTuple):
    """What the observed values say of the missing ones.

    `filled` has each one's expectation, and `distances` the observed values' squared Mahalanobis
    distances. `spread` is the weighted sum of the missing values' covariances, and `log_det` that
    of the log-determinants of the observed values' covariances.
    """

    filled: Array
    distances: Array
    spread: Array
    log_det: float


class _Batch(NamedTuple):
    rows: np.ndarray
    pattern_of_row: np.ndarray
    columns: np.ndarray
    weights: Array


class Patterns:
    """Rows grouped by the values that they lack."""

    def __init__(self, missing: np.ndarray, weights: Array) -> None:
        self.missing = missing
        self._total = weights.sum()
        self._batches: list[_Batch] = []
        sizes = missing.sum(axis=1)
        for size in np.unique(sizes[sizes > 0]):
            rows = np.flatnonzero(sizes == size)
            step = max(1, BATCH_ENTRIES // size**2)
            for start in range(0, len(rows), step):
                self._batches.append(self._batch(rows[start : start + step], weights))

    def _batch(self, rows: np.ndarray, weights: Array) -> _Batch:
        patterns, pattern_of_row = distinct_patterns(self.missing[rows])
        columns = np.nonzero(patterns)[1].reshape(len(patterns), -1)
        return _Batch(rows, pattern_of_row, columns, np.bincount(pattern_of_row, weights[rows]))

    def condition(self, rows: Array, mean: Array, covariance: Array) -> Conditional:
        """Condition on each row's observed values. The covariance must be positive definite."""
        p = len(mean)
        factor = np.linalg.cholesky(covariance)
        whitener = np.linalg.inv(factor)
        precision = whitener.T @ whitener
        log_det = 2 * self._total * np.log(factor.diagonal()).sum()
        filled = rows - mean
        if self._batches:
            filled[self.missing] = 0
        gradient = filled @ precision
        distances = np.einsum("ij,ij->i", filled, gradient)
        spread = np.zeros(p * p)
        for members, pattern, columns, weights in self._batches:
            entries = columns[:, :, None] * p + columns[:, None, :]
            blocks = precision.take(entries)
            inverses = np.linalg.inv(blocks)
            log_det += weights @ np.linalg.slogdet(blocks).logabsdet
            spread += np.bincount(entries.ravel(), (inverses.T * weights).T.ravel(), p * p)
            cells = members[:, None], columns[pattern]
            filled[cells] = expected = -np.matvec(inverses[pattern], gradient[cells])
            distances[members] += np.vecdot(expected, gradient[cells])
        return Conditional(filled, distances, spread.reshape(p, p), float(log_det))
