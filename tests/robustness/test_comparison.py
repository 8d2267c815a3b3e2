from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.stats import ortho_group

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.posterior.draws import Draws
from spikefactor.robustness.parameter_gaps import side_by_side

PATTERN = simple_structure(9, 2, 0.7)
ROWS = simulate_factor(400, PATTERN, factor_correlation=0.3, random_seed=0).rows
QUICK = {"draws": 400, "chains": 2, "tune": 150}


@pytest.fixture(scope="module")
def posterior():
    return sf.sample_posterior(models.factor(ROWS, 2), **QUICK)


@pytest.mark.parametrize("method", ["mdfa", "ml"])
def test_clean_data_agree(posterior, method):
    comparison = sf.compare_estimates(posterior, sf.fit_factors(ROWS, 2, method=method))
    assert comparison.agree
    assert comparison.is_independent
    assert comparison.largest_gap < 1
    assert comparison.congruence.min() > 0.999
    assert " agree" in comparison.verdict


def test_the_table_has_each_parameter_once(posterior):
    fit = sf.fit_factors(ROWS, 2)
    table = sf.compare_estimates(posterior, fit, ci_prob=0.5).table
    assert len(table) == 18 + 1 + 9
    row, draws = table.loc["uniquenesses", "x3"], posterior["posterior"]["uniquenesses"][..., 2]
    assert row["gap"] == pytest.approx((fit.uniquenesses[2] - draws.mean()) / draws.std())
    assert row["upper"] == pytest.approx(draws.quantile(0.75))


def test_the_distance_is_between_the_laws_of_the_common_and_unique_parts(posterior):
    fit = sf.fit_factors(ROWS[:100], 2)
    loadings, unique = Draws.of(posterior["posterior"].to_dataset(), 9).centre()
    own = fit.solution.loadings
    expected = np.hypot(
        sf.bures_distance(own @ own.T, loadings @ loadings.T),
        sf.bures_distance(np.diag(fit.uniquenesses), np.diag(unique)),
    )
    assert sf.compare_estimates(posterior, fit).distance == pytest.approx(expected)


def test_the_fits_rotation_and_column_order_do_not_matter(posterior):
    plain = sf.compare_estimates(posterior, sf.fit_factors(ROWS, 2))
    other = sf.fit_factors(ROWS.iloc[:, ::-1], 2, rotation="varimax")
    np.testing.assert_allclose(sf.compare_estimates(posterior, other).table, plain.table, atol=1e-3)


def test_a_target_rotation_is_repeated_on_the_fit():
    target = np.where(PATTERN > 0, np.nan, 0)
    drawn = sf.sample_posterior(models.factor(ROWS, 2), rotation="target", target=target, **QUICK)
    assert sf.compare_estimates(drawn, sf.fit_factors(ROWS, 2)).largest_gap < 1


def test_the_draws_of_pm_sample_are_aligned_first(posterior):
    draws = Draws.of(posterior["posterior"].to_dataset(), 9)
    spins = ortho_group.rvs(2, len(draws.df), random_state=0)
    variables = {
        "loadings": (draws.loadings @ spins).reshape(2, -1, 9, 2),
        "uniquenesses": draws.uniquenesses.reshape(2, -1, 9),
    }
    tree, fit = az.from_dict({"posterior": variables}), sf.fit_factors(ROWS, 2)
    expected = sf.compare_estimates(posterior, fit).table
    np.testing.assert_allclose(sf.compare_estimates(tree, fit).table, expected, atol=0.01)
    assert sf.check_model(tree, ROWS).passes


def test_a_feature_that_changed_is_named(posterior):
    changed = ROWS.assign(x4=np.random.default_rng(0).standard_normal(len(ROWS)))
    comparison = sf.compare_estimates(posterior, sf.fit_factors(changed, 2))
    assert not comparison.agree
    assert comparison.features == ("x4",)
    assert "x4" in comparison.verdict


def test_outlying_rows_are_named_and_the_student_posterior_is_preferred():
    rows = ROWS.rename(index="p{}".format)
    rows.iloc[:8] = 6 * np.random.default_rng(0).standard_normal((8, 9))
    drawn = sf.sample_posterior(models.factor(rows, 2, likelihood="student"), **QUICK)
    comparison = sf.compare_estimates(drawn, sf.fit_factors(rows, 2))
    assert not comparison.agree
    assert set(comparison.rows) == set(rows.index[:8])
    assert "Trust the Student-t posterior" in comparison.verdict
    with_zero = replace(comparison, heywood=comparison.features[:1])
    assert with_zero.verdict == comparison.verdict
    assert "fewer factors" in replace(with_zero, rows=()).verdict


def test_semiparametric_agreement_is_not_counted_as_evidence():
    drawn = sf.sample_posterior(models.semiparametric(ROWS, 2), **QUICK)
    comparison = sf.compare_estimates(drawn, sf.fit_factors(ROWS, 2))
    assert comparison.agree
    assert not comparison.is_independent
    assert "no independent evidence" in comparison.verdict


def test_the_spiked_posterior_agrees_with_probabilistic_pca():
    drawn = sf.sample_posterior(models.spiked(ROWS, 2, standardize=False), **QUICK)
    fit = sf.fit_factors(ROWS, 2, method="ppca", standardize=False)
    comparison = sf.compare_estimates(drawn, fit)
    assert comparison.agree
    spikes = comparison.table.loc["spikes", "estimate"]
    np.testing.assert_allclose(spikes, np.linalg.eigvalsh(ROWS.cov())[:-3:-1])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: sf.fit_factors(ROWS, 1), "one k"),
        (lambda: sf.fit_factors(ROWS, 2, standardize=False), "one scale"),
        (lambda: sf.fit_factors(ROWS.drop(columns="x2"), 2), "x2"),
        (lambda: ROWS, "fit_factors"),
    ],
)
def test_another_problem_is_refused(posterior, fit, message):
    with pytest.raises(sf.DataError, match=message):
        sf.compare_estimates(posterior, fit())


def test_a_loading_that_only_rounding_moves_counts_as_fixed():
    summary = xr.Dataset({"mean": ("cell", [0.7, 0.7, 0.0]), "sd": ("cell", [0.03, 0.03, 1e-8])})
    summary = summary.assign(lower=summary["mean"], upper=summary["mean"])
    gaps = side_by_side("loadings", summary, np.array([0.73, 0.7, 0.06])).sel(statistic="gap")
    assert gaps.values == pytest.approx([1, 0, 2])
