"""Rotation criteria, as functions of the k x k matrix B that takes A into the pattern Λ = AB.

Each takes a stack of A and returns an `Objective`. Every criterion Q here has a gradient of the
form ∂Q/∂Λ = W∘(Λ − target) with weights W ≥ 0, so (Λ∘Λ)ᵀW is close to its curvature.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import triangle_positions

# For the matrices at the given places in the stack, and one B for each: Q, Λᵀ ∂Q/∂Λ, (Λ∘Λ)ᵀW.
type Objective = Callable[[NDArray[np.intp], Array], tuple[Array, Array, Array]]

# With more than this many times k² rows, the rows' fourth moments are cheaper than the rows.
MOMENT_RATIO = 2
# Rows whose products are held at a time, and entries of the patterns.
ROWS_AT_ONCE = 1024
ENTRIES_AT_ONCE = 40_000


def quartic(stack: Array, pairs: Array, gamma: float) -> Objective:
    """Return Q = ¼ Σ_bc pairs_bc (Σ_i λ²_ib λ²_ic − (γ/p) Σ_i λ²_ib Σ_i λ²_ic).

    This is the oblimin family (Jennrich and Sampson 1966). Among orthogonal rotations γ = 0 is
    quartimax and γ = 1 is varimax. Leaving the first factor out of `pairs` gives the bifactor
    criterion (Jennrich and Bentler 2011).
    """
    p, k = stack.shape[1:]
    sums = (_from_moments if p > MOMENT_RATIO * k**2 else _from_rows)(stack, pairs)
    grams = stack.mT @ stack if gamma else stack[:, :0]

    def objective(places: NDArray[np.intp], transforms: Array) -> tuple[Array, Array, Array]:
        gradient, curvature = sums(places, transforms)
        if gamma:
            gram = transforms.mT @ _pick(grams, places) @ transforms
            gradient = gradient - gamma / p * gram * (gram.diagonal(0, 1, 2) @ pairs)[:, None]
        return gradient.trace(0, 1, 2) / 4, gradient, curvature

    return objective


def _from_rows(stack: Array, pairs: Array) -> Callable[..., tuple[Array, Array]]:
    def sums(places: NDArray[np.intp], transforms: Array) -> tuple[Array, Array]:
        pattern = _pick(stack, places) @ transforms
        squares = pattern * pattern
        weights = squares @ pairs
        return pattern.mT @ (pattern * weights), squares.mT @ weights

    return _in_parts(sums, stack)


def _from_moments(stack: Array, pairs: Array) -> Callable[..., tuple[Array, Array]]:
    """Return the same sums at a cost free of p, from the rows' fourth moments.

    Those are Σ_i u_i u_iᵀ, where u_i is the lower triangle of a_i a_iᵀ.
    """
    count, p, k = stack.shape
    first, second = np.tril_indices(k)
    positions, twice = triangle_positions(k), np.where(first == second, 1.0, 2.0)
    moments = np.zeros((count, len(first), len(first)))
    for start in range(0, p, ROWS_AT_ONCE):
        columns = np.ascontiguousarray(stack[:, start : start + ROWS_AT_ONCE].mT)
        products = columns.take(first, axis=1)
        products *= columns.take(second, axis=1)
        moments += products @ products.mT

    def sums(places: NDArray[np.intp], transforms: Array) -> tuple[Array, Array]:
        columns = transforms.mT
        products = columns.take(first, axis=2) * columns.take(second, axis=2) * twice
        # Row b holds the triangle of Aᵀ diag(W_b) A.
        weighted = pairs @ products
        if count == 1:
            weighted = (weighted.reshape(-1, len(first)) @ moments[0]).reshape(weighted.shape)
        else:
            weighted = weighted @ moments[places]
        applied = np.matvec(weighted.take(positions, axis=2), columns)
        return (applied @ transforms).mT, products @ weighted.mT

    return sums


def geomin(stack: Array, delta: float) -> Objective:
    """Return Q = Σ_i (Π_b (λ²_ib + δ))^(1/k) (Yates 1987; Browne 2001)."""

    def objective(places: NDArray[np.intp], transforms: Array) -> tuple[Array, Array, Array]:
        pattern = _pick(stack, places) @ transforms
        squares = pattern * pattern
        weights = squares + delta
        mean = np.full((stack.shape[2], 1), 1 / stack.shape[2], pattern.dtype)
        rows = np.exp(np.log(weights) @ mean)
        np.divide(2 * mean[0] * rows, weights, out=weights)
        curvature = squares.mT @ weights
        weights *= pattern
        return rows.sum(axis=(1, 2)), pattern.mT @ weights, curvature

    return _in_parts(objective, stack)


def distance_to(stack: Array, target: Array) -> Objective:
    """Return Q = ½ Σ (λ_ib − target_ib)², over the entries that are not NaN (Browne 1972)."""
    target = target.reshape(-1, *stack.shape[1:])
    weights, goal = np.isfinite(target).astype(float), np.nan_to_num(target)

    def objective(places: NDArray[np.intp], transforms: Array) -> tuple[Array, Array, Array]:
        pattern = _pick(stack, places) @ transforms
        known = _pick(weights, places)
        errors = known * (pattern - _pick(goal, places))
        return (errors * errors).sum(axis=(1, 2)) / 2, pattern.mT @ errors, (pattern**2).mT @ known

    return _in_parts(objective, stack)


def _in_parts(function: Callable[..., tuple], stack: Array) -> Callable[..., Any]:
    """Apply a function of the patterns to as many at a time as stay in the processor's cache."""
    size = max(ENTRIES_AT_ONCE // stack[0].size, 1)

    def in_parts(places: NDArray[np.intp], transforms: Array) -> tuple:
        if len(places) <= size:
            return function(places, transforms)
        parts = (slice(first, first + size) for first in range(0, len(places), size))
        found = [function(places[part], transforms[part]) for part in parts]
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    return in_parts


def _pick(stack: Array, places: NDArray[np.intp]) -> Array:
    """Index the stack, but leave a single matrix to broadcast over its restarts."""
    return stack if len(stack) == 1 else stack[places]
