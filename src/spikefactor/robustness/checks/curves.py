"""Checks for relations that are not linear, and for noise whose size depends on the factors."""

import numpy as np

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.random_matrix import noise_edge
from spikefactor.robustness.checks.decomposition import (
    FEATURES_PER_PLACE,
    TINY,
    Decomposition,
    largest,
)
from spikefactor.robustness.checks.replicates import Measurement, Specimen
from spikefactor.robustness.checks.score_mixtures import fit_curve
from spikefactor.robustness.checks.subgroups import clusters, latent_classes, populations

# Quadratic terms grow with the square of the axes, so only the leading ones get them.
MOST_CURVED_AXES = 7
# Scores are held within this many standard deviations, so that no few rows make a curve.
FURTHEST_SCORE = 3.0
# The search for a curve tries this many directions at each reach, and keeps the best few.
SEARCH_REACHES, TRIALS, KEPT = (1.0, 0.5, 0.3, 0.15), 48, 4
# A curve needs a factor of this many times the noise's largest eigenvalue, and this share of it.
# The last is the least that it leaves in the ranks.
CLEAR_STRENGTH, LEAST_BEND, FAINT_BEND = 1.5, 0.25, 0.1
# Skewed factors fill a wedge, of which a curve explains up to four fifths, and a product up to
# a half. A true one explains all.
ON_CURVE, LEAST_PRODUCT = 0.85, 0.6
# A curve can pass through clusters too, and its rows can pile up at its ends. Only clusters have a
# valley this deep, and only a small subgroup one of half the depth.
DEEP_VALLEY = 0.52
# It can also trace the cross of two populations, and a difference in their means is then a square
# of other scores. The populations are preferred if they explain these shares of what the square
# and the curve do.
CROSSING = (0.4, 0.75)
# Independent factors of the same skew are as good an account if a curve through them gains this
# share as much. Latent classes are if they gain the second share of what the curve does.
AS_BENT, AS_GOOD = 0.7, 0.92
# A share beyond this counts as the whole.
WHOLE = 0.99


def curve(table: Specimen) -> Measurement:
    """Measure the share of one factor that is a function of others.

    Either all k factors follow one latent variable, or one is the square or product of others.
    A floor bends the scores too, so the share is measured without it. The values that were drawn
    in its place have no bend, which is allowed for.
    """
    found = _curves(table.latent, table)
    value = max(each.value for each in found) / (1 - table.floor)
    if value < LEAST_BEND:
        return found[0]._replace(value=value, is_clear=False)
    if table.floor:
        found = _curves(table.ranks, table)
    bars = [share * each.value for share, each in zip(CROSSING, found, strict=False)]
    # A skewed factor bends the normal scores, but not the values.
    if found[0].is_clear and not _square_or_product(table.raw, table.k + 1, table).is_clear:
        found[0] = found[0]._replace(is_clear=False)
    # The ranks widen the noise where a curve is flat, so that it may seem to leave the curve.
    if found[0].is_clear and len(found) > 1 and not found[1].is_clear:
        found[1] = _one_variable(table.raw, table)
    clear = [each for each in found if each.is_clear]
    is_clear = bool(clear) and not _is_grouped(table) and not _is_skewed(table)
    if is_clear and (mixture := populations(table)).is_clear:
        is_clear = _share(mixture.value) < max(bars)
    return (clear or found)[-1]._replace(value=value, is_clear=is_clear)


def _curves(fit: Decomposition, table: Specimen) -> list[Measurement]:
    found = [_square_or_product(fit, table.k + 1, table)]
    return [*found, _one_variable(fit, table)] if 2 <= table.k <= MOST_CURVED_AXES else found


def curved_values(table: Specimen) -> Measurement:
    """Measure as `curve` does, on the values themselves and for two factors.

    A bend that keeps the order is faint in the ranks, and still gives the values a second factor.
    Skewed features with two true factors leave no trace of one in the ranks.
    """
    found = _one_variable(table.raw, table)
    is_clear = found.is_clear and any(it.value > FAINT_BEND for it in _curves(table.ranks, table))
    return found._replace(is_clear=is_clear and not _is_grouped(table) and not _is_skewed(table))


