"""A cheap stand-in for the log-posterior of many rows with missing values.

The exact gradient reads every incomplete row. That of complete rows with about the same moments
reads p + 1, and the two log-densities differ by nearly a quadratic. So the chains move on

    s(x) = c(x) + bᵀ(x − m) + (x − m)ᵀH(x − m) / 2

where c is the complete rows' log-density and m is the exact mode. b and H are the mean slope and
curvature of the difference over the posterior's bulk.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.chains.whitening import MOST_WHITENED, from_curvature
from spikefactor.posterior.targets.target import Target

# With a larger error than this, the exact density would reject about a third of the moves.
LARGEST_ERROR = 0.5
# If the ratio of the two densities has a smaller sd, no posterior mean is off by this many sds.
NEGLIGIBLE_ERROR = 0.1
# The tails add to the error of the bulk, by up to about this ratio.
TAIL_RATIO = 1.25
# That ratio is checked on this many draws.
TRIAL_DRAWS = 200
# The quadratic is held level beyond this many sds in any coordinate, so that s can be integrated.
REACH = 4.0


class Surrogate(Target):
    """The density s. `error` is the sd of the exact log-density less s, over the bulk."""

    def __init__(self, exact: Target, complete: Target, start: Array) -> None:
        self._exact, self._complete, self.size = exact.without_gradient(), complete, exact.size
        self.centre = exact.climb(start)
        root = from_curvature(complete, self.centre).root
        # These steps and their mirror images have a normal's moments up to the third.
        normal = np.random.default_rng(DEFAULT_SEED).standard_normal(root.shape)
        steps = math.sqrt(self.size) * np.linalg.qr(normal).Q @ root
        offsets, self._reach = np.vstack([steps, -steps]), REACH * np.linalg.norm(root, axis=0)
        both = (each.stacked(self.centre + offsets) for each in (exact, complete))
        values, slopes = map(np.subtract, *both)
        curvature = np.linalg.solve(steps, np.subtract(*np.split(slopes, 2)) / 2)
        self._slope, self._curvature = slopes.mean(axis=0), (curvature + curvature.T) / 2
        self.error = float(np.std(values - self._quadratic(offsets)[0]))

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, exact: Target, start: Array) -> Self | None:
        """Return the stand-in, or None if it would save little or be too far off."""
        complete = exact.completed() if exact.size <= MOST_WHITENED else None
        found = cls(exact, complete, start) if complete else None
        return found if found and found.error < LARGEST_ERROR else None

    def _quadratic(self, offsets: Array) -> tuple[Array, Array]:
        held = np.minimum(np.maximum(offsets, -self._reach), self._reach)
        bend = held @ self._curvature
        return np.vecdot(held, self._slope + bend / 2), (self._slope + bend) * (held == offsets)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""
        (value, gradient), rest = self._complete(point), self._quadratic(point - self.centre)
        return value + float(rest[0]), gradient + rest[1]

    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the same at each row. They are too quick to gain from a pool."""
        values, gradients = self._complete.stacked(points)
        rest = self._quadratic(points - self.centre)
        return values + rest[0], gradients + rest[1]

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's variables at each row of `points`."""
        return self._exact.variables(points)

    def exact_values(self, points: Array, mapping: Callable[..., Any] = map) -> Array:
        """Return the exact log-density at each row."""
        return self._exact.stacked(points, mapping)[0]

    @property
    def is_close(self) -> bool:
        """Whether it is likely to pass `stands_in_at`."""
        return self.error * TAIL_RATIO < NEGLIGIBLE_ERROR

    def stands_in_at(self, points: Array) -> bool:
        """Say whether these draws of s are as good as draws of the exact density."""
        flat = points.reshape(-1, self.size)
        few = flat[:: max(len(flat) // TRIAL_DRAWS, 1)]
        ratios = len(few) * softmax(self.exact_values(few) - self.stacked(few)[0])
        return bool(ratios.std() < NEGLIGIBLE_ERROR)
