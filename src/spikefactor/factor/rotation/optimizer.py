"""The one optimiser of rotation criteria, over a whole stack of problems at once.

A move is Λ ← Λ(I + E), followed by whatever restores the constraint. In these coordinates the
Hessian is nearly diagonal at a simple structure, so dividing the gradient by that diagonal comes
close to Newton's method. The step's length is Barzilai and Borwein's (1988). Searches that
this leaves unfinished, as with many or strongly correlated factors, go on by L-BFGS.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefactor.factor.rotation.criteria import Objective
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.optimize.lbfgs import stacked_step

# The search ends when the scaled gradient, which is about the distance left, is below this.
TOLERANCE = 1e-7
ROUGH_TOLERANCE = 1e-3
# Steps before L-BFGS begins, which costs more than it saves in a short search, and its memory.
PLAIN_STEPS = 40
MEMORY = 12
MOST_STEPS = 3000
# A rough search stops after this many steps for each factor.
ROUGH_STEPS_PER_FACTOR = 40
# So few searches cost little more than one. During the plain steps they all go on while any is
# unfinished, which leaves less to do for the one that is chosen.
FEW_SEARCHES = 8
# A bound on the norm of E. Below one, I + E cannot be singular.
LONGEST_MOVE = 0.9
# A step may raise the criterion, but not above a running mean with this weight on the past.
PATIENCE = 0.8
# A step that fails is cut by this factor.
BACKTRACK = 0.25
# No curvature counts as less than this share of their mean, for factors that have no loadings.
FLATTEST = 1e-6
# A rise in the criterion this small, relative to its curvature, is rounding.
ROUNDING = 1e-14
TINY = 1e-300
# The Hessian comes from differences over this move, so this share of its largest value is zero.
NUDGE, FLAT_HESSIAN = 1e-6, 1e-9


class Optimum(NamedTuple):
    """The matrices B at which each search stopped, and the criterion there."""

    transforms: Array
    values: Array
    converged: NDArray[np.bool_]


def unit_variance(transforms: Array) -> tuple[Array, Array]:
    """Scale the columns of B so that the factors have variance one. Return it and Φ = (BᵀB)⁻¹."""
    covariance = np.linalg.inv(transforms.mT @ transforms)
    deviations = np.sqrt(covariance.diagonal(0, -2, -1))[..., None, :]
    return transforms * deviations, covariance / (deviations * deviations.mT)


class _State(NamedTuple):
    """A stack of B, each with the criterion, its gradient in E and the Hessian's diagonal."""

    transforms: Array
    value: Array
    gradient: Array
    curvature: Array


def descend(
    objective: Objective,
    places: NDArray[np.intp],
    starts: Array,
    *,
    oblique: bool,
    rough: bool = False,
) -> Optimum:
    """Minimise the criterion from each start, for the matrix at the matching place.

    `rough` stops as soon as the optima can be told apart by their values.
    """
    evaluate, tolerance = (
        partial(_evaluate, objective, oblique),
        ROUGH_TOLERANCE if rough else TOLERANCE,
    )
    count, k = starts.shape[:2]
    found = Optimum(np.empty_like(starts), np.empty(count), np.zeros(count, bool))
    active, state = np.arange(count), evaluate(places, starts, np.zeros_like(starts))
    length: Array = np.ones((count, 1, 1))
    moves: Array = np.zeros((count, 0, k, k))
    changes, ceiling = moves, state.value
    last = ROUGH_STEPS_PER_FACTOR * k if rough else MOST_STEPS
    for step in range(1, last + 1):
        left = np.sqrt(_total((state.gradient / state.curvature) ** 2)).ravel()
        done = left < tolerance
        if len(active) <= FEW_SEARCHES and step < PLAIN_STEPS and not done.all():
            done = left < TOLERANCE
        if done.any() or step == last:
            found.transforms[active], found.values[active] = state.transforms, state.value.ravel()
            found.converged[active] = done
            if done.all() or step == last:
                break
            going = ~done
            state, active = _State(*(part[going] for part in state)), active[going]
            length, ceiling, moves, changes = (
                each[going] for each in (length, ceiling, moves, changes)
            )
        move = stacked_step(state.gradient, moves, changes, (-length / state.curvature).__mul__)
        cut = LONGEST_MOVE / np.sqrt(_total(move * move)).clip(LONGEST_MOVE)
        move, length = move * cut, length * cut
        trial = evaluate(places[active], state.transforms, move)
        change = trial.gradient - state.gradient
        bend, size = _total(move * change), _total(change * change / state.curvature) + TINY
        secant = np.where(bend > 0, bend / size, length / BACKTRACK)
        if step >= PLAIN_STEPS:
            moves = np.concatenate([moves[:, 1 - MEMORY :], move[:, None]], axis=1)
            changes = np.concatenate([changes[:, 1 - MEMORY :], change[:, None]], axis=1)
            moves[bend.ravel() <= 0] = 0
        accepted = trial.value <= ceiling + ROUNDING * _total(state.curvature)
        if not accepted.all():
            trial = _State(*(np.where(accepted, *both) for both in zip(trial, state, strict=True)))
            secant = np.where(accepted, secant, BACKTRACK * length)
            moves[~accepted.ravel()] = 0
        state, length = trial, secant
        ceiling = PATIENCE * ceiling + (1 - PATIENCE) * state.value
    return found


