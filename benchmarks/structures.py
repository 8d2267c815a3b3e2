"""Simulated tables whose factor structure is right, or wrong in a known way.

Each generator takes a random generator and the number of rows. It draws its own sizes and
strengths, and returns the rows and the k that a user would force, or None to let the data choose.
"""

import numpy as np


def pattern(rng, k=None, each=None, low=0.55, high=0.8):
    k, each = k or rng.integers(2, 5), each or rng.integers(4, 8)
    return np.kron(np.eye(k), np.ones((each, 1))) * rng.uniform(low, high, (k * each, 1))


def rows_of(rng, n, loadings, factors=None, noise=None, correlation=None):
    """Return rows with unit variances, from independent `factors` that are then correlated."""
    p, k = loadings.shape
    correlation = rng.uniform(0, 0.4) if correlation is None else correlation
    loadings = loadings @ np.linalg.cholesky(correlation + (1 - correlation) * np.eye(k))
    factors = rng.standard_normal((n, k)) if factors is None else factors
    noise = rng.standard_normal((n, p)) if noise is None else noise
    return factors @ loadings.T + noise * np.sqrt((1 - (loadings**2).sum(axis=1)).clip(0.1))


def likert(rng, rows, cuts=(-1.3, -0.5, 0.5, 1.3), shift=0.3):
    return 1.0 + np.digitize(rows + rng.uniform(-shift, shift, rows.shape[1]), cuts)


def maybe_likert(rng, rows):
    return likert(rng, rows / rows.std(axis=0)) if rng.random() < 0.4 else rows


def keyed(rng, loadings):
    return loadings * np.resize([1, -1], len(loadings))[:, None]


def skewed(rng, shape):
    if rng.random() < 0.3:
        values = np.exp(rng.uniform(0.5, 0.9) * rng.standard_normal(shape))
    else:
        values = rng.gamma(rng.choice([0.5, 1, 2]), size=shape)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def some(rng, n, low, high):
    return rng.permutation(n)[: round(n * rng.uniform(low, high))]


# Right structures.


def gaussian(rng, n):
    loadings = pattern(rng, rng.integers(1, 6), rng.integers(4, 9), 0.45, 0.85)
    return rows_of(rng, n, loadings), loadings.shape[1]


def likert_items(rng, n):
    loadings = pattern(rng, rng.integers(1, 5))
    loadings *= rng.choice([1, -1], (len(loadings), 1), p=[0.65, 0.35])
    return likert(rng, rows_of(rng, n, loadings)), loadings.shape[1]


def floored_items(rng, n):
    rows, k = gaussian(rng, n)
    if rng.random() < 0.3:
        return np.maximum(rows, rng.uniform(-0.2, 0.6)), k
    return likert(rng, rows, np.array([0, 0.6, 1.2]) + rng.uniform(0.1, 0.8), 0.4), k


def binary_items(rng, n):
    loadings = pattern(rng, rng.integers(1, 4), rng.integers(6, 10), 0.6, 0.85)
    return likert(rng, rows_of(rng, n, loadings), [0], 1.0), loadings.shape[1]


def skewed_factors(rng, n):
    loadings = pattern(rng, rng.integers(1, 5))
    p, k = loadings.shape
    noise = skewed(rng, (n, p)) if rng.random() < 0.4 else None
    return maybe_likert(rng, rows_of(rng, n, loadings, skewed(rng, (n, k)), noise)), k


def skewed_features(rng, n):
    rows, k = gaussian(rng, n)
    return np.exp(rng.uniform(0.4, 1) * rows), k


def heavy_tails(rng, n):
    df, (rows, k) = rng.choice([3, 4, 5, 8]), gaussian(rng, n)
    if rng.random() < 0.7:
        return rows / np.sqrt(rng.chisquare(df, (n, 1)) / df), k
    loadings = pattern(rng)
    p, k = loadings.shape
    factors, noise = (rng.standard_t(df, (n, m)) * np.sqrt(1 - 2 / df) for m in (k, p))
    return rows_of(rng, n, loadings, factors, noise), k


def missing_values(rng, n):
    rows, k = (gaussian if rng.random() < 0.5 else likert_items)(rng, n)
    chance = rng.uniform(0.05, 0.25) * np.where(rows[:, :1] > rows[:, 0].mean(), 1.4, 0.6)
    rows[:, 1:][rng.random(rows[:, 1:].shape) < chance] = np.nan
    return rows, k


