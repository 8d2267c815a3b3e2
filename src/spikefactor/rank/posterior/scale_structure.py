"""How much the features look like k scales, for each k."""

from typing import NamedTuple

import numpy as np

from spikefactor.factor.rotation.optimizer import descend
from spikefactor.factor.rotation.rotations import ROTATIONS
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import as_correlation

# Added to the diagonal before inverting, which steadies the partial correlations of items that are
# dependent or nearly so.
RIDGE = 0.1
# A squared loading or a factor's variance below this is as good as none, and counts no further.
NEGLIGIBLE = 0.02
# The same for an eigenvalue of the correlations, which dependent features take to zero.
LEAST_EIGENVALUE = 1e-3
# Scales of equal length vary about this much once an item or two are misplaced.
EVEN = 0.1
# A gain in modularity this small is rounding.
ROUNDING = 1e-12


class ScaleStructure(NamedTuple):
    """Measures of the k-factor solution, for k = 1, 2 and so on.

    Attributes
    ----------
    eigenvalue_ratio
        The log of eigenvalue k over the next, times √k, since later ones crowd together.
    salience
        The mean log of each feature's largest squared loading.
    narrowness, pairs
        The largest share of a factor that two features hold, and the sum of those shares' fourth
        powers, which is about the number of factors that are only a pair.
    modularity
        The share of the links that lies within scales, beyond chance (Newman 2006). A link is a
        correlation times its partial correlation, which sees scales beneath a general factor.
    cohesion
        The share of the features whose strongest link stays within their scale.
    imbalance
        The log of how much the scales' lengths vary, times log k, since many scales are less
        likely than two to be even by chance.
    """

    eigenvalue_ratio: Array
    salience: Array
    narrowness: Array
    pairs: Array
    modularity: Array
    cohesion: Array
    imbalance: Array


def scale_structure(correlation: Array, largest_k: int) -> ScaleStructure:
    """Measure the principal-axis solutions up to `largest_k`.

    The pattern is the oblique one that an orthogonal rotation of the unit axes gives (Harris and
    Kaiser 1964). Each rotation starts from the one before, so that nothing is random.

    A feature between two scales could go either way, so the last three measures are means over two
    partitions: by each feature's closest factor, and that refined as a network's communities are.
    """
    identity, quartimax = np.eye(len(correlation)), ROTATIONS["quartimax"]
    precision = np.linalg.inv(correlation + RIDGE * identity)
    variances, axes = np.linalg.eigh(correlation - np.diag(1 / precision.diagonal() - RIDGE))
    variances, axes = variances[::-1].clip(NEGLIGIBLE), axes[:, ::-1]
    log_ratios = -np.diff(np.log(np.linalg.eigvalsh(correlation)[::-1].clip(LEAST_EIGENVALUE)))
    links = (correlation * (identity - as_correlation(precision)[0])).clip(0)
    excess, partners = _beyond_chance(links), links.argmax(axis=1)
    ties = (excess + _beyond_chance(np.square(correlation - identity))) * (1 - identity)
    levels, rotated = np.zeros((largest_k, len(ScaleStructure._fields))), axes[:, :0]
    for k in range(1, largest_k + 1):
        rotated = np.column_stack([rotated, axes[:, k - 1]])
        objective, start = quartimax.criterion(rotated[None], quartimax), np.eye(k)[None]
        found = descend(objective, np.arange(1), start, oblique=False, rough=True)
        rotated = rotated @ found.transforms[0]
        rotation = axes[:, :k].T @ rotated
        factor_correlation, sizes = as_correlation(rotation.T * variances[:k] @ rotation)
        pattern, in_pairs = rotated * sizes, np.sort(rotated**2, axis=0)[-2:].sum(axis=0)
        closest = np.abs(pattern @ factor_correlation).argmax(axis=1)
        partitions = np.array([closest, _refined(closest, k, ties)])
        members = np.eye(k)[partitions]
        lengths = members.sum(axis=1)
        variation = lengths.std(axis=1, ddof=min(k - 1, 1)) / lengths.mean()
        levels[k - 1] = (
            log_ratios[k - 1] * np.sqrt(k),
            np.log(np.square(pattern).max(axis=1) + NEGLIGIBLE).mean(),
            in_pairs.max(),
            np.sum(in_pairs**4),
            np.vdot(members, excess @ members) / len(partitions),
            np.mean(partitions[:, partners] == partitions),
            np.log(variation + EVEN).mean() * np.log(k),
        )
    return ScaleStructure(*levels.T)


def _beyond_chance(links: Array) -> Array:
    """Return each link's share of all, less the share that random links would give it."""
    shares = links / (links.sum() + np.finfo(float).tiny)
    return shares - np.outer(shares.sum(axis=0), shares.sum(axis=0))


def _refined(scales: np.ndarray, k: int, ties: Array) -> np.ndarray:
    """Make the move of one feature that most raises the ties within scales, until none does."""
    scales, features = scales.copy(), np.arange(len(scales))
    totals = ties @ np.eye(k)[scales]
    while (gains := totals - totals[features, scales, None]).max() > ROUNDING:
        feature, scale = divmod(gains.argmax(), k)
        totals[:, scales[feature]] -= ties[feature]
        totals[:, scale] += ties[feature]
        scales[feature] = scale
    return scales
