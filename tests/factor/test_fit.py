from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

from spikefactor import DataError, Sample, fit_factors, rotate
from spikefactor.factor import factorability


def test_derived_quantities_follow_their_formulas(mdfa_fit, pupils):
    pattern, phi = mdfa_fit.loadings.values, mdfa_fit.factor_correlation.values
    implied = pattern @ phi @ pattern.T + np.diag(mdfa_fit.uniquenesses)
    assert mdfa_fit.implied_covariance.dims == ("feature", "feature_bis")
    assert_allclose(mdfa_fit.implied_covariance, implied, atol=1e-12)
    assert_allclose(mdfa_fit.implied_precision.values @ implied, np.eye(24), atol=1e-12)
    assert_allclose(mdfa_fit.residuals, pupils.corr() - implied, atol=1e-12)
    assert_allclose(mdfa_fit.structure, pattern @ phi)
    assert_allclose(mdfa_fit.communalities, 1 - mdfa_fit.uniquenesses)
    assert mdfa_fit.notes == ()


def test_exposures_and_covariance_are_in_the_datas_units(simulate):
    decimals = simulate(300, 12, 2) * np.linspace(0.01, 0.04, 12)
    fit, percent = fit_factors(decimals, 2), fit_factors(100 * decimals, 2)
    assert_allclose(percent.exposures, 100 * fit.exposures, atol=1e-9)
    assert_allclose(percent.specific_variances, 1e4 * fit.specific_variances)
    assert_allclose(np.diag(fit.covariance), decimals.var())
    assert fit.covariance.to_pandas().columns.tolist() == decimals.columns.tolist()


def test_the_table_is_grouped_by_factor_and_blank_below_the_cutoff(mdfa_fit):
    sizes = mdfa_fit.table().iloc[:, :4].abs()
    assert sizes.idxmax(axis=1).is_monotonic_increasing
    assert sizes.max(axis=1).groupby(sizes.idxmax(axis=1)).is_monotonic_decreasing.all()
    assert mdfa_fit.table(cutoff=0.3).iloc[:, :4].isna().equals(sizes < 0.3)
    assert mdfa_fit.table(sort=False).equals(mdfa_fit.to_pandas())


def test_top_features(mdfa_fit):
    top = mdfa_fit.top_features(3).loc["F2"]
    expected = mdfa_fit.to_pandas()["F2"].sort_values(key=abs, ascending=False)[:3]
    assert top["feature"].tolist() == expected.index.tolist()
    assert_allclose(top["loading"], expected)


def test_rolling_windows_with_different_features_keep_their_factors(simulate):
    rows = simulate(500, 30, 3)
    earlier = fit_factors(rows.iloc[:250, :26], 3)
    later = fit_factors(rows.iloc[250:, :5:-1], 3)
    aligned = later.align_to(earlier)
    assert not np.allclose(aligned.loadings, later.loadings)
    assert ((aligned.loadings * earlier.loadings).sum("feature") > 1).all()
    assert (aligned.congruence(earlier) > 0.9).all()
    assert_allclose(np.sort(later.congruence(earlier)), np.sort(aligned.congruence(earlier)))
    assert_allclose(aligned.implied_covariance, later.implied_covariance, atol=1e-12)


def test_alignment_across_a_change_of_k(simulate):
    rows = simulate(500, 30, 3)
    three, two = fit_factors(rows, 3), fit_factors(rows.iloc[:, 10:], 2)
    fewer, more = two.align_to(three), three.align_to(two)
    for fit, reference in ((fewer, three), (two, more)):
        assert ((fit.loadings * reference.loadings).sum("feature") > 4).all()
    assert more.factors == ("F1", "F2", "F3")
    assert np.isnan(more.congruence(two)[2])
    with pytest.raises(DataError, match="share 0 features"):
        fit_factors(rows.add_prefix("other"), 3).align_to(three)


@pytest.mark.parametrize(("distribution", "scaled"), [("normal", False), ("skewed", True)])
def test_mdfas_test_of_fit_is_chi_square(simulate, distribution, scaled):
    statistics = []
    for seed in range(150):
        rows = simulate(400, 8, 2, seed, distribution=distribution, df=8 if scaled else None)
        indices = fit_factors(rows, 2, rotation=None).fit_indices(rows if scaled else None)
        statistics.append(indices.chi_square)
    assert np.mean(statistics) == pytest.approx(indices.df, rel=0.1)
    assert np.mean(statistics > chi2.ppf(0.9, indices.df)) == pytest.approx(0.1, abs=0.06)


