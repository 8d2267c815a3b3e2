import numpy as np
import pytest
from numpy.testing import assert_allclose

from spikefactor import DataError, Sample, fit_factors, standard_errors
from spikefactor.datasets import simple_structure
from spikefactor.factor import ESTIMATORS
from spikefactor.factor.estimators.mdfa import bures_curvature
from spikefactor.numerics.bures import transport
from spikefactor.numerics.optimize.factor_hessian import InverseHessian

NAMES = ["loadings", "factor_correlation", "uniquenesses"]


def test_mdfas_hessian_is_the_derivative_of_its_gradient(mdfa_fit):
    root, solution = mdfa_fit.root.values, mdfa_fit.solution
    inverse = InverseHessian(bures_curvature(root, solution), solution.loadings, np.eye(24), 1e-9)
    move = 1e-6 * np.random.default_rng(0).standard_normal((1, 5, 24))

    def gradient(sign):
        loadings = inverse.loadings + sign * inverse.to_features @ move[0, :4].T
        found = transport(root, loadings, solution.psi2 + sign * move[0, 4])
        by_loadings, by_psi2 = found.gradient(loadings)
        return np.vstack([by_loadings.T @ inverse.to_features, by_psi2])

    change = (gradient(1) - gradient(-1))[None] / 2
    assert_allclose(inverse.hessian(move), change, atol=2e-10)
    assert_allclose(inverse(change)[0, 4], move[0, 4], atol=1e-8)


@pytest.mark.parametrize("method", ESTIMATORS)
@pytest.mark.parametrize(
    ("rotation", "standardize"), [("oblimin", True), ("promax", False), (None, True)]
)
def test_the_sandwich_is_the_delta_method_through_the_whole_fit(
    pupils, method, rotation, standardize
):
    rows = pupils.iloc[:, :7].to_numpy()
    options = {"method": method, "rotation": rotation, "standardize": standardize}
    fit = fit_factors(rows, 2, **options)
    centred, covariance, step = rows - rows.mean(axis=0), np.cov(rows.T), 1e-2

    def refit(matrix):
        other = fit_factors(Sample.from_covariance(matrix, n_obs=301), 2, **options).align_to(fit)
        return np.concatenate([getattr(other, name).values.ravel() for name in NAMES])

    slopes, products = [], []
    for i, j in zip(*np.tril_indices(7), strict=True):
        change = np.zeros((7, 7))
        change[i, j] = change[j, i] = step
        slopes.append((refit(covariance + change) - refit(covariance - change)) / (2 * step))
        products.append(centred[:, i] * centred[:, j])
    expected = (np.transpose(products) @ slopes).std(axis=0) / np.sqrt(301)
    errors = standard_errors(fit, rows)
    found = np.concatenate([errors[name].values.ravel() for name in NAMES])
    assert_allclose(found, expected, rtol=0.01, atol=1e-9)


@pytest.mark.parametrize("method", ["mdfa", "ml"])
def test_each_replicate_is_rotated_and_aligned(simulate, method):
    # With equal factors and half the items reversed, order and sign are unstable.
    rows = simulate(600, 12, 3) * np.tile([1, -1], 6)
    fit = fit_factors(rows, 3, method=method)
    bootstrap = standard_errors(fit, rows, method="bootstrap", replicates=300)
    for kind in ("sandwich", "normal"):
        analytic = standard_errors(fit, rows, method=kind)
        for name in NAMES:
            assert_allclose(bootstrap[name], analytic[name], rtol=0.3, atol=1e-9)
            assert abs(bootstrap[name].mean() / analytic[name].mean() - 1) < 0.06


@pytest.mark.parametrize(
    "options",
    [
        {"rotation": "target", "target": np.where(simple_structure(12, 3), np.nan, 0)},
        {"rotation": "oblimin", "normalize": True},
        {"rotation": "quartimax"},
    ],
)
def test_the_rotations_settings_reach_both_kinds_of_errors(simulate, options):
    rows = simulate(800, 12, 3)
    fit = fit_factors(rows, 3, method="ml", **options)
    bootstrap = standard_errors(fit, rows, method="bootstrap", replicates=200)
    assert_allclose(bootstrap["loadings"], standard_errors(fit, rows)["loadings"], rtol=0.25)


