"""A row's influence is the estimate's derivative in that row's weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spikefactor import Sample
from spikefactor.datasets.simulate import simple_structure, simulate_factor
from spikefactor.sample import influence_of, matrix_of, resample
from spikefactor.sample.influence.units import unit_influence

N_OBS = 2000
LOWER = np.tril_indices(4)
RNG = np.random.default_rng(0)
ROWS = np.array(simulate_factor(N_OBS, simple_structure(4, 1), random_seed=RNG).rows)
HEAVY = ROWS * [1, 2, 3, 4] / np.sqrt(RNG.chisquare(5, (N_OBS, 1)) / 5)
ITEMS = np.digitize(ROWS, [-1, 0, 0.7])
GAPS = np.where((RNG.random(ROWS.shape) < 0.2) & (np.arange(4) > 0), np.nan, 0)
WEIGHTS = RNG.uniform(0.5, 2, N_OBS)

CASES = {
    "pearson": (HEAVY, {}, 0.01),
    "likelihood with gaps": (HEAVY + GAPS, {}, 0.01),
    "pairwise": (ROWS + GAPS, {"gaps": "pairwise"}, 0.3),
    "student": (HEAVY, {"estimator": "student"}, 0.01),
    "student with gaps": (HEAVY + GAPS, {"estimator": "student"}, 0.01),
    "polychoric": (ITEMS + GAPS, {"estimator": "polychoric"}, 0.06),
    "mixed": (np.where([1, 1, 0, 0], ITEMS, 3 * ROWS), {"estimator": "polychoric"}, 0.1),
    "covariate": (ITEMS, {"estimator": "polychoric", "covariates": ROWS[:, 0] + WEIGHTS * 4}, 0.1),
}


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_influence_is_the_derivative_in_a_rows_weight(case, standardize):
    rows, options, tolerance = CASES[case]

    def entries(row, factor):
        weights = np.where(np.arange(N_OBS) == row, factor, 1) * WEIGHTS
        sample = Sample.from_rows(rows, weights=weights, **options)
        return matrix_of(sample, standardize=standardize)[LOWER]

    expected = np.array([(entries(row, 1.5) - entries(row, 0.5)) * N_OBS for row in range(10)])
    sample = Sample.from_rows(rows, weights=WEIGHTS, **options)
    error = influence_of(sample, standardize=standardize)[:10] - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected)


def test_without_rows_the_theory_is_gaussian():
    matrix = np.cov(HEAVY.T)
    sample = Sample.from_covariance(matrix, n_obs=101)
    influence, (i, j) = influence_of(sample, standardize=False), LOWER
    expected = matrix[i][:, i] * matrix[j][:, j] + matrix[i][:, j] * matrix[j][:, i]
    assert_allclose(influence.T @ influence / len(influence) ** 2, expected / 100)
    variances = np.mean(influence_of(sample, standardize=True) ** 2, axis=0) / len(influence)
    assert_allclose(variances, (1 - np.corrcoef(HEAVY.T)[LOWER] ** 2) ** 2 / 100, atol=1e-12)
    rng = np.random.default_rng(0)
    draws = [matrix_of(resample(sample, rng), standardize=False)[LOWER] for _ in range(2000)]
    assert_allclose(np.var(draws, axis=0), expected.diagonal() / 100, rtol=0.12)


@pytest.mark.parametrize("missing", [0, GAPS])
@pytest.mark.parametrize("clusters", [None, np.arange(len(ROWS)) // 4])
def test_a_linear_functions_variance_follows_from_the_influence(missing, clusters):
    sample = Sample.from_rows(ROWS + missing, clusters=clusters)
    gradients = np.tril(np.arange(48.0).reshape(3, 4, 4))
    influence = influence_of(sample, standardize=False) @ gradients[:, *LOWER].T
    variances = unit_influence(sample, standardize=False).variances(gradients)
    assert_allclose(variances, (influence**2).sum(axis=0) / len(influence) ** 2)
