"""Log-densities of Σ = ΛΛᵀ + diag(u), each returned with its gradient.

They take plain arrays of any shape, so Numba compiles each once and keeps it on disk. None forms
a p x p matrix. The notation is that of `numerics.woodbury`.
"""

import math
from typing import Any

import numpy as np

from spikefactor.models.kernels.row_sums import over_rows
from spikefactor.models.kernels.triangles import (
    information,
    inverse,
    invert_shifted,
    survey,
    times_loadings,
)
from spikefactor.numerics import student_t
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled

# From here on, the asymptotic series of the digamma function is good to twelve digits.
SERIES_FROM = 10.0
# A correlation matrix that is less symmetric than this is something else, such as its root.
ASYMMETRY = 1e-8


@compiled
def _digamma(x: float) -> float:
    total = 0.0
    while 0 < x < SERIES_FROM:
        total, x = total - 1 / x, x + 1
    r = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@compiled
def _cholesky(matrix: Array) -> Array:
    """Return the lower root, which holds NaN unless the matrix is symmetric positive definite."""
    k = len(matrix)
    root = np.zeros((k, k))
    for a in range(k):
        for b in range(a + 1):
            rest = matrix[a, b] if abs(matrix[a, b] - matrix[b, a]) < ASYMMETRY else math.nan
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            root[a, b] = math.sqrt(rest) if a == b else rest / root[b, b]
    return root


@compiled
def _transposed(matrix: Array, factors: Array) -> Array:
    """Return the transpose, with each entry times the factor of its feature."""
    result = np.empty(matrix.shape[::-1])
    for a in range(len(matrix)):
        for b in range(matrix.shape[1]):
            result[b, a] = matrix[a, b] * factors[a]
    return result


@compiled
def _regressions(
    common: Array, noise: Array, squares: Array, products: Array, fitted: Array, seen: Array
) -> tuple[Array, Array]:
    """Return the gradients by Λ and by u.

    By Fisher's identity they are those of each feature's regression on the factors. With
    s_j = Σ w x_j² in `squares`, c_j = Σ w x_j z in `products`, A_j λ_j in `fitted` for
    A_j = Σ (w zzᵀ + M⁻¹), and the count n_j in `seen`, all over the rows that have feature j:

        ∂λ_j = (c_j − A_j λ_j) / u_j        ∂u_j = (s_j − 2 λ_jᵀc_j + λ_jᵀA_j λ_j − n_j u_j) / 2u_j²
    """
    k, p = common.shape
    by_loadings, by_noise = np.empty((p, k)), np.empty(p)
    for j in range(p):
        excess, precision = squares[j] - seen[j] * noise[j], 1 / noise[j]
        for a in range(k):
            excess += common[a, j] * (fitted[a, j] - 2 * products[a, j])
            by_loadings[j, a] = (products[a, j] - fitted[a, j]) * precision
        by_noise[j] = excess * precision * precision / 2
    return by_loadings, by_noise


