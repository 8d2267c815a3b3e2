"""The Gibbs kernels against known laws, and wide posteriors against NUTS and the truth."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.factor.rotation.alignment import align
from spikefactor.models.gibbs.conjugate import (
    Prior,
    Products,
    State,
    conjugate_steps,
    orthogonal_loadings,
)
from spikefactor.models.gibbs.truncated_normal import logarithm, single, slice_step
from spikefactor.notes import Kind, notes_in_attrs
from spikefactor.posterior import health_of
from spikefactor.posterior.diagnostics import diagnose
from spikefactor.posterior.draws import Draws


def test_the_logarithm_has_single_precision():
    values = np.geomspace(2.0**-24, 1 - 2.0**-24, 500).astype(single)
    np.testing.assert_allclose([*map(logarithm, values)], np.log(values), rtol=1e-6)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0.2, 1.1), (-np.inf, -1), (15, np.inf)])
def test_slice_steps_reach_the_truncated_normal(bounds):
    lower, upper, means = (np.full((1, 20_000), each, single) for each in (*bounds, 0.5))
    values = np.clip(means, lower, upper)
    for seed in np.random.default_rng(0).integers(2**64, size=30, dtype=np.uint64):
        slice_step(values, means, np.array([2.0]), lower, upper, seed)
    law = stats.truncnorm(*(np.array(bounds) - 0.5) / 2**0.5, 0.5, 2**0.5)
    assert stats.kstest(values[0], law.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(values[0, 1:], values[0, :-1])[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("n", "kind"), [(3, "free"), (12, "free"), (12, "pattern"), (12, "bifactor")]
)
def test_steps_on_data_from_the_prior_keep_the_prior(n, kind):
    """If θ is from the prior and the rows from θ, a right step leaves θ so (Geweke 2004)."""
    p, k, rng, is_exploratory = 5, 2, np.random.default_rng(0), kind == "free"
    free = np.ones((k, p)) if is_exploratory else simple_structure(p, k, 1.0).T.copy()
    blocks = np.ones((k, k))
    if kind == "bifactor":
        free[0], blocks = 1, np.eye(k)
    prior = Prior(2 * free, is_exploratory, 5.0, 2.0, np.full(p, 4.0), blocks)

    def summary(state):
        loadings = orthogonal_loadings(state)
        common = loadings @ loadings.T
        return state.noise[0], common[0, 0], common[0, -1], np.linalg.det(state.precision)

    before, after = [], []
    for precision in stats.wishart(5, np.eye(k)).rvs(4000, random_state=rng):
        raw = free * rng.normal(0, 0.5**0.5, (k, p))
        state = State(raw, precision * blocks, rng.gamma(2, 0.25, p))
        rows = rng.standard_normal((n, k)) @ orthogonal_loadings(state).T
        rows += rng.standard_normal((n, p)) * np.sqrt(state.noise)
        root = np.asfortranarray(np.linalg.qr(rows, mode="r"), single)
        before.append(summary(state))
        products = Products(root, (rows**2).sum(axis=0), float(n), np.ones(p))
        conjugate_steps(state, prior, products, 15, rng)
        after.append(summary(state))
    assert not np.isclose(before, after).all(axis=1).any()
    assert stats.ks_2samp(before, after).pvalue.min() > 1e-3


def wide(n=40, p=150, k=2, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    pattern = simple_structure(p, k, rng.uniform(0.4, 0.8, p))
    simulation = simulate_factor(n, pattern, random_seed=rng)
    rows = np.array(simulation.rows)
    rows[rng.random(rows.shape) < missing * (np.arange(p) % 2)] = np.nan
    return rows, simulation.truth


@pytest.mark.parametrize("missing", [0, 0.4])
def test_wide_draws_are_those_of_nuts_on_the_same_model(missing, monkeypatch):
    rows, options = wide(missing=missing)[0], {"draws": 500, "chains": 2}
    gibbs = sf.sample_posterior(models.factor(rows, 2), **options)
    monkeypatch.setattr("spikefactor.models.exploratory.gibbs_sampler", lambda *_: None)
    nuts = sf.sample_posterior(models.factor(rows, 2), tune=200, **options)
    assert "diverging" in nuts["sample_stats"]
    assert "diverging" not in gibbs["sample_stats"]
    for name in ["raw_loadings", "noise", *["mean"] * bool(missing)]:
        ours, theirs = (each["posterior"][name].values for each in (gibbs, nuts))
        spread = theirs.std(axis=(0, 1))
        gaps = (ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / spread
        assert np.sqrt(np.mean(gaps**2)) < 0.1
        assert np.mean(ours.std(axis=(0, 1)) / spread) == pytest.approx(1, abs=0.04)


def test_wide_intervals_cover_and_the_chains_pass():
    rows, truth = wide(n=80, p=2000, k=3)
    posterior = sf.sample_posterior(models.factor(rows, 3), draws=300, chains=2)
    draws = posterior["posterior"]
    assert draws["loadings"].dtype == np.float32
    lower, upper = np.quantile(draws["uniquenesses"], [0.05, 0.95], axis=(0, 1))
    assert 0.86 < np.mean((lower < truth.uniquenesses) & (truth.uniquenesses < upper)) < 0.94
    assert health_of(posterior).healthy
    assert sf.compare_estimates(posterior, sf.fit_factors(rows, 3)).agree


@pytest.mark.parametrize("model", [models.factor, models.copula])
def test_large_and_small_loadings_of_many_correlated_factors_cover_alike(model):
    rng = np.random.default_rng(0)
    pattern = simple_structure(1200, 8, rng.uniform(0.4, 0.8, 1200))
    rows = simulate_factor(120, pattern, factor_correlation=0.3, random_seed=rng).rows
    draws = sf.sample_posterior(model(rows, 8), draws=200, chains=1)["posterior"]
    loadings, correlations = draws["loadings"].values[0], draws["factor_correlation"].values[0]
    truth = align(pattern, loadings.mean(axis=0)).columns(pattern)
    lower, upper = np.quantile(loadings, [0.05, 0.95], axis=0)
    for chosen in (truth > 0, truth == 0):
        assert 0.86 < ((lower < truth) & (truth < upper))[chosen].mean() < 0.94
    pairs = correlations[:, *np.tril_indices(8, -1)]
    assert pairs.mean() == pytest.approx(0.3, abs=0.06)
    assert pairs.std(axis=0).mean() == pytest.approx((1 - 0.3**2) / 120**0.5, rel=0.1)


def test_log_likelihoods_of_wide_data_are_those_of_the_shrunken_draws(monkeypatch):
    rows = wide()[0]
    shown = sf.sample_posterior(models.factor(rows, 2), data=rows, draws=50)
    monkeypatch.setattr("spikefactor.models.gibbs.factor_draws.unshrunk", lambda *_, **__: {})
    own = sf.sample_posterior(models.factor(rows, 2), data=rows, draws=50)
    np.testing.assert_allclose(*(it["log_likelihood"]["rows"] for it in (shown, own)), rtol=1e-6)
    assert np.linalg.norm(shown["posterior"]["loadings"]) > np.linalg.norm(
        own["posterior"]["loadings"]
    )


@pytest.mark.parametrize(("model", "half"), [(models.factor, 55), (models.copula, 5)])
def test_two_equal_factors_share_the_draws_of_one_and_a_note_says_so(model, half):
    rows = simulate_factor(100, simple_structure(2 * half, 2, 0.7), random_seed=0).rows
    rows = np.vstack([rows, np.roll(rows, half, axis=1)])
    posterior = sf.sample_posterior(model(rows, 1), draws=200, chains=2)
    uniquenesses = posterior["posterior"]["uniquenesses"].values
    is_first = uniquenesses[..., :half].mean(axis=-1) < uniquenesses[..., half:].mean(axis=-1)
    assert is_first.mean() == pytest.approx(0.5, abs=0.1)
    assert Kind.SEVERAL_MODES in {note.kind for note in notes_in_attrs(posterior.attrs)}
    assert health_of(posterior).rhat < 1.05


def test_one_stuck_feature_among_thousands_is_seen():
    values = np.random.default_rng(0).standard_normal((400, 20_000))
    draws, none = Draws(np.zeros((400, 1, 0)), values, np.zeros(400)), np.zeros((2, 200))
    assert diagnose(draws, [], none).mixed
    values[:, 7] = values[::10, 7].repeat(10)
    assert not diagnose(draws, [], none).mixed


def test_nearly_exact_data_keep_their_small_uniquenesses():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((30, 2)) @ rng.standard_normal((2, 120))
    rows += 1e-4 * rng.standard_normal(rows.shape)
    model = models.factor(rows, 2, standardize=False)
    noise = sf.sample_posterior(model, draws=100)["posterior"]["uniquenesses"]
    assert float(noise.median()) == pytest.approx(1e-8, rel=0.3)


def test_new_data_reach_the_sampler():
    sample = sf.Sample.from_covariance(np.cov(wide(n=400)[0].T), n_obs=400)
    model = models.factor(sample, 2)
    spreads = []
    for dof in (400, 1600):
        pm.set_data({"dof": dof}, model=model)
        draws = sf.sample_posterior(model, draws=100)["posterior"]["uniquenesses"]
        spreads.append(float(draws.std(("chain", "draw")).mean()))
    assert spreads[0] / spreads[1] == pytest.approx(2, rel=0.1)
