import signal
import tracemalloc
from functools import partial
from itertools import count

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numba.core import event
from scipy import stats

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor, simulate_spiked
from spikefactor.posterior import health_of
from spikefactor.posterior.chains import convergence
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.diagnostics import Health, diagnose
from spikefactor.posterior.draws import Draws
from spikefactor.posterior.targets.exploratory_target import ExploratoryTarget

SIMULATION = simulate_factor(
    300, simple_structure(8, 2, 0.7), factor_correlation=0.4, random_seed=0
)
ROWS = SIMULATION.rows
QUICK = {"draws": 400, "chains": 2, "tune": 150}
OVER_DRAWS = ("chain", "draw")


@pytest.fixture(scope="module")
def tree():
    return sf.sample_posterior(models.factor(ROWS, 2), data=ROWS)


def common_part(posterior):
    loadings = posterior["posterior"]["loadings"].values
    return loadings @ posterior["posterior"]["factor_correlation"].values @ loadings.mT


# The diagonal of the factors' correlations is constant, so its R-hat is 0/0.
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_defaults_are_healthy_by_arviz_too(tree):
    summary = az.summary(tree, round_to="none")
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 400
    assert health_of(tree).healthy
    assert health_of(tree).ess <= 1.1 * az.ess(tree)["uniquenesses"].values.min()
    assert tree.attrs["notes"] == ""


def test_draws_are_standardised_aligned_and_near_the_truth(tree):
    draws = tree["posterior"]
    assert draws["loadings"].dims == ("chain", "draw", "feature", "factor")
    assert list(draws["feature"].values) == list(ROWS)
    variances = common_part(tree).diagonal(0, -2, -1) + draws["uniquenesses"].values
    np.testing.assert_allclose(variances, 1)
    assert draws["loadings"].std(OVER_DRAWS).max() < 0.08
    assert draws["factor_correlation"].mean(OVER_DRAWS)[0, 1] == pytest.approx(0.4, abs=0.12)


def test_loo_is_close_to_the_fitted_likelihood_less_the_parameters(tree):
    fit = sf.fit_factors(ROWS, 2, method="ml")
    fitted = stats.multivariate_normal(ROWS.mean(), fit.covariance).logpdf(ROWS).sum()
    assert az.loo(tree).elpd == pytest.approx(fitted - 23, abs=4)


def test_scores_and_predictions_match_the_model(tree):
    fit = sf.fit_factors(ROWS, 2, method="ml")
    scores = tree["scores"]["scores"]
    np.testing.assert_allclose(scores.mean(OVER_DRAWS), sf.factor_scores(fit, ROWS), atol=0.12)
    pooled = scores.values.reshape(-1, 2)
    np.testing.assert_allclose(np.cov(pooled.T), fit.factor_correlation, atol=0.04)
    predicted = tree["posterior_predictive"]["rows"].values.reshape(-1, 8)
    np.testing.assert_allclose(np.cov(predicted.T), fit.covariance, atol=0.04)


def test_the_tree_survives_netcdf(tree, tmp_path):
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "tree.nc", engine="h5netcdf") as again:
        assert sf.compare_estimates(again.load(), sf.fit_factors(ROWS, 2)).agree


def test_the_seed_fixes_the_draws():
    first, same, other = (
        sf.sample_posterior(models.factor(ROWS, 1), draws=50, random_seed=seed)["posterior"]
        for seed in (1, 1, 2)
    )
    assert first["loadings"].equals(same["loadings"])
    assert not first["loadings"].equals(other["loadings"])


@pytest.mark.parametrize("rotation", ["varimax", "promax", None])
def test_a_rotation_leaves_the_common_part_as_it_is(rotation):
    model = models.factor(ROWS, 2)
    turned, oblique = (
        sf.sample_posterior(model, rotation=each, draws=30) for each in (rotation, "oblimin")
    )
    np.testing.assert_allclose(common_part(turned), common_part(oblique), atol=1e-9)
    correlation = turned["posterior"]["factor_correlation"].values
    assert np.allclose(correlation, np.eye(2)) == (rotation != "promax")


def test_one_factor_of_positive_correlations_has_positive_loadings():
    draws = sf.sample_posterior(models.factor(ROWS, 1), **QUICK)["posterior"]
    assert (draws["loadings"] > 0).all()


def test_a_first_column_that_barely_loads_changes_nothing():
    pattern = simple_structure(9, 2, 0.7)
    pattern[0] = 0.02
    rows = simulate_factor(200, pattern, random_seed=2).rows
    forwards, backwards = (
        sf.sample_posterior(models.factor(each, 2)) for each in (rows, rows.iloc[:, ::-1])
    )
    assert health_of(forwards).healthy
    for statistic in (np.mean, np.std):
        first, second = (statistic(common_part(each), (0, 1)) for each in (forwards, backwards))
        np.testing.assert_allclose(first, second[::-1, ::-1], atol=0.008)


