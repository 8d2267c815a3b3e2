import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Constant, graph_inputs
from scipy import stats
from scipy.optimize import approx_fprime

import spikefactor as sf
from spikefactor.cli import main
from spikefactor.models.settings import read_settings
from spikefactor.notes import Kind
from spikefactor.posterior import one_group
from spikefactor.posterior.confirmatory.pattern_groups import is_as_designed, pattern_groups
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget
from spikefactor.posterior.targets.model_graph import ModelGraph

LAVAAN = json.loads(Path(__file__).with_name("lavaan_reference.json").read_text())
PATTERN = {
    "visual": ["t01_visperc", "t02_cubes", "t04_lozenges"],
    "textual": ["t06_paracomp", "t07_sentcomp", "t09_wordmean"],
    "speed": ["t10_addition", "t12_countdot", "t13_sccaps"],
}
TESTS = sf.datasets.holzinger_swineford()[[item for items in PATTERN.values() for item in items]]
SCHOOL = np.where(TESTS.index > 200, "Grant-White", "Pasteur")
GAPPED = TESTS.mask(np.random.default_rng(0).random(TESTS.shape) < 0.2)
UNCOMPILED = "FAST_COMPILE"


@cache
def sampled(level=None, *, standardize=False, **options):
    grouping = {"groups": SCHOOL, "invariance": level} if level else {}
    model = sf.models.factor(TESTS, pattern=PATTERN, standardize=standardize, **grouping, **options)
    return sf.sample_posterior(model, draws=500, tune=150)


def largest_gap(posterior, reference, column):
    draws = posterior["posterior"].to_dataset()
    if "group" not in draws.dims:
        draws = draws.assign(factor_sd=("factor", np.ones(3))).expand_dims("group")
    sds = draws["factor_sd"]
    draws["covariance"] = draws["factor_correlation"] * sds * sds.rename(factor="factor_bis")
    means, gaps = draws.mean(("chain", "draw")), []
    for row in pd.DataFrame({"group": 1} | reference).query("se > 0").to_dict("records"):
        own, lhs, rhs = means.isel(group=row["group"] - 1), row["lhs"], row["rhs"]
        match row["op"], lhs in PATTERN:
            case "=~", _:
                ours = own["loadings"].sel(factor=lhs, feature=rhs)
            case "~~", True:
                ours = own["covariance"].sel(factor=lhs, factor_bis=rhs)
            case "~~", False:
                ours = own["uniquenesses"].sel(feature=lhs)
            case "~1", True:
                ours = own["factor_mean"].sel(factor=lhs)
            case _:
                ours = own["intercepts"].sel(feature=lhs) + TESTS[lhs].mean()
        gaps.append(abs(float(ours) - row[column]) / row["se"])
    return max(gaps)


@pytest.mark.parametrize("level", [None, "configural", "metric", "scalar"])
def test_estimates_and_indices_are_lavaans(level):
    reference, fit = LAVAAN[level or "one"], sf.confirmatory_fit(sampled(level))
    assert largest_gap(sampled(level), reference["estimates"], "est") < 0.5
    assert fit.rmsea == pytest.approx(reference["indices"]["rmsea"], abs=0.004)
    assert fit.cfi == pytest.approx(reference["indices"]["cfi"], abs=0.004)


def test_standardized_draws_are_lavaans_and_keep_their_names_zeros_and_signs():
    posterior = sampled(standardize=True)
    assert largest_gap(posterior, LAVAAN["standardized"], "est.std") < 0.5
    loadings = posterior["posterior"]["loadings"]
    assert loadings["factor"].values.tolist() == list(PATTERN)
    assert (np.sign(loadings) == np.repeat(np.eye(3), 3, axis=0)).all()


def test_the_modification_indices_are_lavaans():
    fit, reference = sf.confirmatory_fit(sampled()), LAVAAN["one"]["modifications"]
    crossed, paired = fit.cross_loadings.iloc[0], fit.residual_pairs.iloc[0]
    assert [crossed["factor"], paired["item"]] == reference["lhs"]
    assert [crossed["item"], paired["with"]] == reference["rhs"]
    assert [crossed["chi_square"], paired["chi_square"]] == pytest.approx(reference["mi"], rel=0.05)
    assert [crossed["estimate"], paired["estimate"]] == pytest.approx(
        reference["sepc.all"], abs=0.06
    )


