from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.models.kernels.axes import log_volume, unfold
from spikefactor.models.settings import datum, is_unchanged, read_settings
from spikefactor.posterior.targets.exploratory_target import ExploratoryTarget
from spikefactor.posterior.targets.model_graph import ModelGraph

ROWS = simulate_factor(80, simple_structure(7, 2, 0.7), random_seed=0).rows * np.arange(1, 8)
SPARSE = ROWS.assign(x1=ROWS.x1.where(ROWS.x2 > 0))
SHARES = sf.Sample.from_rows(ROWS.assign(x3=100 - ROWS.x1 - ROWS.x2))
COVARIANCE = sf.Sample.from_covariance(ROWS.cov(), n_obs=80)
BUILDERS = {
    "factor": partial(models.factor, ROWS),
    "spiked": partial(models.spiked, ROWS),
    "covariance": partial(models.factor, COVARIANCE),
    "missing": partial(models.factor, SPARSE),
    "student factor": partial(models.factor, ROWS, likelihood="student"),
    "student spiked": partial(models.spiked, ROWS, likelihood="student"),
    "student missing": partial(models.factor, SPARSE, likelihood="student"),
    "literal": partial(models.semiparametric, ROWS, tau=0.7),
}
# Evaluate graphs in Python, since compiling each would take longer than all these tests.
UNCOMPILED = {"mode": "FAST_COMPILE"}


def somewhere(model):
    """Return the direct density, a point of it, and the model's variables there."""
    joint = ExploratoryTarget(model, read_settings(model).starts[0])
    point = joint.origin + np.random.default_rng(0).uniform(-1, 1, joint.size)
    return joint, point, {name: each[0] for name, each in joint.variables(point[None]).items()}


def likelihood_at(model, named):
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    density = plain.logp(plain.observed_RVs + plain.potentials)
    function = plain.compile_fn(density, inputs=plain.value_vars, **UNCOMPILED)
    return function({each.name: named[each.name] for each in plain.free_RVs})


def implied(named):
    unique = named.get("uniquenesses", named.get("noise_variance")) * np.ones(ROWS.shape[1])
    return named["loadings"] @ named["loadings"].T + np.diag(unique)


@pytest.mark.parametrize("name", ["factor", "spiked", "student factor", "student spiked"])
def test_the_likelihood_is_that_of_the_rows_in_their_own_units(name):
    model = BUILDERS[name](2)
    named, scale = somewhere(model)[2], datum(model, "scale")
    df = float(named.get("df", np.inf))
    scatter = implied(named) * np.outer(scale, scale) * (1 - 2 / df)
    expected = stats.multivariate_t(datum(model, "location"), scatter, df).logpdf(ROWS).sum()
    assert likelihood_at(model, named) == pytest.approx(expected)


def test_the_likelihood_of_a_covariance_is_wishart_up_to_a_constant():
    model = BUILDERS["covariance"](2, standardize=False)
    named = somewhere(model)[2]
    contrasts = np.linalg.svd(np.ones((1, len(ROWS))))[2][1:] @ ROWS.to_numpy()
    expected = stats.multivariate_normal(cov=implied(named)).logpdf(contrasts).sum()
    assert likelihood_at(model, named) == pytest.approx(expected)


def test_literal_likelihood_is_the_bures_distance():
    model = BUILDERS["literal"](2)
    named = somewhere(model)[2]
    distance = sf.bures_distance(ROWS.corr(), implied(named | {"uniquenesses": named["noise"]}))
    assert likelihood_at(model, named) == pytest.approx(-79 * distance**2 / (2 * 0.7**2))


@pytest.mark.parametrize("k", [0, 2])
@pytest.mark.parametrize("name", BUILDERS)
def test_the_direct_density_is_the_graphs(name, k):
    model = BUILDERS[name](k, standardize=name == "literal")
    (joint, point, _), axes = somewhere(model), read_settings(model).starts[0].axes()
    split = 7 * k - k // 2

    def others(at):
        found = joint.variables(at[None])
        return np.concatenate(
            [found[it].ravel() for it in ("noise", "excess_df", "mean") if it in found]
        )

    slopes = approx_fprime(point, others, 1e-7).reshape(-1, joint.size)[:, split:]
    jacobian = np.linalg.slogdet(slopes)[1] + unfold(point[:split], *axes)[1] + log_volume(axes)
    value, gradient = joint(point)
    graphs = ModelGraph(model).log_terms(joint.variables(point[None])).sum()
    assert value == pytest.approx(graphs + jacobian, abs=1e-4)
    numerical = approx_fprime(point, lambda at: joint(at)[0], 1e-7)
    np.testing.assert_allclose(gradient, numerical, atol=1e-3)


