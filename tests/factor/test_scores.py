import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from spikefactor import DataError, Sample, bures_distance, factor_scores, fit_factors
from spikefactor.factor import factor_residuals, mdfa_scores
from spikefactor.factor.scores.score_weights import WEIGHTS, matrix_scores


@given(st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 4))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_mdfa_scores_meet_the_constraints_and_the_loss_anywhere(seed, k, zeros):
    rng, p, n = np.random.default_rng(seed), 6, 11
    rows = rng.standard_normal((n + 1, p))
    rows -= rows.mean(axis=0)
    loadings, psi2 = rng.standard_normal((p, k)), rng.uniform(0.1, 2, p) * (np.arange(p) >= zeros)
    common, unique = matrix_scores(rows, loadings, psi2, n, rng)
    both = np.hstack([common, unique])
    assert_allclose(both.sum(axis=0), 0, atol=1e-10)
    assert_allclose(both.T @ both / n, np.eye(p + k), atol=1e-10)
    loss = ((rows - common @ loadings.T - unique * np.sqrt(psi2)) ** 2).sum() / n
    distance = bures_distance(np.cov(rows.T), loadings @ loadings.T + np.diag(psi2))
    assert loss == pytest.approx(distance**2, abs=1e-10)


def test_a_fits_own_scores_reproduce_its_loss(mdfa_fit, pupils):
    scores = mdfa_scores(mdfa_fit, pupils)
    fitted = (
        scores["common"].values @ mdfa_fit.loadings.values.T + scores["unique"] * mdfa_fit.psi2**0.5
    )
    standard = ((pupils - pupils.mean()) / pupils.std()).to_numpy()
    assert float(((standard - fitted) ** 2).sum()) / 300 == pytest.approx(mdfa_fit.loss, abs=1e-10)
    assert_allclose(np.cov(scores["common"].T), mdfa_fit.factor_correlation, atol=1e-10)
    assert_allclose(factor_scores(mdfa_fit, pupils, method="mdfa"), scores["common"])


def test_mdfa_scores_exist_only_for_enough_fitted_rows(mdfa_fit, pupils):
    with pytest.raises(DataError, match="covariance that was fitted"):
        mdfa_scores(mdfa_fit, pupils[:200])
    with pytest.raises(DataError, match=r"p \+ k = 27"):
        mdfa_scores(fit_factors(pupils[:26], 3), pupils[:26])


@pytest.mark.parametrize("shape", [(200, 12), (40, 100)])
def test_each_method_has_its_defining_property(simulate, shape):
    rows = simulate(*shape, 3)
    fit = fit_factors(rows, 3)
    standard = ((rows - rows.mean()) / rows.std()).to_numpy()
    regression = standard @ fit.implied_precision.values @ fit.structure.values
    assert_allclose(factor_scores(fit, rows), regression, atol=1e-9)
    noiseless = pd.DataFrame(fit.exposures.values.T + fit.mean.values, columns=rows.columns)
    assert_allclose(factor_scores(fit, noiseless, method="bartlett"), np.eye(3), atol=1e-9)
    ten_berge = factor_scores(fit, rows, method="ten_berge")
    assert_allclose(np.cov(ten_berge.T), fit.factor_correlation, atol=1e-9)
    assert (ten_berge.attrs["determinacy"] <= fit.determinacy + 1e-12).all()


def test_scores_keep_the_index_and_match_columns_by_name(mdfa_fit, pupils):
    everyone = factor_scores(mdfa_fit, pupils).to_pandas()
    assert everyone.index.tolist() == pupils.index.tolist()
    shuffled = pupils.iloc[[7], ::-1].assign(school="north")
    assert_allclose(factor_scores(mdfa_fit, shuffled), everyone.iloc[[7]])
    nested = pupils[:2].set_axis(pd.MultiIndex.from_tuples([("a", 1), ("b", 1)], names=["s", "t"]))
    assert factor_scores(mdfa_fit, nested).to_pandas().index.equals(nested.index)
    assert factor_scores(mdfa_fit, nested.rename_axis(["s", "obs"])).sizes["obs"] == 2
    with pytest.raises(DataError, match="t02_cubes"):
        factor_scores(mdfa_fit, pupils.drop(columns="t02_cubes"))


def test_a_gap_is_marginalised_and_never_a_zero(mdfa_fit, pupils):
    rows = pupils[:3].copy()
    rows.iloc[0, 4:9] = rows.iloc[1] = np.nan
    seen = rows.iloc[0].notna().to_numpy()
    standard = ((rows - pupils.mean()) / pupils.std()).to_numpy()[0, seen]
    implied = mdfa_fit.implied_covariance.values[np.ix_(seen, seen)]
    scores = factor_scores(mdfa_fit, rows)
    assert_allclose(scores[0], standard @ np.linalg.solve(implied, mdfa_fit.structure.values[seen]))
    assert "2 rows with missing values" in scores.attrs["notes"]
    for method in WEIGHTS:
        scores = factor_scores(mdfa_fit, rows, method=method)
        assert np.isnan(scores).all("factor").values.tolist() == [False, True, False]
    assert np.array_equal(np.isnan(factor_residuals(mdfa_fit, rows)), rows.isna())


def test_residuals_are_what_the_scores_leave_in_the_datas_units(mdfa_fit, pupils):
    common = factor_scores(mdfa_fit, pupils).values @ mdfa_fit.exposures.values.T
    assert_allclose(factor_residuals(mdfa_fit, pupils), pupils - pupils.mean() - common, atol=1e-10)


def test_a_zero_uniqueness_makes_its_feature_the_score():
    matrix = np.array([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]])
    fit = fit_factors(Sample.from_covariance(matrix, n_obs=100), 1, method="minres")
    assert factor_scores(fit, np.array([[2.0, -1, 0.5]])).item() == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"reverse": "x1"}, {"covariates": "age"}, {"estimator": "polychoric"}]
)
def test_new_rows_are_recoded_as_the_fitted_ones_were(simulate, options):
    rows = (simulate(300, 8, 2) + 3).round().clip(1, 5).assign(age=np.linspace(20, 60, 300))
    rows.iloc[2, 3] = np.nan
    sample = Sample.from_rows(rows, columns="x*", **options)
    fit = fit_factors(sample, 2)
    expected = factor_scores(fit, sample)[:5]
    assert_allclose(factor_scores(fit, rows[:5], sample=sample), expected, atol=1e-10)
    with pytest.raises(DataError, match="sample="):
        factor_scores(fit, rows[:5])


def test_binary_items_are_scored_from_the_table_that_was_fitted(simulate):
    rows = (simulate(300, 8, 1) > 0.3).astype(int)
    scores = factor_scores(fit_factors(rows, 1), rows)
    assert np.corrcoef(scores[:, 0], rows.sum(axis=1))[0, 1] > 0.98
