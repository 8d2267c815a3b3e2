"""Tests of fit and scores where S is no covariance of complete rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spikefactor as sf
from spikefactor import DataError, Sample, fit_factors
from spikefactor.datasets import simple_structure
from spikefactor.factor import factorability
from spikefactor.notes import Kind


def with_missing(rows, share, seed):
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < share)


def rare_symptoms(simulate, k, seed):
    return (simulate(300, 24, k, seed) > np.linspace(0, 1.3, 24)).astype(int)


@pytest.mark.parametrize("method", ["mdfa", "ml"])
def test_a_repaired_matrix_passes_a_true_model_and_fails_a_false_one(simulate, method):
    items = rare_symptoms(simulate, 3, 1)
    true, false = (fit_factors(items, k, method=method) for k in (3, 1))
    assert true.has_note(Kind.REPAIRED)
    assert true.fit_indices().cfi > 0.95
    assert true.fit_indices().p_value > 0.001
    assert false.fit_indices().cfi < 0.85


@pytest.mark.parametrize(("gaps", "share"), [("shrink", 0.3), ("pairwise", 0.1), ("ml", 0.3)])
def test_the_statistic_has_its_mean_whatever_is_done_about_missing_values(simulate, gaps, share):
    found = []
    for seed in range(12):
        sample = Sample.from_rows(with_missing(simulate(500, 12, 2, seed), share, seed), gaps=gaps)
        fit = fit_factors(sample, 2)
        found.append([it.chi_square / it.df for it in (fit.fit_indices(), fit.fit_indices(sample))])
    assert_allclose(np.mean(found, axis=0), 1, atol=0.17)


def test_kmo_and_bartlett_of_binary_items_are_those_of_their_answers(simulate):
    items = rare_symptoms(simulate, 3, 1)
    expected = factorability(Sample.from_covariance(items.corr(), n_obs=len(items)))
    for found in map(factorability, (items, fit_factors(items, 3))):
        assert found.kmo == pytest.approx(expected.kmo)
        assert found.chi_square == pytest.approx(expected.chi_square, rel=0.01)


def test_scores_of_binary_items_have_their_methods_properties():
    rng, loadings = np.random.default_rng(0), simple_structure(16, 2, 0.7)
    factors = rng.standard_normal((6000, 2))
    items = factors @ np.asarray(loadings).T + rng.normal(0, 0.51**0.5, (6000, 16)) > 0.3
    fit = fit_factors(items.astype(int), 2)
    scores = sf.factor_scores(fit, items * 1, method="bartlett")
    slopes = np.linalg.lstsq(factors, scores.values)[0]
    assert_allclose(slopes.max(axis=0), 1, atol=0.04)
    scores = sf.factor_scores(fit, items * 1, method="ten_berge")
    assert_allclose(np.cov(scores.T), fit.factor_correlation, atol=0.002)


def test_a_clustered_fit_refuses_the_rows_without_their_clusters(pupils):
    fit = fit_factors(Sample.from_rows(pupils, clusters=np.arange(301) // 7), 3)
    with pytest.raises(DataError, match="clusters"):
        sf.standard_errors(fit, pupils)


def test_a_part_of_the_fitted_rows_is_not_held_out(pupils):
    with pytest.raises(DataError, match="too close"):
        fit_factors(pupils, 3).fit_indices(pupils[::2])
    with pytest.raises(DataError, match="too close"):
        fit_factors(pupils[::2], 3).fit_indices(pupils)