@pytest.mark.parametrize("likelihood", ["gaussian", "student"])
def test_features_with_a_constant_sum_get_a_proper_posterior(likelihood):
    model = models.factor(SHARES, 3, likelihood=likelihood)
    posterior = sf.sample_posterior(model, draws=300, chains=2, rotation=None)
    assert "no maximum: x1, x2, x3" in posterior.attrs["notes"]
    assert posterior.attrs["ess"] > 50
    smallest = posterior["posterior"]["uniquenesses"].median(("chain", "draw"))[:3]
    assert ((smallest > 5e-7) & (smallest < 3e-6)).all()
    # A bound this large shows in the density, which must be the graph's.
    pm.set_data({"noise_offset": np.full(7, 0.2)}, model)
    joint, point, named = somewhere(model)
    numerical = approx_fprime(point, lambda at: joint(at)[0], 1e-7)
    np.testing.assert_allclose(joint(point)[1], numerical, atol=1e-3)
    df = float(named.get("df", np.inf))
    direct = joint._likelihood(named["raw_loadings"], named["noise"], df, point)[0]
    jacobian = len(ROWS) * np.log(datum(model, "scale")).sum()
    assert direct - jacobian == pytest.approx(likelihood_at(model, named))
    assert "noise_offset" not in models.factor(SHARES, 1, likelihood=likelihood)


def test_the_prior_gives_each_loading_the_variance_that_was_asked_for():
    model = models.factor(ROWS, 2, standardize=False, priors=models.Priors(variances=2.0))
    loadings = pm.draw(model["loadings"], 400, random_seed=0, **UNCOMPILED)
    assert stats.kstest(loadings[:, 3, 0], stats.t(4).cdf).pvalue > 0.01
    assert stats.kstest(loadings[:, 0, 1], stats.t(4).cdf).pvalue > 0.01


@pytest.mark.parametrize("name", ["factor", "student factor", "covariance"])
def test_prior_predictions_span_the_data_in_its_own_units(name):
    model = BUILDERS[name](2, standardize=name != "covariance")
    drawn = pm.sample_prior_predictive(200, model, random_seed=0, compile_kwargs=UNCOMPILED)
    tables = drawn["prior_predictive"][model.observed_RVs[0].name].values[0]
    covariances = tables.mT @ tables / (1 if name == "covariance" else len(ROWS))
    ratios = covariances.diagonal(0, 1, 2) / ROWS.var().to_numpy()
    low, middle, high = np.quantile(ratios, [0.05, 0.5, 0.95])
    assert 0.1 < low < 1 < middle < 2.5 < high < 10
    assert 0.35 < np.mean(covariances[:, 0, 1] < 0) < 0.65


def test_a_copy_or_new_data_is_unchanged_and_anything_else_is_not():
    model = models.factor(ROWS, 2)
    pm.set_data({"noise_shape": 3.0}, model=model)
    assert is_unchanged(model)
    assert is_unchanged(model.copy())
    assert not is_unchanged(pm.do(model, {"noise": np.full(7, 0.5)}))
    assert not is_unchanged(pm.observe(model, {"noise": np.full(7, 0.5)}))
    assert not is_unchanged(pm.observe(model, {"rows": 2 * ROWS.to_numpy()}))
    with model:
        pm.Potential("penalty", -model["uniquenesses"].sum())
    assert not is_unchanged(model)


def test_rows_are_never_read_as_a_covariance_root():
    with pytest.raises(ValueError, match="does not match shape"):
        pm.observe(BUILDERS["covariance"](2), {"covariance_root": ROWS.to_numpy()})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.factor(ROWS.iloc[:, :4], 2), "largest k that is identified is 1"),
        (lambda: models.semiparametric(ROWS, -1), "whole number"),
        (lambda: models.spiked(ROWS, 7), "largest k that is identified is 6"),
        (lambda: models.factor(ROWS, 1, likelihood="cauchy"), "gaussian, student"),
        (lambda: models.factor(sf.datasets.harman(), 1, likelihood="student"), "needs the rows"),
        (lambda: models.semiparametric(ROWS, 1, tau=0), "positive number"),
        (lambda: models.factor(ROWS, 1, priors=models.Priors(variances=[1, 2])), "one for each"),
        (lambda: models.factor(ROWS.assign(total=ROWS.x1 + ROWS.x2), 1), "x1, x2, total"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(sf.DataError, match=message):
        call()
