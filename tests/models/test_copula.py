"""The copula model: invariance, the truth, polychorics, and PyMC's own sampler on its graph."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import ndtr

import spikefactor as sf
from spikefactor import DataError, models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.models.margins import latent_bounds, ordinal_levels
from spikefactor.posterior import health_of
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.cost import Effort

QUICK = {"draws": 300, "chains": 2}
PATTERN = simple_structure(8, 2, np.resize([0.8, 0.7, 0.6, 0.7], 8))
KEY = {"first": ["x0:x3"], "second": ["x4:x7"]}
MARGINS = (
    lambda z: z > 0.5,
    lambda z: np.digitize(z, [-1, 0, 1]),
    np.exp,
    lambda z: np.exp(z) // 1,
)


def mixed(n=600, seed=0, shift=0.0):
    """Return binary, ordinal, continuous and count features, of which a tenth is missing."""
    rng = np.random.default_rng(seed)
    latent = np.array(simulate_factor(n, PATTERN, factor_correlation=0.4, random_seed=rng).rows)
    columns = {f"x{j}": MARGINS[j % 4](z + shift) for j, z in enumerate(latent.T)}
    return pd.DataFrame(columns, dtype=float).mask(rng.random((n, 8)) < 0.1)


ROWS = mixed()


def drawn(data, *k, **options):
    return sf.sample_posterior(models.copula(data, *k, **options), **QUICK)["posterior"].dataset


def assert_near(draws, truth, deviations=3.5):
    gaps = np.abs(draws.mean(("chain", "draw")) - truth)
    assert (gaps <= deviations * draws.std(("chain", "draw"))).all()


@pytest.mark.parametrize(
    "change", [lambda x: np.exp(x.clip(upper=200) / 2) + x, np.cbrt, lambda x: x**5]
)
def test_an_increasing_transformation_changes_nothing(change):
    xr.testing.assert_equal(drawn(change(ROWS), 2), drawn(ROWS, 2))


def test_an_exploratory_posterior_finds_the_latent_parameters():
    posterior = sf.sample_posterior(models.copula(ROWS, 2), data=ROWS)
    assert health_of(posterior).healthy
    assert_near(posterior["posterior"]["uniquenesses"], 1 - (PATTERN**2).sum(axis=1))
    assert_near(posterior["posterior"]["factor_correlation"][..., 0, 1], 0.4)
    assert posterior["scores"]["scores"].std() == pytest.approx(1, abs=0.15)


def test_a_pattern_keeps_its_zeros_names_and_signs():
    rows = ROWS.assign(x0=-ROWS["x0"], x1=-ROWS["x1"], other=ROWS["x2"].to_numpy()[::-1])
    draws = drawn(rows, pattern=KEY | {"first": ["-x0", "-x1", "x2", "x3"]})
    assert draws["factor"].values.tolist() == list(KEY)
    assert_near(draws["loadings"], PATTERN * np.array([-1, -1, 1, 1, 1, 1, 1, 1])[:, None])
    assert_near(draws["factor_correlation"][..., 0, 1], 0.4)
    # Unmarked, the reversed items leave the factor's sign open, but it is one in all draws.
    assert drawn(rows, pattern=KEY)["loadings"].std(("chain", "draw")).max() < 0.1


def test_a_patterns_report_claims_only_what_was_done(tmp_path):
    posterior = sf.sample_posterior(models.copula(ROWS, pattern=KEY), draws=100)
    sf.write_report(posterior, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "sampled by Gibbs steps" in page
    assert "RMSEA" not in page


def test_each_factor_that_may_follow_either_half_of_its_items_doubles_the_modes():
    rows = np.array(simulate_factor(80, simple_structure(12, 4, 0.85), random_seed=0).rows)
    # Exchanging the halves of either factor's items leaves these rows as they are.
    for order in (np.r_[3:6, :3, 6:12], np.r_[:6, 9:12, 6:9]):
        rows = np.vstack([rows, rows[:, order]])
    model = models.copula(pd.DataFrame(rows).add_prefix("x"), pattern={"a": "x0:x5", "b": "x6:x11"})
    posterior = sf.sample_posterior(model, draws=400, chains=1)
    assert "4 separate modes" in posterior.attrs["notes"]
    is_explained = posterior["posterior"]["uniquenesses"].values[0][:, [0, 6]] < 0.6
    np.testing.assert_allclose(np.bincount(is_explained @ [1, 2]) / 400, 0.25, atol=0.1)


@pytest.mark.parametrize("options", [{"k": 1}, {"pattern": {"all": "*"}}])
def test_modes_are_weighed_by_the_likelihood_of_the_ranks(options):
    """The binary half correlates far less than its latent features, yet holds most of the mass."""
    truth = simple_structure(8, 2, [0.9] * 4 + [0.76] * 4)
    latent = np.array(simulate_factor(200, truth, random_seed=0).rows)
    rows = np.c_[latent[:, :4] > 0, latent[:, 4:]]
    sampler = Sampler(models.copula(rows, **options))
    modes = sampler.run(Effort(200, 50, 1), np.random.default_rng(0), progressbar=False)
    lower, upper = latent_bounds(*ordinal_levels(rows))
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)

    def log_posterior(point):
        loadings, noise, means = point[:8], np.exp(point[8:16]), point[16:]
        centres = means + nodes[:, None, None] * loadings
        cells = ndtr((upper - centres) / noise**0.5) - ndtr((lower - centres) / noise**0.5)
        prior = np.sum(2 * np.log(noise) - 4 * noise) - 6 * np.log1p(loadings @ loadings / 2)
        return np.log(weights @ cells.prod(axis=-1)).sum() + prior

    def mass(chains):
        noise, means = (chains.variables[name].values[0] for name in ("noise", "raw_slopes"))
        loadings = chains.draws.loadings[..., 0] * np.sqrt(noise / chains.draws.uniquenesses)
        points = np.c_[
            loadings * np.sign(loadings @ loadings[0])[:, None], np.log(noise), means[..., 0]
        ]
        entropy = np.linalg.slogdet(np.cov(points.T)).logabsdet / 2
        return np.mean([log_posterior(each) for each in points[::2]]) + entropy

    first, second = modes
    assert first.mass - second.mass == pytest.approx(mass(first) - mass(second), abs=1.5)


def test_ordinal_items_agree_with_the_polychoric_fit():
    latent = simulate_factor(1500, PATTERN, factor_correlation=0.4, random_seed=1).rows
    sample = sf.Sample.from_rows(np.digitize(latent, [-0.3, 0.6, 1.3]), estimator="polychoric")
    fit = sf.fit_factors(sample, 2, method="ml")
    assert_near(drawn(sample, 2)["uniquenesses"], fit.uniquenesses.values, deviations=0.7)


def test_values_missing_at_random_cause_no_bias():
    rows = mixed(4000, seed=2)
    rows.loc[rows["x2"] > 1, ["x1", "x3"]] = np.nan
    assert_near(drawn(rows, pattern=KEY)["loadings"], PATTERN)


def test_covariates_are_regressed_out_of_the_latent_features():
    age = np.random.default_rng(3).standard_normal(1500)
    rows = mixed(1500, seed=4, shift=0.7 * age).rank(pct=True).round(1) // 0.3
    rows[["x0", "x4"]] = mixed(1500, seed=4, shift=0.7 * age)[["x0", "x4"]]
    sample = sf.Sample.from_rows(rows, covariates=age, estimator="polychoric")
    assert_near(drawn(sample, pattern=KEY)["factor_correlation"][..., 0, 1], 0.4)


def test_rows_count_as_their_weights_and_clusters_say():
    copies = ROWS.loc[ROWS.index.repeat(3)].reset_index(drop=True)
    others = pd.concat([ROWS, mixed(seed=5).apply(np.random.default_rng(0).permutation)])
    samples = (
        sf.Sample.from_rows(copies, clusters=copies.index // 3),
        sf.Sample.from_rows(others.reset_index(drop=True), weights=np.repeat([1, 1e-3], len(ROWS))),
    )
    plain = drawn(ROWS, pattern=KEY)["uniquenesses"]
    for sample in samples:
        draws = drawn(sample, pattern=KEY)["uniquenesses"]
        assert_near(draws, plain.mean(("chain", "draw")), deviations=0.5)
        ratio = draws.std(("chain", "draw")) / plain.std(("chain", "draw"))
        assert ratio.mean() == pytest.approx(1, abs=0.15)
        with pytest.raises(DataError, match="sample_posterior"):
            models.copula(sample, 2).logp()


def test_rescaling_floored_items_mixes_faster_and_keeps_the_posterior(monkeypatch):
    latent = sf.datasets.simulate_factor(150, np.full((4, 1), 0.8), random_seed=0).rows
    model = models.copula(np.digitize(np.array(latent) * [1, 1, -1, -1], [0.6, 1.1]), 1)
    rescaled = sf.sample_posterior(model, draws=1500, chains=1)["posterior"]
    monkeypatch.setattr("spikefactor.models.gibbs.copula_draws.LEAST_FLOOR", 1)
    plain = sf.sample_posterior(model, draws=4000, chains=1)["posterior"]
    for name in ("noise", "raw_slopes", "uniquenesses"):
        ours, theirs = (each[name].values[0] for each in (rescaled, plain))
        assert np.abs((ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)).max() < 0.25
    steps = (np.diff(it["raw_slopes"].values[0], axis=0).var() for it in (rescaled, plain))
    assert next(steps) > 1.5 * next(steps)


def test_the_graph_has_the_ordered_probit_likelihood():
    rows, rng = ROWS.iloc[:40, :4], np.random.default_rng(0)
    model = models.copula(rows, 1)
    loadings, scores, means = (rng.standard_normal((size, 1)) / 2 for size in (4, 40, 4))
    point = {"raw_loadings": loadings, "raw_scores": scores, "raw_slopes": means}
    density = model.compile_logp(model["levels"], mode="FAST_COMPILE")
    lower, upper = (
        stats.norm.ppf((rows.rank(method=method) - less) / rows.count())
        for method, less in (("min", 1), ("max", 0))
    )
    centres = means.T + scores @ loadings.T
    cells = stats.norm.cdf(upper, centres, 2) - stats.norm.cdf(lower, centres, 2)
    found = density(point | {"noise_log__": np.full(4, np.log(4))})
    assert found == pytest.approx(np.nansum(np.log(cells)))


def test_pymc_predicts_rows_like_the_data():
    model = models.copula(ROWS, 2)
    posterior = sf.sample_posterior(model, draws=30, chains=1)
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    predicted = pm.sample_posterior_predictive(posterior, model, random_seed=0, **options)
    levels = pd.DataFrame(predicted["posterior_predictive"]["levels"].values.reshape(-1, 8))
    np.testing.assert_allclose(levels.corr("spearman"), ROWS.corr("spearman"), atol=0.1)
    np.testing.assert_allclose(levels.mean()[:2], ROWS.mean()[:2], atol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.copula(ROWS), "k, or a pattern"),
        (lambda: models.copula(ROWS, 5), "not identified"),
        (lambda: models.copula(ROWS, 1.5), "whole number"),
        (lambda: models.copula(ROWS, 3, pattern=KEY), "Leave out k"),
        (lambda: models.copula(ROWS, pattern=KEY | {"lone": ["x1"]}), "lone"),
        (lambda: models.copula(sf.datasets.harman(), 2), "the rows"),
        (lambda: sf.sample_posterior(models.copula(ROWS, 1), data=mixed(seed=1)), "own rows"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_a_sampler_that_would_pass_over_earlier_variables_is_refused():
    with pm.Model(), pytest.raises(DataError, match="outside the `with` block"):
        models.copula(ROWS, 1)


def test_the_chains_can_start_from_the_dummies_of_one_variable():
    # Their normal scores are exactly collinear, and single precision may leave that below zero.
    rng = np.random.default_rng(0)
    rows = np.hstack([np.eye(size)[rng.integers(size, size=3000)] for size in (3, 4, 5, 6)])
    model = models.copula(sf.Sample.from_rows(rows, estimator="pearson"), 1)
    posterior = sf.sample_posterior(model, draws=16, tune=16, chains=1)
    assert np.isfinite(posterior["posterior"]["loadings"]).all()
