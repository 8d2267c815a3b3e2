"""The five faults that matter most, and four right structures that imitate faults.

Each comes in several forms, with 8 to 60 features. Half of the tables become ordinal items or get a
floor, and a quarter have missing values.
"""

import numpy as np


def standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def shape(rng, fewest=1, most=5):
    """Return p and k, with at least four features a factor."""
    p = rng.choice([p for p in (8, 10, 12, 15, 18, 20, 24, 30, 40, 60) if p >= 4 * fewest])
    return p, rng.integers(fewest, min(most, p // 4) + 1)


def blocks(rng, p, k, cross=0.05):
    main = np.eye(k)[np.arange(p) * k // p] * rng.normal(0.7, 0.07, (p, 1)).clip(0.5, 0.85)
    return main + (main == 0) * rng.normal(0, cross, (p, k))


def correlated(rng, factors):
    """Give the factors correlations that fall with the distance between them."""
    places = np.arange(factors.shape[1])
    return factors @ np.linalg.cholesky(rng.uniform(0, 0.45) ** abs(places - places[:, None])).T


def observed(rng, common, noise=None):
    noise = rng.standard_normal(common.shape) if noise is None else noise
    return common + noise * np.sqrt((1 - common.var(axis=0)).clip(0.15))


def gaussian(rng, n, p, k, noise=None):
    return observed(rng, correlated(rng, rng.standard_normal((n, k))) @ blocks(rng, p, k).T, noise)


def answered(rng, rows):
    kind, top = rng.random(), rng.choice([5, 7])
    if kind < 0.35:
        rows = np.round((1 + top) / 2 + standardised(rows) * top / 4.5).clip(1, top)
    elif kind < 0.5:
        rows = np.ceil(2 * (standardised(rows) + rng.uniform(0, 0.6))).clip(0, top)
    return np.where(rng.random(rows.shape) < rng.choice([0, 0, 0, 0.08]), np.nan, rows)


def two_clusters(rng, n):
    p = shape(rng)[0]
    differs = rng.permutation(p) < p * rng.choice([0.5, 1])
    shift = differs * rng.uniform(1.5, 3) * rng.choice([1, rng.choice([1, -1])], p)
    is_in = rng.random((n, 1)) < rng.uniform(0.25, 0.5)
    noise = rng.standard_normal((n, p)) * np.where(is_in, rng.uniform(0.8, 1.2), 1)
    return answered(rng, is_in * shift + noise * rng.uniform(0.8, 1.2, p)), None


def two_populations(rng, n):
    p, k = shape(rng, 2, 3)
    first = gaussian(rng, n, p, k)
    second = [
        lambda: np.roll(gaussian(rng, n, p, k), p // (2 * k), axis=1),
        lambda: gaussian(rng, n, p, k)[:, rng.permutation(p)],
        lambda: gaussian(rng, n, p, k) * np.resize([1, -1], p),
        lambda: gaussian(rng, n, p, k + rng.choice([1, -1]))[:, rng.permutation(p)],
    ][rng.integers(4)]()
    is_in = rng.random((n, 1)) < rng.uniform(0.35, 0.5)
    return answered(rng, np.where(is_in, first, second)), None


def curved_effect(rng, n):
    p = shape(rng)[0]
    t = rng.standard_normal((n, 1)) if rng.random() < 0.5 else rng.uniform(-2, 2, (n, 1))
    is_bent = rng.permutation(p) < p * rng.uniform(0.35, 0.5)
    common = [
        lambda: np.where(is_bent, t**2, t),
        lambda: (t - rng.uniform(-1.5, 1.5, p)) ** 2,
        lambda: np.where(is_bent, np.cos(1.5 * t), t),
        lambda: t * rng.uniform(0.5, 1, p) + t**2 * rng.normal(0, 0.5, p),
    ][rng.integers(4)]()
    return answered(rng, observed(rng, standardised(common) * rng.uniform(0.65, 0.9, p))), None


def local_dependence(rng, n):
    p, k = shape(rng, 1, 3)
    pairs = rng.permutation(p)[: 2 * rng.integers(1, min(p // 4, 5) + 1)].reshape(-1, 2)
    correlation = np.eye(p)
    correlation[*pairs.T] = correlation[*pairs.T[::-1]] = rng.uniform(0.45, 0.7, len(pairs))
    noise = rng.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T
    return answered(rng, gaussian(rng, n, p, k, noise)), rng.choice([None, k])


def too_few_factors(rng, n):
    p, k = shape(rng, 2, 6)
    return answered(rng, gaussian(rng, n, p, k)), rng.integers(max(k // 2, 1), k)


def floored_items(rng, n):
    p, k = shape(rng)
    rows = gaussian(rng, n, p, k) - rng.uniform(-0.3, 0.8) + rng.normal(0, 0.25, p)
    return np.ceil(rows * rng.uniform(1.2, 2)).clip(0, rng.choice([3, 4, 6])), rng.choice([None, k])


def skewed_factors(rng, n):
    p, k = shape(rng)
    factors = rng.gamma(rng.uniform(0.7, 3), size=(n, k))
    if rng.random() < 0.5:
        factors = rng.weibull(rng.uniform(0.9, 1.5), (n, k))
    common = correlated(rng, standardised(factors)) @ blocks(rng, p, k).T
    return answered(rng, observed(rng, common)), rng.choice([None, k])


def heavy_tails(rng, n):
    (p, k), df = shape(rng), rng.uniform(3, 8)
    if rng.random() < 0.5:
        return gaussian(rng, n, p, k) / np.sqrt(rng.gamma(df / 2, 2 / df, (n, 1))), None
    factors, noise = (standardised(rng.standard_t(df, (n, m))) for m in (k, p))
    common = correlated(rng, factors) @ blocks(rng, p, k).T
    return observed(rng, common, noise), rng.choice([None, k])


def minor_factors(rng, n):
    (p, k), count = shape(rng), rng.choice([8, 20, 50])
    minor = rng.standard_normal((n, count)) @ rng.standard_normal((count, p)) / np.sqrt(count)
    share = rng.uniform(0.08, 0.22)
    noise = np.sqrt(share) * minor + np.sqrt(1 - share) * rng.standard_normal((n, p))
    return answered(rng, gaussian(rng, n, p, k, noise)), rng.choice([None, k])


RIGHT = [floored_items, skewed_factors, heavy_tails, minor_factors]
WRONG = {
    two_clusters: {"clusters", "latent classes"},
    two_populations: {"populations"},
    curved_effect: {"curve", "curved features"},
    local_dependence: {"local dependence", "two-feature factor"},
    too_few_factors: {"too few factors"},
}