def _is_grouped(table: Specimen) -> bool:
    valley = clusters(table)
    depth = valley.value * (2 if valley.kind == "subgroup" else 1)
    if depth > DEEP_VALLEY or not (classes := latent_classes(table)).is_clear:
        return bool(depth > DEEP_VALLEY)
    return classes.value > AS_GOOD * fit_curve(table.ranks.factor_scores).gain


def _is_skewed(table: Specimen) -> bool:
    """Whether independent factors would bend as much: very skewed ones pile up along an L."""
    own, shuffled = (
        np.array([min(each.value, WHOLE) for each in _curves(fit, table)])
        for fit in (table.raw, table.raw.with_independent_factors())
    )
    is_matched = np.log1p(-shuffled) < AS_BENT * np.log1p(-own)
    return table.k > 1 and bool(is_matched[own > LEAST_BEND].all())


def _share(gain: float) -> float:
    """Return the share of a variance that must be explained for this gain in log-likelihood."""
    return float(-np.expm1(-2 * gain))


def _one_variable(fit: Decomposition, table: Specimen) -> Measurement:
    """Fit a curve to all the scores."""
    found = fit_curve(fit.factor_scores)
    last = np.eye(fit.k)[-1]
    share = _share(found.gain)
    is_clear = found.share > ON_CURVE and _is_strong(fit, last, share, table)
    x, y = fit.scores[:, :2].T
    return Measurement(share, x, y, fit.leading_features(last), kind="curve", is_clear=is_clear)


def _is_strong(fit: Decomposition, direction: Array, share: float, table: Specimen) -> bool:
    """Whether a direction is well clear of the noise, and enough of it is bent to look closer."""
    strength = direction**2 @ fit.axes[0][: len(direction)] / noise_edge(table.p / table.n)
    return bool(strength > CLEAR_STRENGTH and share > LEAST_BEND)


def _square_or_product(fit: Decomposition, axes: int, table: Specimen) -> Measurement:
    """Find such a factor by a random search over directions, which narrows around the best."""
    m = min(axes, MOST_CURVED_AXES, fit.scores.shape[1])
    scores = fit.scores[:, :m].clip(-FURTHEST_SCORE, FURTHEST_SCORE)
    values, vectors = np.linalg.eigh(np.cov(scores.T, bias=True))
    scores = (scores - scores.mean(axis=0)) @ (vectors / np.sqrt(values.clip(TINY))) @ vectors.T
    # The axis after the k-th is no factor of the model, and is taken as it is.
    reliability = np.append(fit.reliability[: fit.k], 1)[:m]
    products = np.einsum("ia,ib->iab", scores, scores).reshape(len(scores), -1)
    products -= products.mean(axis=0)
    moments = scores.T @ products / len(scores), products.T @ products / len(scores)

    rng = np.random.default_rng(DEFAULT_SEED)
    directions = np.vstack([np.eye(m), np.linalg.eigh(moments[0] @ moments[0].T).eigenvectors.T])
    for reach in SEARCH_REACHES:
        moves = reach * rng.standard_normal((TRIALS, m)) / np.sqrt(m)
        directions = unit_columns(
            np.vstack([directions, np.resize(directions, moves.shape) + moves]).T
        ).T
        shares, forms = _quadratic_shares(directions, *moments, reliability)
        best = np.argsort(-shares.max(axis=0))[:KEPT]
        directions, shares, forms = directions[best], shares[:, best], forms[:, best]
    is_product = shares[1, 0] > shares[0, 0]
    x = scores @ np.linalg.eigh(forms[0, 0]).eigenvectors[:, -1]
    y, weights = scores @ directions[0], directions[0] ** 2
    is_clear = _is_strong(fit, directions[0], float(shares.max()), table)
    if is_product:
        x, is_clear = (
            products @ forms[1, 0].ravel() / 2,
            is_clear and float(shares.max()) > LEAST_PRODUCT,
        )
    elif is_clear:
        noise = np.array([forms[0, 0].diagonal(), weights]) @ (1 / fit.axes[0][:m].clip(1))
        is_clear = fit_curve(np.column_stack([x, y]) / np.sqrt(noise)).share > ON_CURVE
    return Measurement(
        float(shares.max()),
        x,
        y,
        fit.leading_features(directions[0]),
        kind="interaction" if is_product else "curve",
        is_clear=bool(is_clear),
    )