def minor_factors(rng, n):
    """Tucker, Koopman and Linn's (1969) minor factors, with 5% to 15% of each variance."""
    loadings = pattern(rng, low=0.55, high=0.75)
    p, k = loadings.shape
    minor = rng.standard_normal((p, 50)) * rng.uniform(0.8, 0.98) ** np.arange(50)
    minor /= np.linalg.norm(minor, axis=1, keepdims=True)
    share = rng.uniform(0.05, 0.15) / (1 - (loadings**2).sum(axis=1))
    noise = np.sqrt(share) * (rng.standard_normal((n, 50)) @ minor.T)
    noise += np.sqrt(1 - share) * rng.standard_normal((n, p))
    return rows_of(rng, n, loadings, noise=noise), k


def cross_loadings(rng, n):
    loadings = pattern(rng, high=0.7)
    p, k = loadings.shape
    if rng.random() < 0.5:
        dense = rng.standard_normal((max(p, 12), k))
        return rng.standard_normal((n, k)) @ dense.T + rng.standard_normal((n, len(dense))), k
    loadings += (loadings == 0) * (rng.random((p, k)) < 0.15) * rng.uniform(-0.35, 0.35, (p, k))
    return rows_of(rng, n, loadings), k


def three_items_a_factor(rng, n):
    loadings = pattern(rng, each=3, low=0.6, high=0.85)
    loadings *= rng.choice([1, -1], loadings.shape[1])
    return rows_of(rng, n, loadings), loadings.shape[1]


RIGHT = [
    gaussian, likert_items, floored_items, binary_items, skewed_factors, skewed_features,
    heavy_tails, missing_values, minor_factors, cross_loadings, three_items_a_factor,
]  # fmt: skip


# Wrong structures.


def two_clusters(rng, n):
    p = rng.integers(8, 25)
    shift = rng.uniform(1, 3) * rng.uniform(0.6, 1.2, p) * rng.choice([1, -1], p)
    is_in = rng.random((n, 1)) < rng.uniform(0.25, 0.5)
    return maybe_likert(rng, (is_in - is_in.mean()) * shift + rng.standard_normal((n, p))), None


def latent_classes(rng, n):
    classes, p = rng.integers(3, 6), rng.integers(12, 25)
    means = rng.uniform(0.9, 1.5) * rng.standard_normal((classes, p))
    rows = means[rng.integers(classes, size=n)] + rng.standard_normal((n, p))
    return maybe_likert(rng, rows - rows.mean(axis=0)), None


def two_populations(rng, n):
    loadings = pattern(rng, rng.integers(2, 4), rng.integers(4, 7), 0.65, 0.85)
    p, k = loadings.shape
    other = loadings[np.arange(p).reshape(k, -1).T.ravel()]
    is_in = rng.random((n, 1)) < rng.uniform(0.35, 0.5)
    rows = np.where(is_in, *(rows_of(rng, n, each, correlation=0.1) for each in (loadings, other)))
    return maybe_likert(rng, rows), k if rng.random() < 0.3 else None


def unlike_populations(rng, n):
    """One population has a single factor, or reads some items the other way round."""
    loadings = pattern(rng, rng.integers(2, 4), rng.integers(5, 8), 0.7, 0.85)
    other = loadings.sum(axis=1, keepdims=True)
    if rng.random() < 0.5:
        other = loadings * rng.choice([1, -1], (len(loadings), 1))
    is_in = rng.random((n, 1)) < 0.5
    rows = np.where(is_in, *(rows_of(rng, n, each, correlation=0) for each in (loadings, other)))
    return rows, None


