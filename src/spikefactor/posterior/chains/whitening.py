"""A change of coordinates that makes the posterior close to a standard normal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import diags_array

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.targets.target import Target

# No direction counts as more than ten times wider than its coordinates are, each taken alone.
FLATTEST = 0.01
# At this many draws of the normal, the log-density may fall this many times as far as its own.
TRIAL_POINTS, STEEPEST = 15, 3.0
# A step that is small beside any standard deviation, and large beside rounding.
NUDGE = 1e-5
# The search for the mode is repeated, at most this often, until it ends within this many sds.
ROUNDS, OFF_MODE = 4, 0.5
# A diagonal comes from this many pairs of steps. A smaller curvature may be their noise.
PROBES, FLATTEST_PROBED = 50, 0.3


class Whitening(NamedTuple):
    """The map z ↦ centre + z · root. With no root it leaves z as it is.

    It `is_whole` unless some direction was too flat to be given its full width.
    """

    centre: Array = np.zeros(0)
    root: Any = np.eye(0)
    is_whole: bool = True

    def __call__(self, white: Array) -> Array:
        """Map one point or a stack of them."""
        return self.centre + white @ self.root if self.root.size else white

    def suits(self, target: Target) -> bool:
        """Say whether the density falls about as a normal one does, and has no curved ridge."""
        white = np.random.default_rng(DEFAULT_SEED).standard_normal((TRIAL_POINTS, target.size))
        falls = target(self.centre)[0] - target.stacked(self(white))[0]
        return bool(np.median(falls) < STEEPEST * target.size / 2)


class Whitened(Target):
    """A target as a density of z."""

    def __init__(self, target: Target, whitening: Whitening) -> None:
        self._target, self._whitening, self.size = target, whitening, target.size

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density, but for the Jacobian, and its gradient."""
        value, gradient = self._target(self._whitening(point))
        return value, self._whitening.root @ gradient

    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the same at each row."""
        values, gradients = self._target.stacked(self._whitening(points), mapping)
        return values, gradients @ self._whitening.root.T

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's variables at each row."""
        return self._target.variables(self._whitening(points))


def at_mode(target: Target, start: Array) -> Whitening:
    """Find the mode near `start`, and whiten there.

    Where uniquenesses are almost zero, the scales span too many orders for one search and one
    Hessian. Both are then repeated in the coordinates that the last round gave.
    """
    whitening = from_curvature(target, target.climb(start))
    for _ in range(ROUNDS):
        white, origin = Whitened(target, whitening), np.zeros(target.size)
        if np.linalg.norm(white(origin)[1]) < OFF_MODE and whitening.is_whole:
            break
        inner = from_curvature(white, white.climb(origin))
        whitening = Whitening(whitening(inner.centre), inner.root @ whitening.root, inner.is_whole)
    return whitening


def by_coordinates(target: Target, start: Array) -> Whitening:
    """Only scale each of the coordinates, which are too many for a matrix.

    With random signs s, the mean of s ∘ Hs is the Hessian's diagonal (Hutchinson 1990). In so many
    dimensions the mode can lie far from the mass, so the centre takes half-steps along the mean
    gradient instead.
    """
    rng, centre, widths = np.random.default_rng(DEFAULT_SEED), start, np.full(target.size, NUDGE)
    for later in range(ROUNDS):
        steps = widths * rng.choice([-1, 1], (PROBES, target.size))
        below, above = (target.stacked(centre + sign * steps)[1] for sign in (-1, 1))
        widths = np.mean((below - above) / (2 * steps), axis=0).clip(FLATTEST_PROBED) ** -0.5
        centre = centre + bool(later) * widths**2 * (below + above).mean(axis=0) / 4
    return Whitening(centre, diags_array(widths))


def from_curvature(target: Target, mode: Array) -> Whitening:
    """Whiten by the Hessian at the mode, from differences of the gradient.

    They are taken over a standard deviation, to span the bulk and not just the peak.
    """

    def differences(widths: Array) -> Array:
        below, above = (target.stacked(mode + np.diag(it * widths))[1] for it in (-0.5, 0.5))
        return (below - above) / widths[:, None]

    widths = target.sds * np.ones(len(mode))
    if not target.is_scaled:
        widths = np.abs(differences(NUDGE * widths).diagonal()).clip(1) ** -0.5
    hessian = differences(widths)
    units = np.sqrt(np.abs(hessian.diagonal()))
    units[units == 0] = 1
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * np.outer(units, units)))
    root = vectors / np.sqrt(np.abs(values).clip(FLATTEST)) @ vectors.T / units
    return Whitening(mode, root, np.abs(values).min() > FLATTEST)
