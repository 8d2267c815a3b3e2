"""The Bayesian bootstrap of MDFA: its spread, its shape, and what a user may add to it."""

from functools import partial

import numpy as np
import pymc as pm
import pytest

import spikefactor as sf
from spikefactor import DataError, models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.models.settings import read_settings
from spikefactor.notes import Kind, notes_in_attrs

QUICK = {"draws": 200, "chains": 2}
PATTERN = simple_structure(8, 2, np.resize([0.8, 0.7, 0.6, 0.5], 8))
ROWS = simulate_factor(400, PATTERN, random_seed=0).rows


def uniquenesses(data, k=2, **options):
    posterior = sf.sample_posterior(models.semiparametric(data, k, **options), **QUICK)
    return posterior["posterior"]["uniquenesses"].values.reshape(400, -1)


@pytest.mark.parametrize(("n_obs", "p"), [(1000, 8), (60, 120)])
def test_the_spread_is_the_sampling_spread_of_skewed_rows(n_obs, p):
    def rows(seed):
        pattern = simple_structure(p, 2, 0.7)
        return simulate_factor(n_obs, pattern, distribution="skewed", random_seed=seed).rows

    fits = [sf.fit_factors(rows(seed), 2, rotation=None).uniquenesses for seed in range(100)]
    draws = uniquenesses(rows(100))
    assert draws.std(axis=0).mean() == pytest.approx(np.std(fits, axis=0).mean(), rel=0.15)


def test_the_bias_of_the_uniquenesses_is_taken_out():
    pattern = simple_structure(24, 4, 0.6)
    tables = [simulate_factor(80, pattern, random_seed=seed).rows for seed in range(8)]
    estimated = np.mean(
        [sf.fit_factors(each, 4, standardize=False).uniquenesses for each in tables]
    )
    drawn = np.mean([uniquenesses(each, 4, standardize=False) for each in tables])
    assert estimated < 0.62
    assert drawn == pytest.approx(0.64, abs=0.02)


def test_two_equal_factors_give_two_modes_at_k_one():
    half = np.array(simulate_factor(250, simple_structure(10, 2, 0.7), random_seed=0).rows)
    first = uniquenesses(np.vstack([half, np.roll(half, 5, axis=1)]), 1)[:, 0]
    assert 0.35 < np.mean(first < 0.65) < 0.65
    assert np.mean((first < 0.65) | (first > 0.9)) > 0.9


def test_draws_pile_up_at_a_zero_uniqueness():
    matrix = np.array([[1, 0.8, 0.7], [0.8, 1, 0.55], [0.7, 0.55, 1]])
    draws = uniquenesses(sf.Sample.from_covariance(matrix, n_obs=200), 1)[:, 0]
    assert draws.min() >= 0
    assert 0.3 < np.mean(draws < 0.005) < 0.9


def test_missing_values_weights_and_clusters_set_the_spread():
    plain, rows = uniquenesses(ROWS).std(axis=0), np.array(ROWS)
    copies = sf.Sample.from_rows(rows.repeat(4, axis=0), clusters=np.arange(1600) // 4)
    np.testing.assert_allclose(uniquenesses(copies).std(axis=0), plain, rtol=0.15)
    quarter = sf.Sample.from_rows(rows, weights=np.where(np.arange(400) < 100, 1, 1e-3))
    expected = uniquenesses(rows[:100]).std(axis=0).mean()
    assert uniquenesses(quarter).std(axis=0).mean() == pytest.approx(expected, rel=0.15)
    rows[100:, 2] = np.nan
    ratios = uniquenesses(rows).std(axis=0) / plain
    assert ratios[2] > 1.4
    assert ratios[4:].mean() == pytest.approx(1, abs=0.15)


def test_a_matrix_is_taken_as_wishart_and_that_is_noted():
    matrix = sf.Sample.from_covariance(np.cov(np.array(ROWS).T), n_obs=400)
    ratios = uniquenesses(matrix).std(axis=0) / uniquenesses(ROWS).std(axis=0)
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    posterior = sf.sample_posterior(models.semiparametric(matrix, 2), **QUICK)
    assert Kind.ASSUMPTION in {note.kind for note in notes_in_attrs(posterior.attrs)}


def test_additions_reweight_the_draws():
    plain = uniquenesses(ROWS, standardize=False)[:, 0]
    with models.semiparametric(ROWS, 2, standardize=False) as model:
        first = pm.Deterministic("first", model["uniquenesses"][0])
        pm.Normal("measured", first, plain.std(), observed=plain.mean() + plain.std())
    draws = sf.sample_posterior(model, draws=500)["posterior"]
    np.testing.assert_allclose(draws["first"], draws["uniquenesses"][..., 0])
    assert (draws["first"].mean() - plain.mean()) / plain.std() == pytest.approx(0.5, abs=0.2)
    with model:
        pm.Potential("impossible", -1e6 * first)
    with pytest.raises(DataError, match="tau"):
        sf.sample_posterior(model, draws=1000, chains=1)


def test_a_prior_on_the_noise_moves_it():
    priors = models.Priors(noise=partial(pm.Exponential, lam=5))
    assert uniquenesses(ROWS, priors=priors).mean() < uniquenesses(ROWS).mean() - 0.003


def test_the_graph_gives_the_same_draws():
    model = models.semiparametric(ROWS, 2, standardize=False)
    theirs = pm.draw(model["uniquenesses"], 150, random_seed=0, mode="FAST_COMPILE")
    ours = uniquenesses(ROWS, standardize=False)
    np.testing.assert_allclose(theirs.mean(axis=0), ours.mean(axis=0), atol=0.025)
    np.testing.assert_allclose(theirs.std(axis=0), ours.std(axis=0), rtol=0.25)


def test_a_few_clusters_are_refused():
    sample = sf.Sample.from_rows(ROWS, clusters=np.arange(400) % 8)
    with pytest.raises(DataError, match="at least 10"):
        models.semiparametric(sample, 2)


def test_tails_too_heavy_for_a_variance_leave_the_draws_finite():
    rng = np.random.default_rng(0)
    rows = 0.7 * rng.standard_normal((600, 1)) + 0.7 * rng.standard_normal((600, 5))
    rows /= np.sqrt(rng.chisquare(2.2, (600, 1)) / 2.2)
    model = sf.models.semiparametric(sf.Sample.from_rows(rows, estimator="student"), 1)
    loadings = sf.sample_posterior(model, draws=300, chains=1)["posterior"]["loadings"]
    assert np.isfinite(loadings).all()
    assert np.median(loadings) == pytest.approx(0.7, abs=0.06)


def test_refits_near_zero_uniquenesses_are_known_to_be_slow():
    rows = simulate_factor(60, simple_structure(10, 2, 0.8), random_seed=0).rows
    right, surplus = (read_settings(models.semiparametric(rows, k)).sampler for k in (2, 5))
    lengths = {"chains": 1, "draws": 100, "tune": 0}
    assert surplus.seconds(**lengths) > 5 * right.seconds(**lengths)
    assert surplus.chains * surplus.draws < right.chains * right.draws


@pytest.mark.parametrize("fixed", [{"loadings": np.ones((5, 1))}, {"uniquenesses": np.ones(5)}])
def test_the_bootstrap_refuses_fixed_parameters(fixed):
    model = sf.models.semiparametric(sf.datasets.holzinger_swineford().iloc[:, 4:9], 1)
    with pytest.raises(sf.DataError, match="cannot fix"):
        sf.sample_posterior(pm.do(model, fixed), draws=50)
