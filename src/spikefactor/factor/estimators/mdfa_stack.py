"""MDFA for a stack of covariances that lie near one whose estimate is known, as replicates do.

The ordinary solver spends its time on one eigendecomposition a step, and on Python. Here all the
problems step together, and the map T with TΣT = S is tracked by products of matrices alone. In
the known estimate's bases E and D = E⁻ᵀ, T = EᵀXE with X near I, and

    X ← X + (DSDᵀ − X EΣEᵀ X)_ij / (s_i + s_j)

is Newton's step for it. The parameters take L-BFGS steps around the known estimate's Hessian. A
problem that this does not settle goes to the ordinary solver.
"""

import numpy as np
from numpy.typing import NDArray

from spikefactor.factor.estimators.mdfa import bures_curvature, fit_mdfa
from spikefactor.factor.estimators.solution import Solution, refit_each, relative_tolerance
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.numerics.optimize.factor_hessian import Curvature, InverseHessian, dots
from spikefactor.numerics.optimize.lbfgs import MEMORY, TOLERANCE, stacked_step

# Entries of the covariances that step together. Their working arrays stay in the cache.
ENTRIES_AT_ONCE = 60_000
MOST_STEPS = 30
# Steps in X for each step in the parameters. They overshoot, so each is shortened.
TRACKING_STEPS = 4
DAMPING = 0.8
# A weak factor's curvature differs between replicates, so none counts as less than this.
FLATTEST = 0.02
# No step changes Σ by more than this, in the Hessian's norm and in units of the mean variance.
LONGEST_STEP = 0.5


def refit_mdfa(covariances: Array, start: Solution, tolerance: float = TOLERANCE) -> Solution:
    """Return the optimum that `start` leads to for each covariance, as a `Solution` of stacks.

    Its `steps` are those that the ordinary solver had to take.
    """
    (count, p, _), k = covariances.shape, start.loadings.shape[1]
    variances = covariances.diagonal(0, 1, 2)
    unit = float(variances.mean())
    centre = start._replace(loadings=start.loadings / unit**0.5, psi2=start.psi2 / unit)
    try:
        curvature = bures_curvature(matrix_root(covariances.mean(axis=0) / unit), centre)
    except np.linalg.LinAlgError:
        return refit_each(fit_mdfa, map(matrix_root, covariances), start, tolerance)
    inverse = InverseHessian(curvature, centre.loadings, np.eye(p), FLATTEST)
    first = np.vstack([inverse.projected.T, centre.psi2])
    allowed = relative_tolerance(tolerance * p, variances.mean(axis=0))
    parts = np.array_split(covariances / unit, min(count, covariances.size // ENTRIES_AT_ONCE + 1))
    # A problem that diverges is dropped at the next check, and may overflow before it.
    with np.errstate(over="ignore", invalid="ignore"):
        found = [_descend(part, first, curvature, inverse, allowed) for part in parts]
    points, losses, settled = map(np.concatenate, zip(*found, strict=True))
    loadings = inverse.to_features @ points[:, :k].mT * unit**0.5
    uniquenesses = (variances - np.vecdot(loadings, loadings)).clip(0)
    stacks = [loadings, uniquenesses, points[:, k] * unit, losses * unit, settled]
    stacks.append(np.zeros(count, int))
    if not settled.all():
        left = np.flatnonzero(~settled)
        slow = refit_each(fit_mdfa, map(matrix_root, covariances[left]), start, tolerance)
        for whole, part in zip(stacks, slow, strict=True):
            whole[left] = part
    return Solution._make(stacks)


def _descend(
    covariances: Array, first: Array, curvature: Curvature, inverse: InverseHessian, allowed: float
) -> tuple[Array, Array, NDArray[np.bool_]]:
    """Return each problem's point, with the rows of (EΛ)ᵀ and Ψ², its loss, and if it settled."""
    _, basis, kernel, dual, _ = curvature
    count, p, k = len(covariances), len(basis), len(first) - 1
    targets, metric, kernel = dual @ covariances @ dual.T, dual @ dual.T, DAMPING * kernel
    points, maps = np.tile(first, (count, 1, 1)), np.tile(np.eye(p), (count, 1, 1))
    found, losses, settled = points.copy(), np.zeros(count), np.zeros(count, bool)
    # How the other parameters follow a Ψ² that is moved to its bound.
    follow = inverse.approximate(np.eye(k + 1)[k, :, None] * np.eye(p)[:, None])
    follow = follow.reshape(p, -1) / follow[:, k].diagonal()[:, None]
    active, moves = np.arange(count), np.zeros((count, 0, k + 1, p))
    changes = moves
    previous: tuple[Array, ...] = ()
    for step in range(MOST_STEPS):
        common, psi2 = points[:, :k], points[:, k]
        model = ((basis * psi2[:, None]).reshape(-1, p) @ basis.T).reshape(-1, p, p)
        model += common.mT @ common
        for _ in range(TRACKING_STEPS + (step == 0)):
            change = maps @ model @ maps
            np.subtract(targets, change, out=change)
            change *= kernel
            maps += change
        gradient = np.empty_like(points)
        gradient[:, :k] = 2 * (common @ metric - common @ maps)
        gradient[:, k] = 1 - np.einsum("nij,ij->nj", maps @ basis, basis)
        if previous:
            moves = np.concatenate([moves[:, 1 - MEMORY :], (points - previous[0])[:, None]], 1)
            changes = np.concatenate(
                [changes[:, 1 - MEMORY :], (gradient - previous[1])[:, None]], 1
            )
        move = _move(points, gradient, moves, changes, inverse, follow)
        promise, error = np.abs(dots(gradient, move)), dots(change, change).ravel()
        previous = points, gradient
        points = points + move * LONGEST_STEP / np.sqrt(promise).clip(LONGEST_STEP)
        done = np.maximum(promise.ravel(), error) < allowed
        if done.any():
            found[active[done]], settled[active[done]] = points[done], True
            # d² = tr S + tr Σ − tr TΣ − tr T⁻¹S, with an error of second order in that of T.
            traces = dots(metric - maps[done], model[done]).ravel() - promise.ravel()[done] / 2
            inverted = np.linalg.solve(maps[done], targets[done])
            losses[active[done]] = traces - inverted.trace(0, 1, 2)
        if not (going := ~done & (error < 1)).all():
            active, points = active[going], points[going]
            maps, targets = maps[going], targets[going]
            moves, changes = moves[going], changes[going]
            previous = previous[0][going], previous[1][going]
        if not len(active):
            break
    return found, losses + covariances.trace(0, 1, 2), settled


def _move(
    points: Array,
    gradient: Array,
    moves: Array,
    changes: Array,
    inverse: InverseHessian,
    follow: Array,
) -> Array:
    """Return each problem's L-BFGS step, which keeps Ψ² at or above zero."""
    psi2, blocked = points[:, -1], np.zeros(points[:, -1].shape, bool)
    if (held := (psi2 <= 0) & (gradient[:, -1] > 0)).any():
        free = np.ones_like(points)
        free[:, -1] = ~held
        moves, changes = moves * free[:, None], changes * free[:, None]

    def model_step(slope: Array) -> Array:
        step = -inverse.approximate(slope)
        excess = (-psi2 - step[:, -1]).clip(0)
        blocked[:] = excess > 0
        return step + (excess @ follow).reshape(step.shape) if blocked.any() else step

    move = stacked_step(gradient, moves, changes, model_step)
    move[:, -1] = np.where(blocked, -psi2, np.maximum(move[:, -1], -psi2))
    return move