def test_small_cross_loadings_find_the_same_one_and_predict_better():
    relaxed = sampled(cross_loadings=0.1)
    found = sf.confirmatory_fit(relaxed)
    assert found.cross_loadings.loc[0, ["item", "factor"]].tolist() == ["t13_sccaps", "visual"]
    assert found.rmsea < 0.06
    assert az.compare({"exact": sampled(), "relaxed": relaxed}).index[0] == "relaxed"


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (GAPPED, {"cross_loadings": 0.1}),
        (sf.Sample.from_covariance(TESTS.cov(), n_obs=301), {}),
        (TESTS, {"groups": SCHOOL, "invariance": "configural", "cross_loadings": 0.1}),
        (GAPPED, {"groups": TESTS.index % 3, "invariance": "approximate"}),
        (
            TESTS,
            {"pattern": {"all": list(TESTS)[:7], "textual": PATTERN["textual"], "speed": "t1*"}},
        ),
    ],
)
def test_the_direct_density_is_the_graphs(data, options):
    model = sf.models.factor(data, **{"pattern": PATTERN} | options)
    density = ConfirmatoryTarget(read_settings(model).design, model)
    points = 4 * np.random.default_rng(1).standard_normal((3, density.size))
    # The last point has its first factor's raw loadings on the other side.
    points[2, :3] -= 30
    drawn = density.variables(points)
    bare = pm.model.transform.conditioning.remove_value_transforms(model)
    outputs = [bare.logp(), *bare.replace_rvs_by_values(bare.deterministics)]
    evaluate = bare.compile_fn(outputs, inputs=bare.value_vars, mode=UNCOMPILED)
    gaps = []

    def bounded(point):
        named = density.variables(point[None])
        roots = [it[0] for name, it in named.items() if name.startswith("raw_correlation")]
        below = [root[np.tril_indices(len(root), -1)] for root in roots]
        return np.concatenate([named["noise"].ravel(), *below])

    for at, point in enumerate(points):
        value, *derived = evaluate(
            {bare.rvs_to_values[each].name: drawn[each.name][at] for each in bare.free_RVs}
        )
        for variable, found in zip(bare.deterministics, derived, strict=True):
            np.testing.assert_allclose(found, drawn[variable.name][at], atol=1e-10)
        slopes = approx_fprime(point, bounded, 1e-6) + approx_fprime(point, bounded, -1e-6)
        jacobian = np.linalg.slogdet(slopes[:, -len(slopes) :]).logabsdet
        gaps.append(value + jacobian - density(point)[0])
    assert np.ptp(gaps) < 1e-6
    step = 1e-5 * points[1]
    change = density(points[2] + step)[0] - density(points[2] - step)[0]
    assert change == pytest.approx(2 * step @ density(points[2])[1], rel=1e-5)


def test_interventions_and_other_rows_are_noticed():
    model = sf.models.factor(TESTS, pattern=PATTERN)
    assert is_as_designed(model)
    assert is_as_designed(model.copy())
    assert not is_as_designed(pm.do(model, {"factor_correlation": np.eye(3)}))
    assert not is_as_designed(pm.observe(model, {"rows": TESTS.to_numpy() + 1}))


def test_groups_read_nothing_that_grows_with_their_rows():
    model = sf.models.factor(TESTS, pattern=PATTERN, groups=SCHOOL)
    inputs = graph_inputs([rewrite_pregrad(model.logp())])
    assert max(np.size(it.data) for it in inputs if isinstance(it, Constant)) <= 10 * 9


