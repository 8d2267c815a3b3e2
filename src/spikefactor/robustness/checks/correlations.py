"""Checks of what the factors leave of the correlations, and of a group's means."""

import numpy as np
from scipy.linalg import eigh

from spikefactor.factor.rotation.alignment import procrustes
from spikefactor.numerics.arrays import Array
from spikefactor.robustness.checks.decomposition import (
    FEATURES_PER_PLACE,
    SMALLEST_UNIQUENESS,
    TINY,
    Decomposition,
    largest,
)
from spikefactor.robustness.checks.replicates import NONE, Measurement, Specimen
from spikefactor.robustness.checks.score_mixtures import strongest_path

# A factor needs three features to be identified, so its third largest loading is its size.
FEATURES_OF_A_FACTOR = 3
# Among many features a few odd ones change nothing, so one is passed over for each so many.
FEATURES_PER_EXCEPTION = 50
# Dependent pairs matter if they alone give this root mean square over all pairs, or if more than
# one pair in so many shares a quarter of its noise.
WIDESPREAD, STRONG, PAIRS_PER_EXCEPTION = 0.036, 0.5, 600
# Or if they are this many times any other pair. A model that is merely rough has no such step.
CLEAR_STEP = 2.0
PAIRS_NAMED = 4
# Pairs whose test statistics are within this share of the best explain the misfit about as well.
RIVAL_SHARE = 0.7
# A pair is part of a factor if both its features share this much of its residual with a third.
TRIPLE_SHARE = 0.45
# With less information than this, a pair's dependence cannot be told from its loadings.
LEAST_INFORMATION = 0.08
# Noise that correlates this much shares a tenth of its variance.
DEPENDENT = 0.3
# A further factor is a testlet if it has so few features, and they correlate with the others of
# their own factors by this share of what those do among themselves.
MOST_OF_A_TESTLET, NESTED = 4, 0.75
# The features of a combination whose weights are this share of the largest.
TAKES_PART = 0.15
# A factor whose loadings are under this share of the typical one's does not settle a feature's.
WEAKEST_FACTOR = 0.5
# A mean is off beyond chance at this many of its standard errors.
MEAN_ERRORS = 3.0


def residual_correlations(table: Specimen) -> Measurement:
    """Measure the root mean square correlation between the features' noise.

    Less its value in the replicates, in squares, this is close to the RMSEA.
    """
    left, p, k = table.ranks.leftover(table.k), table.p, table.k
    df = max(((p - k) ** 2 - p - k) / 2, 1)
    pairs = np.triu_indices(p, 1)
    value = np.sqrt((left[pairs] ** 2).sum() / df)
    worst = largest((left**2).sum(axis=0))
    return Measurement(value, table.ranks.correlation[pairs], left[pairs], worst)


def further_factor(table: Specimen) -> Measurement:
    """Measure the third largest loading that one more factor adds, in units of the noise.

    Dependent pairs make no factor: one of each is left out first, and a feature's loading counts
    only as far as two other features share it. A few features that only split off from their
    factor are a testlet, which no data can tell from local dependence.
    """
    fit, k, kept, pairs = table.ranks, table.k, np.arange(table.p), dependent_pairs(table)
    if pairs.value > DEPENDENT and table.p - len(pairs.features) // 2 > 2 * (k + 1):
        kept = np.delete(kept, pairs.features[1::2])
        fit = fit.of_features(kept)
    gained = np.vecdot(fit.fit(k + 1), fit.fit(k + 1)) - np.vecdot(fit.fit(k), fit.fit(k))
    shared = np.partition(np.abs(fit.leftover(k)), -2, axis=1)[:, -2]
    loadings = np.sqrt(np.minimum(gained / fit.noise(k), shared).clip(0))
    ordered = np.sort(loadings)[::-1]
    place = FEATURES_OF_A_FACTOR - 1 + table.p // FEATURES_PER_EXCEPTION
    strength = np.linalg.eigvalsh(table.ranks.leftover(k))[-1]
    places = np.arange(1.0, len(kept) + 1)
    found = Measurement(ordered[place], places, ordered, kept[largest(loadings)], evidence=strength)
    if k and found.value > DEPENDENT and len(members := _testlet(fit, loadings.argmax())):
        return found._replace(features=kept[members], kind="testlet")
    return found