def test_intervals_hold_the_estimate_and_widen_with_their_level(mdfa_fit, pupils):
    usual, wide = (standard_errors(mdfa_fit, pupils, ci_prob=level) for level in (None, 0.95))
    assert usual.attrs["ci_prob"] == 0.89
    assert_allclose(
        wide["loadings_upper"] - mdfa_fit.loadings, 1.959964 * wide["loadings"], rtol=1e-6
    )
    for name in NAMES:
        ends = wide[f"{name}_lower"], usual[f"{name}_lower"], getattr(mdfa_fit, name)
        assert (np.diff([*ends, usual[f"{name}_upper"], wide[f"{name}_upper"]], axis=0) >= 0).all()


def test_a_matrix_gets_normal_theory_and_says_so(ml_fit, pupils):
    errors = standard_errors(ml_fit, Sample.from_covariance(pupils.corr(), n_obs=301))
    assert "no rows" in errors.attrs["notes"]
    assert_allclose(
        errors["loadings"], standard_errors(ml_fit, pupils, method="normal")["loadings"]
    )


@pytest.mark.parametrize("method", ["mdfa", "ml", "minres"])
def test_a_zero_uniqueness_has_no_analytic_error(method):
    matrix = np.array(
        [[1, 0.8, 0.7, 0.7], [0.8, 1, 0.5, 0.5], [0.7, 0.5, 1, 0.4], [0.7, 0.5, 0.4, 1]]
    )
    sample = Sample.from_covariance(matrix, n_obs=200)
    errors = standard_errors(fit_factors(sample, 1, method=method), sample)
    assert np.isnan(errors["uniquenesses"]).values.tolist() == [True, False, False, False]
    assert (errors["loadings"] < 0.1).all()
    assert "At its bound" in errors.attrs["notes"]


def test_wide_data_are_bootstrapped_the_same_way_on_every_run(simulate):
    rows = simulate(40, 60, 2)
    fit = fit_factors(rows, 2)
    first, second = (standard_errors(fit, rows, replicates=20) for _ in range(2))
    assert first.attrs["method"] == "bootstrap"
    assert first.identical(second)
    assert 0.07 < first["loadings"].mean() < 0.17


def test_ordinal_items_have_larger_errors_than_their_latent_variables(simulate):
    rows = simulate(500, 6, 1)
    latent, binary = (
        standard_errors(fit_factors(each, 1), each) for each in (rows, 1 * (rows > 0))
    )
    assert 1.3 < binary["loadings"].mean() / latent["loadings"].mean() < 2.2


def test_refusals(mdfa_fit, pupils):
    with pytest.raises(DataError, match="covariance that was fitted"):
        standard_errors(mdfa_fit, pupils.assign(t02_cubes=pupils["t02_cubes"][::-1].to_numpy()))
    with pytest.raises(DataError, match="between 0 and 1"):
        standard_errors(mdfa_fit, pupils, ci_prob=95)
    with pytest.raises(DataError, match="replicates"):
        standard_errors(mdfa_fit, pupils, method="bootstrap", replicates=1)
    identity = Sample.from_covariance(np.eye(6), n_obs=100)
    with pytest.raises(DataError, match="flat"):
        standard_errors(fit_factors(identity, 2, method="ppca"), identity)


def test_a_singular_fit_gets_bootstrap_errors():
    rows = np.random.default_rng(0).standard_normal((300, 4)) * [0.05, 1, 1, 1e-4]
    rows[:, 3] += rows[:, 0] + rows[:, 2]
    fit = fit_factors(rows, 1)
    errors = standard_errors(fit, rows, replicates=50)
    assert errors.attrs["method"] == "bootstrap"
    assert_allclose(errors["loadings"][:2], 300**-0.5, rtol=0.3)
    for method in ("sandwich", "normal"):
        with pytest.raises(DataError, match="singular in"):
            standard_errors(fit, rows, method=method)