def test_surplus_factors_are_named_and_raise_no_false_alarm(caplog):
    rows = simulate_factor(300, simple_structure(12, 2, 0.7), random_seed=0).rows
    posterior = sf.sample_posterior(models.factor(rows, 5))
    assert "surplus: F3, F4, F5" in posterior.attrs["notes"]
    assert health_of(posterior).healthy
    assert not caplog.records


def test_a_heywood_case_has_no_negative_uniqueness():
    correlations = [[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]]
    sample = sf.Sample.from_covariance(np.array(correlations), n_obs=200)
    for build in (models.factor, models.semiparametric):
        posterior = sf.sample_posterior(build(sample, 1))
        first = posterior["posterior"]["uniquenesses"][..., 0]
        assert 0 <= first.min() < first.mean() < 0.08
        assert health_of(posterior).healthy


def test_short_chains_are_reported(caplog):
    posterior = sf.sample_posterior(models.factor(ROWS, 2), draws=20, chains=1)
    assert not health_of(posterior).healthy
    assert "not mixed" in posterior.attrs["notes"]
    assert "not mixed" in caplog.text


def test_the_spiked_model_recovers_its_eigenvalues():
    rows = simulate_spiked(1000, 10, [20, 8], noise_variance=2, random_seed=0).rows
    draws = sf.sample_posterior(models.spiked(rows, 2, standardize=False), **QUICK)["posterior"]
    np.testing.assert_allclose(draws["spikes"].mean(OVER_DRAWS), [20, 8], rtol=0.1)
    assert draws["noise_variance"].mean() == pytest.approx(2, rel=0.05)


def test_the_student_model_finds_the_tails_despite_gaps():
    rows = simulate_factor(800, simple_structure(6, 1, 0.7), df=5, random_seed=0).rows
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1)
    model = models.factor(rows, 1, likelihood="student", standardize=False)
    draws = sf.sample_posterior(model, **QUICK)["posterior"]
    assert draws["df"].mean() == pytest.approx(5, abs=1)
    np.testing.assert_allclose(draws["uniquenesses"].mean(OVER_DRAWS), 0.51, atol=0.13)


@pytest.mark.parametrize("build", [models.factor, models.spiked, models.semiparametric])
def test_no_factor_is_a_valid_model(build):
    posterior = sf.sample_posterior(build(ROWS, 0, standardize=False), data=ROWS, **QUICK)
    draws = posterior["posterior"].to_dataset().mean(OVER_DRAWS)
    assert draws["loadings"].shape == (8, 0)
    noise = draws["uniquenesses" if "uniquenesses" in draws else "noise_variance"]
    assert noise.mean() == pytest.approx(ROWS.var().mean(), rel=0.03)


