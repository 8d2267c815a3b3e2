"""A change of coordinates that makes the posterior close to a standard normal."""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.targets.target import Target

# Beyond this many parameters, the products with a square matrix cost more than they save. NUTS
# takes more of them, and one chain at a time.
MOST_WHITENED, MOST_WHITENED_FOR_NUTS = 1500, 600
# No direction counts as more than ten times wider than its coordinates are, each taken alone.
FLATTEST = 0.01
# At this many draws of the normal, the log-density may fall this many times as far as its own.
TRIAL_POINTS, STEEPEST = 15, 3.0
# A step that is small beside any standard deviation, and large beside rounding.
NUDGE = 1e-5


class Whitening(NamedTuple):
    """The map z ↦ centre + z · root. With no root it leaves z as it is."""

    centre: Array = np.zeros(0)
    root: Array = np.eye(0)

    def __call__(self, white: Array) -> Array:
        """Map one point or a stack of them."""
        return self.centre + white @ self.root if len(self.root) else white

    def suits(self, target: Target) -> bool:
        """Say whether the density falls about as a normal one does, and has no curved ridge."""
        white = np.random.default_rng(DEFAULT_SEED).standard_normal((TRIAL_POINTS, target.size))
        falls = target(self.centre)[0] - target.stacked(self(white))[0]
        return bool(np.median(falls) < STEEPEST * target.size / 2)


def from_curvature(target: Target, mode: Array) -> Whitening:
    """Whiten by the Hessian at the mode, from differences of the gradient.

    They are taken over a standard deviation, to span the bulk and not just the peak.
    """

    def differences(widths: Array) -> Array:
        below, above = (target.stacked(mode + np.diag(it * widths))[1] for it in (-0.5, 0.5))
        return (below - above) / widths[:, None]

    widths = np.ones(len(mode))
    if not target.is_scaled:
        widths = np.abs(differences(NUDGE * widths).diagonal()).clip(1) ** -0.5
    hessian = differences(widths)
    units = np.sqrt(np.abs(hessian.diagonal()))
    units[units == 0] = 1
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * np.outer(units, units)))
    return Whitening(mode, vectors / np.sqrt(np.abs(values).clip(FLATTEST)) @ vectors.T / units)