@compiled
def _terms(
    loadings: Array,
    uniquenesses: Array,
    mean: Array,
    correlation: Array,
    df: float,
    statistics: Any,
    with_gradient: np.bool_,
) -> tuple[Array, Array, Array, Array, Array, float]:
    """Return `row_terms`. The Student-t gradient is the Gaussian one, with weighted rows.

    Numba would compile this anew for each of Python's two booleans, so the flag is NumPy's.
    """
    values, _, patterns, pattern_of, counts, weights = statistics
    (p, k), m = loadings.shape, len(values)
    if len(uniquenesses) != p or values.shape[1] != p or mean.shape[1] != p:
        raise ValueError("The rows, loadings, uniquenesses and mean differ in their features.")
    if 1 < len(mean) != m or len(weights) != m or 0 < len(correlation) != k:
        raise ValueError("The mean, weights or factor correlations are of the wrong length.")
    root, precisions, logs = _cholesky(correlation), np.empty(p), np.empty(p)
    for j in range(p):
        precisions[j], logs[j] = 1 / uniquenesses[j], math.log(uniquenesses[j])
    rotated = np.dot(loadings, root) if len(root) else loadings
    common, weighted = _transposed(rotated, np.ones(p)), _transposed(rotated, precisions)
    sizes, peaks, holes, are_few = survey(patterns, logs)
    spreads = information(weighted, common, patterns, holes, are_few)
    log_dets = invert_shifted(spreads, k)
    distances, (squares, products, moments), by_mean = over_rows(
        common, weighted, precisions, mean, df, spreads, sizes, statistics, with_gradient
    )
    for g in range(len(patterns)):
        peaks[g] = student_t.log_constant(sizes[g], df) - (peaks[g] + log_dets[g]) / 2
    terms, totals, by_df = np.empty(m), np.zeros(len(patterns)), 0.0
    for i in range(m):
        g = pattern_of[i]
        fall = weights[i] * student_t.log_fall(distances[i], sizes[g], df)
        term = counts[i] * peaks[g] - fall
        terms[i], totals[g] = -math.inf if math.isnan(term) else term, totals[g] + counts[i]
        weight = weights[i] * student_t.row_weights(distances[i], sizes[g], df)
        by_df += weight * distances[i] / (2 * df) - fall / (df + sizes[g])
    by_correlation = root
    if not with_gradient:
        return terms, np.zeros((p, k)), squares, by_mean, by_correlation, by_df
    for g in range(len(patterns) * math.isfinite(df)):
        slope = _digamma((df + sizes[g]) / 2) - _digamma(df / 2) - sizes[g] / df
        by_df += totals[g] * slope / 2
    for at in range(len(moments)):
        for g in range(len(patterns)):
            moments[at, g] += totals[g] * spreads[at, g]
    fitted = times_loadings(moments, common, patterns, holes, are_few)
    seen = np.dot(totals, patterns)
    by_loadings, by_noise = _regressions(common, uniquenesses, squares, products, fitted, seen)
    if len(root):
        # With G the gradient by Σ, the ones by Λ and Φ are 2GΛΦ and ΛᵀGΛ.
        by_loadings = np.dot(by_loadings, root.T)
        by_correlation = np.dot(np.dot(loadings.T, by_loadings), inverse(correlation, 0.0)[0]) / 2
    return terms, by_loadings, by_noise, by_mean, by_correlation, by_df


@compiled
def row_terms(
    loadings: Array, noise: Array, mean: Array, correlation: Array, df: float, *statistics: Any
) -> tuple[Array, Array, Array, Array, Array, float]:
    """Return each row's log-density under ΛΦΛᵀ + diag(u), and their sum's gradients by those five.

    Rows are Student-t with that scatter, or Gaussian where ν is infinite. `mean` has one
    row for all, one for each, or none for zero. An empty Φ is the identity. The arguments after ν
    are `Statistics`.
    """
    return _terms(loadings, noise, mean, correlation, df, statistics, np.bool_(True))


@compiled
def row_values(
    loadings: Array, noise: Array, mean: Array, correlation: Array, df: float, *statistics: Any
) -> tuple[Array, Array, Array, Array, Array, float]:
    """Return the same in half the time, with the gradients left unfinished."""
    return _terms(loadings, noise, mean, correlation, df, statistics, np.bool_(False))


@compiled
def matrix_t(loadings: Array, scales: Array, df: float) -> tuple[float, Array]:
    """Return the log-density of the matrix t distribution, and its gradient.

    With D = diag(scales) it is proportional to |I + ΛᵀD⁻²Λ|^(−(ν + p + k − 1)/2).
    """
    p, k = loadings.shape
    power = df + p + k - 1
    value = -p * k * math.log(math.pi) / 2
    weights = np.empty(p)
    for j in range(p):
        value -= k * math.log(scales[j])
        weights[j] = 1 / (scales[j] * scales[j])
    weighted = _transposed(loadings, weights)
    spread, log_det = inverse(np.dot(weighted, loadings), 1.0)
    for a in range(k):
        value += math.lgamma((power - a) / 2) - math.lgamma((power - p - a) / 2)
        for b in range(k):
            spread[a, b] *= -power
    return value - power * log_det / 2, np.dot(weighted.T, spread)
