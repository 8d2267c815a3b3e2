"""Held-out rows, keys, and what a fit keeps of its rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import spikefactor as sf
from spikefactor import DataError, Sample, fit_factors, rotate
from spikefactor.notes import Kind

KEY = {"speed": "t1[0-3]*", "spatial": "t0[1-4]*", "verbal": "t0[5-9]*"}


def test_held_out_srmr_is_that_of_the_new_correlations(pupils):
    fit, new = fit_factors(pupils[::2], 4), pupils[1::2]
    indices = fit.fit_indices(new.iloc[:, ::-1])
    residuals = (new.corr().to_numpy() - fit.implied_covariance.values)[np.tril_indices(24)]
    assert indices.srmr == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert indices.held_out
    assert indices.df == 276
    assert repr(indices).startswith("Held-out")
    assert not fit.fit_indices(pupils[::2]).held_out


@pytest.mark.parametrize("fitted_rows", [150, 900])
def test_the_held_out_test_allows_for_the_estimates_own_error(simulate, fitted_rows):
    ratios = []
    for seed in range(25):
        rows = simulate(fitted_rows + 400, 10, 2, seed)
        indices = fit_factors(rows[:fitted_rows], 2).fit_indices(rows[fitted_rows:])
        ratios.append(indices.chi_square / indices.df)
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)
    assert fit_factors(rows[:fitted_rows], 1).fit_indices(rows[fitted_rows:]).p_value < 1e-4


def test_held_out_rows_of_one_population_show_the_same_misfit(simulate):
    rows = simulate(8000, 12, 3)
    fit = fit_factors(rows[:4000], 2, method="ml")
    fitted, new = fit.fit_indices(rows[:4000]), fit.fit_indices(rows[4000:])
    for name in ("rmsea", "cfi", "tli"):
        assert getattr(new, name) == pytest.approx(getattr(fitted, name), rel=0.06)


def test_held_out_items_get_the_fits_estimator(simulate):
    items = np.digitize(simulate(1200, 8, 2), [-1, 0, 1])
    fit = fit_factors(Sample.from_rows(items[:600], estimator="polychoric"), 2)
    given = fit.fit_indices(Sample.from_rows(items[600:], estimator="polychoric"))
    assert fit.fit_indices(items[600:]).chi_square == pytest.approx(given.chi_square)
    assert given.p_value > 0.01


def test_the_fitted_rows_under_other_options_are_not_held_out(pupils):
    reversed_ = fit_factors(Sample.from_rows(pupils, reverse="t01*"), 3)
    with pytest.raises(DataError, match="same options"):
        reversed_.fit_indices(pupils)
    with pytest.raises(DataError, match="too close"):
        fit_factors(pupils[:290], 3).fit_indices(pupils)
    with pytest.raises(DataError, match="t24_woody"):
        fit_factors(pupils[::2], 3).fit_indices(pupils.iloc[1::2, :23])


def test_the_log_likelihood_is_the_normal_density_of_the_observed_values(pupils):
    fit, new = fit_factors(pupils[:200], 3), pupils[200:]
    mean, covariance = fit.mean.values, fit.covariance.values
    expected = multivariate_normal(mean, covariance).logpdf(new).mean()
    assert fit.log_likelihood(new) == pytest.approx(expected)
    assert fit.log_likelihood(Sample.from_rows(new)) == pytest.approx(expected)
    partial = multivariate_normal(mean[1:], covariance[1:, 1:]).logpdf(new.iloc[0, 1:])
    assert fit.log_likelihood(new[:1].assign(t01_visperc=np.nan)) == pytest.approx(partial)
    at_centre = multivariate_normal(mean, covariance).logpdf(mean)
    expected = at_centre - np.linalg.solve(covariance, new.cov()).trace() / 2
    matrix = Sample.from_covariance(new.cov(), n_obs=101)
    assert fit.log_likelihood(matrix) == pytest.approx(expected)


def test_a_polychoric_fit_keeps_its_test(simulate, tmp_path):
    items = (simulate(500, 9, 2) > 0).astype(int)
    fit = fit_factors(items, 2)
    sf.save(rotate(fit, "varimax"), tmp_path / "fit.nc")
    assert "RMSEA" in repr(fit)
    kept = sf.load(tmp_path / "fit.nc").fit_indices()
    assert_allclose(kept.to_pandas(), fit.fit_indices(items).to_pandas(), atol=1e-7)


def test_a_key_is_a_target_of_zeros_that_names_and_signs_the_factors(pupils):
    rows = pupils.iloc[:, :13]
    fit = fit_factors(rows, 3, rotation="target", target=KEY)
    zeros = np.where(np.repeat([1, 2, 0], [4, 5, 4])[:, None] == np.arange(3), np.nan, 0)
    assert fit.factors == tuple(KEY)
    assert_allclose(fit.loadings, rotate(fit, "target", target=zeros).loadings, atol=1e-6)
    turned = rotate(fit, "target", target=KEY | {"speed": "-t1[0-3]*"})
    assert_allclose(turned.loadings, fit.loadings * [-1, 1, 1], atol=1e-6)
    assert sf.standard_errors(fit, rows)["factor"].values.tolist() == list(KEY)
    assert rotate(rotate(fit), "target", target=fit.loadings).factors == tuple(KEY)
    with pytest.raises(DataError, match="names 3 factors and k is 2"):
        fit_factors(rows, 2, rotation="target", target=KEY)


def test_congruence_with_a_key_is_the_cosine_on_its_items(mdfa_fit):
    named = mdfa_fit.align_to(KEY)
    assert named.factors == (*KEY, "F1")
    verbal = named.loadings.sel(factor="verbal").values[:13]
    cosines = named.congruence(KEY)
    assert cosines.sel(factor="verbal") == pytest.approx(
        verbal[4:9].sum() / np.linalg.norm(verbal) / 5**0.5
    )
    assert np.isnan(cosines.sel(factor="F1"))


def test_pairs_never_observed_together_leave_the_degrees_of_freedom(simulate):
    rows = simulate(900, 9, 1)
    rows.iloc[:450, :2] = rows.iloc[450:, -3:] = np.nan
    indices = fit_factors(rows, 1).fit_indices(rows)
    assert indices.df == 27 - 6
    assert indices.p_value > 0.001


def test_no_feature_is_a_heywood_case_beside_a_sizeable_uniqueness():
    matrix = np.array([[1, 0.8, 0.7], [0.8, 1, 0.2], [0.7, 0.2, 1]])
    fit = fit_factors(Sample.from_covariance(matrix, n_obs=200), 1)
    assert fit.psi2[0] == 0
    assert fit.uniquenesses[0] > 0.04
    assert fit.heywood == ()
    assert [note.names for note in fit.notes if note.kind is Kind.ASSUMPTION] == [fit.features[:1]]


def test_a_key_still_serves_after_items_are_dropped(pupils):
    key = {"spatial": list(pupils.columns[:4]), "verbal": list(pupils.columns[4:9])}
    sample = Sample.from_rows(pupils.iloc[:, :9]).drop("t02_cubes")
    fit = fit_factors(sample, 2, rotation="target", target=key)
    assert fit.congruence(key).min() > 0.9
    with pytest.raises(DataError, match="t02_cubes"):
        fit_factors(pupils.iloc[:, [0, *range(2, 9)]], 2, rotation="target", target=key)


@pytest.mark.parametrize("kind", ["binary", "reversed", "reversed in both", "counts"])
def test_new_rows_score_alike_as_a_table_and_as_a_sample(pupils, kind):
    rows, old, new = pupils.iloc[:, 1:9], {}, {}
    if kind == "binary":
        rows = (rows > rows.median()).astype(int)
    elif kind == "counts":
        rng = np.random.default_rng(0)
        logs = rng.normal(4, 1, 120) + pupils.iloc[:, :1].to_numpy() * rng.normal(0, 0.2, 120)
        rows = pd.DataFrame(rng.poisson(np.exp(logs)), pupils.index).add_prefix("g")
    else:
        old = {"reverse": ["t02_cubes"]}
        new = old if kind.endswith("both") else {}
    sample = Sample.from_rows(rows[::2], **old)
    fit, high = fit_factors(sample, 1), rows[1::2][pupils["t01_visperc"][1::2] > 5]
    high = high // 3 if kind == "counts" else high
    expected = sf.factor_scores(fit, high, sample=sample)
    assert abs(expected.mean()) > 0.2
    given = Sample.from_rows(high, **new)
    assert_allclose(sf.factor_scores(fit, given, sample=sample), expected, atol=1e-8)
    if not old:
        with pytest.raises(DataError, match="sample="):
            sf.factor_scores(fit, given)


def test_new_rows_take_the_fitted_slopes_or_keep_their_own(pupils):
    sample, new = (Sample.from_rows(pupils[j::2], covariates="t24_woody") for j in (0, 1))
    fit = fit_factors(sample, 3)
    expected = sf.factor_scores(fit, pupils[1::2], sample=sample)
    assert_allclose(sf.factor_scores(fit, Sample.from_rows(pupils[1::2]), sample=sample), expected)
    assert sf.factor_scores(fit, new).shape == expected.shape
    with pytest.raises(DataError, match="its own covariates"):
        sf.factor_scores(fit, new, sample=sample)


def test_an_item_is_not_reversed_twice_or_in_one_half_only(pupils):
    sample = Sample.from_rows(pupils[::2], columns="t0*", reverse=["t02_cubes"])
    fit, key = fit_factors(sample, 2), {"a": ["t0[1-4]*", "-t02_cubes"], "b": "t0[5-9]*"}
    for use in (fit.congruence, lambda key: rotate(fit, "target", target=key)):
        with pytest.raises(DataError, match="already reversed t02_cubes"):
            use(key)
    with pytest.raises(DataError, match="same reverse="):
        fit.fit_indices(Sample.from_rows(pupils[1::2], columns="t0*"))


def test_a_plain_fit_of_random_walks_says_so(pupils):
    steps = pupils.iloc[:, :9].sample(frac=1, random_state=0) - pupils.iloc[:, :9].mean()
    assert 'transform="differences"' in fit_factors(steps.cumsum(), 2).notes[-1]
    for rows in (steps, steps.loc[steps.sum(axis=1).sort_values().index]):
        assert not any("random walks" in note for note in fit_factors(rows, 2).notes)


def test_a_stray_row_spoils_no_other_rows_adjustment(pupils):
    rows = pupils.iloc[:, :9].assign(half=np.arange(len(pupils)) % 2)
    rows.iloc[50, :9] *= 100
    sample = Sample.from_rows(rows, covariates="half")
    fit = fit_factors(sample.prepared(), 2)
    expected = sf.factor_scores(fit, rows, sample=sample.prepared())
    for given in (None, sample.prepared()):
        assert_allclose(sf.factor_scores(fit, sample, sample=given), expected, atol=1e-8)
