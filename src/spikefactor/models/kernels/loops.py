"""Linear algebra on stacks of small matrices, as loops, where Numba lacks what NumPy has."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from spikefactor.numerics import woodbury
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled

# This many matrices are inverted side by side, so that the loops use vector instructions.
SIDE_BY_SIDE = 64


def _compiled_for(original: Callable[..., Any]) -> Callable[..., Any]:
    """Have compiled code that calls `original` call the decorated function."""
    register = overload(original, strict=False, jit_options={"error_model": "numpy"})
    return lambda function: register(lambda *types: function)


@compiled
def _sweep(block: Array, k: int, log_dets: Array) -> None:
    """Invert I + A in place, where each column of the block has the entries of one A."""
    used, multiples = len(log_dets), np.empty(len(log_dets))
    for a in range(k):
        for g in range(used):
            pivot = block[a * k + a, g] + 1
            log_dets[g] += math.log(pivot)
            multiples[g], block[a * k + a, g] = 1 / pivot, 1.0
        for c in range(k):
            for g in range(used):
                block[a * k + c, g] *= multiples[g]
        for b in range(k):
            if b != a:
                for g in range(used):
                    multiples[g], block[b * k + a, g] = block[b * k + a, g], 0.0
                for c in range(k):
                    target, source = block[b * k + c], block[a * k + c]
                    for g in range(used):
                        target[g] -= multiples[g] * source[g]


@_compiled_for(woodbury.invert_shifted)
def _invert_shifted(stack: Array) -> tuple[Array, Array]:
    count, k = stack.shape[:2]
    flat, log_dets = stack.reshape(count, k * k), np.zeros(count)
    block = np.empty((k * k, min(count, SIDE_BY_SIDE)))
    for first in range(0, count, SIDE_BY_SIDE):
        last = min(first + SIDE_BY_SIDE, count)
        for g in range(first, last):
            for at in range(k * k):
                block[at, g - first] = flat[g, at]
        _sweep(block, k, log_dets[first:last])
        for g in range(first, last):
            for at in range(k * k):
                flat[g, at] = block[at, g - first]
    return stack, log_dets


@_compiled_for(woodbury.scaled_rows)
def _scaled_rows(matrix: Array, factors: Array) -> Array:
    result = np.empty(matrix.shape)
    for j in range(len(matrix)):
        for a in range(matrix.shape[1]):
            result[j, a] = matrix[j, a] * factors[j]
    return result


@_compiled_for(woodbury.outer_products)
def _outer_products(left: Array, right: Array) -> Array:
    p, k = left.shape
    result = np.empty((p, k * k))
    for j in range(p):
        for a in range(k):
            for b in range(k):
                result[j, a * k + b] = left[j, a] * right[j, b]
    return result


@_compiled_for(woodbury.multiply)
def _multiply(stack: Array, chosen: np.ndarray, vectors: Array) -> tuple[Array, Array]:
    m, k = vectors.shape
    products, forms = np.empty((m, k)), np.zeros(m)
    for i in range(m):
        for a in range(k):
            total = 0.0
            for b in range(k):
                total += stack[chosen[i], a, b] * vectors[i, b]
            products[i, a] = total
            forms[i] += total * vectors[i, a]
    return products, forms


# Summing in any order lets the loop use vector instructions.
@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def weighted_squares(rows: Array, weights: Array) -> Array:
    """Return each row's weighted sum of squares."""
    totals = np.empty(len(rows))
    for i in range(len(rows)):
        total = 0.0
        for j in range(len(weights)):
            total += rows[i, j] * rows[i, j] * weights[j]
        totals[i] = total
    return totals
