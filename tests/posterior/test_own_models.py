"""Models that a user changed or built, and what PyMC and ArviZ make of our results."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.core import event
from scipy import integrate, stats

import spikefactor as sf
from spikefactor import models
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.notes import Kind, notes_in_attrs
from spikefactor.posterior import aligned_posterior, health_of, log_evidence
from spikefactor.posterior.chains.sampler import Sampler
from spikefactor.posterior.over_k import pointwise_loo
from spikefactor.posterior.rows.own_distribution import require_column_order
from spikefactor.report.methods_paragraph import of_sampling

PATTERN = simple_structure(8, 2, [0.8] * 4 + [0.7] * 4)
RNG = np.random.default_rng(0)
SCORES = RNG.standard_normal((600, 2))
TABLE = SCORES @ PATTERN.T + RNG.standard_normal((600, 8)) * np.sqrt(1 - (PATTERN**2).sum(1))
OUTCOME = 0.8 * SCORES[:, 0] + 0.5 * RNG.standard_normal(600)
ROWS = 50 + 3 * simulate_factor(200, PATTERN, factor_correlation=0.5, random_seed=0).rows
QUICK = {"draws": 300, "chains": 2, "tune": 200}
OVER_DRAWS = ("chain", "draw")
COORDS = {"feature": list("abcdefgh"), "factor": ["one", "two"]}
DIMS = ("feature", "factor")


def quietly():
    return {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}


def mean(tree, name):
    return tree["posterior"][name].mean(OVER_DRAWS).values


def kinds(tree):
    return {note.kind for note in notes_in_attrs(tree.attrs)}


def own_model(rows, k=2):
    with pm.Model(coords={"feature": range(rows.shape[1]), "factor": range(k)}) as model:
        loadings = pm.Normal("loadings", dims=DIMS)
        models.FactorNormal(
            "rows", loadings, pm.Gamma("uniquenesses", 2, 2, dims="feature"), observed=rows
        )
    return model


def regression():
    with models.factor(TABLE, 2) as model:
        loadings, beta = model["loadings"], pm.Normal("beta", dims="factor")
        weighted = loadings / model["uniquenesses"][:, None]
        scores = TABLE @ (weighted @ pt.linalg.solve(np.eye(2) + loadings.T @ weighted, beta))
        pm.Deterministic("strength", (loadings**2).sum(axis=0), dims="factor")
        pm.Normal("outcome", scores, 0.6, observed=OUTCOME)
    return model


@pytest.fixture(scope="module")
def built_in():
    model = models.factor(ROWS, 2)
    return model, sf.sample_posterior(model, data=ROWS, chains=2)


def test_a_variable_over_the_factors_rotates_with_the_loadings():
    tree = sf.sample_posterior(regression(), **QUICK)
    np.testing.assert_allclose(mean(tree, "loadings"), PATTERN, atol=0.1)
    np.testing.assert_allclose(mean(tree, "beta"), [0.8, 0], atol=0.12)
    np.testing.assert_allclose(mean(tree, "strength"), (PATTERN**2).sum(axis=0), atol=0.25)
    assert tree.attrs["rotation"] == "varimax"
    with pytest.raises(sf.DataError, match="beta, strength must rotate"):
        sf.sample_posterior(regression(), rotation="oblimin")


def test_zeros_of_a_prior_stay_and_the_signs_agree():
    def masked(name, dims):
        return pm.Normal(name, dims=dims) * (PATTERN > 0)

    model = models.factor(TABLE, 2, priors=models.Priors(loadings=masked))
    tree = sf.sample_posterior(model, **QUICK)
    assert (tree["posterior"]["loadings"].values[..., PATTERN == 0] == 0).all()
    np.testing.assert_allclose(mean(tree, "loadings"), PATTERN, atol=0.08)
    assert tree.attrs["rotation"] == "none"
    assert Kind.NOT_ROTATED in kinds(tree)


def test_the_horseshoes_draws_follow_its_density():
    with pm.Model(coords={"feature": range(2000), "factor": range(2)}) as model:
        models.horseshoe("loadings", dims=DIMS)
    law = pm.do(model, {"loadings_scale": 0.3})["loadings"]
    grid = np.sinh(np.linspace(-9, 9, 4000)) / 20
    density = np.exp(pm.logp(law, grid.reshape(-1, 2)).eval(mode="FAST_COMPILE")).ravel()
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    drawn = pm.draw(law, random_seed=0, mode="FAST_COMPILE").ravel()
    assert stats.kstest(np.interp(drawn, grid, below), "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        (lambda it: pm.Normal("beta", dims="factor"), (True, True, [True, True])),
        (lambda it: pm.Laplace("beta", 0, 1, dims="factor"), (False, True, [True, True])),
        (lambda it: pm.HalfNormal("size", dims="factor"), (False, True, [True, True])),
        (lambda it: pm.Normal("beta", 0, [1, 2], dims="factor"), (False, False, [True, True])),
        (lambda it: pm.Potential("pull", it[0, 0]), (False, False, [False, True])),
        (
            lambda it: pm.Normal("y", it @ pm.Normal("b", shape=2), observed=np.ones(8)),
            (True, True, [True, True]),
        ),
    ],
)
def test_only_the_symmetries_that_a_model_has_are_used(addition, expected):
    with models.factor(TABLE, 2) as model:
        addition(model["loadings"])
    [found] = Sampler(model).symmetries
    assert (found.rotates, found.permutes, found.flips.tolist()) == expected


def test_a_variable_over_the_factors_that_is_not_found_prevents_rotation(monkeypatch):
    monkeypatch.setattr("spikefactor.posterior.targets.symmetry.MOST_GUESSED", 0)
    with models.factor(TABLE, 2) as model:
        pm.Normal("y", model["loadings"] @ pm.Normal("b", shape=2), observed=np.ones(8))
    assert Sampler(model).symmetries[0].breadth == 0


def test_the_factors_are_found_on_any_axis():
    with pm.Model(coords=COORDS | {"outcome": range(2)}) as model:
        loadings = pm.Normal("loadings", dims=DIMS[::-1])
        slopes = pm.Normal("slopes", dims=("factor", "outcome"))
        both = pt.concatenate([loadings.T, slopes.T])
        models.FactorNormal("rows", both, 1, observed=np.c_[TABLE, SCORES])
    [found] = Sampler(model).symmetries
    assert found.rotates
    assert found.axes == {"loadings": (0,), "slopes": (0,)}


def test_pymc_computes_the_log_likelihood_under_a_users_lkj_prior():
    with pm.Model() as model:
        root = pm.LKJCorr("root", n=2, eta=1)
        models.FactorNormal("rows", PATTERN, 0.4, 0, root @ root.T, observed=TABLE)
    assert Sampler(model).size.k == 2
    tree = az.from_dict({"posterior": {"root": np.eye(2)[None, None]}})
    found = pm.compute_log_likelihood(tree, model=model, **quietly())["log_likelihood"]["rows"]
    law = stats.multivariate_normal(cov=PATTERN @ PATTERN.T + 0.4 * np.eye(8))
    np.testing.assert_allclose(found[0, 0], law.logpdf(TABLE))


@pytest.mark.parametrize("name", ["df", "noise_variance", "factor_correlation", "root"])
def test_an_added_variable_cannot_pass_for_a_part_of_the_model(name):
    with models.factor(TABLE, 2) as model:
        pm.HalfNormal(name)
    with pytest.raises(sf.DataError, match=f"{name} would be read as a part"):
        sf.sample_posterior(model)


def test_variables_from_before_a_built_in_model_are_sampled_too():
    with pm.Model() as model:
        pm.Normal("earlier")
        models.factor(TABLE, 2)
    assert "earlier" in Sampler(model).graph.free


def test_correlations_that_do_has_fixed_stay_in_the_draws():
    phi, model = np.eye(2) / 2 + 0.5, models.factor(ROWS, pattern={"a": "x1:x4", "b": "x5:x8"})
    sampler = Sampler(pm.do(model, {"factor_correlation": phi}))
    np.testing.assert_allclose(
        sampler.graph.derived(sampler.somewhere)["factor_correlation"], [phi]
    )


def test_a_users_model_is_aligned_and_a_second_of_its_kind_compiles_nothing():
    tree = sf.sample_posterior(own_model(TABLE))
    assert health_of(tree).healthy
    np.testing.assert_allclose(mean(tree, "loadings"), PATTERN, atol=0.1)
    oblique = aligned_posterior(tree)
    fit = sf.fit_factors(TABLE, 2, method="ml")
    np.testing.assert_allclose(mean(oblique, "loadings"), fit.loadings, atol=0.02)
    other = simulate_factor(90, simple_structure(12, 3), random_seed=1).rows
    with event.install_recorder("numba:compile") as compiled:
        sf.sample_posterior(own_model(other, 3), draws=20, tune=20)
    assert not compiled.buffer


def test_other_rows_compile_nothing_where_the_model_has_a_scalar():
    def sample(rows):
        with own_model(rows) as model:
            pm.Gamma("scalar", 6, 1)
        sf.sample_posterior(model, draws=20, tune=20, chains=1)

    sample(TABLE[:100])
    with event.install_recorder("numba:compile") as compiled:
        sample(TABLE[100:200])
    assert not compiled.buffer


def test_pm_sample_gives_draws_that_a_fit_is_compared_with(built_in):
    options = {"chains": 2, "cores": 1, "tune": 200, "progressbar": False, "random_seed": 0}
    trace = pm.sample(300, model=built_in[0], **options)
    assert sf.compare_estimates(trace, sf.fit_factors(ROWS, 2)).agree
    with pytest.raises(sf.DataError, match="in which units"):
        sf.predict(trace, ROWS, data=ROWS)
    theirs = sf.predict(aligned_posterior(trace), ROWS, data=ROWS)
    ours = sf.predict(built_in[1], ROWS)
    # Two runs of one sampler differ by 0.02 to 0.04.
    assert abs(theirs["log_density"] - ours["log_density"]).mean() < 0.06
    assert "NUTS" not in of_sampling([built_in[1]])
    for name in ("uniquenesses", "loadings"):
        expected = mean(built_in[1], name)
        np.testing.assert_allclose(mean(aligned_posterior(trace), name), expected, atol=0.02)


def test_two_models_sit_in_one_each_with_its_own_factors():
    with pm.Model() as both:
        with pm.Model("first"):
            models.factor(TABLE, 2)
        with pm.Model("second"):
            models.factor(100 * TABLE[:300, :4], 1)
    tree = sf.sample_posterior(both, **QUICK)
    np.testing.assert_allclose(mean(tree, "first::loadings"), PATTERN, atol=0.1)
    np.testing.assert_allclose(mean(tree, "second::loadings"), 0.8, atol=0.1)
    assert tree.attrs["rhat"] < 1.05


def test_loadings_that_only_share_a_dimension_are_each_aligned_and_then_matched():
    # The stronger factor is the first in one table, and the second in the other.
    tables = TABLE[:300], TABLE[300:, ::-1]
    with pm.Model(coords=COORDS) as model:
        for name, rows in zip("xy", tables, strict=True):
            loadings = pm.Normal(f"{name}_loadings", dims=DIMS)
            models.FactorNormal(name, loadings, 0.45, observed=rows)
    tree = sf.sample_posterior(model, **QUICK)
    np.testing.assert_allclose(mean(tree, "x_loadings"), PATTERN, atol=0.2)
    np.testing.assert_allclose(mean(tree, "y_loadings"), PATTERN[::-1, ::-1], atol=0.2)
    with pytest.raises(sf.DataError, match="several tables"):
        sf.predict(tree, TABLE)
    with pytest.raises(sf.DataError, match="no one matrix"):
        sf.plots.plot_intervals(tree)


def test_a_large_likelihood_does_not_hide_a_prior_that_is_not_invariant():
    with pm.Model(coords=COORDS) as model:
        models.FactorNormal(
            "rows", pm.Laplace("loadings", 0, 1, dims=DIMS), 1, observed=1e6 * TABLE
        )
    assert not Sampler(model).symmetries[0].rotates


def test_columns_in_another_order_than_their_labels_are_refused():
    with (
        pm.Model(coords={"feature": ROWS.columns[::-1]}),
        pytest.raises(sf.DataError, match="order"),
    ):
        models.FactorNormal("rows", PATTERN, 1, observed=ROWS)


def test_set_data_matches_columns_by_name():
    with pm.Model(coords={"feature": ROWS.columns}) as model:
        table = pm.Data("table", ROWS)
        models.FactorNormal("rows", PATTERN, pm.HalfNormal("noise"), observed=table)
    pm.set_data({"table": ROWS.iloc[:50, ::-1]}, model)
    np.testing.assert_array_equal(table.get_value(), ROWS[:50])


def test_reordered_columns_that_have_lost_their_names_are_refused():
    tests = sf.datasets.holzinger_swineford().iloc[:, :9]
    model = models.factor(tests[::2], 2)
    require_column_order(pm.observe(model, {"rows": tests[1::2]}), None)
    with pytest.raises(sf.DataError, match="seem to be in another order"):
        sf.sample_posterior(pm.observe(model, {"rows": tests.iloc[1::2, ::-1]}))
    with pm.Model(coords={"feature": ROWS.columns[::-1]}) as model:
        models.FactorNormal("rows", PATTERN, pm.HalfNormal("u"), observed=pm.Data("table", ROWS))
    with pytest.raises(sf.DataError, match="in the order of data"):
        sf.sample_posterior(model, data=ROWS)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated", "ignore:Estimated shape")
def test_an_empty_row_counts_for_nothing_in_arviz():
    rows = np.where(np.arange(40)[:, None] % 5, TABLE[:40], np.nan)
    tree = sf.sample_posterior(own_model(rows), data=rows, draws=100, tune=50, chains=2)
    over_rows = tree["log_likelihood"]["rows"].dims[-1]
    without = tree.isel({over_rows: np.isfinite(rows[:, 0])}, missing_dims="ignore")
    ours, theirs = az.loo(tree), az.loo(without)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    assert az.compare({"one": tree, "same": tree})["elpd"].nunique() == 1
    np.testing.assert_array_equal(az.loo_pit(tree)["rows"].isnull(), np.isnan(rows))


def test_confirmatory_models_have_dimensions_of_their_own_within_another():
    with pm.Model() as both:
        for name, items in (("first", "x1:x4"), ("second", "x5:x8")):
            with pm.Model(name):
                models.factor(ROWS, pattern={name: items})
    assert both.coords["second::factor"] == ("second",)
    assert not any(each.rotates for each in Sampler(both).symmetries)


def test_a_confirmatory_model_has_no_evidence():
    with pytest.raises(sf.DataError, match="mirror image"):
        log_evidence(models.factor(ROWS, pattern={"all": "*"}))


def test_pymc_predicts_rows_from_our_posterior(built_in):
    model, tree = built_in
    few = tree.isel(draw=slice(50), missing_dims="ignore")
    predicted = pm.sample_posterior_predictive(few, model, random_seed=0, **quietly())
    rows = predicted["posterior_predictive"]["rows"].values.reshape(-1, 8)
    np.testing.assert_allclose(rows.mean(axis=0), ROWS.mean(), atol=0.1)
    np.testing.assert_allclose(np.cov(rows.T), sf.fit_factors(ROWS, 2).covariance, atol=0.6)


def test_pymc_computes_our_log_likelihood_and_log_prior(built_in):
    model, tree = built_in
    few = tree.isel(draw=slice(5), missing_dims="ignore")
    options = {"model": model, "extend_inferencedata": False}
    theirs = pm.stats.compute_log_likelihood(few, **options, **quietly())
    np.testing.assert_allclose(theirs["rows"], few["log_likelihood"]["rows"])
    for name, each in pm.stats.compute_log_prior(few, **options, **quietly()).items():
        np.testing.assert_allclose(each, few["log_prior"][name])


def test_do_sets_the_loadings_and_observe_sets_the_rows(built_in):
    model, _ = built_in
    fixed = pm.do(model, {"loadings": PATTERN, "uniquenesses": 1 - (PATTERN**2).sum(axis=1)})
    rows = pm.draw(fixed["rows"], 100, random_seed=0, mode="FAST_COMPILE").reshape(-1, 8)
    expected = PATTERN @ PATTERN.T
    np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(np.corrcoef(rows.T), expected, atol=0.03)
    tree = sf.sample_posterior(pm.observe(model, {"rows": 50 + 3 * TABLE}), **QUICK)
    assert abs(mean(tree, "factor_correlation")[0, 1]) < 0.15


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_arviz_reads_our_posterior(built_in):
    tree = built_in[1]
    fewer = sf.sample_posterior(models.factor(ROWS, 1), data=ROWS, chains=2)
    assert az.compare({"two": tree, "one": fewer}).index[0] == "two"
    theirs = az.loo(tree, pointwise=True).elpd_i
    np.testing.assert_allclose(pointwise_loo(tree["log_likelihood"])[0], theirs, atol=0.01)
    assert len(az.psense_summary(tree, var_names="uniquenesses")) == 8
    assert stats.kstest(az.loo_pit(tree.sel(feature="x1"))["rows"], "uniform").pvalue > 0.05
    assert stats.kstest(az.loo_pit(tree)["rows"].values.ravel(), "uniform").pvalue > 0.05


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_draws_our_predictions(built_in):
    tree = built_in[1].isel(obs=slice(30), missing_dims="ignore")
    assert az.plot_ppc_dist(tree).viz["figure"].item().axes
    assert az.plot_loo_pit(tree).viz["figure"].item().axes
    assert az.plot_ppc_pit(tree, method="prit_c").viz["figure"].item().axes
    few = tree.isel(obs=slice(5), feature=slice(2), missing_dims="ignore")
    few = few.sel(draw=few["posterior_predictive"]["draw"])
    for plot in (az.plot_ppc_interval, az.plot_loo_interval):
        assert len(plot(few, cols=["feature"]).viz["figure"].item().axes) == 2
    plt.close("all")


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated", "ignore:Estimated shape")
@pytest.mark.parametrize(
    "options",
    [
        {"k": 2, "likelihood": "student"},
        {"pattern": {"a": "x1:x4", "b": "x5:x8"}},
        {"pattern": {"a": "x1:x4", "b": "x5:x8"}, "groups": np.arange(200) % 3},
    ],
)
def test_pymcs_groups_are_ours_and_loo_pit_reads_both(options):
    rows = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.15)
    model, short = models.factor(rows, **options), {"draws": 60, "tune": 60, "chains": 2}
    ours = sf.sample_posterior(model, data=rows, predictive_draws=15, **short)
    theirs = sf.sample_posterior(model, **short)
    pm.compute_log_likelihood(theirs, model=model, **quietly())
    pm.sample_posterior_predictive(
        theirs, model, extend_inferencedata=True, random_seed=0, **quietly()
    )
    assert az.loo(theirs).elpd == pytest.approx(az.loo(ours).elpd)
    assert az.loo(theirs).n_data_points == len(rows)
    # A cell's PIT is close to its share of the predictions below it.
    pits = [az.loo_pit(each)["rows"] for each in (ours, theirs)]
    for each in pits:
        np.testing.assert_array_equal(each.isnull(), rows.isna())
        assert np.nanmean(np.abs(each.values - rows.rank(pct=True))) < 0.08
        assert stats.kstest(each.values[rows.notna()], "uniform").statistic < 0.05


def test_data_must_be_the_models_own_rows(built_in):
    with pytest.raises(sf.DataError, match="own rows"):
        sf.sample_posterior(built_in[0], data=ROWS + 1)


def test_an_added_outcome_has_its_log_likelihood_too():
    tree = sf.sample_posterior(regression(), data=TABLE, draws=20, tune=50, chains=1)
    for group in ("log_likelihood", "posterior_predictive", "observed_data"):
        assert set(tree[group].data_vars) == {"rows", "outcome"}


def test_a_users_model_predicts_by_its_distribution_and_not_by_its_names():
    rows = 3 + TABLE
    with pm.Model(coords=COORDS) as model:
        halves, noise = pm.Normal("loadings", dims=DIMS), pm.Gamma("u", 2, 2, dims="feature")
        models.FactorStudentT("rows", 2 * halves, noise, 3, nu=4, observed=rows)
    tree = sf.sample_posterior(model, draws=20, tune=50, chains=1)
    draws = tree["posterior"].to_dataset().isel(chain=0)
    laws = [
        stats.multivariate_t(np.full(8, 3), 4 * half @ half.T + np.diag(u), df=4)
        for half, u in zip(draws["loadings"].values, draws["u"].values, strict=True)
    ]
    expected = np.log(np.mean([law.pdf(rows[:3]) for law in laws], axis=0))
    np.testing.assert_allclose(sf.predict(tree, rows[:3])["log_density"], expected)
    with pytest.raises(sf.DataError, match="not the rows that the model observed"):
        sf.predict(tree, TABLE[:3], data=TABLE)


def test_rows_far_from_a_fixed_mean_are_named():
    rows = TABLE + np.eye(8)[2]
    tree = sf.sample_posterior(own_model(rows), draws=20, tune=50, chains=1)
    assert "far from the observed one in 2," in tree.attrs["notes"]


def test_the_evidence_is_the_same_on_both_paths():
    model = models.factor(ROWS, 2)
    direct = log_evidence(model, draws=400, chains=2)
    compiled = log_evidence(
        pm.observe(model, {"rows": ROWS.to_numpy() + 1e-9}), draws=400, chains=2
    )
    assert compiled.log_evidence == pytest.approx(direct.log_evidence, abs=0.1)


def test_two_equal_modes_are_weighed_and_named():
    pattern = simple_structure(8, 2, 0.7)
    correlation = pattern @ pattern.T + 0.51 * np.eye(8)
    tree = sf.sample_posterior(models.factor(sf.Sample.from_covariance(correlation, n_obs=500), 1))
    assert (tree["posterior"]["uniquenesses"][..., 0] < 0.75).mean() == pytest.approx(0.5, abs=0.05)
    assert Kind.SEVERAL_MODES in kinds(tree)
    assert health_of(tree).healthy


@pytest.mark.parametrize("estimator", ["pearson", "polychoric"])
def test_an_item_that_is_mostly_missing_has_a_wider_interval(estimator):
    rows = np.digitize(TABLE, [-1, -0.3, 0.3, 1]).astype(float)
    rows[150:, 0] = np.nan
    sample = sf.Sample.from_rows(rows, estimator=estimator)
    tree = sf.sample_posterior(models.factor(sample, 2), **QUICK)
    spreads = tree["posterior"]["uniquenesses"].std(OVER_DRAWS).values
    assert 1.4 < spreads[0] / spreads[1:4].mean() < 3


def test_other_rows_and_missing_values_in_data_are_refused():
    rows = np.random.default_rng(0).normal(size=(60, 4))
    with pm.Model() as model:
        loadings, noise = pm.Normal("loadings", shape=(4, 1)), pm.HalfNormal("noise", shape=4)
        sf.models.FactorNormal("x", loadings, noise, observed=pm.Data("rows_given", rows))
    with pytest.raises(sf.DataError, match="not the model's own rows"):
        sf.sample_posterior(model, data=rows[:30])
    pm.set_data({"rows_given": np.where(rows > 2, np.nan, rows)}, model)
    with pytest.raises(sf.DataError, match="cannot hold missing values"):
        sf.sample_posterior(model)
