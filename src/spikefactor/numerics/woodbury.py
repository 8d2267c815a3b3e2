"""Rows with missing values under Σ = ΛΛᵀ + diag(u), with no p x p matrix.

Given the observed part x of a row, the factors are N(z, M⁻¹), with M = I + Λᵀ diag(u)⁻¹ Λ and
z = M⁻¹ Λᵀ diag(u)⁻¹ x over the observed features. Woodbury's identity then gives
xᵀΣ⁻¹x = xᵀ diag(u)⁻¹ x − zᵀMz and |Σ| = |M| Π u. Rows with one pattern share M.
"""

from functools import cached_property

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.student_t import log_density


def distinct_patterns(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of a mask, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, pattern_of = np.unique(keys, return_index=True, return_inverse=True)
    return mask[first], pattern_of


def invert_shifted(stack: Array) -> tuple[Array, Array]:
    """Return the inverse and the log-determinant of I + A, for each A of a stack."""
    stack = stack + np.eye(stack.shape[1])
    return np.linalg.inv(stack), np.linalg.slogdet(stack).logabsdet


def information(patterns: Array, loadings: Array, weighted: Array) -> Array:
    """Return M − I for each pattern, given Λ and diag(u)⁻¹Λ."""
    count, (p, k) = len(patterns), loadings.shape
    if count <= k:
        return (patterns[:, None] * weighted.T) @ loadings
    products = weighted[:, :, None] * loadings[:, None]
    return (patterns @ products.reshape(p, k * k)).reshape(count, k, k)


class ObservedRows:
    """`values` with zeros for the missing ones, and each row's pattern of observed features."""

    def __init__(self, rows: Array) -> None:
        seen = ~np.isnan(rows)
        patterns, self.pattern_of = distinct_patterns(seen)
        self.patterns = np.ascontiguousarray(patterns, float)
        self.values = rows if patterns.all() else np.where(seen, rows, 0.0)
        self.sizes = patterns.sum(axis=1)[self.pattern_of]

    @cached_property
    def squares(self) -> Array:
        """The values' squares."""
        return self.values**2

    def information(self, loadings: Array, uniquenesses: Array) -> Array:
        """Return Λᵀ diag(u)⁻¹ Λ for each pattern."""
        loadings = np.asarray(loadings, float)
        return information(self.patterns, loadings, loadings / uniquenesses[:, None])

    def _condition(
        self, loadings: Array, uniquenesses: Array, mean: Array | float
    ) -> tuple[Array, Array, Array, Array]:
        """Return z and xᵀΣ⁻¹x for each row, and M⁻¹ and log|M| for each pattern.

        The mean comes off the products, as a further loading, to spare a copy of the rows.
        """
        terms = np.column_stack([np.broadcast_to(mean, len(loadings)), loadings])
        gram = self.information(terms, uniquenesses)
        products = self.values @ (terms / uniquenesses[:, None]) - gram[self.pattern_of, 0]
        squares = self.squares @ (1 / uniquenesses) - gram[self.pattern_of, 0, 0]
        squares -= 2 * products[:, 0]
        spreads, log_dets = invert_shifted(gram[:, 1:, 1:])
        scores = np.matvec(spreads[self.pattern_of], products[:, 1:])
        return scores, squares - np.vecdot(scores, products[:, 1:]), spreads, log_dets

    def given(
        self, loadings: Array, uniquenesses: Array, mean: Array | float = 0.0
    ) -> tuple[Array, Array, Array]:
        """Return z for each row, M⁻¹ for each pattern, and each row's squared distance."""
        scores, distances, spreads, _ = self._condition(loadings, uniquenesses, mean)
        return scores, spreads, distances

    def log_density(
        self, loadings: Array, uniquenesses: Array, df: float = np.inf, mean: Array | float = 0.0
    ) -> Array:
        """Return each row's Student-t log-density with scatter Σ, or its Gaussian one."""
        _, distances, _, log_dets = self._condition(loadings, uniquenesses, mean)
        log_dets += self.patterns @ np.log(uniquenesses)
        return log_density(distances, self.sizes, df) - log_dets[self.pattern_of] / 2
