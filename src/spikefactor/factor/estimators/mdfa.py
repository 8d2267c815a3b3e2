"""Matrix decomposition factor analysis: minimise the Bures–Wasserstein d²(S, ΛΛᵀ + Ψ²).

The textbook alternation, Λ ← TΛ and ψ ← ψ∘diag T, is gradient descent. It crawls where Λ and Ψ
trade off against each other, and never reaches a ψ of zero. Here Ψ² is a bounded variable and
each step comes from a model of the Hessian, at the same cost of one eigendecomposition a step.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from spikefactor.factor.estimators.mdfa_start import mdfa_start
from spikefactor.factor.estimators.mdfa_step import model_step
from spikefactor.factor.estimators.restarts import best_solution
from spikefactor.factor.estimators.solution import (
    Solution,
    canonical_axes,
    column_squares,
    initial_shares,
    relative_tolerance,
)
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.bures import EPSILON, transport
from spikefactor.numerics.linalg.gram import scaled_gram
from spikefactor.numerics.linalg.roots import SINGULAR, matrix_root
from spikefactor.numerics.optimize.factor_hessian import Curvature
from spikefactor.numerics.optimize.lbfgs import TOLERANCE, Local, minimize

# Past this many features the tolerance grows with p², as the loss's own sampling noise does.
LOOSENING_FEATURES = 25
# A step costs the cube of the root's rows. Past this many the tolerance grows with this power of
# them too, but only to this share of 1/n for each feature. The last step, which is not checked,
# then leaves the estimates within about a tenth of a standard error.
LOOSENING_ROWS, LOOSENING_POWER, LOOSEST = 250, 6, 0.05
# A root with p rows does not show n, which is taken to be this many times p.
ROWS_PER_FEATURE = 10
# With this many features for each row, most of a step is the product that gives diag T. Single
# precision halves it, and its error is far below this tolerance for each feature.
SINGLE_FEATURES_PER_ROW, SINGLE_TOLERANCE = 2, 1e-11
# The loss itself may have single precision if the whole tolerance is above this.
ROUGH_TOLERANCE = 1e-3
# For p ≫ n, Ψ² is positive for about ten features for each row. This many are tried first.
WATCHED_PER_ROW = 20
# Watching only those pays once there are this many times as many features.
SMALLEST_SAVING = 1.6
# If that is not enough, every feature whose slope at zero is below this joins them.
NEAR_ENTRY = 0.02
# A root with a row this faint, in correlation units, may be singular. A direction is then empty
# if it has less than this share of the variance of the strongest one that the factors leave.
FAINT_ROW, EMPTY = 1e-5, 1e-8


def fit_mdfa(
    root: Array, k: int, *, start: Solution | Array | None = None, tolerance: float = TOLERANCE
) -> Solution:
    """Return the MDFA estimate, whose `uniquenesses` are diag(S − ΛΛᵀ) and whose `psi2` is Ψ².

    From a `start`, a solution or the uniquenesses' shares, no other optimum is looked for.
    """
    rows, p = root.shape
    root = _within_rank(root, k) if rows == p else root
    solve = partial(_solve, root, k)
    tolerance *= max(p / LOOSENING_FEATURES, 1)
    loosest = LOOSEST / (rows if rows < p else ROWS_PER_FEATURE * p)
    loosened = min(tolerance * (rows / LOOSENING_ROWS) ** LOOSENING_POWER, loosest)
    tolerance = p * max(tolerance, loosened)
    if start is not None:
        return solve(start, tolerance)
    return best_solution(root, solve(initial_shares(root, k), tolerance), solve)


def bures_curvature(root: Array, solution: Solution) -> Curvature:
    """G = I − T. Differentiating TΣT = S gives a = b = 1/(s_i + s_j) and D = E⁻ᵀ."""
    _, basis, singular, *_ = transport(root, solution.loadings, solution.psi2)
    kernel = 1 / np.add.outer(singular, singular)
    gradient = np.eye(root.shape[1]) - basis.T @ basis
    return Curvature(gradient, basis, kernel, np.linalg.inv(basis).T, kernel)


def _within_rank(root: Array, k: int) -> Array:
    """Drop the directions that are only rounding, at which the loss has a kink that stalls it."""
    squares = root**2
    variances = squares.sum(axis=0)
    if not variances.all() or (squares @ (1 / variances)).min() > FAINT_ROW:
        return root
    values, vectors = np.linalg.eigh(scaled_gram(root, variances**-0.5))
    is_filled = values > max(EMPTY * values[-min(k + 1, len(values))], SINGULAR)
    return vectors[:, is_filled].T @ root if k < is_filled.sum() < len(root) else root


def _solve(root: Array, k: int, start: Array | Solution, tolerance: float = TOLERANCE) -> Solution:
    if not isinstance(start, Solution):
        start = mdfa_start(root, k, start)
    variances = column_squares(root)
    rows, p = root.shape
    unit = float(variances.mean())
    descend = partial(_descend, unit=unit, tolerance=relative_tolerance(tolerance, variances))
    if p > SMALLEST_SAVING * WATCHED_PER_ROW * rows:
        found = _on_working_set(root, start, descend, tolerance)
    else:
        found = descend(root, start.loadings, start.psi2, None)
    loadings = canonical_axes(found.loadings)
    uniquenesses = (variances - column_squares(loadings.T)).clip(0)
    return found._replace(loadings=loadings, uniquenesses=uniquenesses)


def _on_working_set(
    root: Array, start: Solution, descend: Callable[..., Solution], tolerance: float
) -> Solution:
    """Solve for the Ψ² of a few features, and repeat if the others' gradient asks for more.

    For p ≫ n, Ψ² is zero for all but the features with the largest uniquenesses. The rest enter
    the loss only through their n x n Gram matrix, so a root of it can stand in for them. Both
    problems' loadings are RᵀA, for their own R and the same A.
    """
    rows, p = root.shape
    watched = np.zeros(p, bool)
    watched[np.argsort(-start.uniquenesses)[: WATCHED_PER_ROW * rows]] = True
    loadings, psi2, steps = start.loadings, start.psi2 * watched, 0
    psi2 *= start.psi2.sum() / psi2.sum()
    rest = scaled_gram(root, np.where(watched, 0.0, 1.0))
    gram = rest + scaled_gram(root, watched.astype(float))
    inverse = np.linalg.pinv(gram, rows * EPSILON, hermitian=True)
    rank = round(np.vdot(inverse, gram))
    single, weights = _in_single(root, tolerance), inverse @ (root @ loadings)
    while True:
        small = np.hstack([root[:, watched], matrix_root(rest).T])
        found = descend(small, small.T @ weights, psi2[watched], rank)
        weights = inverse @ (small @ found.loadings)
        loadings, psi2[watched] = (weights.T @ root).T, found.psi2
        steps += found.steps + 1
        slopes = 1 - transport(root, loadings, psi2, rank=rank, single=single).diagonal()
        if (slopes[~watched] > -np.sqrt(tolerance / p)).all():
            return found._replace(loadings=loadings, psi2=psi2, steps=steps)
        watched |= slopes < NEAR_ENTRY
        rest = scaled_gram(root, np.where(watched, 0.0, 1.0))


def _descend(
    root: Array, loadings: Array, psi2: Array, rank: int | None, *, unit: float, tolerance: float
) -> Solution:
    """Minimise over Λ and over the Ψ² of as many leading columns as `psi2` has, in these units."""
    free, scale = len(psi2), np.sqrt(unit)
    # A wide root is read by columns, unless a copy in single precision is read in its place.
    is_read = len(root) < root.shape[1] and tolerance <= ROUGH_TOLERANCE
    if is_read or not math.isclose(unit, 1, rel_tol=1e-14):
        root = np.divide(root, scale, order="F")
    lower = np.concatenate([np.zeros(free), np.full(loadings.size, -np.inf)])
    point, local, steps, converged = minimize(
        _objective(root, free, loadings.shape[1], rank, tolerance),
        np.concatenate([psi2 / unit, loadings.ravel() / scale]),
        lower,
        tolerance=tolerance,
    )
    # The last step is too short to need checking, and gains as much as one more evaluation.
    move = local.step(local.gradient) * converged
    point = np.maximum(point + move, lower)
    loss = max(local.loss + float(local.gradient @ move) / 2, 0) * unit
    loadings, psi2 = point[free:].reshape(loadings.shape) * scale, point[:free] * unit
    return Solution(loadings, psi2, psi2, loss, converged, steps)


def _objective(
    root: Array, free: int, k: int, rank: int | None, tolerance: float
) -> Callable[[Array], Local[None]]:
    p = root.shape[1]
    single, rough = _in_single(root, tolerance), tolerance > ROUGH_TOLERANCE

    def evaluate(point: Array) -> Local[None]:
        nonlocal rank
        psi2, loadings = point[:free], point[free:].reshape(p, k)
        padded = np.concatenate([psi2, np.zeros(p - free)])
        found = transport(root, loadings, padded, rank=rank, single=single, rough=rough)
        rank = rank or len(found.basis)
        by_loadings, by_psi2 = found.gradient(loadings)
        gradient = np.concatenate([by_psi2[:free], by_loadings.ravel()])
        if len(found.basis) < rank:
            # Where Σ misses a direction of S the slope is infinite, so no optimum lies there.
            return Local(np.inf, gradient, np.zeros_like, None)
        return Local(found.loss, gradient, model_step(found, loadings, psi2), None)

    return evaluate


def _in_single(root: Array, tolerance: float) -> Array | None:
    """Return R in single precision, where that pays and is exact enough for diag T."""
    rows, p = root.shape
    will_do = p >= SINGLE_FEATURES_PER_ROW * rows and tolerance >= SINGLE_TOLERANCE * p
    return root.astype(np.float32, order="F") if will_do else None
