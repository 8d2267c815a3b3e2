"""Log-densities of Σ = ΛΛᵀ + diag(u), each returned with its gradient.

They take plain arrays of any shape, so Numba compiles each once and keeps it on disk. None forms
a p x p matrix. Woodbury's identity and the Student-t density are compiled from `numerics`, whose
notation this is.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from spikefactor.models.kernels import loops
from spikefactor.numerics import student_t, woodbury
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled

# From here on, the asymptotic series of the digamma function is good to twelve digits.
SERIES_FROM = 10.0
# A correlation matrix that is less symmetric than this is something else, such as its root.
ASYMMETRY = 1e-8
# A distance is a difference of large terms, and is known only to this share of them. That much is
# added, or rounding would make false peaks where a uniqueness is almost zero, and trap a chain.
ROUNDING = 2e-15


for _function in (
    woodbury.information,
    woodbury.condition,
    student_t.log_constant,
    student_t.log_fall,
    student_t.row_weights,
):
    register_jitable(error_model="numpy")(_function)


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
def row_densities(
    loadings: Array,
    uniquenesses: Array,
    mean: Array,
    correlation: Array,
    df: float,
    values: Array,
    ones: Array,
    patterns: Array,
    pattern_of: np.ndarray,
    counts: Array,
    weights: Array,
) -> tuple[Array, Any]:
    """Return each row's log-density under ΛΦΛᵀ + diag(u), and what its gradient is made of.

    Rows are Student-t with that scatter, or Gaussian where ν is infinite. `mean` has one
    row for all, one for each, or none for zero. An empty Φ is the identity. The arguments after ν
    are `Statistics`.
    """
    (p, k), m = loadings.shape, len(values)
    if len(uniquenesses) != p or values.shape[1] != p or mean.shape[1] != p:
        raise ValueError("The rows, loadings, uniquenesses and mean differ in their features.")
    if 1 < len(mean) != m or len(weights) != m or 0 < len(correlation) != k:
        raise ValueError("The mean, weights or factor correlations are of the wrong length.")
    root = _cholesky(correlation)
    common, rows = np.dot(loadings, root) if len(root) else loadings, values
    if len(mean):
        rows = np.empty((m, p))
        for i in range(m):
            at, g = min(i, len(mean) - 1), pattern_of[i]
            for j in range(p):
                rows[i, j] = values[i, j] - ones[i] * mean[at, j] * patterns[g, j]
    precisions, logs = np.empty(p), np.empty(p)
    for j in range(p):
        precisions[j], logs[j] = 1 / uniquenesses[j], math.log(uniquenesses[j])
    weighted = woodbury.scaled_rows(common, precisions)
    projections, squares = np.dot(rows, weighted), loops.weighted_squares(rows, precisions)
    scores, distances, spreads, log_dets = woodbury.condition(
        woodbury.information(patterns, common, weighted), pattern_of, projections, squares
    )
    sizes, peaks = np.dot(patterns, np.ones(p)), np.dot(patterns, logs)
    for g in range(len(patterns)):
        peaks[g] = student_t.log_constant(sizes[g], df) - (peaks[g] + log_dets[g]) / 2
    terms = np.empty(m)
    for i in range(m):
        g, large = pattern_of[i], squares[i]
        for a in range(k):
            large += projections[i, a] ** 2 * abs(spreads[g, a, a])
        fall = student_t.log_fall(abs(distances[i]) + ROUNDING * large, sizes[g], df)
        term = counts[i] * peaks[g] - weights[i] * fall
        terms[i] = -math.inf if math.isnan(term) else term
    return terms, (root, common, rows, scores, distances, spreads, sizes)


@compiled
def _regressions(
    loadings: Array, uniquenesses: Array, moments: Array, products: Array, squares: Array
) -> Array:
    """Turn `products` into the gradient by Λ, and return the one by u.

    By Fisher's identity this is the gradient of each feature's regression on the factors. With
    s_j = Σ w x_j² in `squares`, c_j = Σ w x_j z in `products`, and A_j = Σ (w zzᵀ + M⁻¹) and the
    count n_j in `moments`, all summed over the rows that have feature j:

        ∂λ_j = (c_j − A_j λ_j) / u_j        ∂u_j = (s_j − 2 λ_jᵀc_j + λ_jᵀA_j λ_j − n_j u_j) / 2u_j²
    """
    p, k = loadings.shape
    by_uniquenesses = np.empty(p)
    for j in range(p):
        at, precision = min(j, len(moments) - 1), 1 / uniquenesses[j]
        excess = squares[j] - moments[at, k * k] * uniquenesses[j]
        for a in range(k):
            fitted = 0.0
            for b in range(k):
                fitted += moments[at, a * k + b] * loadings[j, b]
            excess += loadings[j, a] * (fitted - 2 * products[j, a])
            products[j, a] = (products[j, a] - fitted) * precision
        by_uniquenesses[j] = excess * precision * precision / 2
    return by_uniquenesses


@compiled
def row_terms(
    loadings: Array,
    uniquenesses: Array,
    mean: Array,
    correlation: Array,
    df: float,
    *statistics: Any,
) -> tuple[Array, Array, Array, Array, Array, float]:
    """Return the `row_densities`, and the gradients of their sum by Λ, u, the mean, Φ and ν.

    The Student-t gradient is the Gaussian one, with each row under its Student-t weight.
    """
    values, ones, patterns, pattern_of, counts, weights = statistics
    terms, parts = row_densities(loadings, uniquenesses, mean, correlation, df, *statistics)
    root, common, rows, scores, distances, spreads, sizes = parts
    (p, k), m = loadings.shape, len(values)
    squares, moments, by_df = np.zeros(p), np.zeros((len(patterns), k * k + 1)), 0.0
    row_weights, weighted_scores = np.empty(m), np.empty((m, k))
    for i in range(m):
        g, weight = pattern_of[i], weights[i]
        if math.isfinite(df):
            by_df -= weight * student_t.log_fall(distances[i], sizes[g], df) / (df + sizes[g])
            weight *= student_t.row_weights(distances[i], sizes[g], df)
            by_df += weight * distances[i] / (2 * df)
        row_weights[i] = weight
        moments[g, k * k] += counts[i]
        for j in range(p):
            squares[j] += weight * rows[i, j] * rows[i, j]
        for a in range(k):
            weighted_scores[i, a] = share = weight * scores[i, a]
            for b in range(k):
                moments[g, a * k + b] += share * scores[i, b] + counts[i] * spreads[g, a, b]
    for g in range(len(patterns) * math.isfinite(df)):
        slope = _digamma((df + sizes[g]) / 2) - _digamma(df / 2) - sizes[g] / df
        by_df += moments[g, k * k] * slope / 2
    if len(patterns) > 1 or sizes[0] < p:
        moments = np.dot(patterns.T, moments)
    by_loadings = np.dot(rows.T, weighted_scores)
    by_uniquenesses = _regressions(common, uniquenesses, moments, by_loadings, squares)
    by_mean, by_correlation = np.zeros(mean.shape), root
    if len(mean):
        fitted = np.dot(scores, common.T)
        for i in range(m):
            at, g, weight = min(i, len(mean) - 1), pattern_of[i], row_weights[i] * ones[i]
            for j in range(p):
                residual = (rows[i, j] - fitted[i, j]) * patterns[g, j]
                by_mean[at, j] += weight * residual / uniquenesses[j]
    if len(root):
        # With G the gradient by Σ, the ones by Λ and Φ are 2GΛΦ and ΛᵀGΛ.
        by_loadings, excess = np.dot(by_loadings, root.T), correlation - np.eye(k)
        inverse = woodbury.invert_shifted(excess.reshape(1, k, k))[0][0]
        by_correlation = np.dot(np.dot(loadings.T, by_loadings), inverse) / 2
    return terms, by_loadings, by_uniquenesses, by_mean, by_correlation, by_df


def row_values(*arguments: Any) -> tuple[Any, ...]:
    """Return `row_terms` with zeros for the gradients, in half the time."""
    return row_densities(*arguments)[0], *(np.zeros(np.shape(each)) for each in arguments[:5])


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
    weighted = woodbury.scaled_rows(loadings, weights)
    inverse, log_det = woodbury.invert_shifted(np.dot(loadings.T, weighted).reshape(1, k, k))
    for a in range(k):
        value += math.lgamma((power - a) / 2) - math.lgamma((power - p - a) / 2)
        for b in range(k):
            inverse[0, a, b] *= -power
    return value - power * log_det[0] / 2, np.dot(weighted, inverse[0])