def _testlet(fit: Decomposition, feature: np.integer) -> np.ndarray:
    """Return a feature and those that share its residual, if they are a testlet, or else none."""
    along = fit.leftover(fit.k)[feature] * np.sign(fit.correlation[feature])
    members = np.append(feature, np.flatnonzero(along > TRIPLE_SHARE * along.max()))
    if not FEATURES_OF_A_FACTOR <= len(members) <= MOST_OF_A_TESTLET:
        return NONE
    homes, sizes = np.abs(fit.rotated(fit.k).loadings).argmax(axis=1), np.abs(fit.correlation)
    links = within = 0.0
    for member in members:
        others = np.setdiff1d(np.flatnonzero(homes == homes[member]), members)
        if len(others) < FEATURES_OF_A_FACTOR:
            return NONE
        links += sizes[member, others].mean()
        within += sizes[np.ix_(others, others)][np.triu_indices(len(others), 1)].mean()
    return members if links > NESTED * within else NONE


def dependent_pairs(table: Specimen) -> Measurement:
    """Measure the largest correlation that a pair's noise would have if it were set free.

    The loadings bend towards a dependent pair and hide part of its residual e. With Q the
    projection off the loadings, the covariance that the pair asks for is e/I, where
    I = QᵢᵢQⱼⱼ + Qᵢⱼ² − 2gᵀ(Q∘Q)⁻¹g and g = Qᵢ∘Qⱼ (the expected parameter change of Saris, Satorra
    and Sörbom 1987). Only the entries i and j of g are kept, the others being small.

    Pairs do not matter if they are few, not strong, and only the largest of many small residuals.
    """
    fit, p = table.ranks, table.p
    basis = np.linalg.qr(fit.fit(table.k)).Q
    off = np.eye(p) - basis @ basis.T
    i, j = np.triu_indices(p, 1)
    # The largest of m residuals is about √(2 log m / n) by chance.
    chance = np.sqrt(2 * np.log(max(len(i), 1)) / table.n)
    both, between = off[i, i] * off[j, j], off[i, j] ** 2
    information = ((both - between) ** 2 / (both + between).clip(TINY)).clip(LEAST_INFORMATION)
    left = fit.leftover(table.k)[i, j]
    change = left / information
    freed = np.abs(change / (1 + change.clip(0) * (1 - information))).clip(max=1)
    # A pair that shares as much with a third feature belongs to a factor that is missing.
    along = fit.leftover(table.k) * np.sign(fit.correlation)
    second = np.partition(along, -2, axis=1)[:, -2]
    shown = np.sign(change) * freed
    freed *= np.maximum(second[i], second[j]) < RIVAL_SHARE * np.abs(left)
    pairs = _disjoint(np.column_stack([i, j]), left * change * (freed > 0), fit.correlation[i, j])
    third = np.minimum(along[i[pairs]], along[j[pairs]]).max(axis=1)
    pairs = pairs[third < np.maximum(TRIPLE_SHARE * np.abs(left[pairs]), chance)]
    pairs = pairs[np.argsort(-freed[pairs])]
    value = freed[pairs].max(initial=0)
    pairs = pairs[freed[pairs] >= min(DEPENDENT, RIVAL_SHARE * value)]
    members = np.append(i[pairs], j[pairs])
    rest = np.abs(shown[~np.isin(i, members) & ~np.isin(j, members)]).max(initial=0)
    rest = np.sqrt(max(rest**2 - chance**2, 0))
    stands_apart = freed[pairs].sum() > CLEAR_STEP * rest * len(pairs)
    is_strong = np.count_nonzero(freed[pairs] > STRONG) > len(freed) // PAIRS_PER_EXCEPTION
    is_widespread = np.sum(freed[pairs] ** 2, where=freed[pairs] > DEPENDENT) > WIDESPREAD**2 * len(
        freed
    )
    return Measurement(
        value,
        fit.correlation[i, j],
        shown,
        np.column_stack([i[pairs], j[pairs]])[:PAIRS_NAMED].ravel(),
        matters=bool(is_widespread or is_strong or stands_apart),
        evidence=np.sqrt((left * change).max(initial=0)),
    )


