"""Structures that played no part in setting the checks' limits, to measure how they carry over.

Each generator returns the rows and the k that a user would force, as in structures.py.
"""

import numpy as np
from main_faults import answered, blocks, correlated, gaussian, observed, shape, standardised


def either(rng, first, second, share):
    return np.where(rng.random((len(first), 1)) < share, first, second)


def dense(rng, n, p, k):
    return rng.standard_normal((n, k)) @ rng.normal(0, 1.2 / k**0.5, (k, p))


def bent(rng, common):
    return answered(rng, observed(rng, standardised(common) * rng.uniform(0.7, 0.88))), None


def patients_and_controls(rng, n):
    p = shape(rng)[0]
    patients = rng.normal(rng.uniform(1.2, 2.2, p), 1.3, (n, p))
    return answered(rng, either(rng, patients, rng.standard_normal((n, p)), 0.3)), None


def opposite_profiles(rng, n):
    p = shape(rng)[0]
    profile = np.linspace(-1, 1, p) * rng.uniform(1, 2)
    return answered(rng, rng.choice([-1, 1], (n, 1)) * profile + rng.normal(size=(n, p))), None


def three_unequal_classes(rng, n):
    p = shape(rng, 3)[0]
    means = rng.uniform(-2, 2, (3, p))[rng.choice(3, n, p=[0.6, 0.25, 0.15])]
    return answered(rng, means + rng.standard_normal((n, p))), None


def rotated_populations(rng, n):
    p, k = shape(rng, 1, 2)
    common = either(rng, dense(rng, n, p, k), dense(rng, n, p, k), rng.uniform(0.3, 0.5))
    return answered(rng, common + 0.7 * rng.standard_normal((n, p))), None


def items_that_change_factor(rng, n):
    p, k = shape(rng, 2, 3)
    moved = np.where(np.arange(p) % 2, np.arange(p), (np.arange(p) + 2 * (p // k // 2)) % p)
    moved = np.argsort(np.argsort(moved))
    rows = either(rng, gaussian(rng, n, p, k), gaussian(rng, n, p, k)[:, moved], 0.5)
    return answered(rng, rows), None


def populations_with_other_means(rng, n):
    p, k = shape(rng, 2, 3)
    other = gaussian(rng, n, p, k)[:, rng.permutation(p)] + rng.uniform(0.2, 0.6)
    return answered(rng, either(rng, gaussian(rng, n, p, k), other, 0.45)), None


def inverted_u(rng, n):
    p, t = shape(rng)[0], rng.standard_normal((n, 1))
    return bent(rng, np.where(np.arange(p) % 3, t, np.exp(-(t**2))))


def waves(rng, n):
    p, t = shape(rng, 3)[0], rng.random((n, 1))
    return bent(rng, np.cos(np.pi * t * (1 + np.arange(p) % rng.integers(2, 4))))


def skewed_curve(rng, n):
    p, t = shape(rng)[0], standardised(rng.gamma(6, size=(n, 1)))
    return bent(rng, np.where(np.arange(p) < p / 2, t, (t - 0.4) ** 2))


def shared_noise(rng, n, size, count):
    p, k = shape(rng, 3, 3)
    k, noise = rng.integers(1, k + 1), rng.standard_normal((n, p))
    for group in rng.permutation(p)[: size * count].reshape(count, size):
        noise[:, group] += rng.uniform(0.9, 1.4) * rng.standard_normal((n, 1))
    return answered(rng, gaussian(rng, n, p, k, standardised(noise))), k


def dependent_pairs(rng, n):
    return shared_noise(rng, n, 2, rng.integers(2, 6))[0], None


def dependent_triples(rng, n):
    return shared_noise(rng, n, 3, rng.integers(1, 3))


def reversed_twins(rng, n):
    p, k = shape(rng, 1, 4)
    rows = gaussian(rng, n, p, k)
    return answered(rng, np.hstack([rows, rng.normal(-rows[:, :: p // 2], 0.5)])), None


def half_of_the_factors(rng, n):
    p, k = shape(rng, 2, 8)
    return answered(rng, gaussian(rng, n, p, k)), (k + 1) // 2


def one_dense_factor_short(rng, n):
    p, k = shape(rng, 2, 4)
    return answered(rng, dense(rng, n, p, k) + 0.7 * rng.standard_normal((n, p))), k - 1


def no_factor_fitted(rng, n):
    return answered(rng, gaussian(rng, n, *shape(rng))), 0


def slipped_decimal_points(rng, n):
    rows = gaussian(rng, n, *shape(rng)) + 3
    return either(rng, 10 * rows, rows, 0.015), None


def two_waves_stacked(rng, n):
    p, k = shape(rng)
    rows = gaussian(rng, n, p, k) + np.outer(np.arange(n) > n / 2, rng.uniform(0, 2, p))
    return answered(rng, rows), None


def floored_counts(rng, n):
    p, k = shape(rng, 1, 4)
    return np.floor(np.exp(0.9 * gaussian(rng, n, p, k) - rng.uniform(0, 0.6, p))), None


def skewed_factors(rng, n):
    p, k = shape(rng)
    factors = [rng.beta(1, 6, (n, k)), rng.normal(size=(n, k)).clip(-0.5), rng.wald(1, 2, (n, k))]
    common = correlated(rng, standardised(factors[rng.integers(3)])) @ blocks(rng, p, k).T
    return answered(rng, observed(rng, common)), rng.choice([None, k])


def laplace_rows(rng, n):
    return gaussian(rng, n, *shape(rng)) * np.sqrt(rng.gamma(rng.uniform(1, 3), size=(n, 1))), None


def two_minor_factors(rng, n):
    p, k = shape(rng)
    noise = rng.standard_normal((n, 2)) @ rng.uniform(-0.33, 0.33, (2, p))
    noise += rng.standard_normal((n, p))
    return answered(rng, gaussian(rng, n, p, k, standardised(noise))), rng.choice([None, k])


def dense_loadings(rng, n):
    p, k = shape(rng)
    return answered(rng, dense(rng, n, p, k) + rng.normal(0, rng.uniform(0.4, 1.2, p), (n, p))), k


RIGHT = [floored_counts, skewed_factors, laplace_rows, two_minor_factors, dense_loadings]
CLUSTERS, CURVE = {"clusters", "latent classes"}, {"curve", "curved features"}
DEPENDENCE = {"local dependence", "two-feature factor", "testlet"}
WRONG = {
    **dict.fromkeys([patients_and_controls, opposite_profiles, three_unequal_classes], CLUSTERS),
    **dict.fromkeys(
        [rotated_populations, items_that_change_factor, populations_with_other_means],
        frozenset({"populations"}),
    ),
    **dict.fromkeys([inverted_u, waves, skewed_curve], CURVE),
    **dict.fromkeys([dependent_pairs, dependent_triples, reversed_twins], DEPENDENCE),
    **dict.fromkeys(
        [half_of_the_factors, one_dense_factor_short, no_factor_fitted],
        frozenset({"too few factors"}),
    ),
    slipped_decimal_points: {"stray rows", "subgroup"},
    two_waves_stacked: {"drift", *CLUSTERS},
}
