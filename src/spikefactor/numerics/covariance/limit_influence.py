"""The rows' influence on a likelihood's covariance, in its limit for many features.

The exact influence inverts an information matrix with p⁴/4 entries. These forms cost O(p²) a row.
"""

import math

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import FactorEM
from spikefactor.numerics.covariance.row_influence import (
    Influence,
    Products,
    df_is_free,
    df_terms,
    moment_influence,
    outer_products,
)
from spikefactor.numerics.student_t import variance_ratio


def limit_influence(
    centred: Array,
    weights: Array,
    covariance: Array,
    df: float,
    row_weights: Array,
    *,
    is_full: bool,
) -> Influence:
    """Return the influence on a Gaussian or Student-t covariance, with any missing values.

    Under an elliptical distribution a row with weight u and m values moves the scatter's shape by
    u xxᵀ (ν + m + 2)/(ν + m) (Tyler 1983). Its effect on the overall scale is found apart.
    `is_full` marks the full likelihood's estimate, against one that a factor structure guided.
    """
    counts = np.count_nonzero(np.isfinite(centred), axis=1)
    gains, multiples = np.ones(len(centred)), np.zeros(len(centred))
    if math.isfinite(df):
        gains = row_weights * (1 + 2 / (df + counts.mean()))
        distances = ((df + counts) / row_weights - df).clip(0)
        multiples = (gains * distances - counts * (1 + 2 / (df + counts.mean()))) / counts.mean()
        multiples -= _scale_influence(distances, counts, weights, df)
        multiples -= weights @ multiples / weights.sum()
    values = centred * np.sqrt(gains * variance_ratio(df))[:, None]
    if counts.min() == centred.shape[1]:
        whole = (values.T * weights) @ values / weights.sum()
        return Products(values, 1 + multiples * covariance.trace() / whole.trace(), whole)
    shape = _with_missing_values(values, weights, np.sqrt(covariance.diagonal()), is_full)
    return lambda rows: shape(rows) - multiples[rows, None, None] * covariance


def _scale_influence(distances: Array, counts: np.ndarray, weights: Array, df: float) -> Array:
    """Return each row's influence on the log of the covariance's scale, with ν fitted beside it."""
    shares = distances / (df + distances)
    scores = ((df + counts) * shares - counts) / 2
    information = weights @ ((df + counts) * shares * (1 - shares)) / 2
    if not df_is_free(df):
        return scores * len(scores) / information
    df_scores, df_information = df_terms(distances, counts, weights, df)
    both = weights @ (df * shares * (counts - distances) / (df + distances)) / 2
    effects = np.linalg.solve([[information, both], [both, df_information]], [1, -2 / (df - 2)])
    return len(scores) * (effects[0] * scores + effects[1] * df_scores)


def _with_missing_values(centred: Array, weights: Array, scale: Array, is_full: bool) -> Influence:
    """Split each value into the part that factors predict and the rest, and take pairwise moments.

    A missing value loses its own noise, but its common part only as far as the row's other values
    fail to show the factors. Pairwise moments of the values themselves would lose both.
    """
    em, p = FactorEM(centred / scale, weights), centred.shape[1]
    structure, factors = em.fit(math.inf)
    loadings, k = structure.loadings, structure.loadings.shape[1]
    if not k:
        return moment_influence(centred, weights)
    seen, common = np.isfinite(centred), factors.scores @ loadings.T * scale
    whole = np.linalg.inv(np.eye(k) + (loadings.T / structure.noise) @ loadings)
    spreads = np.vstack([factors.spread, whole[None]]).reshape(-1, k * k)
    unknown = spreads @ outer_products(loadings).reshape(p, -1).T
    # Each part's variance in each row, as a share of that in a complete row, which comes last.
    variances = np.hstack([np.vecdot(loadings, loadings) - unknown, structure.noise - unknown])
    shares = variances[:-1] / variances[-1].clip(np.finfo(float).tiny)
    shares[:, p:] *= seen
    values = np.hstack([common, np.where(seen, centred - common, 0)])
    totals = (shares.T * weights) @ shares
    totals[totals == 0] = np.inf
    inflation = len(centred) / totals
    if is_full:
        # Each missing value is predicted by p estimated slopes, whose error adds to a pair's.
        inflation[p:, p:] *= np.sqrt(
            1 + (1 - totals[p:, p:] / len(centred)).clip(0) * p / len(centred)
        )
    means = (values.T * weights) @ values / totals * inflation
    halves = slice(p), slice(p, None)
    # Each term stands for itself and its transpose, so the symmetric ones count half.
    terms = [
        (sign * factor * matrix[first, second], parts[:, first], parts[:, second])
        for first, second, factor in [(*halves, 1.0), *((half, half, 0.5) for half in halves)]
        for sign, matrix, parts in ((1, inflation, values), (-1, means, shares))
    ]

    def influence(rows: np.ndarray) -> Array:
        result, (total, term) = np.empty((len(rows), p, p)), np.empty((2, p, p))
        # One row at a time, so that the sum stays in the processor's cache.
        for row, matrix in zip(rows, result, strict=True):
            total.fill(0)
            for entries, left, right in terms:
                np.einsum("i,j->ij", left[row], right[row], out=term)
                term *= entries
                total += term
            np.add(total, total.T, out=matrix)
        return result

    return influence
