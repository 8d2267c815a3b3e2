"""A symmetric k x k matrix for each pattern of missing values: forming, inverting and applying it.

The matrices are held as `triangles`, with a row for each entry and a column for each pattern, and
loadings have a row for each factor. So every inner loop is long, and uses vector instructions.
"""

import math

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled, vectorized

# Up to this share of missing values, it is quicker to take each one off a sum over all features.
FEW_MISSING = 0.06
# This many matrices are inverted side by side, and stay in the processor's cache.
SIDE_BY_SIDE = 128


@compiled
def place(a: int, b: int) -> int:
    """Return the row of the triangles that holds entry (a, b)."""
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@vectorized
def survey(patterns: Array, logs: Array) -> tuple[Array, Array, np.ndarray, bool]:
    """Return each pattern's size and its sum of `logs`, the holes, and whether they are few.

    A hole is a pattern and a feature that it lacks. Only few holes are listed.
    """
    (count, p), found = patterns.shape, 0
    sizes, sums, room = np.empty(count), np.empty(count), int(FEW_MISSING * count * p)
    holes = np.empty((room + 1, 2), np.uint32)
    for g in range(count):
        size = total = 0.0
        for j in range(p):
            size, total = size + patterns[g, j], total + patterns[g, j] * logs[j]
        sizes[g], sums[g], end = size, total, found + p - int(size)
        for j in range(p * (found < end <= room)):
            if not patterns[g, j]:
                holes[found, 0], holes[found, 1] = g, j
                found += 1
        found = end
    return sizes, sums, holes[: found * (found <= room)], found <= room


@vectorized
def information(
    weighted: Array, loadings: Array, patterns: Array, holes: np.ndarray, are_few: bool
) -> Array:
    """Return the triangles of Σ_j λ_j λ_jᵀ/u_j, over the features that each pattern has."""
    (k, p), whole = loadings.shape, np.dot(weighted, loadings.T)
    result = np.empty((place(k, 0), len(patterns) if are_few else p))
    for a in range(k):
        for b in range(a + 1):
            row = result[place(a, b)]
            for at in range(len(row)):
                row[at] = whole[a, b] if are_few else weighted[a, at] * loadings[b, at]
            for at in range(len(holes)):
                row[holes[at, 0]] -= weighted[a, holes[at, 1]] * loadings[b, holes[at, 1]]
    return result if are_few else np.dot(result, patterns.T)


@vectorized
def times_loadings(
    triangles: Array, loadings: Array, patterns: Array, holes: np.ndarray, are_few: bool
) -> Array:
    """Return A_j λ_j for each feature, where A_j sums the matrices of the patterns that have it."""
    k, p = loadings.shape
    if are_few:
        result = np.dot(square(np.dot(triangles, np.ones(len(patterns))), k), loadings)
    else:
        result, triangles = np.zeros((k, p)), np.dot(triangles, patterns)
    for a in range(k):
        for b in range(k):
            row = triangles[place(a, b)]
            for j in range(0 if are_few else p):
                result[a, j] += row[j] * loadings[b, j]
            for at in range(len(holes)):
                result[a, holes[at, 1]] -= row[holes[at, 0]] * loadings[b, holes[at, 1]]
    return result


@vectorized
def invert_shifted(triangles: Array, k: int) -> Array:
    """Replace each A by (I + A)⁻¹, by Gauss-Jordan sweeps, and return each log|I + A|."""
    count = triangles.shape[1]
    log_dets, column = np.zeros(count), np.empty((k, SIDE_BY_SIDE))
    for first in range(0, count, SIDE_BY_SIDE):
        last = min(first + SIDE_BY_SIDE, count)
        for a in range(k):
            pivots = triangles[place(a, a), first:last]
            for g in range(last - first):
                log_dets[first + g] += math.log(pivots[g] + 1)
                pivots[g] = 1 / (pivots[g] + 1)
            for b in range(k):
                sign, entries = 1.0 if b < a else -1.0, triangles[place(a, b), first:last]
                for g in range((last - first) * (b != a)):
                    column[b, g], entries[g] = entries[g], sign * entries[g] * pivots[g]
                for c in range((b + 1) * (b != a)):
                    target = triangles[place(b, c), first:last]
                    for g in range((last - first) * (c != a)):
                        target[g] += entries[g] * column[c, g]
    return log_dets


@compiled
def square(triangle: Array, k: int) -> Array:
    """Return the whole of one matrix."""
    matrix = np.empty((k, k))
    for a in range(k):
        for b in range(k):
            matrix[a, b] = triangle[place(a, b)]
    return matrix


@compiled
def inverse(matrix: Array, shift: float) -> tuple[Array, float]:
    """Return the inverse and the log-determinant of one matrix, with `shift` on its diagonal."""
    k = len(matrix)
    triangle = np.empty((place(k, 0), 1))
    for a in range(k):
        for b in range(a + 1):
            triangle[place(a, b), 0] = matrix[a, b] + (shift - 1) * (a == b)
    log_det = invert_shifted(triangle, k)[0]
    return square(triangle.ravel(), k), log_det
