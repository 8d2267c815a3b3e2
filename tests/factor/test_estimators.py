import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.decomposition import PCA, FactorAnalysis

from spikefactor import DataError, Sample, bures_distance, fit_factors
from spikefactor.datasets import harman, simple_structure, simulate_factor
from spikefactor.factor import ESTIMATORS, largest_k
from spikefactor.factor.estimators.ml import solve_ml
from spikefactor.numerics.bures import transport
from spikefactor.numerics.linalg.eigenpairs import LeadingEigenpairs
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.numerics.optimize import lbfgs
from spikefactor.sample import root_of

FACTOR_MODELS = [name for name in ESTIMATORS if name != "ppca"]
WIDE_METHODS = ["mdfa", "ml", "ppca"]


def test_reference_losses(mdfa_fit):
    assert mdfa_fit.loss == pytest.approx(0.23438377, abs=1e-8)
    assert fit_factors(harman(), 4).loss == pytest.approx(0.42178971, abs=1e-8)


def test_mdfa_reports_the_distance_and_the_unbiased_uniquenesses(mdfa_fit, pupils):
    common = mdfa_fit.solution.loadings @ mdfa_fit.solution.loadings.T
    distance = bures_distance(pupils.corr(), common + np.diag(mdfa_fit.psi2))
    assert mdfa_fit.loss == pytest.approx(distance**2, abs=1e-10)
    assert_allclose(mdfa_fit.uniquenesses, 1 - common.diagonal(), atol=1e-12)
    assert (mdfa_fit.psi2 < mdfa_fit.uniquenesses).all()


@pytest.mark.parametrize("shape", [(30, 200), (10, 1500)])
@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_wide_mdfa_meets_the_conditions_for_an_optimum(simulate, shape, spread):
    noise = np.exp(spread * np.random.default_rng(0).standard_normal(shape[1])) / 4
    fit = fit_factors(simulate(*shape, 2, uniquenesses=noise), 2)
    loadings, _, psi2 = fit.solution[:3]
    found = transport(fit.root.values, loadings, psi2)
    by_loadings, by_psi2 = found.gradient(loadings)
    assert fit.converged
    assert not fit.heywood
    assert fit.loss == pytest.approx(found.loss, abs=1e-8)
    assert_allclose(by_loadings, 0, atol=1e-4)
    assert_allclose(by_psi2[psi2 > 0], 0, atol=1e-3)
    assert (by_psi2 > -1e-3).all()


def test_every_factor_is_used_where_the_noise_is_slight(simulate):
    rows = simulate(200, 130, 2, uniquenesses=0.001)
    assert fit_factors(rows, 3).loss < fit_factors(rows, 2).loss - 1e-5


def test_the_working_set_grows_when_it_is_too_small(simulate, monkeypatch):
    rows = simulate(12, 300, 2)
    whole = fit_factors(rows, 2)
    monkeypatch.setattr("spikefactor.factor.estimators.mdfa.WATCHED_PER_ROW", 1)
    assert fit_factors(rows, 2).loss == pytest.approx(whole.loss, abs=1e-7)


@pytest.mark.parametrize("shape", [(300, 80), (40, 150)])
def test_ml_is_at_least_as_good_as_scikit_learn(simulate, shape):
    rows = simulate(*shape, 3)
    peer = FactorAnalysis(3, tol=1e-9, svd_method="lapack").fit(rows)
    fit = fit_factors(rows, 3, method="ml", standardize=False)
    assert_allclose(fit.uniquenesses * (1 - 1 / len(rows)), peer.noise_variance_, atol=1e-4)


def test_ppca_is_scikit_learns(pupils):
    fit = fit_factors(pupils, 3, method="ppca", standardize=False)
    assert_allclose(fit.implied_covariance, PCA(3).fit(pupils).get_covariance(), atol=1e-10)


@pytest.mark.parametrize("method", FACTOR_MODELS)
def test_an_exact_model_is_recovered(method):
    truth = simulate_factor(5, simple_structure(9, 3, 0.7), factor_correlation=0.4).truth
    fit = fit_factors(Sample.from_covariance(truth.covariance, n_obs=200), 3, method=method)
    assert fit.loss == pytest.approx(0, abs=1e-9)
    assert_allclose(np.sort(fit.loadings, axis=1), np.sort(truth.loadings, axis=1), atol=1e-4)
    assert_allclose(fit.factor_correlation, truth.factor_correlation, atol=1e-4)


