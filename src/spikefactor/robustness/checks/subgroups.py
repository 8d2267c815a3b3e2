"""Checks for groups among the rows, which the correlations cannot show."""

import numpy as np
from scipy.linalg import eigvalsh
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist
from scipy.special import expit

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.robustness.checks.correlations import DEPENDENT, dependent_pairs
from spikefactor.robustness.checks.decomposition import TINY
from spikefactor.robustness.checks.replicates import Measurement, Specimen
from spikefactor.robustness.checks.score_mixtures import MIXTURE_STEPS, fit_classes

# Two-means settles within this many steps wherever there are groups to find.
SEARCH_STEPS = 8
# The density of scores is smoothed over this many standard deviations, in bins of this width.
BANDWIDTH, BIN_WIDTH, WIDEST = 0.2, 0.05, 8.0
# The least share of the rows that makes a cluster, and a subgroup. Fewer rows than the last number
# stand apart by chance in some direction.
SMALLEST_CLUSTER, SMALLEST_SUBGROUP, FEWEST_OF_A_SUBGROUP = 0.1, 0.01, 7
# About two standard errors of the difference between the roots of two counts.
VALLEY_MARGIN = 1.5
# Sizes of scores that correlate this far below zero exclude each other. Skewed factors do so a
# little, the more the further apart they put the two groups' means on those scores.
EXCLUSIVE, EXCLUSIVE_PER_SHIFT = 0.08, 0.3
# A dimension is quiet in one group if it has this many times the variance in the other.
QUIET = 2.0
# A group lacks a factor if its scores vary less than this many times their noise. The rows at a
# factor's floor do so too, but their mean is further than this from the others'.
ABSENT, LEVEL = 1.3, 0.2
# The gain by chance has a longer tail than a few replicates show, but stays below this in all.
LEAST_GAIN = 16
# The rows that each group is given in every direction, which keep it from collapsing on a handful.
PRIOR_ROWS = 2
# Classes explain this share of the factors' variance. A single factor needs the second share, since
# two classes explain 0.64 of a normal one and 0.75 of a uniform one.
IN_CLASSES, IN_TWO_CLASSES = 0.8, 0.86


def _splitting_directions(scores: Array) -> Array:
    """Return each axis and those of extreme skewness and kurtosis, and two-means' from each."""
    (n, m), squares = scores.shape, np.vecdot(scores, scores)
    kurtosis_axes = np.linalg.eigh((scores.T * squares) @ scores).eigenvectors
    starts = unit_columns(np.column_stack([np.eye(m), kurtosis_axes, squares @ scores]))
    directions, cuts = starts, np.zeros(starts.shape[1])
    for _ in range(SEARCH_STEPS):
        is_above = (scores @ directions > cuts).astype(float)
        sums, above = scores.T @ is_above, is_above.sum(axis=0).clip(1, n - 1)
        directions = unit_columns(sums)
        cuts = (directions * sums).sum(axis=0) * (1 / above - 1 / (n - above)) / 2
    return np.hstack([starts, directions])


def clusters(table: Specimen) -> Measurement:
    """Measure the deepest valley in the density of the scores along any direction.

    The depth is 1 − √(valley/peak) for the lower of its two peaks, less a margin for chance, so
    that a few rows make no peak. The steps of one or two coarse features are no valley, nor are
    those of dependent pairs.
    """
    fit = table.ranks
    scores = fit.scores[:, : table.k + 1]
    n, directions = len(scores), _splitting_directions(scores)
    projected = scores @ directions

    bins = round(2 * WIDEST / BIN_WIDTH)
    places = ((projected + WIDEST) / BIN_WIDTH).astype(int).clip(0, bins - 1)
    places += bins * np.arange(projected.shape[1])
    counts = np.bincount(places.ravel(), minlength=bins * projected.shape[1]).reshape(-1, bins)
    width = BANDWIDTH / BIN_WIDTH
    # On this scale a height is the root of a Poisson count, whose standard error is one half.
    heights = np.sqrt(gaussian_filter1d(counts * 2 * np.sqrt(np.pi) * width, width))
    peaks = np.minimum(
        np.maximum.accumulate(heights, axis=1), np.maximum.accumulate(heights[:, ::-1], 1)[:, ::-1]
    )
    depths = (peaks - heights - VALLEY_MARGIN) / peaks.clip(TINY)
    least = np.clip(FEWEST_OF_A_SUBGROUP / n, SMALLEST_SUBGROUP, SMALLEST_CLUSTER)
    depths *= np.abs(counts.cumsum(axis=1) / n - 0.5) <= 0.5 - least
    best, valley = np.unravel_index(depths.argmax(), depths.shape)
    centres = (np.arange(bins) + 0.5) * BIN_WIDTH - WIDEST
    is_above = projected[:, best] > centres[valley]
    fewer = np.flatnonzero(is_above == (is_above.mean() < 0.5))
    shown = heights[best] > 0
    density = heights[best, shown] ** 2 / (2 * np.sqrt(np.pi) * BANDWIDTH * n)
    features, is_clear = fit.leading_features(directions[:, best]), True
    if table.categories or table.floor:
        pairs = dependent_pairs(table)
        is_clear = (
            len(np.setdiff1d(features, pairs.features if pairs.value > DEPENDENT else [])) > 2
        )
    return Measurement(
        max(0.0, depths[best, valley]),
        centres[shown],
        density,
        features,
        fewer,
        "clusters" if len(fewer) >= SMALLEST_CLUSTER * n else "subgroup",
        is_clear=is_clear,
    )