class NewtonStep:
    """Newton's step with the Hessian of one matrix, which `objective` holds, at its optimum.

    For a matrix close to that one it finds the optimum to first order, with no search. It begins
    from a start that is moved as this matrix's `start` was by its own search.
    """

    def __init__(self, objective: Objective, start: Array, *, oblique: bool) -> None:
        k, first = start.shape[1], np.zeros(1, np.intp)
        optimum = descend(objective, first, start, oblique=oblique).transforms
        self._shift, self._oblique = np.linalg.solve(start, optimum), oblique
        self._free = ~np.eye(k, dtype=bool) if oblique else np.tri(k, k=-1, dtype=bool)
        nudges = NUDGE * np.eye(np.count_nonzero(self._free))
        ahead, behind = (
            self._gradients(objective, first.repeat(len(nudges)), optimum, each)
            for each in (nudges, -nudges)
        )
        self._inverse = np.linalg.pinv((ahead - behind) / (2 * NUDGE), FLAT_HESSIAN)

    def __call__(self, objective: Objective, starts: Array) -> Array:
        """Return B for each of the objective's matrices."""
        starts, still = starts @ self._shift, np.zeros((len(starts), len(self._inverse)))
        steps = -self._gradients(objective, np.arange(len(starts)), starts, still) @ self._inverse
        return _moved(starts, self._moves(steps), self._oblique)

    def _moves(self, entries: Array) -> Array:
        moves = np.zeros((len(entries), *self._free.shape))
        moves[:, self._free] = entries
        return moves if self._oblique else moves - moves.mT

    def _gradients(
        self, objective: Objective, places: NDArray[np.intp], starts: Array, entries: Array
    ) -> Array:
        state = _evaluate(objective, self._oblique, places, starts, self._moves(entries))
        return state.gradient[:, self._free]


def _moved(transforms: Array, move: Array, oblique: bool) -> Array:
    """Return B(I + E), or for orthogonal factors B times Cayley's rotation that is close to it."""
    if oblique:
        return transforms + transforms @ move
    identity, half = np.eye(transforms.shape[1]), move / 2
    return transforms @ np.linalg.solve(identity - half, identity + half)


def _evaluate(
    objective: Objective, oblique: bool, places: NDArray[np.intp], transforms: Array, move: Array
) -> _State:
    """Move each B, and project G = Λᵀ ∂Q/∂Λ on the moves allowed there (Jennrich 1973)."""
    k, transforms = transforms.shape[1], _moved(transforms, move, oblique)
    if oblique:
        transforms, correlation = unit_variance(transforms)
        value, gradient, curvature = objective(places, transforms)
        gradient = gradient - gradient.diagonal(0, 1, 2)[..., None] * correlation
    else:
        value, gradient, curvature = objective(places, transforms)
        gradient, curvature = gradient - gradient.mT, curvature + curvature.mT
    curvature = curvature + (FLATTEST / k**2 * _total(curvature) + TINY)
    return _State(transforms, value[:, None, None], gradient, curvature)


def _total(matrices: Array) -> Array:
    return np.add.reduce(matrices, axis=(1, 2), keepdims=True)