@pytest.mark.parametrize("method", ESTIMATORS)
@given(seed=st.integers(0, 10**6), k=st.integers(1, 5))
@settings(derandomize=True, deadline=None, max_examples=4)
def test_permuting_or_negating_columns_does_the_same_to_the_loadings(pupils, method, seed, k):
    rng = np.random.default_rng(seed)
    order, signs = rng.permutation(24), rng.choice([-1, 1], 24)
    expected = fit_factors(pupils, k, method=method).loadings.values[order] * signs[:, None]
    changed = fit_factors(pupils.iloc[:, order] * signs, k, method=method).loadings.values
    assert_allclose(changed * np.sign((changed * expected).sum(axis=0)), expected, atol=1e-6)


@pytest.mark.parametrize("method", ESTIMATORS)
@pytest.mark.parametrize("standardize", [True, False])
def test_rows_and_their_covariance_give_the_same_fit(pupils, method, standardize):
    matrix = Sample.from_covariance(pupils.cov(), n_obs=len(pupils))
    fits = [
        fit_factors(each, 4, method=method, standardize=standardize) for each in (pupils, matrix)
    ]
    assert_allclose(fits[0].loadings, fits[1].loadings, atol=1e-7)


@pytest.mark.parametrize("method", ESTIMATORS)
@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_common_unit_only_rescales_the_fit(pupils, method, unit):
    plain, scaled = (
        fit_factors(pupils * u, 3, method=method, standardize=False) for u in (1, unit)
    )
    assert_allclose(scaled.loadings / unit, plain.loadings, atol=1e-6)


@pytest.mark.parametrize("method", FACTOR_MODELS)
def test_variances_that_differ_a_millionfold_converge(pupils, method):
    rows = pupils * np.logspace(-1.5, 1.5, 24)
    fit = fit_factors(rows, 3, method=method, standardize=False)
    assert fit.converged
    assert_allclose(fit.communalities + fit.uniquenesses, rows.var(), rtol=1e-4)


@pytest.mark.parametrize("method", ESTIMATORS)
def test_no_factors_is_a_valid_fit(pupils, method):
    fit = fit_factors(pupils, 0, method=method)
    assert fit.loadings.shape == (24, 0)
    assert_allclose(fit.implied_covariance, np.eye(24), atol=1e-6)
    assert repr(fit).startswith("0 factors")


@pytest.mark.parametrize("method", ESTIMATORS)
def test_tied_eigenvalues_give_empty_factors(method):
    fit = fit_factors(np.vstack([np.eye(6), -np.eye(6)]) * 1.5, 2, method=method)
    assert_allclose(fit.implied_covariance, np.eye(6), atol=1e-4)


@pytest.mark.parametrize("method", FACTOR_MODELS)
def test_a_heywood_case_is_bounded_and_named(method):
    matrix = pd.DataFrame([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]], [*"abc"], [*"abc"])
    fit = fit_factors(Sample.from_covariance(matrix, n_obs=200), 1, method=method)
    assert fit.converged
    assert (fit.uniquenesses >= 0).all()
    assert (fit.communalities <= 1 + 1e-6).all()
    assert fit.heywood == ("a",)
    assert any("Heywood" in note and ": a." in note for note in fit.notes)


def test_restarts_escape_a_local_optimum():
    root = root_of(harman(), standardize=True)
    rng = np.random.default_rng(1)
    losses = [solve_ml(root, 6, rng.uniform(0.02, 1, 24)).loss for _ in range(25)]
    assert max(losses) > min(losses) + 0.01
    assert ESTIMATORS["ml"](root, 6).loss <= min(losses) + 1e-8


def test_minres_minimises_the_residuals_off_the_diagonal(pupils):
    correlation = pupils.iloc[:, :9].corr().to_numpy()

    def loss(flat):
        loadings = flat.reshape(9, 2)
        return (np.tril(correlation - loadings @ loadings.T, -1) ** 2).sum()

    direct = minimize(loss, np.random.default_rng(0).uniform(0, 0.5, 18))
    assert fit_factors(pupils.iloc[:, :9], 2, method="minres").loss == pytest.approx(
        direct.fun, abs=1e-8
    )


