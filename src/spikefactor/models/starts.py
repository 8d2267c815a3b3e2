"""The optima of a factor model's likelihood, from which its chains start."""

from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from spikefactor.factor.estimators.ml import SMALLEST_UNIQUENESS, fit_ml, solve_ml
from spikefactor.factor.rotation.rotations import rotate_loadings
from spikefactor.models.confirmatory.identification import correlated_factors
from spikefactor.models.kernels.axes import Axes, axes_of
from spikefactor.models.kernels.densities import matrix_t
from spikefactor.models.priors import GAMMA_SHAPE, LOADING_DF, NOISE_SHARE, loading_scale
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.roots import short_root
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
# With more features than this and than rows, the optima of equal factors lie thousands apart.
MOST_FEATURES = 1000
# With a pattern, chains start from loadings of about this size.
START_LOADING = 0.5
# A bifactor pattern's starts have loadings up to this size, and weak ones of this share of it.
STRONG_LOADING, WEAK_SHARE = 0.7, 0.3
# One factor has rival optima only in so many items, whose second eigenvalue is above this.
FEWEST_WITH_RIVALS, RIVAL_EIGENVALUE = 4, 1.0
# So many starts hold every combination of two optima for each of four factors.
MOST_RIVALS = 16


class Start(NamedTuple):
    """Loadings and noise near a mode, the degrees of freedom behind them, and ν − 2.

    `log_mass` estimates the mode's posterior mass, on a log scale that a model's starts share.
    """

    loadings: Array
    noise: Array
    dof: float
    excess_df: float = 0.0
    coupled: bool = True
    log_mass: float = 0.0

    def axes(self) -> Axes:
        """Return the axes in which to sample around it."""
        return axes_of(self.loadings, self.noise, self.dof, coupled=self.coupled)

    @property
    def noise_shares(self) -> Array:
        """The uniquenesses as shares of the variances."""
        return self.noise / (self.noise + column_squares(self.loadings.T))


def likeliest_starts(root: Array, first: Start, margin: float = NEGLIGIBLE) -> list[Start]:
    """Return the optima that may hold some of the mass, the one with the most first.

    Several arise where the data have more than k factors, and the model may take any k of them. So
    each set of k of the rotated principal axes is a start. Random ones find what those miss. An
    optimum is left out if its log-likelihood is more than `margin` below the first one's.
    """
    (p, k), deviations = first.loadings.shape, np.sqrt(column_squares(root))
    if not k or p > max(first.dof, MOST_FEATURES):
        return [first]
    noise_scale = first.axes().noise_scale
    values, axes = principal_axes(root / noise_scale, min(k + FURTHER_FACTORS, *root.shape))
    if (count := np.count_nonzero(values[: axes.shape[1]] > noise_edge(p / first.dof))) <= k:
        return [first]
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
        gain = first.dof * (best - optimum.loss) / 2
        if distance > DISTINCT and gain > -margin:
            found.append(start._replace(log_mass=gain + _prior_mass(start) - _prior_mass(first)))
    found.sort(key=lambda each: -each.log_mass)
    return [each for each in found if each.log_mass > found[0].log_mass - 2 * margin]


def rival_loadings(root: Array, directions: Array, dof: float, margin: float) -> list[Array]:
    """Return starts for a pattern, if some factor could follow either of two sets of its items.

    They combine the optima that such factors have by themselves, and those that differ from the
    best in the fewest factors come first. `root` is that of the correlations.
    """
    if len(groups := np.delete(np.arange(directions.shape[1]), correlated_factors(directions))):
        return _bifactor_starts(directions, groups)
    choices = [_own_optima(root, signs, dof, margin) for signs in directions.T]
    torn = [factor for factor, each in enumerate(choices) if len(each) > 1]
    changes = (
        dict(zip(chosen, others, strict=True))
        for count in range(len(torn) + 1)
        for chosen in combinations(torn, count)
        for others in product(*(choices[factor][1:] for factor in chosen))
    )
    return [
        np.column_stack([change.get(factor, each[0]) for factor, each in enumerate(choices)])
        for change in islice(changes, MOST_RIVALS * bool(torn))
    ]


def _bifactor_starts(directions: Array, groups: np.ndarray) -> list[Array]:
    """Return starts in which a broad factor has taken one group factor's place, and random ones."""
    sizes = list(np.random.default_rng(DEFAULT_SEED).random((RANDOM_STARTS, *directions.shape)))
    for group in groups[:MOST_RIVALS]:
        is_broad = ~np.isin(np.arange(directions.shape[1]), groups)
        is_strong = (directions[:, [group]] != 0) == is_broad
        sizes.append(np.where(is_strong, 1, WEAK_SHARE))
    return [STRONG_LOADING * each * directions for each in sizes]


def _own_optima(root: Array, signs: Array, dof: float, margin: float) -> list[Array]:
    """Return one factor's loadings at each of its optima, or its rough values if it has but one."""
    rough, items = [START_LOADING * signs], np.flatnonzero(signs)
    if len(items) < FEWEST_WITH_RIVALS:
        return rough
    if np.linalg.svdvals(own := short_root(root[:, items]))[1] ** 2 < RIVAL_EIGENVALUE:
        return rough
    starts = likeliest_starts(own, Start(*fit_ml(own, 1)[:2], dof), margin)
    optima = np.zeros((len(starts), len(signs)))
    optima[:, items] = [each.loadings[:, 0] for each in starts]
    return list(optima * np.copysign(1, optima @ signs)[:, None]) if len(starts) > 1 else rough


def collinear_features(root: Array, starts: list[Start]) -> list[int]:
    """Return the features, if any, whose uniquenesses an optimum can take to zero without bound.

    They are exactly collinear, and span no more dimensions than there are factors. The likelihood
    then grows as a power of the uniquenesses that no gamma prior offsets.
    """
    for start in starts:
        bounded = np.flatnonzero(start.noise_shares < 2 * SMALLEST_UNIQUENESS)
        columns = root[:, bounded] / np.sqrt(column_squares(root[:, bounded]))
        rank = np.linalg.matrix_rank(columns, 10 * SMALLEST_UNIQUENESS) if len(bounded) else 0
        if rank < min(len(bounded), start.loadings.shape[1] + 1):
            return bounded.tolist()
    return []


def _prior_mass(start: Start) -> float:
    """Return the log of the default prior's density at a mode times its volume, up to a constant.

    That is Laplace's approximation. With θ the eigenvalues of ΛᵀΨ⁻²Λ, a loading's variance is
    u(1 + 1/θ)/n, and a uniqueness's 2u²/n.
    """
    p, k = start.loadings.shape
    noise = start.noise_shares.clip(start.dof**-0.5)
    loadings = start.loadings / np.sqrt(start.noise + column_squares(start.loadings.T))[:, None]
    strengths = np.linalg.svdvals(loadings / np.sqrt(noise)[:, None]) ** 2
    of_loadings = matrix_t(loadings, np.full(p, loading_scale(p)), LOADING_DF)[0]
    of_noise = (GAMMA_SHAPE + k / 2) * np.log(noise) - GAMMA_SHAPE / NOISE_SHARE * noise
    return of_loadings + of_noise.sum() + (p - k) / 2 * np.log1p(1 / strengths).sum()