def _disjoint(pairs: np.ndarray, evidence: Array, correlations: Array) -> np.ndarray:
    """Take the best supported pairs that share no feature. Of rivals, the most correlated wins."""
    left, taken = np.flatnonzero(evidence > 0), []
    while len(left):
        rivals = left[evidence[left] >= RIVAL_SHARE * evidence[left].max()]
        taken.append(rivals[np.abs(correlations[rivals]).argmax()])
        left = left[~np.isin(pairs[left], pairs[taken[-1]]).any(axis=1)]
    return np.array(taken, int)


def fixed_combination(table: Specimen) -> Measurement:
    """Measure how little some weighted sum of the features varies, beside what the model expects.

    The value is one less the least ratio of the two variances. Too few factors leave most sums with
    a low ratio, so it is taken relative to the median one. A total lies beside its parts, or else
    all weights have one sign, as when the features are shares of a whole or rankings.
    """
    fit = table.ranks if table.values is None else table.raw
    common = fit.fit(table.k) @ fit.fit(table.k).T
    noise = (1 - common.diagonal()).clip(SMALLEST_UNIQUENESS)
    ratios, sums = eigh(fit.correlation, common + np.diag(noise))
    weights = sums[:, 0] / sums[np.abs(sums[:, 0]).argmax(), 0]
    order = np.argsort(-np.abs(weights))
    members = order[np.abs(weights[order]) > TAKES_PART]
    return Measurement(
        float(np.clip(1 - ratios[0] / np.median(ratios).clip(TINY, 1), 0, 1)),
        np.arange(1.0, table.p + 1),
        weights[order],
        members,
        kind="fixed total" if (weights[members] > 0).all() else "derived feature",
        is_clear=len(members) > 2,
    )


def posterior_loadings(table: Specimen) -> Measurement:
    """Measure the largest gap between a feature's loadings under the posterior and when free.

    Where a wrong pattern makes its factors collapse into fewer, a free fit of a replicate spends
    the spare one on single features. So a gap counts only as far as it changes correlations.
    """
    free, expected = table.ranks.fit(table.k), table.loadings * table.attenuation
    free = free @ procrustes(free, expected)
    changes = free @ free.T - expected @ expected.T
    np.fill_diagonal(changes, 0)
    weakest = WEAKEST_FACTOR * np.linalg.norm(expected) / np.sqrt(table.k) + TINY
    gaps = np.minimum(*(np.linalg.norm(it, axis=1) for it in (free - expected, changes / weakest)))
    value = np.sort(gaps)[-1 - table.p // FEATURES_PER_EXCEPTION]
    return Measurement(value, expected.ravel(), free.ravel(), largest(gaps))


def group_means(table: Specimen) -> Measurement:
    """Measure the largest gap between a feature's mean and the posterior's, in its own sds."""
    assert table.values is not None
    assert table.means is not None
    spreads, counts = np.nanstd(table.values, axis=0), table.ranks.seen.sum(axis=0)
    weights = np.ones(len(table.values)) if table.weights is None else table.weights
    means = weights @ np.nan_to_num(table.values) / (weights @ table.ranks.seen)
    gaps = (means - table.means) / spreads
    sizes = np.abs(gaps) * (np.abs(gaps) * np.sqrt(counts) > MEAN_ERRORS)
    return Measurement(sizes.max(), np.arange(1.0, table.p + 1), gaps, largest(sizes))


def chain(table: Specimen) -> Measurement:
    """Measure how far the features form a chain, in which each depends only on its neighbours.

    The strongest partial correlations are linked into one path. The value is its weakest link,
    less the root mean square of the pairs that are not linked. Factors give no such path: within
    a factor all pairs are alike, and between factors none is linked.
    """
    p = table.p
    precision = np.linalg.pinv(table.ranks.correlation, hermitian=True)
    scale = np.sqrt(np.abs(precision.diagonal())).clip(np.finfo(float).eps)
    partial = np.abs(precision / scale / scale[:, None]) - np.eye(p)
    path = strongest_path(partial)
    partial = partial[np.ix_(path, path)]
    links, others = partial.diagonal(1), partial[np.triu_indices(p, 2)]
    weakest = np.sort(links)[p // FEATURES_PER_PLACE]
    value = max(weakest - np.sqrt(np.mean(others**2)), 0)
    i, j = np.triu_indices(p, 1)
    kind = "circumplex" if partial[0, -1] > weakest / 2 else "simplex"
    ordered = table.ranks.correlation[path[i], path[j]]
    return Measurement(value, (j - i).astype(float), ordered, path, kind=kind)
