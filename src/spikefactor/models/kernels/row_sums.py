"""The pass over the rows: each one's distance, and the sums that the gradient is made of.

Rows go through in blocks, so each is read from memory once and no copy of the table is made.
Loadings and scores have a row for each factor, and `which` is each row's pattern.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from spikefactor.models.kernels.triangles import place
from spikefactor.numerics import student_t
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import vectorized

# A distance is a difference of large terms, and is known only to this share of them. That much is
# added, or rounding would make false peaks where a uniqueness is almost zero, and trap a chain.
ROUNDING = 2e-15
# A block has about this many values, which stay in the processor's cache, or else so many rows.
BLOCK_ENTRIES, FEWEST_IN_BLOCK = 16_384, 32

for _function in (student_t.log_constant, student_t.log_fall, student_t.row_weights):
    register_jitable(error_model="numpy")(_function)


@vectorized
def _condition(
    rows: Array, which: np.ndarray, weighted: Array, precisions: Array, spreads: Array, found: Array
) -> Array:
    """Return the scores z = M⁻¹Λᵀ diag(u)⁻¹ x, and put each xᵀΣ⁻¹x in `found`."""
    (k, p), n = weighted.shape, len(rows)
    projections, scores, large = np.dot(weighted, rows.T), np.zeros((k, n)), np.empty(n)
    for i in range(n):
        total = 0.0
        for j in range(p):
            total += rows[i, j] * rows[i, j] * precisions[j]
        found[i] = large[i] = total
    for a in range(k):
        for b in range(k):
            at = place(a, b)
            for i in range(n):
                scores[a, i] += spreads[at, which[i]] * projections[b, i]
        for i in range(n):
            found[i] -= scores[a, i] * projections[a, i]
            large[i] += projections[a, i] ** 2 * abs(spreads[place(a, a), which[i]])
    for i in range(n):
        found[i] = abs(found[i]) + ROUNDING * large[i]
    return scores


@vectorized
def _add(rows: Array, which: np.ndarray, scores: Array, weights: Array, sums: Any) -> None:
    """Add these rows to Σ w x², Σ w zxᵀ and each pattern's Σ w zzᵀ."""
    (squares, products, moments), shares = sums, np.empty(scores.shape)
    (k, n), p = scores.shape, len(squares)
    for i in range(n):
        weight = weights[i]
        for j in range(p):
            squares[j] += weight * rows[i, j] * rows[i, j]
    for a in range(k):
        for i in range(n):
            shares[a, i] = weights[i] * scores[a, i]
        for b in range(a + 1):
            at = place(a, b)
            for i in range(n):
                moments[at, which[i]] += shares[a, i] * scores[b, i]
    block = np.dot(shares, rows)
    for a in range(k):
        for j in range(p):
            products[a, j] += block[a, j]


@vectorized
def over_rows(
    common: Array,
    weighted: Array,
    precisions: Array,
    mean: Array,
    df: float,
    spreads: Array,
    sizes: Array,
    statistics: Any,
    with_gradient: np.bool_,
) -> tuple[Array, Any, Array]:
    """Return the rows' squared distances, the sums of `_add`, and the gradient by the mean."""
    values, ones, patterns, pattern_of, _, weights = statistics
    (k, p), m, last_mean = common.shape, len(values), len(mean) - 1
    sums = np.zeros(p), np.zeros((k, p)), np.zeros(spreads.shape)
    distances, by_mean, step = np.empty(m), np.zeros(mean.shape), BLOCK_ENTRIES // p
    step = max(step, FEWEST_IN_BLOCK)
    spare, row_weights = np.empty((2, min(step, m), p)), np.empty(step)
    for first in range(0, m, step):
        rows, which = values[first : first + step], pattern_of[first:].view(np.uint64)
        n, found = len(rows), distances[first:]
        if len(mean):
            for i in range(n):
                own, one, seen = (
                    mean[min(first + i, last_mean)],
                    ones[first + i],
                    patterns[which[i]],
                )
                for j in range(p):
                    spare[0, i, j] = rows[i, j] - one * own[j] * seen[j]
            rows = spare[0, :n]
        scores = _condition(rows, which, weighted, precisions, spreads, found)
        if not with_gradient:
            continue
        for i in range(n):
            row_weights[i] = weights[first + i] * student_t.row_weights(
                found[i], sizes[which[i]], df
            )
        _add(rows, which, scores, row_weights, sums)
        if len(mean):
            fitted = np.dot(scores.T, common, spare[1, :n])
            for i in range(n):
                own, seen = by_mean[min(first + i, last_mean)], patterns[which[i]]
                share = row_weights[i] * ones[first + i]
                for j in range(p):
                    own[j] += share * (rows[i, j] - fitted[i, j] * seen[j]) * precisions[j]
    return distances, sums, by_mean