def curved_effect(rng, n):
    p = rng.integers(10, 21)
    t = rng.standard_normal(n) if rng.random() < 0.6 else rng.uniform(-1, 1, n) * np.sqrt(3)
    both = np.column_stack([t, (t**2 - 1) / (t**2).std()])
    loadings = pattern(rng, 2, p // 2)
    if rng.random() < 0.6:
        loadings = np.column_stack([rng.uniform(0.4, 0.7, p), rng.uniform(-0.65, 0.65, p)])
    return maybe_likert(rng, rows_of(rng, n, loadings, both, correlation=0)), None


def interaction(rng, n):
    f = rng.standard_normal((n, 2))
    loadings = pattern(rng, 3, low=0.6)
    if rng.random() < 0.5:
        main = pattern(rng, 2, 6, 0.55, 0.7)
        loadings = np.column_stack([main, np.resize([0.55, 0], 12)])
    factors = np.column_stack([f, f[:, 0] * f[:, 1]])
    return maybe_likert(rng, rows_of(rng, n, loadings, factors, correlation=0)), None


def unfolding_items(rng, n):
    t, places = rng.standard_normal((n, 1)), np.linspace(-2, 2, rng.integers(10, 21))
    liking = np.exp(-((t - places) ** 2) / rng.uniform(2, 4))
    liking = (liking - liking.mean(axis=0)) / liking.std(axis=0)
    return maybe_likert(
        rng, liking + rng.uniform(0.5, 0.8) * rng.standard_normal(liking.shape)
    ), None


def local_dependence(rng, n):
    loadings = pattern(rng, each=rng.integers(5, 8), high=0.7)
    noise = rng.standard_normal((n, len(loadings)))
    starts = 2 * rng.permutation(len(loadings) // 2)[: rng.integers(1, 4)]
    r = rng.uniform(0.45, 0.75)
    noise[:, starts + 1] = r * noise[:, starts] + np.sqrt(1 - r**2) * noise[:, starts + 1]
    rows = maybe_likert(rng, rows_of(rng, n, loadings, noise=noise))
    return rows, loadings.shape[1] if rng.random() < 0.5 else None


def too_few_factors(rng, n):
    loadings = pattern(rng, rng.integers(2, 6))
    k = loadings.shape[1]
    return maybe_likert(rng, rows_of(rng, n, loadings)), max(k - rng.integers(1, 3), 1)


def too_many_factors(rng, n):
    loadings = pattern(rng, each=rng.integers(5, 8))
    return maybe_likert(rng, rows_of(rng, n, loadings)), loadings.shape[1] + rng.integers(1, 3)


def stray_rows(rng, n):
    rows = rows_of(rng, n, pattern(rng))
    strays = some(rng, n, 0.01, 0.03)
    shape = (len(strays), rows.shape[1])
    rows[strays] = rng.uniform(4, 8) * rng.standard_normal(
        shape if rng.random() < 0.6 else shape[1]
    )
    rows[strays] += rng.standard_normal(shape)
    return rows, None


def small_subgroup(rng, n):
    rows = rows_of(rng, n, pattern(rng))
    rows[some(rng, n, 0.04, 0.08)] += rng.uniform(2, 3) * rng.choice([1, -1], rows.shape[1])
    return rows, None


def careless_rows(rng, n):
    loadings = keyed(rng, pattern(rng, rng.integers(3, 6), rng.integers(5, 9), 0.65, 0.85))
    rows, careless = likert(rng, rows_of(rng, n, loadings)), some(rng, n, 0.1, 0.25)
    rows[careless] = rng.integers(1, 6, (len(careless), len(loadings)))
    return rows, None


def straight_lining(rng, n):
    loadings = pattern(rng)
    rows = likert(rng, rows_of(rng, n, keyed(rng, loadings) if rng.random() < 0.6 else loadings))
    flat = some(rng, n, 0.07, 0.2)
    rows[flat] = rng.integers(1, 6, (len(flat), 1))
    return rows, None


def acquiescence(rng, n):
    rows = rows_of(rng, n, keyed(rng, pattern(rng, each=6)))
    return likert(rng, rows + rng.uniform(0.4, 0.6) * rng.standard_normal((n, 1))), None


def extreme_responding(rng, n):
    rows = rows_of(rng, n, keyed(rng, pattern(rng)))
    return likert(rng, rows * np.where(rng.random((n, 1)) < rng.uniform(0.25, 0.5), 4, 0.8)), None


def method_factor(rng, n):
    loadings = pattern(rng, rng.integers(2, 5), 6, 0.55, 0.7)
    rows = rows_of(rng, n, loadings)
    rows[:, ::2] += rng.uniform(0.5, 0.65) * rng.standard_normal((n, 1))
    return maybe_likert(rng, rows), None


def simplex(rng, n):
    places = np.arange(rng.integers(8, 17))
    correlation = rng.uniform(0.7, 0.9) ** np.abs(places - places[:, None])
    rows = rng.standard_normal((n, len(places))) @ np.linalg.cholesky(correlation).T
    return rng.permutation(
        rows + rng.uniform(0, 0.4) * rng.standard_normal(rows.shape), axis=1
    ), None


def circumplex(rng, n):
    p = rng.choice([8, 12, 16, 24])
    angles = 2 * np.pi * np.arange(p) / p + rng.normal(0, 0.05, p)
    plane = rng.uniform(0.6, 0.75) * np.column_stack([np.cos(angles), np.sin(angles)])
    loadings = np.column_stack([plane, np.full(p, rng.choice([0, 0.45]))])
    return maybe_likert(rng, rows_of(rng, n, loadings, correlation=0)), None


def heteroscedastic_noise(rng, n):
    loadings = pattern(rng, rng.integers(1, 4), rng.integers(5, 8))
    factors = rng.standard_normal((n, loadings.shape[1]))
    driver = factors @ (loadings.T > 0) if rng.random() < 0.5 else factors[:, :1]
    noise = np.exp(rng.uniform(0.5, 0.8) * driver) * rng.standard_normal((n, len(loadings)))
    return rows_of(rng, n, loadings, factors, noise / noise.std(axis=0)), None


def batch_shift(rng, n):
    rows = rows_of(rng, n, pattern(rng))
    rows[: round(n * rng.uniform(0.3, 0.5))] += rng.normal(0, rng.uniform(0.7, 1.5), rows.shape[1])
    return rows, None


def drift_over_time(rng, n):
    rows = rows_of(rng, n, pattern(rng))
    slopes = rng.normal(rng.choice([0, 1.5]), rng.uniform(1, 2), rows.shape[1])
    return rows + np.outer(np.linspace(0, 1, n), slopes), None


def drifting_loadings(rng, n):
    loadings = pattern(rng, low=0.65)
    p, k = loadings.shape
    other, time = loadings[np.arange(p).reshape(k, -1).T.ravel()], np.linspace(0, 1, n)[:, None]
    first, last = (rows_of(rng, n, each) for each in (loadings, other))
    return np.sqrt(1 - time) * first + np.sqrt(time) * last, None


def duplicate_items(rng, n):
    rows = rows_of(rng, n, pattern(rng))
    copies = rows[:, rng.permutation(rows.shape[1])[: rng.integers(1, 3)]]
    return np.hstack(
        [rows, copies + rng.uniform(0.05, 0.25) * rng.standard_normal(copies.shape)]
    ), None


def duplicate_rows(rng, n):
    rows = maybe_likert(rng, rows_of(rng, n, pattern(rng)))
    return rng.permutation(np.vstack([rows, rows[some(rng, n, 0.15, 1)]])), None


def testlet(rng, n):
    loadings = pattern(rng, rng.integers(1, 4), rng.integers(9, 13), high=0.7)
    noise, share = rng.standard_normal((n, len(loadings))), rng.uniform(0.4, 0.6)
    noise[:, :3] = np.sqrt(1 - share) * noise[:, :3] + np.sqrt(share) * rng.standard_normal((n, 1))
    return maybe_likert(rng, rows_of(rng, n, loadings, noise=noise)), loadings.shape[1]


def total_beside_its_parts(rng, n):
    loadings = pattern(rng)
    rows = rows_of(rng, n, loadings)
    total = rows @ (loadings[:, 0] > 0) + rng.uniform(0.05, 0.3) * rng.standard_normal(n)
    return np.column_stack([rows, total]), None


def rankings(rng, n):
    return 1.0 + rows_of(rng, n, pattern(rng)).argsort(axis=1).argsort(axis=1), None


# Each wrong structure, with the kinds of finding that name it rightly.
WRONG = {
    two_clusters: {"clusters", "latent classes"},
    two_populations: {"populations"},
    curved_effect: {"curve", "curved features"},
    local_dependence: {"local dependence", "two-feature factor"},
    too_few_factors: {"too few factors"},
    unlike_populations: {"populations"},
    latent_classes: {"clusters", "latent classes"},
    interaction: {"interaction", "curved features"},
    unfolding_items: {"curve", "simplex", "curved features"},
    too_many_factors: {"too many factors"},
    stray_rows: {"stray rows", "subgroup"},
    small_subgroup: {"stray rows", "subgroup"},
    careless_rows: {"careless rows"},
    straight_lining: {"straight-lining"},
    acquiescence: {"acquiescence"},
    extreme_responding: {"extreme responding"},
    method_factor: {"method factor"},
    simplex: {"simplex"},
    circumplex: {"circumplex"},
    heteroscedastic_noise: {"heteroscedastic noise"},
    batch_shift: {"drift"},
    drift_over_time: {"drift"},
    drifting_loadings: {"changing structure", "populations"},
    duplicate_items: {"local dependence", "two-feature factor"},
    duplicate_rows: {"duplicate rows"},
    testlet: {"testlet"},
    total_beside_its_parts: {"derived feature"},
    rankings: {"fixed total"},
}
