"""How much the features look like k scales, for each k."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from spikefactor.factor.rotation.optimizer import descend
from spikefactor.factor.rotation.rotations import ROTATIONS
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import as_correlation

# Added to the diagonal before inverting, which steadies the partial correlations of items that are
# dependent or nearly so.
RIDGE = 0.1
# A factor's variance below this is as good as none.
NEGLIGIBLE = 0.02
# The same for an eigenvalue of the correlations, which dependent features take to zero.
LEAST_EIGENVALUE = 1e-3
# A feature that correlates this much more with its own scale than with any other plainly belongs.
CLEAR_MARGIN = 0.3
# Scales of equal length vary about this much once an item or two are misplaced.
EVEN = 0.1
# A gain in modularity this small is rounding.
ROUNDING = 1e-12
# A scale of this many features gives up no more of them, once the empty scales are filled.
SHORTEST = 2


class ScaleStructure(NamedTuple):
    """Measures of the features' partition into k scales, for k = 1, 2 and so on.

    Attributes
    ----------
    discrimination
        The mean margin by which a feature correlates more with the rest of its own scale than with
        any other scale, from 0 to `CLEAR_MARGIN`.
    facets
        How far the least unidimensional scale's second eigenvalue stands above those of noise.
    modularity
        The share of the links that lies within scales, beyond chance (Newman 2006). A link is a
        correlation times its partial correlation, which sees scales beneath a general factor.
    imbalance
        The log of how much the scales' lengths vary, times log k, since many scales are less
        likely than two to be even by chance.
    narrowness, pairs
        The largest share of a factor that two features hold, and the sum of those shares' fourth
        powers, which is about the number of factors that are only a pair.
    """

    discrimination: Array
    facets: Array
    modularity: Array
    imbalance: Array
    narrowness: Array
    pairs: Array


class _Solution(NamedTuple):
    """Each feature's closest factor, and the share of each factor that two features hold."""

    closest: np.ndarray
    in_pairs: Array


def scale_structure(correlation: Array, n: float, largest_k: int) -> ScaleStructure:
    """Measure each count up to `largest_k`, which must be below the number of features.

    A feature between two scales could go either way, and a factor may be spent on a pair of them.
    So the measures are means over three partitions: by each feature's closest factor, that refined
    as a network's communities are, and that of k + 1 factors with two scales merged. Refining
    empties the scale of a minor factor, whose place then goes to two scales that shared a factor.
    """
    identity = np.eye(len(correlation))
    precision = np.linalg.inv(correlation + RIDGE * identity)
    excess = _beyond_chance((correlation * (identity - as_correlation(precision)[0])).clip(0))
    ties = (excess + _beyond_chance(np.square(correlation - identity))) * (1 - identity)
    solutions = _solutions(correlation - np.diag(1 / precision.diagonal() - RIDGE))
    component = cache(partial(_first_component, correlation, n))
    best_cut = cache(partial(_best_cut, ties))
    levels = np.zeros((largest_k, len(ScaleStructure._fields)))
    for k, (solution, finer) in enumerate(islice(pairwise(solutions), largest_k), start=1):
        starts = solution.closest, _merged(finer.closest, k, ties)
        filled = (_filled(_refined(each, k, ties), k, best_cut) for each in starts)
        refined = (_refined(each, k, ties, SHORTEST) for each in filled)
        partitions = np.array([solution.closest, *refined])
        members = partitions[:, None] == np.arange(k)[:, None]
        lengths = members.sum(axis=2)
        variation = lengths.std(axis=1, ddof=min(k - 1, 1)) / lengths.mean()
        levels[k - 1] = (
            *_validity(correlation, members, component),
            np.vdot(members, members @ excess) / len(partitions),
            np.log(variation + EVEN).mean() * np.log(k),
            solution.in_pairs.max(),
            np.sum(solution.in_pairs**4),
        )
    return ScaleStructure(*levels.T)


def _solutions(reduced: Array) -> Iterator[_Solution]:
    """Yield the principal-axis solutions of 1, 2 and more factors, from the reduced correlations.

    The pattern is the oblique one that an orthogonal rotation of the unit axes gives (Harris and
    Kaiser 1964). Each rotation starts from the one before, so that nothing is random.
    """
    variances, axes = np.linalg.eigh(reduced)
    variances, axes = variances[::-1].clip(NEGLIGIBLE), axes[:, ::-1]
    rotated, quartimax = axes[:, :0], ROTATIONS["quartimax"]
    for k, axis in enumerate(axes.T, start=1):
        rotated = np.column_stack([rotated, axis])
        objective, start = quartimax.criterion(rotated[None], quartimax), np.eye(k)[None]
        found = descend(objective, np.arange(1), start, oblique=False, rough=True)
        rotated = rotated @ found.transforms[0]
        rotation = axes[:, :k].T @ rotated
        factor_correlation, sizes = as_correlation(rotation.T * variances[:k] @ rotation)
        closest = np.abs(rotated * sizes @ factor_correlation).argmax(axis=1)
        yield _Solution(closest, np.sort(rotated**2, axis=0)[-2:].sum(axis=0))


