"""A cheap stand-in for the log-posterior of many rows that are incomplete or Student-t.

The exact gradient reads every such row. That of complete Gaussian rows with about the same moments
reads p + 1, and the two log-densities differ by nearly a quadratic. So the chains move on

    s(x) = c(x) + bᵀ(x − m) + (x − m)ᵀH(x − m) / 2

where c is the complete rows' log-density and m is the exact mode. b and H are the mean slope and
curvature of the difference over the posterior's bulk. The draws are then resampled by their
importance weights, exp(exact − s).
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.chains.target_chains import draw_chains
from spikefactor.posterior.chains.whitening import from_curvature, lighter, times
from spikefactor.posterior.cost import MOST_WHITENED, Effort
from spikefactor.posterior.targets.target import Target

# A stand-in is tried if its log-density is right to this sd over the bulk. The tails add to that.
LARGEST_ERROR = 0.45
# Weights of mean one with a larger sd than the first would cost over half of the effective draws.
# With less than the second they could move no mean by that share of its sd, and are left out.
UNEVEN, EVEN = 1.0, 0.1
# Whether they are that even is judged on this many draws.
TRIAL_DRAWS = 200
# The quadratic is held level beyond this many of c's sds in any coordinate, so s stays integrable.
REACH = 4.0


class Surrogate(Target):
    """The density s. `error` is the sd of the exact log-density less s, over the bulk."""

    def __init__(self, exact: Target, complete: Target, start: Array) -> None:
        self._exact, self._complete, self.size = exact.without_gradient(), complete, exact.size
        self.centre = exact.climb(start)
        root = from_curvature(complete, self.centre).root
        self._reach = REACH * np.linalg.norm(root, axis=0)
        # Gaussian rows say nothing of ν.
        root = from_curvature(exact, self.centre).root if exact.has_tails else root
        # These steps and their mirror images have a normal's moments up to the third.
        normal = np.random.default_rng(DEFAULT_SEED).standard_normal(root.shape)
        steps = math.sqrt(self.size) * np.linalg.qr(normal).Q @ root
        offsets, self.sds = np.vstack([steps, -steps]), np.linalg.norm(root, axis=0)
        both = (each.stacked(self.centre + offsets) for each in (exact, complete))
        values, slopes = map(np.subtract, *both)
        curvature = np.linalg.solve(steps, np.subtract(*np.split(slopes, 2)) / 2)
        self._slope, self._curvature = slopes.mean(axis=0), lighter((curvature + curvature.T) / 2)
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
        bend = times(held, self._curvature)
        return np.vecdot(held, self._slope + bend / 2), (self._slope + bend) * (held == offsets)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""
        (value, gradient), rest = self._complete(point), self._quadratic(point - self.centre)
        return value + float(rest[0]), gradient + rest[1]

    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the same at each row."""
        values, gradients = self._complete.stacked(points, mapping)
        rest = self._quadratic(points - self.centre)
        return values + rest[0], gradients + rest[1]

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's variables at each row of `points`."""
        return self._exact.variables(points)

    def draw(self, effort: Effort, rng: np.random.Generator) -> tuple[Array, xr.Dataset] | None:
        """Return chains of the exact density, or None if the weights are too uneven to give them.

        Systematic resampling keeps the draws in their order, so R-hat and ESS still apply.
        """
        points, statistics = draw_chains(
            self, self.centre, effort, rng, is_slow=False, progress=False
        )
        flat, logp = points.reshape(-1, self.size), statistics["logp"]
        trial = slice(None, None, max(len(flat) // TRIAL_DRAWS, 1))
        if _spread(self._exact.stacked(flat[trial])[0] - logp.values.ravel()[trial]) < EVEN:
            return points, statistics
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            exact = np.concatenate([each[0] for each in pool.map(self._exact.stacked, points)])
        if not _spread(log_weights := exact - logp.values.ravel()) < UNEVEN:
            return None
        marks = (np.arange(len(flat)) + rng.random()) / len(flat)
        kept = softmax(log_weights)[:-1].cumsum().searchsorted(marks).reshape(logp.shape)
        return flat[kept], statistics.assign(logp=logp.copy(data=exact[kept]))


def _spread(log_weights: Array) -> float:
    """Return the sd of the weights, over their mean."""
    return float(np.std(softmax(log_weights)) * len(log_weights))