def test_log_likelihoods_are_those_of_each_rows_own_group():
    posterior = sampled("scalar")
    draw = posterior["posterior"].to_dataset().isel(chain=1, draw=7, group=1)
    loadings = draw["loadings"].values * draw["factor_sd"].values
    covariance = loadings @ draw["factor_correlation"].values @ loadings.T
    mean = (
        TESTS.mean()
        + draw["intercepts"].values
        + draw["loadings"].values @ draw["factor_mean"].values
    )
    law = stats.multivariate_normal(mean, covariance + np.diag(draw["uniquenesses"]))
    found = posterior["log_likelihood"]["rows"][1, 7, -1]
    assert float(found) == pytest.approx(law.logpdf(TESTS.iloc[-1]))
    assert not posterior["posterior"]["factor_mean"].sel(group="Pasteur").any()


def test_the_levels_find_one_shifted_item_and_the_latent_mean():
    rng, groups = np.random.default_rng(3), np.repeat(["a", "b", "c"], 300)
    factor = rng.standard_normal(900) + 0.5 * (groups == "b")
    rows = pd.DataFrame(
        0.7 * factor[:, None] + 0.7 * rng.standard_normal((900, 6)), columns=list("uvwxyz")
    )
    options = {"levels": ["metric", "scalar"], "draws": 150}
    same = sf.compare_invariance(rows, {"f": "*"}, groups, **options)
    assert same.level == "scalar"
    assert same.fits["scalar"].modifications.sizes["modification"] == 0
    means = same.fits["scalar"].estimates["factor_mean"].sel(statistic="mean", factor="f")
    np.testing.assert_allclose(means, [0, 0.5, 0], atol=0.2)
    rows["w"] += 0.6 * (groups == "c")
    shifted = sf.compare_invariance(rows, {"f": "*"}, groups, **options)
    [found] = shifted.fits["scalar"].differing_items.to_dict("records")
    assert (shifted.level, found["kind"], found["item"], found["group"]) == (
        "metric",
        "intercept",
        "w",
        "c",
    )
    assert found["estimate"] == pytest.approx(0.6, abs=0.15)


def test_a_reversed_item_is_named_unless_the_pattern_marks_it():
    rows = TESTS.assign(t01_visperc=-TESTS["t01_visperc"])
    plain = read_settings(sf.models.factor(rows, pattern=PATTERN))
    assert [note.names for note in plain.notes if note.kind is Kind.ASSUMPTION] == [
        ("t01_visperc",)
    ]
    marked = PATTERN | {"visual": ["-t01_visperc", "t02_cubes", "t04_lozenges"]}
    posterior = sf.sample_posterior(sf.models.factor(rows, pattern=marked), draws=300, tune=100)
    assert "t01_visperc" not in posterior.attrs["notes"]
    assert (np.sign(posterior["posterior"]["loadings"][..., :3, 0]) == [-1, 1, 1]).all()


def test_rows_without_a_group_are_left_out_and_a_categorical_sets_the_order():
    school = pd.Categorical(
        np.where(TESTS.index < 5, None, SCHOOL), ["none", "Grant-White", "Pasteur"]
    )
    model = sf.models.factor(TESTS.assign(school=school), pattern=PATTERN, groups="school")
    assert model.coords["group"] == ("Grant-White", "Pasteur")
    assert [each.n_obs for each in read_settings(model).design.parts] == [145, 152]


def test_with_the_rows_there_are_scores_and_predictions():
    model = sf.models.factor(TESTS, pattern=PATTERN, groups=SCHOOL)
    posterior = sf.sample_posterior(model, data=TESTS, draws=100, tune=100)
    scores = posterior["scores"]["scores"].mean(("chain", "draw"))
    np.testing.assert_allclose(
        scores, sf.predict(posterior, TESTS, groups=SCHOOL)["scores"], atol=0.2
    )
    predicted = posterior["posterior_predictive"]["rows"]
    np.testing.assert_allclose(predicted.std(("chain", "draw", "obs")), TESTS.std(), rtol=0.1)
    with pytest.raises(sf.DataError, match="own rows"):
        sf.sample_posterior(model, data=TESTS[:100])


