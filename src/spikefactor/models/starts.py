"""The optima of a factor model's likelihood, from which its chains start."""

from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from spikefactor.factor.estimators.ml import solve_ml
from spikefactor.factor.rotation.rotations import rotate_loadings
from spikefactor.models.kernels.axes import Axes, axes_of
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.spectra import principal_axes
from spikefactor.numerics.random_matrix import noise_edge

# An optimum whose log-density is this far below the best one's holds no mass that matters.
NEGLIGIBLE = 12.0
# Optima are distinct if some uniqueness differs by this share of its feature's variance.
DISTINCT = 0.05
# The search tries this many further factors, in at most this many sets, and then random starts.
FURTHER_FACTORS = 3
MOST_SETS = 8
RANDOM_STARTS = 6
# Each start is optimised only until its log-likelihood is known to about this.
PRECISION = 0.01


class Start(NamedTuple):
    """Loadings and noise near a mode, the degrees of freedom behind them, and ν − 2."""

    loadings: Array
    noise: Array
    dof: float
    excess_df: float = 0.0
    coupled: bool = True

    def axes(self) -> Axes:
        """Return the axes in which to sample around it."""
        return axes_of(self.loadings, self.noise, self.dof, coupled=self.coupled)

    @property
    def noise_shares(self) -> Array:
        """The uniquenesses as shares of the variances."""
        return self.noise / (self.noise + column_squares(self.loadings.T))


def rival_starts(root: Array, first: Start) -> list[Start]:
    """Return the other optima that are nearly as likely as the first.

    They arise where the data have more than k factors, and the model may take any k of them. So
    each set of k of the rotated principal axes is a start. Random ones find what those miss.
    """
    (p, k), deviations = first.loadings.shape, np.sqrt(column_squares(root))
    # With more features than rows the factors are all but known, and so is their order.
    if not k or p > first.dof:
        return []
    noise_scale = first.axes().noise_scale
    values, axes = principal_axes(root / noise_scale, min(k + FURTHER_FACTORS, *root.shape))
    if (count := np.count_nonzero(values[: axes.shape[1]] > noise_edge(p / first.dof))) <= k:
        return []
    loadings = axes[:, :count] * np.sqrt(values[:count]) * (noise_scale / deviations)[:, None]
    squares = rotate_loadings(loadings, "varimax").loadings ** 2
    tolerance = PRECISION / first.dof
    best, found = solve_ml(root, k, first.noise / deviations**2, tolerance).loss, [first]
    sets = islice(combinations(range(count), k), MOST_SETS)
    tried = [1 - squares[:, chosen].sum(axis=1) for chosen in sets]
    for shares in [*tried, *np.random.default_rng(DEFAULT_SEED).random((RANDOM_STARTS, p))]:
        optimum = solve_ml(root, k, shares, tolerance)
        start = first._replace(loadings=optimum.loadings, noise=optimum.uniquenesses)
        distance = min(np.abs(start.noise_shares - each.noise_shares).max() for each in found)
        if distance > DISTINCT and first.dof * (optimum.loss - best) / 2 < NEGLIGIBLE:
            found.append(start)
    return found[1:]
