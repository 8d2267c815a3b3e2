"""What every estimator takes and returns, as plain arrays."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares, unit_columns
from spikefactor.numerics.optimize.lbfgs import TOLERANCE
from spikefactor.numerics.optimize.variance_step import LARGEST_DENSE, RIDGE

# A unique variance below this share of its feature's variance counts as zero.
ZERO_UNIQUENESS = 1e-4
# MDFA's uniqueness exceeds a zero Ψ² by its misfit. Below this share it is still a Heywood case.
LARGEST_HEYWOOD = 0.01
# Past this factor a tolerance would ask for more digits than the gradient has.
MOST_TIGHTENING = 1e-8


class Solution(NamedTuple):
    """An unrotated estimate of Σ = ΛΛᵀ + diag(uniquenesses).

    `psi2` is the diagonal that the estimator's own loss uses. It differs from `uniquenesses`
    only for MDFA.
    """

    loadings: Array
    uniquenesses: Array
    psi2: Array
    loss: float
    converged: bool
    steps: int

    def covariance(self) -> Array:
        """Return the p x p matrix Σ."""
        covariance = self.loadings @ self.loadings.T
        covariance[np.diag_indices_from(covariance)] += self.uniquenesses
        return covariance


class Solver(Protocol):
    """A function that fits k factors to the covariance RᵀR."""

    def __call__(
        self, root: Array, k: int, *, start: Solution | None = None, tolerance: float = TOLERANCE
    ) -> Solution:
        """Return the best solution found, or the optimum that `start` leads to."""


def refit_each(fit: Solver, roots: Iterable[Array], start: Solution, tolerance: float) -> Solution:
    """Fit each root from one start, and return a `Solution` whose fields are stacks."""
    k = start.loadings.shape[1]
    solutions = [fit(root, k, start=start, tolerance=tolerance) for root in roots]
    return Solution._make(map(np.array, zip(*solutions, strict=True)))


def canonical_axes(loadings: Array, weights: Array | float = 1.0) -> Array:
    """Rotate Λ, or a stack of them, so that Λᵀ diag(weights) Λ is diagonal and falling."""
    _, vectors = np.linalg.eigh((loadings.mT * weights) @ loadings)
    return loadings @ vectors[..., ::-1]


def zero_uniquenesses(root: Array, solution: Solution) -> NDArray[np.bool_]:
    """Mark the features that the estimator holds at its lower bound.

    The test is on Ψ², except for p > n: there MDFA's Ψ² is zero for most features by design.
    """
    wide = len(root) < root.shape[1]
    unique = solution.uniquenesses if wide else solution.psi2
    return unique < ZERO_UNIQUENESS * column_squares(root)


def heywood_cases(root: Array, solution: Solution) -> NDArray[np.bool_]:
    """Mark the features at the bound whose reported uniqueness is all but zero too."""
    is_small = solution.uniquenesses < LARGEST_HEYWOOD * column_squares(root)
    return zero_uniquenesses(root, solution) & is_small


def initial_shares(root: Array, k: int) -> Array:
    """Guess each uniqueness, as a share of its variance.

    Jöreskog's (1 − k/2p)(1 − R²), from each feature's regression on the others, where the
    inverse is cheap. With more features any start is soon forgotten.
    """
    rows, p = root.shape
    if rows < p or p > LARGEST_DENSE:
        return np.full(p, 0.5)
    unit = unit_columns(root)
    return (1 - k / (2 * p)) / np.linalg.inv(unit.T @ unit + RIDGE * np.eye(p)).diagonal()


def relative_tolerance(tolerance: float, curvatures: Array) -> float:
    """Tighten a tolerance on the loss, so that it also holds for the feature that counts least."""
    return tolerance * max(float(curvatures.min() / curvatures.mean()), MOST_TIGHTENING)
