"""Checks of the factors themselves, which a model can reproduce and still be misread.

The replicates have the same factors as the data, so these checks do not look to them for chance.
"""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.random_matrix import noise_edge
from spikefactor.robustness.checks.decomposition import TINY, largest
from spikefactor.robustness.checks.replicates import Measurement, Specimen

# Where nothing at all is left, the size of a surplus factor stops at the inverse of this.
SMALLEST_EXCESS = 0.1
# The customary least loading by which a feature counts towards a factor.
SALIENT = 0.3
# Features with a cosine beyond this, either way, measure the same thing.
SAME_CONTENT = 0.85
# A dimension of which noise could give more than this share is too uncertain to be read.
CLEAR_OF_NOISE = 0.7
# Beside a method factor, a feature's second loading is under this share of its main one. In this
# share of the method's features, the main loading is at least that share of the method's.
SIMPLE, MOSTLY = 0.25, 0.8
# Fewer features than this that share something are a testlet, and no method.
FEWEST_OF_A_METHOD = 4
# Its loadings have two levels, about which they vary by less than this share of the step between.
EVEN = 0.3
# Acquiescence is sought if this share of the items have an opposite.
BALANCED = 0.75
# Opposite items correlate below zero by at least this share of like ones' correlation. With one
# kind of content two factors that correlate a little below zero look the same, so more is asked.
OPPOSED, OPPOSED_IF_SINGLE = 0.1, 0.55
# The items have one kind of content if their cosines are this large on average.
SINGLE_CONTENT = 0.65
# The factors hold this share of a vector of equal loadings.
HELD = 0.8
# A circle's plane holds this share of the loadings' spread.
IN_PLANE = 0.85
# Up to this many clumps of features are told from an even circle.
MOST_CLUMPS = 5


def surplus_factor(table: Specimen) -> Measurement:
    """Measure how much of the k-th dimension is what noise alone would give.

    It is (e − 1)/(ℓ − 1), where ℓ is the largest eigenvalue of the noise's correlations after
    k − 1 factors, and e = (1 + √(m/n))² is the largest that m independent features give.
    """
    spectrum = table.ranks.axes[0]
    value, direction = _noise_share(table, table.k)
    features = largest(np.abs(direction))
    return Measurement(value, np.arange(1.0, len(spectrum) + 1), spectrum, features)


def _noise_share(table: Specimen, k: int) -> tuple[float, Array]:
    values, vectors = np.linalg.eigh(table.ranks.leftover(k - 1))
    edge = noise_edge((table.p - k + 1) / table.n)
    return (edge - 1) / max(values[-1], SMALLEST_EXCESS * (edge - 1)), vectors[:, -1]


def thin_factor(table: Specimen) -> Measurement:
    """Measure how far some factor rests on one or two features.

    It is the share by which the third largest loading falls short of the first two. A factor whose
    third loading is salient has none.
    """
    sizes = np.abs(table.ranks.rotated(table.k).loadings)
    first, second, third = np.sort(sizes, axis=0)[:-4:-1]
    shortfall = (1 - third / np.sqrt(first * second).clip(TINY)) * (third < SALIENT)
    shortfall = np.maximum(shortfall, (1 - second / first.clip(TINY)) * (second < SALIENT))
    worst = shortfall.argmax()
    is_pair = second[worst] >= SALIENT or _noise_share(table, table.k)[0] < CLEAR_OF_NOISE
    order = np.argsort(-sizes[:, worst])
    kind = "two-feature factor" if is_pair else "too many factors"
    places = np.arange(1.0, table.p + 1)
    return Measurement(
        shortfall[worst], places, sizes[order, worst], order[: 1 + is_pair], kind=kind
    )


