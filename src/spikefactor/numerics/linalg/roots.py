"""Square roots and inverses of a covariance matrix."""

import numpy as np

from spikefactor.numerics.arrays import Array

# An eigenvalue of a correlation matrix below this is zero but for rounding.
SINGULAR = 1e-11
# Dividing by a uniqueness below this share of the common variance would cost too many digits.
SMALL_UNIQUENESS = 1e-4


def as_correlation(covariance: Array) -> tuple[Array, Array]:
    """Return the correlation matrix and the standard deviations."""
    scale = np.sqrt(covariance.diagonal())
    unit = np.where(scale > 0, scale, 1)
    return covariance / unit / unit[:, None], scale


def matrix_root(covariance: Array) -> Array:
    """Return R with RᵀR the given positive semidefinite matrix."""
    try:
        return np.linalg.cholesky(covariance, upper=True)
    except np.linalg.LinAlgError:
        correlation, scale = as_correlation(covariance)
        values, vectors = np.linalg.eigh(correlation)
        return (vectors * np.sqrt(values.clip(0))).T[::-1] * scale


def factor_precision(loadings: Array, uniquenesses: Array) -> Array:
    """Return the inverse of ΛΛᵀ + diag(u), at a cost of kp², even where some u is zero.

    Each small u is raised to its feature's variance, and a column of C = [Λ, E] with the sign −1
    in J takes that back. So Σ = D + CJCᵀ, whose inverse is D⁻¹ − D⁻¹C(J + CᵀD⁻¹C)⁻¹CᵀD⁻¹.
    """
    (p, k), common = loadings.shape, np.vecdot(loadings, loadings)
    small = np.flatnonzero(uniquenesses < SMALL_UNIQUENESS * common)
    raised = np.zeros((p, len(small)))
    raised[small, range(len(small))] = np.sqrt(common[small])
    diagonal, columns = uniquenesses + np.vecdot(raised, raised), np.hstack([loadings, raised])
    weighted, signs = columns / diagonal[:, None], np.repeat([1, -1], [k, len(small)])
    precision = weighted @ -np.linalg.solve(np.diag(signs) + columns.T @ weighted, weighted.T)
    precision.flat[:: p + 1] += 1 / diagonal
    return precision


def short_root(rows: Array) -> Array:
    """Return a root of XᵀX with no more rows than columns, which for wide data is X itself."""
    return rows if len(rows) <= rows.shape[1] else matrix_root(rows.T @ rows)


def trimmed_root(covariance: Array, n_obs: int) -> Array:
    """Return `matrix_root`, less the empty rows that it has if the rows were too few to fill it."""
    root = matrix_root(covariance)
    if len(root) < n_obs:
        return root
    return root[root**2 @ (1 / covariance.diagonal()) > SINGULAR]