def test_pymc_computes_the_same_log_likelihoods_and_takes_other_rows():
    model = sf.models.factor(TESTS, pattern=PATTERN)
    tree = sf.sample_posterior(model, data=TESTS, draws=50, tune=50, chains=2)
    options = {"progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
    found = pm.compute_log_likelihood(tree, model=model, extend_inferencedata=False, **options)
    np.testing.assert_allclose(found["rows"], tree["log_likelihood"]["rows"])
    assert set(tree["log_prior"].data_vars) == {each.name for each in model.free_RVs}
    fewer = pm.observe(model, {"rows": TESTS.to_numpy()[:20]})
    density = fewer.compile_logp(fewer["rows"], sum=False, mode=UNCOMPILED)
    assert density(ModelGraph(fewer).start(0))[0].shape == (20,)


def test_one_group_is_standardised_and_can_be_compared_and_checked():
    own, rows = one_group(sampled("metric"), "Grant-White"), TESTS[SCHOOL == "Grant-White"]
    draws = own["posterior"].to_dataset().isel(chain=0, draw=0)
    loadings = draws["loadings"].values
    common = np.vecdot(loadings @ draws["factor_correlation"].values, loadings)
    np.testing.assert_allclose(common + draws["uniquenesses"], 1)
    assert sf.compare_estimates(own, sf.fit_factors(rows, 3)).congruence.min() > 0.85
    assert sf.check_model(own, rows).k == 3


@pytest.mark.parametrize("level", [None, "scalar"])
def test_results_are_saved_and_reported(level, tmp_path):
    fit = sf.confirmatory_fit(sampled(level))
    for result in (fit, sampled(level).isel(draw=slice(50))):
        sf.save(result, tmp_path / "result.nc")
        loaded = sf.load(tmp_path / "result.nc")
        assert repr(loaded) == repr(fit) if result is fit else loaded.identical(result)
        sf.write_report(loaded, tmp_path / "report.html")
        assert "cross-loadings that the data ask for" in (tmp_path / "report.html").read_text(
            "utf-8"
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": {"a": "t01*", "b": "t1*"}}, "at least two items"),
        ({"pattern": {"a": ["t01*", "t02*"]}}, "4 parameters for 3"),
        ({"pattern": {"a": "t0*", "b": "t0*"}}, "same items"),
        ({"pattern": {"all": "t*", "b": ["t01*", "t02*"]}}, "loadings of b are not identified"),
        ({"pattern": {"all": "t0*"} | dict([*PATTERN.items()][:2])}, "a seventh item"),
        ({"pattern": {"a": ["t0*", "nothing"]}}, "No column matches"),
        ({"pattern": PATTERN, "k": 2}, "Leave out k"),
        ({"pattern": PATTERN, "cross_loadings": -1}, "prior standard deviation"),
        ({"pattern": PATTERN, "invariance": "metric"}, "Pass groups="),
        ({"pattern": PATTERN, "groups": SCHOOL, "invariance": "strict"}, "level of invariance"),
        ({"pattern": PATTERN, "groups": SCHOOL[1:]}, "groups"),
        ({"pattern": PATTERN, "groups": TESTS.index < 4}, "fewer than 10 rows"),
        ({"pattern": PATTERN, "groups": np.zeros(301)}, "one group"),
        ({"k": 2, "groups": SCHOOL}, "Pass pattern="),
        ({}, "number of factors"),
    ],
)
def test_bad_models_are_refused(options, message):
    with pytest.raises(sf.DataError, match=message):
        sf.models.factor(TESTS, **options)