def _first_component(correlation: Array, n: float, members: bytes) -> tuple[Array, float]:
    """Return a scale's weight on each feature, and the evidence that it has a second dimension.

    That is √log of the second eigenvalue over the largest that the noise of q features gives, which
    is their mean times (1 + √(q/n))². `members` holds one boolean for each feature.
    """
    inside, weights = np.flatnonzero(np.frombuffer(members, bool)), np.zeros(len(correlation))
    if len(inside) <= 1:
        weights[inside] = 1
        return weights, 0.0
    values, vectors = np.linalg.eigh(correlation[inside][:, inside])
    weights[inside], rest = vectors[:, -1], values[:-1].clip(LEAST_EIGENVALUE)
    edge = rest.mean() * (1 + np.sqrt(len(inside) / n)) ** 2
    return weights, np.sqrt(np.log(max(rest[-1] / edge, 1)))


def _validity(
    correlation: Array, members: np.ndarray, component: Callable[[bytes], tuple[Array, float]]
) -> tuple[float, float]:
    """Return the discrimination and the facets. Arrays run over partitions, scales and features.

    A scale with weights w, less feature i, has the covariance (Rw)ᵢ − wᵢ with that feature and the
    variance wᵀRw − 2wᵢ(Rw)ᵢ + wᵢ².
    """
    scales = [component(each.tobytes()) for partition in members for each in partition]
    weights, facets = zip(*scales, strict=True)
    w = np.reshape(weights, members.shape)
    shared = w @ correlation
    variances = np.vecdot(w, shared)[..., None] - 2 * w * shared + w**2
    with_scales = np.abs(shared - w) / np.sqrt(variances.clip(LEAST_EIGENVALUE))
    margins = (with_scales * members).sum(axis=1) - (with_scales * ~members).max(axis=1)
    worst = np.reshape(facets, members.shape[:2]).max(axis=1)
    return margins.clip(0, CLEAR_MARGIN).mean(), worst.mean()


def _beyond_chance(links: Array) -> Array:
    """Return each link's share of all, less the share that random links would give it."""
    shares = links / (links.sum() + np.finfo(float).tiny)
    return shares - np.outer(shares.sum(axis=0), shares.sum(axis=0))


def _merged(scales: np.ndarray, k: int, ties: Array) -> np.ndarray:
    """Turn k + 1 scales into k, by joining the two that have the most ties between them."""
    members = np.eye(k + 1)[scales]
    between = np.where(np.tri(k + 1), -np.inf, members.T @ ties @ members)
    kept, joined = divmod(between.argmax(), k + 1)
    return np.where(scales == joined, kept, scales - (scales > joined))


def _best_cut(ties: Array, members: bytes) -> tuple[float, np.ndarray]:
    """Return the ties that cutting a scale in two would lose, and the features on one side.

    The sides are the signs of the leading eigenvector, among those that sum to zero, of the ties
    less their row sums on the diagonal (Newman 2006). `members` holds a boolean for each feature.
    """
    inside = np.flatnonzero(np.frombuffer(members, bool))
    if len(inside) <= 1:
        return np.inf, inside
    block = ties[inside][:, inside]
    centred = block - np.diag(block.sum(axis=1))
    side = np.linalg.eigh(centred - (1 + np.abs(centred).sum())).eigenvectors[:, -1] > 0
    return float(block[side][:, ~side].sum()), inside[side]


def _filled(
    scales: np.ndarray, k: int, best_cut: Callable[[bytes], tuple[float, np.ndarray]]
) -> np.ndarray:
    """Give each empty scale one side of the scale that loses the fewest ties by a cut."""
    scales = scales.copy()
    for empty in np.flatnonzero(np.bincount(scales, minlength=k) == 0):
        cuts = (best_cut(each.tobytes()) for each in scales == np.arange(k)[:, None])
        scales[min(cuts, key=lambda cut: cut[0])[1]] = empty
    return scales


def _refined(scales: np.ndarray, k: int, ties: Array, shortest: int = 0) -> np.ndarray:
    """Make the move of one feature that most raises the ties within scales, until none does.

    No feature leaves a scale that has only `shortest` of them.
    """
    scales, features = scales.copy(), np.arange(len(scales))
    totals = ties @ np.eye(k)[scales]
    while True:
        may_leave = np.bincount(scales)[scales, None] > shortest
        gains = (totals - totals[features, scales, None]) * may_leave
        if gains.max() <= ROUNDING:
            return scales
        feature, scale = divmod(gains.argmax(), k)
        totals[:, scales[feature]] -= ties[feature]
        totals[:, scale] += ties[feature]
        scales[feature] = scale