def latent_classes(table: Specimen) -> Measurement:
    """Measure what k + 1 classes gain over k normal factors, in log-likelihood for each row.

    Noise may blur the classes into one hump. Skewed factors gain too, so nothing is counted unless
    the classes leave almost none of the factors' variance.
    """
    fit = table.ranks
    found = fit_classes(fit.factor_scores)
    nearest = cdist(fit.factor_scores, found.nodes).argmin(axis=1)
    smallest = np.flatnonzero(nearest == np.bincount(nearest).argmin())
    direction = unit_columns(fit.scores[smallest, : table.k].sum(axis=0)[:, None])[:, 0]
    density, edges = np.histogram(fit.scores[:, : table.k] @ direction, "sqrt", density=True)
    return Measurement(
        found.gain,
        (edges[1:] + edges[:-1]) / 2,
        density,
        fit.leading_features(direction),
        smallest,
        is_clear=found.share > (IN_CLASSES if table.k > 1 else IN_TWO_CLASSES),
    )


def populations(table: Specimen) -> Measurement:
    """Measure what two covariances of the scores gain over one, in log-likelihood for each row.

    Rows count only by their direction, so that heavy tails gain nothing: the mixture is of two
    angular Gaussians (Tyler 1987). A factor that is merely skewed or heavy-tailed gains too, so
    nothing is counted unless one group lacks a factor, or each has a dimension that is quiet in the
    other. Then the sizes of the scores on those two dimensions correlate below zero.
    """
    fit, p = table.latent, table.p
    scores = fit.scores[:, : table.k + 1]
    m = scores.shape[1]
    rest = np.vecdot(fit.scaled, fit.scaled) - ((fit.scaled @ fit.axes[1][:, :m]) ** 2).sum(axis=1)
    rest = rest.clip(TINY) * (p - m) / rest.clip(TINY).mean()
    alone = _angular_mixture(scores, rest, p, np.ones((1, len(scores))), SEARCH_STEPS)[0]
    together, shares, scatters = _angular_mixture(scores, rest, p, _start(scores), MIXTURE_STEPS)
    axes = np.linalg.eigh(scatters[0] - scatters[1]).eigenvectors[:, [0, -1]]
    sizes = np.abs(scores @ axes)
    shift = np.subtract(*(shares @ scores / (shares.sum(axis=1)[:, None] + TINY)))
    exclusion = -np.prod(unit_columns(sizes - sizes.mean(axis=0)), axis=1).sum()
    ratios = eigvalsh(*scatters)
    is_exclusive = exclusion > EXCLUSIVE + EXCLUSIVE_PER_SHIFT * np.linalg.norm(shift @ axes)
    is_exclusive &= min(1 / ratios[0], ratios[-1]) > QUIET
    sizes = np.sqrt(fit.axes[0][: table.k])
    weakest = np.linalg.eigvalsh(scatters[:, :-1, :-1] * np.outer(sizes, sizes)).min()
    is_clear = (is_exclusive or (weakest < ABSENT and np.linalg.norm(shift) < LEVEL)) and (
        shares.mean(axis=1).min() > SMALLEST_CLUSTER
        and (together - alone) * len(scores) > LEAST_GAIN
    )
    return Measurement(
        max(together - alone, 0),
        scores @ axes[:, 0],
        scores @ axes[:, 1],
        np.unique(np.concatenate([fit.leading_features(axis, 3) for axis in axes.T])),
        np.flatnonzero(shares[shares.sum(axis=1).argmin()] > 0.5),
        is_clear=bool(is_clear),
    )


def _start(scores: Array) -> Array:
    """Share each row between two groups, by the quadratic form that varies most with direction."""
    places = np.arange(1, scores.shape[1] + 1) ** 2
    rows, form = unit_columns(scores.T).T, np.cos(np.add.outer(places, places))
    for _ in range(MIXTURE_STEPS):
        contrast = np.vecdot(rows @ form, rows)
        contrast = (contrast - contrast.mean()) / max(contrast.std(), TINY)
        form = (rows.T * contrast) @ rows
    return expit(np.outer([2, -2], contrast))


def _angular_mixture(
    scores: Array, rest: Array, p: int, shares: Array, steps: int
) -> tuple[float, Array, Array]:
    """Return the mean log-density, each row's share in each group, and the scatter matrices.

    The groups differ in the scores alone. `rest` is each row's squared length in the other axes.
    """
    unit, lengths = np.eye(scores.shape[1]), np.vecdot(scores, scores) + rest
    for _ in range(steps):
        scatters = (scores.T * (p * shares / lengths)[:, None]) @ scores + PRIOR_ROWS * unit
        scatters /= shares.sum(axis=1)[:, None, None] + PRIOR_ROWS
        lengths = np.vecdot(scores @ np.linalg.inv(scatters), scores) + rest
        weights = np.log(shares.mean(axis=1) + TINY) - np.linalg.slogdet(scatters).logabsdet / 2
        densities = weights[:, None] - p / 2 * np.log(lengths)
        totals = np.logaddexp.reduce(densities)
        shares = np.exp(densities - totals)
    return float(totals.mean()), shares, scatters