def test_non_convergence_is_named(pupils, monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_STEPS", 2)
    fit = fit_factors(pupils, 4)
    assert not fit.converged
    assert any("did not converge" in note for note in fit.notes)


@pytest.mark.parametrize("method", FACTOR_MODELS)
def test_four_items_and_two_factors_are_refused(pupils, method):
    with pytest.raises(DataError, match=r"not identified.*largest k that is identified is 1"):
        fit_factors(pupils.iloc[:, :4], 2, method=method)


def test_the_largest_k(pupils):
    sample = Sample.from_rows(pupils.iloc[:, :6])
    assert (largest_k(sample), largest_k(sample, "ppca")) == (3, 5)
    assert_allclose(fit_factors(sample, 5, method="ppca").residuals, 0, atol=1e-12)
    with pytest.raises(DataError, match="is 6"):
        fit_factors(pupils[:8], 7)


@pytest.mark.parametrize("k", [-1, 1.5, "3", None, True])
def test_an_impossible_k_is_refused(pupils, k):
    with pytest.raises(DataError, match="whole number"):
        fit_factors(pupils, k)


def test_other_refusals_name_their_cause(pupils):
    with pytest.raises(DataError, match="Choose one of: mdfa, ml"):
        fit_factors(pupils, 2, method="wls")
    with pytest.raises(DataError, match="more rows than features"):
        fit_factors(pupils[:20], 2, method="minres")
    with pytest.raises(DataError, match=r"t01_visperc.*total"):
        fit_factors(pupils.assign(total=pupils.iloc[:, :3].sum(axis=1)), 2)


@pytest.mark.parametrize("method", WIDE_METHODS)
def test_wide_fits_take_memory_in_proportion_to_the_data(simulate, method):
    rows = simulate(80, 5000, 3)
    fit_factors(rows.iloc[:, :30], 3, method=method).fit_indices()
    tracemalloc.start()
    printout = repr(fit_factors(rows, 3, method=method))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows.to_numpy().nbytes
    assert len(printout.splitlines()) < 20


@pytest.mark.parametrize("top", [[50, 20, 9], [1e7, 30, 5], [2.1, 2.05, 2.02], [9, 9, 9]])
def test_iterated_eigenpairs_are_the_leading_ones(top):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.standard_normal((90, 90))).Q
    matrix = (vectors * np.concatenate([top, rng.uniform(0, 2, 87)])) @ vectors.T
    leading = LeadingEigenpairs(3)
    for scale in (np.ones(90), rng.uniform(0.9, 1.1, 90)):
        changed = matrix * scale * scale[:, None]
        values, found = leading(changed)
        assert_allclose(values, np.linalg.eigvalsh(changed)[::-1][:3], rtol=1e-8)
        assert_allclose(changed @ found / values, found, atol=1e-7)


@pytest.mark.parametrize("method", WIDE_METHODS)
def test_the_paths_for_many_rows_reach_the_same_fit(simulate, monkeypatch, method):
    rows = simulate(60, 400, 3)
    expected = fit_factors(rows, 3, method=method)
    monkeypatch.setattr("spikefactor.numerics.linalg.gram.VECTORS_PER_ROW", 2)
    monkeypatch.setattr("spikefactor.factor.estimators.mdfa.LOOSENING_ROWS", 0.01)
    monkeypatch.setattr("spikefactor.factor.estimators.mdfa.LOOSEST", 2e-4)
    fit = fit_factors(rows, 3, method=method)
    assert fit.converged
    assert fit.loss == pytest.approx(expected.loss, abs=1e-3)
    assert_allclose(fit.loadings, expected.loadings, atol=2e-4)


@pytest.mark.parametrize("k", [6, 10, 14])
def test_dummy_columns_are_fitted_within_their_rank(k):
    rng = np.random.default_rng(1)
    traits = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 12))
    dummies = np.eye(4)[np.digitize(traits, [-1, 0.3, 1.5])].reshape(1000, -1)
    correlation = np.corrcoef(dummies.T)
    found = ESTIMATORS["mdfa"](matrix_root(correlation), k)
    implied = found.loadings @ found.loadings.T + np.diag(found.psi2)
    assert found.converged
    assert found.loss == pytest.approx(bures_distance(correlation, implied) ** 2, abs=1e-5)