def test_the_test_of_fit_rejects_too_few_factors(simulate):
    assert fit_factors(simulate(400, 12, 3), 2).fit_indices().p_value < 1e-6


@pytest.mark.parametrize("standardize", [True, False])
def test_a_near_total_gets_the_test_that_sees_it(simulate, standardize):
    rows = simulate(300, 12, 2)
    rows["total"] = rows.iloc[:, :5].sum(axis=1) + np.random.default_rng(0).normal(0, 0.2, 300)
    fit, efficient = (
        fit_factors(rows, 2, method=method, standardize=standardize) for method in ("mdfa", "ml")
    )
    found, expected = fit.fit_indices(rows), efficient.fit_indices(rows)
    assert_allclose([found.rmsea, found.cfi], [expected.rmsea, expected.cfi], rtol=1e-3)
    quadratic = fit.fit_indices(rows, statistic="residual")
    assert found.rmsea > 2 * quadratic.rmsea
    assert found.srmr == quadratic.srmr


@pytest.mark.parametrize(("n_obs", "is_weak"), [(100, True), (5000, False)])
def test_a_test_with_little_power_says_so(n_obs, is_weak):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(n_obs, 1)) + (0.3 if is_weak else 1) * rng.normal(size=(n_obs, 16))
    indices = fit_factors(1.0 * (latent > np.linspace(-1, 1, 16)), 2).fit_indices()
    assert any("little power" in note for note in indices.notes) == is_weak


def test_indices_are_given_only_where_they_are_valid(simulate):
    rows = simulate(300, 9, 1)
    binary = Sample.from_rows((rows > 0).astype(int))
    fits = {
        "more effective rows": fit_factors(simulate(20, 40, 2), 2),
        "no degrees of freedom": fit_factors(rows.iloc[:, :3], 1),
        "equal noise": fit_factors(rows, 1, method="ppca"),
        "needs the rows": replace(fit_factors(binary, 1), scalings=None),
    }
    for reason, fit in fits.items():
        indices = fit.fit_indices()
        assert reason in indices.notes[0]
        assert indices.to_pandas().index.tolist() == ["srmr"]
        residuals = fit.residuals.values[np.tril_indices(len(fit.features))]
        assert indices.srmr == pytest.approx(np.sqrt(np.mean(residuals**2)), abs=1e-6)
    assert fits["needs the rows"].fit_indices(binary).p_value > 0.01


def test_reliability_reverses_items_and_follows_its_formulas(simulate):
    rows = simulate(400, 8, 2)
    standard = (rows - rows.mean()) / rows.std()
    fit = fit_factors(rows.assign(x1=-rows["x1"]), 2)
    scale = fit.reliability.loc[fit.to_pandas().loc["x2"][:2].idxmax()]
    variance = standard.iloc[:, :4].sum(axis=1).var()
    assert (scale["items"], scale["reversed"]) == (4, 1)
    assert scale["alpha"] == pytest.approx(4 / 3 * (1 - 4 / variance))
    assert scale["omega"] == pytest.approx(1 - float(fit.uniquenesses[:4].sum()) / variance)


def test_a_general_factor_keeps_every_item(mdfa_fit):
    fit = rotate(mdfa_fit, "bifactor")
    table = fit.reliability
    assert table.loc["F1"].equals(table.loc["total"])
    is_salient = np.abs(fit.loadings.values[:, 1:]).max(axis=1) >= 0.2
    assert table["items"][2:].sum() == is_salient.sum() < 24
    assert not table["reversed"].any()


def test_factorability_of_uncorrelated_and_of_wide_data(simulate):
    screened = factorability(Sample.from_covariance(pd.DataFrame(np.eye(4)), n_obs=50))
    assert (screened.kmo, screened.p_value) == (0.5, 1)
    with pytest.raises(DataError, match="more rows than features"):
        factorability(simulate(10, 20, 1))


def test_the_precision_keeps_its_digits_in_a_heywood_case():
    matrix = [[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]]
    fit = fit_factors(Sample.from_covariance(matrix, n_obs=100), 1, method="minres")
    assert fit.uniquenesses[0] == 0
    assert_allclose(fit.implied_precision, np.linalg.inv(fit.implied_covariance), rtol=1e-10)


def test_tli_needs_a_baseline_that_misfits():
    noise = np.random.default_rng(0).normal(size=(100, 8))
    indices = fit_factors(noise, 1).fit_indices()
    assert np.isnan(indices.tli)
    assert np.isfinite(indices.rmsea)