def _quadratic_shares(
    directions: Array, third: Array, fourth: Array, reliability: Array
) -> tuple[Array, Array]:
    """Return the share of each direction that the best square explains, and the best product.

    Both are quadratic forms in the other directions: aaᵀ and aaᵀ − bbᵀ, with a and b the extreme
    eigenvectors of the direction's third moments. Their linear part is taken out.
    """
    count, m = directions.shape
    off = np.eye(m) - directions[:, :, None] * directions[:, None]
    bends, axes = np.linalg.eigh(off @ (directions @ third).reshape(count, m, m) @ off)
    ends = (off @ axes[..., [0, -1]]).transpose(2, 0, 1)
    low, high = ends[..., None] * ends[..., None, :]
    square = np.where((bends[:, -1] > -bends[:, 0])[:, None, None], high, low)
    forms = np.array([square, high - low])
    flat = forms.reshape(2, count, -1)
    linear = flat @ third.T
    explained = np.vecdot(linear, directions) ** 2
    variance = np.vecdot(flat @ fourth, flat) - np.vecdot(linear, linear) + explained
    # The difference of two skewed factors has heavy tails, and its square predicts their sum.
    variance *= (variance / (2 * np.vecdot(flat, flat)).clip(TINY)).clip(1)
    true = forms**2 @ reliability @ reliability / np.vecdot(flat, flat).clip(TINY)
    return explained / (variance * true * (directions**2 @ reliability)).clip(1e-6), forms


def curved_features(table: Specimen) -> Measurement:
    """Measure the share of a feature's variance that squares and products of the scores explain.

    A skewed factor bends the normal scores, and a floor bends the values. Only a bend that both
    have is counted.
    """
    (fitted, shares), (raw_fitted, raw_shares) = _bends(table.ranks), _bends(table.raw)
    shares = np.minimum(shares, raw_shares) * (np.vecdot(fitted.T, raw_fitted.T) > 0)
    worst = largest(shares)
    scores = table.ranks.scores[:, : table.k]
    along = np.abs(fitted[:, worst[0]] @ scores**2).argmax()
    value = np.sort(shares)[-1 - table.p // FEATURES_PER_PLACE]
    return Measurement(value, scores[:, along], table.ranks.residuals[:, worst[0]], worst)


def _bends(fit: Decomposition) -> tuple[Array, Array]:
    scores = fit.scores[:, : min(fit.k, MOST_CURVED_AXES)].clip(-FURTHEST_SCORE, FURTHEST_SCORE)
    i, j = np.triu_indices(scores.shape[1])
    terms = scores[:, i] * scores[:, j]
    terms -= terms.mean(axis=0)
    fitted = terms @ np.linalg.pinv(terms.T @ terms, hermitian=True) @ (terms.T @ fit.residuals)
    return fitted, (fitted**2).mean(axis=0) * fit.noise(fit.k)


def unequal_noise(table: Specimen) -> Measurement:
    """Measure the correlation between the size of a feature's residual and the factors.

    The size may rise along a direction, and then only what the values and their normal scores share
    is counted, as in `curved_features`. Or it may rise with the size of the feature's common part.
    Heavy-tailed rows do that too, but not in their normal scores.
    """
    fit = table.ranks
    scores = fit.scores[:, : table.k].clip(-FURTHEST_SCORE, FURTHEST_SCORE)
    common, noise = fit.scaled - fit.residuals, _sizes(fit.residuals, fit.seen)
    ranks, raw = scores.T @ noise, scores.T @ _sizes(table.raw.residuals, fit.seen)
    direction = unit_columns(ranks + raw)
    rising = np.minimum(*(np.vecdot(each.T, direction.T) for each in (ranks, raw)))
    outward = np.vecdot(_sizes(common, fit.seen).T, noise.T)
    sizes = np.maximum(rising / np.sqrt(len(scores)), outward).clip(0)
    worst = largest(sizes)
    x, y = common[:, worst[0]], fit.residuals[:, worst[0]]
    return Measurement(np.sqrt(np.mean(sizes**2)), x, y, worst)


def _sizes(values: Array, seen: np.ndarray) -> Array:
    """Return the roots of the absolute values, in centred columns of length one."""
    sizes = np.sqrt(np.abs(values)) * seen
    return unit_columns((sizes - sizes.sum(axis=0) / seen.sum(axis=0).clip(1)) * seen)