def method_factor(table: Specimen) -> Measurement:
    """Measure the loading of a factor that cuts across the others and is no feature's main one.

    It is looked for with k factors and with one more. A rotation may shift all its loadings by a
    constant, so its size is the step between its high loadings and its low ones.
    """
    found = [Measurement(0.0)]
    for k in (table.k, table.k + 1):
        if k < 3 or _noise_share(table, k)[0] > CLEAR_OF_NOISE:
            continue
        pattern = table.ranks.rotated(k).loadings
        for factor, own in enumerate(pattern.T):
            others = np.abs(np.delete(pattern, factor, axis=1))
            second, main = np.sort(others, axis=1)[:, -2:].T
            is_high = own > (own.max() + own.min()) / 2
            members = np.flatnonzero(is_high == (is_high.mean() <= 0.5))
            is_simple = np.median(second / main.clip(TINY)) < SIMPLE
            is_secondary = np.mean(main[members] > MOSTLY * np.abs(own[members])) >= MOSTLY
            homes = np.unique(others[members].argmax(axis=1))
            if is_simple and is_secondary and len(members) >= FEWEST_OF_A_METHOD and len(homes) > 1:
                step = own[is_high].mean() - own[~is_high].mean()
                spread = np.std(own - step * is_high)
                members = members[np.argsort(-np.abs(own[members]))]
                found += [Measurement(step - spread, main, own, members)] * int(
                    spread < EVEN * step
                )
    return max(found, key=lambda each: each.value)


def acquiescence(table: Specimen) -> Measurement:
    """Measure the loading of a tendency to agree with every item, whatever it says.

    Some direction among the factors, with one more, then gives all items one loading. Any factors
    have such a direction if no item is reversed, so in the other directions, the content, most
    items must have an opposite.
    """
    correlation, pairs = table.ranks.correlation, np.triu_indices(table.p, 1)
    for k in (table.k, table.k + 1):
        loadings = table.ranks.fit(k)
        direction = np.linalg.lstsq(loadings, np.ones(table.p))[0]
        if k < 2 or np.mean(loadings @ direction) < HELD:
            continue
        agreeing = loadings @ direction / np.linalg.norm(direction)
        content = unit_columns(
            loadings.T - np.outer(direction, agreeing) / np.linalg.norm(direction)
        )
        cosines = content.T @ content - np.eye(table.p)
        like, opposite = cosines > SAME_CONTENT, cosines < -SAME_CONTENT
        if opposite.any(axis=0).mean() < BALANCED or not like.any():
            continue
        least = OPPOSED_IF_SINGLE if np.abs(cosines).mean() > SINGLE_CONTENT else OPPOSED
        if -correlation[opposite].mean() > max(least * correlation[like].mean(), table.n**-0.5):
            return Measurement(agreeing.mean(), cosines[pairs], correlation[pairs])
    return Measurement(0.0)


def circle(table: Specimen) -> Measurement:
    """Measure how evenly the features lie round a circle, on which no axes are better than others.

    The circle is in the plane of the first two axes, or of the two after a general factor. The
    value is one less the unevenness of the features' radii and of the angles between neighbours.
    """
    loadings = table.ranks.fit(table.k)
    plane = loadings[:, :2]
    if table.k > 2:
        plane = loadings @ np.linalg.svd(loadings - loadings.mean(axis=0), False).Vh[:2].T
        plane -= plane.mean(axis=0)
    if (plane**2).sum() < IN_PLANE * ((loadings - loadings.mean(axis=0)) ** 2).sum():
        return Measurement(0.0)
    radii, angles = np.hypot(*plane.T), np.arctan2(*plane.T)
    unevenness = radii.std() / radii.mean() + _clumping(angles)
    return Measurement(max(1 - unevenness, 0), plane[:, 0], plane[:, 1], np.argsort(angles))


def _clumping(angles: Array) -> float:
    """Return the largest mean resultant of the angles' first multiples, which is 0 if even."""
    return float(
        np.abs(np.exp(1j * np.outer(np.arange(1, 1 + MOST_CLUMPS), angles)).mean(axis=1)).max()
    )