def test_the_command_compares_groups(tmp_path, capsys):
    TESTS.assign(school=SCHOOL).to_csv(path := tmp_path / "tests.csv", index=False)
    key = ["--key", *(f"{name}={','.join(items)}" for name, items in PATTERN.items())]
    saving = ["--save", str(tmp_path / "levels.nc"), "--report", str(tmp_path / "levels.html")]
    assert (
        main(
            ["confirm", str(path), *key, "--groups", "school", "--draws", "100", "--json", *saving]
        )
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    differing = {each["item"] for each in found["fits"]["scalar"]["differing_items"]}
    assert differing == {"t04_lozenges", "t10_addition"}
    assert sf.load(tmp_path / "levels.nc").level == found["level"] != "scalar"
    assert main(["fit", str(path), *key, "--groups", "school"]) == 2
    assert "spikefactor confirm" in capsys.readouterr().err


def test_a_vague_cfi_does_not_grade_the_fit():
    fit = sf.confirmatory_fit(sampled())
    assert "by RMSEA" not in fit.verdict
    indices = fit.indices.copy(deep=True)
    indices["rmsea"][:], indices["cfi"][:] = [0.03, 0.02, 0, 0.06], [0.73, 0.2, 0.42, 0.99]
    assert "close by RMSEA" in replace(fit, indices=indices).verdict
    indices["cfi"][:] = [0.73, 0.1, 0.55, 0.9]
    assert "fit is poor:" in replace(fit, indices=indices).verdict


def test_a_pattern_whose_factors_collapse_fails_the_checks():
    scrambled = {name: list(TESTS.columns[at::3]) for at, name in enumerate("abc")}
    posterior = sf.sample_posterior(sf.models.factor(TESTS, pattern=scrambled), draws=300)
    assert "loadings" in sf.check_model(posterior, TESTS).findings


def test_groups_are_checked_by_their_labels_and_for_their_means():
    rows = sf.datasets.simulate_factor(800, np.full((6, 1), 0.7), random_seed=0).rows
    later, first = rows.index >= 400, rows.columns[0]
    rows[later] += 0.5

    def check(rows):
        model = sf.models.factor(rows, pattern={"all": list(rows)}, groups=later)
        posterior = sf.sample_posterior(model, draws=300)
        with pytest.raises(sf.DataError, match="with their labels"):
            sf.check_model(posterior, rows.set_axis(rows.index + 5))
        return sf.check_model(posterior, rows.sample(frac=1, random_state=0))

    assert check(rows).passes
    shifted = check(rows.assign(**{first: rows[first] + later}))
    assert shifted.findings["intercepts"].features[0] == first


@pytest.mark.parametrize("build", [sf.models.factor, sf.models.copula])
def test_a_factor_that_may_follow_either_half_of_its_items_has_two_equal_modes(build):
    truth = sf.datasets.simple_structure(8, 2, 0.75)
    half = sf.datasets.simulate_factor(300, truth, random_seed=0).rows
    swapped = np.argsort(np.asarray(truth)[:, 0] > 0, kind="stable")
    rows = pd.concat(
        [half, half.iloc[:, swapped].set_axis(half.columns, axis=1)], ignore_index=True
    )
    posterior = sf.sample_posterior(build(rows, pattern={"all": list(rows)}), draws=500)
    assert "2 separate modes" in posterior.attrs["notes"]
    explained = posterior["posterior"]["uniquenesses"].isel(feature=0) < 0.7
    assert explained.mean() == pytest.approx(0.5, abs=0.1)


def test_a_bifactor_pattern_is_lavaans_orthogonal_model():
    tests, reference = sf.datasets.holzinger_swineford(), LAVAAN["bifactor"]
    listed = pd.DataFrame(reference["estimates"]).query("op == '=~'")
    pattern = {name: each["rhs"].tolist() for name, each in listed.groupby("lhs", sort=False)}
    model = sf.models.factor(tests, pattern=pattern, standardize=False)
    fit = sf.confirmatory_fit(sf.sample_posterior(model, draws=300, chains=2, tune=100))
    assert (np.abs(fit.to_pandas()["mean"].values - listed["est"]) / listed["se"]).max() < 0.5
    np.testing.assert_array_equal(fit.estimates["factor_correlation"][0], np.eye(5))
    assert fit.indices.attrs["df"] == pytest.approx(reference["indices"]["df"], abs=5)
    assert fit.rmsea == pytest.approx(reference["indices"]["rmsea"], abs=0.004)


@pytest.mark.parametrize("build", [sf.models.factor, sf.models.copula])
def test_group_factors_are_uncorrelated_and_a_contrast_keeps_its_sign(build):
    truth = np.c_[np.repeat(np.eye(2), [7, 3], axis=0) * 0.6, [0.5, 0.5, -0.5, -0.5, *[0] * 6]]
    phi = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    covariance = truth @ phi @ truth.T
    np.fill_diagonal(covariance, 1)
    white = np.random.default_rng(0).standard_normal((800, 10))
    rows = np.linalg.qr(white - white.mean(axis=0)).Q @ np.linalg.cholesky(covariance).T
    pattern = {"broad": "x0:x6", "other": "x7:x9", "contrast": "x0:x3"}
    model = build(pd.DataFrame(rows).add_prefix("x"), pattern=pattern)
    means = sf.confirmatory_fit(sf.sample_posterior(model, draws=150, chains=2)).estimates
    np.testing.assert_allclose(np.abs(means["loadings"][0]), np.abs(truth), atol=0.05)
    np.testing.assert_allclose(means["factor_correlation"][0], phi, atol=0.03)
    assert not means["factor_correlation"][:, 2, :2].any()


def test_a_bifactor_pattern_starts_from_the_best_of_its_optima():
    # The general factor can follow either pair of the groups, and the smaller pair is stronger.
    phi = np.kron(np.diag([0.5, 0.7]), np.ones((2, 2))) + 0.05
    np.fill_diagonal(phi, 1)
    group_of, names = np.repeat(range(4), [6, 6, 3, 3]), pd.Index([f"x{j}" for j in range(18)])
    correlation = pd.DataFrame((phi[np.ix_(group_of, group_of)] + np.eye(18)) / 2, names, names)
    pattern = {"general": "*"} | {f"group {at}": list(names[group_of == at]) for at in range(4)}
    model = sf.models.factor(sf.Sample.from_covariance(correlation, n_obs=2000), pattern=pattern)
    target = ConfirmatoryTarget(read_settings(model).design, model)
    starts = 10 * np.random.default_rng(0).standard_normal((8, target.size))
    heights = target.stacked(np.array([target.climb(each) for each in starts]))[0]
    assert target(target.modes()[0][0])[0] > heights.max() - 0.01 > heights.min() + 100


def test_other_observed_rows_have_the_fit_of_a_model_built_from_them():
    rows = (TESTS[::2] - TESTS[::2].mean()) / TESTS[::2].std() * TESTS.std() + TESTS.mean()
    options = {"pattern": PATTERN, "standardize": False}
    built = sf.sample_posterior(sf.models.factor(rows, **options), draws=100, tune=100, chains=2)
    observed = pm.observe(sf.models.factor(TESTS, **options), {"rows": rows})
    groups, _ = pattern_groups(observed, built["posterior"].to_dataset())
    assert groups["pattern"].attrs["n_obs"] == 151
    for name in ("rmsea", "cfi"):
        np.testing.assert_allclose(groups["fit_indices"][name], built["fit_indices"][name])
    shifted = rows.assign(t02_cubes=rows["t02_cubes"] + 1)
    with pytest.raises(sf.DataError, match="differ in t02_cubes"):
        sf.sample_posterior(pm.observe(observed, {"rows": shifted}))


@pytest.mark.parametrize("form", ["weights", "copies"])
def test_each_group_counts_as_its_own_effective_rows(form):
    counts = np.where(SCHOOL == "Pasteur", 5, 1)
    rows = np.arange(len(TESTS)).repeat(counts if form == "copies" else 1)
    options = {"clusters": rows} if form == "copies" else {"weights": counts}
    sample = sf.Sample.from_rows(TESTS.iloc[rows].reset_index(drop=True), **options)
    model = sf.models.factor(sample, pattern=PATTERN, groups=SCHOOL[rows], invariance="configural")
    fit = sf.confirmatory_fit(sf.sample_posterior(model, draws=500))
    assert fit.rmsea == pytest.approx(sf.confirmatory_fit(sampled("configural")).rmsea, abs=0.005)


def test_copies_in_clusters_change_no_comparison_of_levels():
    def table(copies):
        rows = np.arange(len(TESTS)).repeat(copies)
        sample = sf.Sample.from_rows(TESTS.iloc[rows].reset_index(drop=True), clusters=rows)
        levels = ["metric", "scalar"]
        found = sf.compare_invariance(sample, PATTERN, SCHOOL[rows], levels=levels, draws=400)
        return found.to_pandas().loc["scalar", ["loo_gap", "loo_gap_error"]].to_numpy(float)

    assert table(4) == pytest.approx(table(1), rel=0.2)