@pytest.mark.parametrize("build", [models.factor, models.spiked, models.semiparametric])
def test_wide_data_keep_their_scale_and_need_no_square_matrix(build):
    p = 3000
    sample = sf.Sample.from_rows(simulate_factor(20, np.full((p, 1), 0.6), random_seed=0).rows)
    # The first call loads the kernels, which is no part of the job's memory.
    sf.sample_posterior(build(sample.select(sample.features[:120]), 1), draws=20, tune=20, chains=1)
    tracemalloc.start()
    posterior = sf.sample_posterior(build(sample, 1), draws=20, tune=40, chains=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * p**2 / 3
    fitted = sf.fit_factors(sample, 1, method="ml").loadings.values
    assert posterior["posterior"]["loadings"].values.mean() == pytest.approx(
        fitted.mean(), abs=0.15
    )


def test_the_noise_of_few_wide_rows_is_that_of_their_covariance():
    rows = simulate_spiked(12, 400, [], random_seed=0).rows
    draws = sf.sample_posterior(models.spiked(rows, 0, standardize=False), **QUICK)["posterior"]
    assert draws["noise_variance"].mean() == pytest.approx(rows.var().mean(), rel=0.005)


def test_draws_that_would_not_fit_are_refused_up_front():
    with pytest.raises(sf.DataError, match="GB of memory"):
        sf.sample_posterior(models.factor(ROWS, 2), draws=10**10)


def test_a_second_fit_of_another_shape_compiles_nothing(tree):
    wider = simulate_factor(50, simple_structure(13, 3), random_seed=0).rows
    with event.install_recorder("numba:compile") as compiled:
        for build in (models.factor, models.spiked, models.semiparametric):
            for k in (1, 3):
                sf.sample_posterior(build(wider, k), data=wider, draws=20, tune=20, chains=1)
    assert not compiled.buffer


def test_new_data_reach_the_sampler():
    model = models.factor(sf.Sample.from_covariance(ROWS.cov(), n_obs=300), 2)
    pm.set_data({"dof": 30_000.0}, model=model)
    assert sf.sample_posterior(model, **QUICK)["posterior"]["uniquenesses"].std("draw").max() < 0.01


def test_other_priors_and_added_variables_are_honoured():
    priors = models.Priors(
        loadings=models.triangular_normal, noise=partial(pm.Gamma, mu=0.9, sigma=0.005)
    )
    with models.factor(ROWS, 2, standardize=False, priors=priors) as model:
        pm.Normal("echo", model["uniquenesses"].sum(), 0.1)
    draws = sf.sample_posterior(model, **QUICK)["posterior"]
    np.testing.assert_allclose(draws["uniquenesses"].mean(OVER_DRAWS), 0.9, atol=0.01)
    assert draws["echo"].mean() == pytest.approx(7.2, abs=0.05)
    assert (draws["loadings"][..., 0, 1] == 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 1}, "at least 16"),
        ({"chains": 0}, "at least 1"),
        ({"target_accept": 2}, "between 0 and 1"),
        ({"rotation": "sideways"}, "Unknown rotation"),
        ({"data": ROWS.iloc[:, :5]}, "other features"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(sf.DataError, match=message):
        sf.sample_posterior(models.factor(ROWS, 1), **options)


def test_a_foreign_model_is_refused():
    with pytest.raises(sf.DataError, match=r"pm\.sample"):
        sf.sample_posterior(pm.Model())


def test_rows_with_labels_of_several_levels_keep_them_as_text():
    rows = ROWS.set_axis(pd.MultiIndex.from_product([range(150), ["before", "after"]]))
    model = models.factor(rows, 1, likelihood="student")
    for data in (None, rows):
        posterior = sf.sample_posterior(model, data=data, draws=20, tune=50, chains=1)
        assert posterior["outliers"]["obs"][1] == "(0, 'after')"


def test_chains_that_fail_their_checks_are_replaced_by_longer_and_more_careful_ones(monkeypatch):
    def diverging_if_short(draws, others, diverging):
        return diagnose(draws, others, diverging | (diverging.shape[1] == 50))

    monkeypatch.setattr(Sampler, "default_effort", lambda _: Effort(draws=50))
    monkeypatch.setattr(convergence, "diagnose", diverging_if_short)
    model = models.factor(ROWS, 2)
    assert not health_of(sf.sample_posterior(model, repeat_seconds=0)).mixed
    repeated = sf.sample_posterior(model)
    assert health_of(repeated).healthy
    assert "draws with a target acceptance rate of 0.93" in repeated.attrs["notes"]


@pytest.mark.parametrize("build", [models.factor, models.copula])
def test_chains_that_are_only_too_short_are_kept_and_lengthened(build, monkeypatch):
    def short_at_first(draws, others, diverging):
        health = diagnose(draws, others, diverging)
        return health._replace(ess=300) if diverging.shape[1] == 1000 else health

    monkeypatch.setattr(convergence, "diagnose", short_at_first)
    model = build(ROWS, 2)
    first, longer = (sf.sample_posterior(model, repeat_seconds=it) for it in (0, 60))
    assert health_of(longer).healthy
    assert f"so these have {longer['posterior'].sizes['draw']:,} draws" in longer.attrs["notes"]
    before, after = (it["posterior/uniquenesses"] for it in (first, longer))
    assert after.indexes["draw"].equals(pd.RangeIndex(after.sizes["draw"]))
    assert after.sizes["draw"] > 1000
    np.testing.assert_allclose(after[:, :1000], before)
    assert (after[:, 1000:2000].values != before.values).mean() > 0.99
    # Each draw's loadings still belong with its uniquenesses.
    implied = Draws.of(longer["posterior"].dataset, ROWS.shape[1]).variances
    np.testing.assert_allclose(implied, 1, rtol=1e-6)


def test_ctrl_c_raises_and_returns_no_partial_draws(monkeypatch):
    density, calls = ExploratoryTarget.__call__, count()

    def interrupting(self, point):
        if next(calls) == 3000:
            signal.raise_signal(signal.SIGINT)
        return density(self, point)

    monkeypatch.setattr(ExploratoryTarget, "__call__", interrupting)
    with pytest.raises(KeyboardInterrupt):
        sf.sample_posterior(models.factor(ROWS, 2), draws=10_000, chains=1)


def test_advice_names_no_python_keyword():
    advice = Health(rhat=1.2, ess=50, divergences=3, rhat_limit=1.01).advice()
    assert len(advice) == 2
    assert not set("_=") & set("".join(advice))
