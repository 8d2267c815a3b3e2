"""Checks for relations that are not linear, and for noise whose size depends on the factors."""

import numpy as np
from scipy.special import softmax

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
from spikefactor.robustness.checks.subgroups import MIXTURE_STEPS, clusters

# Quadratic terms grow with the square of the axes, so only the leading ones get them.
MOST_CURVED_AXES = 7
# Scores are held within this many standard deviations, so that no few rows make a curve.
FURTHEST_SCORE = 3.0
# The search for a curve tries this many directions at each reach, and keeps the best few.
SEARCH_REACHES, TRIALS, KEPT = (1.0, 0.5, 0.3, 0.15), 48, 4
# A curve needs a factor of this many times the noise's largest eigenvalue, and this share of it.
# The last is the least that it leaves in the ranks.
CLEAR_STRENGTH, LEAST_BEND, FAINT_BEND = 1.5, 0.25, 0.1
# Skewed factors fill a wedge, of which a curve explains two thirds. A true curve explains all.
ON_CURVE = 0.8
# The grid of true scores, and the variance that its coarseness adds.
NODES, NODE_VARIANCE = np.linspace(-2.6, 2.6, 15), 0.02
# Three clusters lie on a parabola too. A valley this deep says that they are clusters.
DEEP_VALLEY = 0.22
# The angles tried in the plane of two factors, and the degree of the polynomial fitted at each.
ANGLES, DEGREE = np.linspace(0, np.pi, 24, endpoint=False), 4


def curve(table: Specimen) -> Measurement:
    """Measure the share of one factor that is a function of another, or the product of two.

    The share is corrected for the unreliability of the scores.
    """
    found = [_square_or_product(table.ranks, table.k + 1, table.n)]
    if table.k == 2:
        found.append(_polynomial(table.ranks, table.n))
    best = max(found, key=lambda each: (each.is_clear, each.value))
    is_clear = best.is_clear and clusters(table).value < DEEP_VALLEY
    return best._replace(value=max(each.value for each in found), is_clear=is_clear)


def curved_values(table: Specimen) -> Measurement:
    """Measure as `curve` does, on the values themselves and for two factors.

    A bend that keeps the order is faint in the ranks, and still gives the values a second factor.
    Skewed features with two true factors leave no trace of one in the ranks.
    """
    found = _square_or_product(table.raw, 2, table.n)
    is_clear = found.is_clear and _square_or_product(table.ranks, 2, table.n).value > FAINT_BEND
    return found._replace(is_clear=is_clear and clusters(table).value < DEEP_VALLEY)


def _polynomial(fit: Decomposition, n: float) -> Measurement:
    """Find the direction in the plane of two factors that is most a polynomial of the other."""
    along = np.array([np.cos(ANGLES), np.sin(ANGLES)])
    across = np.array([-along[1], along[0]])
    x, y = (fit.scores[:, :2] @ along).T, (fit.scores[:, :2] @ across).T
    held = x.clip(NODES[0], NODES[-1])
    basis = np.linalg.qr(np.polynomial.polynomial.polyvander(held, DEGREE)).Q
    true_x, true_y = (fit.reliability[:2] @ each**2 for each in (along, across))
    shares = ((y[:, None] @ basis)[:, 0, 2:] ** 2).sum(axis=1) / y.shape[1] / (true_y * true_x**2)
    best = shares.argmax()
    is_clear = _is_strong(fit, across[:, best], shares[best], n)
    is_clear = is_clear and _share_on_curve(x[best], y[best], true_x[best], true_y[best]) > ON_CURVE
    features = fit.leading_features(across[:, best])
    return Measurement(shares[best], x[best], y[best], features, kind="curve", is_clear=is_clear)


def _is_strong(fit: Decomposition, direction: Array, share: float, n: float) -> bool:
    """Whether a direction is well clear of the noise, and enough of it is bent to look closer."""
    strength = direction**2 @ fit.axes[0][: len(direction)] / noise_edge(len(fit.correlation) / n)
    return bool(strength > CLEAR_STRENGTH and share > LEAST_BEND)


def _square_or_product(fit: Decomposition, axes: int, n: float) -> Measurement:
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
    is_clear = _is_strong(fit, directions[0], float(shares.max()), n)
    if is_product:
        x = products @ forms[1, 0].ravel() / 2
    elif is_clear:
        reliabilities = (each @ fit.reliability[:m] for each in (forms[0, 0].diagonal(), weights))
        is_clear = _share_on_curve(x, y, *reliabilities) > ON_CURVE
    return Measurement(
        float(shares.max()),
        x,
        y,
        fit.leading_features(directions[0]),
        kind="interaction" if is_product else "curve",
        is_clear=bool(is_clear),
    )


def _share_on_curve(x: Array, y: Array, reliability_x: float, reliability_y: float) -> float:
    """Return the share of y's true variance that any function of the true x explains.

    The true x takes the values of a grid, whose weights and heights EM estimates.
    """
    nodes = NODES * np.sqrt(reliability_x)
    closeness = -((x[:, None] - nodes) ** 2) / (2 * max(1 - reliability_x, NODE_VARIANCE))
    heights, weights, left = np.polyval(np.polyfit(x, y, 2), nodes), np.exp(-(nodes**2) / 2), 1.0
    for _ in range(MIXTURE_STEPS):
        shares = softmax(closeness - (y[:, None] - heights) ** 2 / (2 * left) + np.log(weights), 1)
        weights = shares.sum(axis=0) + TINY
        heights = y @ shares / weights
        left = max(np.vdot(shares, (y[:, None] - heights) ** 2) / len(y), 1 - reliability_y)
    return (1 - left) / reliability_y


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
    """Measure the correlation between the size of a feature's residual and the scores.

    As with `curved_features`, only what the values and their normal scores share is counted.
    """
    fit, k = table.ranks, table.k
    scores = fit.scores[:, :k].clip(-FURTHEST_SCORE, FURTHEST_SCORE)
    ranks, raw = (_spread_slopes(each, scores) for each in (fit, table.raw))
    direction = unit_columns(ranks + raw)
    sizes = np.minimum(*(np.vecdot(each.T, direction.T) for each in (ranks, raw))).clip(0)
    worst = largest(sizes)
    x = scores @ direction[:, worst[0]]
    return Measurement(np.sqrt(np.mean(sizes**2)), x, fit.residuals[:, worst[0]], worst)


def _spread_slopes(fit: Decomposition, scores: Array) -> Array:
    sizes = np.sqrt(np.abs(fit.residuals))
    sizes = (sizes - sizes.sum(axis=0) / fit.seen.sum(axis=0).clip(1)) * fit.seen
    return scores.T @ unit_columns(sizes) / np.sqrt(len(scores))
