import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.robustness.checks import correlations, replicates
from spikefactor.robustness.checks.limits import CHECKS
from spikefactor.robustness.model_check import check_draws, fitted_draws
from spikefactor.robustness.wording import LOOKS

STRUCTURES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "structures.py"))
ROWS = simulate_factor(500, simple_structure(12, 2, 0.7), random_seed=0).rows


def checked(data, k=None):
    if isinstance(data, np.ndarray):
        data = pd.DataFrame(data).add_prefix("x")
    if not isinstance(data, sf.Sample):
        data = sf.Sample.from_rows(data, estimator="pearson", screen=False)
    fit = sf.fit_factors(data, sf.rank_posterior(data).k if k is None else k, rotation=None)
    return check_draws(fitted_draws(fit), data, latent=False)


def with_pair(rows):
    shared = np.random.default_rng(1).standard_normal(len(rows))
    return rows.assign(x1=rows.x1 + shared, x2=rows.x2 + shared)


@pytest.fixture(scope="module")
def posterior():
    return sf.sample_posterior(sf.models.factor(with_pair(ROWS), 2), draws=300, chains=2)


@pytest.mark.parametrize("structure", STRUCTURES["RIGHT"], ids=lambda each: each.__name__)
def test_a_right_structure_passes(structure):
    results = [checked(*structure(np.random.default_rng(seed), 500)) for seed in range(3)]
    assert sum(each.passes for each in results) >= 2


@pytest.mark.parametrize("structure", STRUCTURES["WRONG"], ids=lambda each: each.__name__)
def test_a_wrong_structure_is_named(structure):
    results = (checked(*structure(np.random.default_rng(seed), 600)) for seed in range(2))
    result = next(each for each in results if STRUCTURES["WRONG"][structure] & set(each.findings))
    assert "does not describe" in result.verdict
    assert all(each.size >= each.limit and each.next_step for each in result.findings.values())
    assert len(sf.plots.plot_checks(result, figure=Figure()).axes) == 1 + len(result.findings)


def _one_variable(rng, bend):
    t = rng.standard_normal(1000)
    factors = np.column_stack([t, (bend(t) - bend(t).mean()) / bend(t).std()])
    return factors @ simple_structure(14, 2, 0.8).T + 0.6 * rng.standard_normal((1000, 14))


def _two_structures(rng):
    rows = np.array(simulate_factor(1000, simple_structure(18, 3, 0.8), random_seed=rng).rows)
    rows[::2] = rows[::2, np.arange(18).reshape(3, 6).T.ravel()]
    return rows


def _four_classes(rng):
    return 0.65 * rng.standard_normal((4, 24))[np.arange(800) % 4] + rng.standard_normal((800, 24))


def _weak_pairs(rng):
    noise = rng.standard_normal((800, 18))
    noise[:, 1::6] = 0.35 * noise[:, ::6] + np.sqrt(1 - 0.35**2) * noise[:, 1::6]
    return rng.standard_normal((800, 3)) @ simple_structure(18, 3, 0.7).T + 0.7 * noise


def _binary_pairs(rng):
    noise = rng.standard_normal((1000, 12))
    noise[:, 1::6] = 0.8 * noise[:, ::6] + 0.6 * noise[:, 1::6]
    return 1.0 * (0.8 * rng.standard_normal((1000, 1)) + noise > 0)


def _uneven_triple(rng):
    loadings = np.zeros((21, 3))
    loadings[:18, :2], loadings[18:, 2] = simple_structure(18, 2, 0.7), (0.8, 0.8, 0.5)
    return np.array(simulate_factor(800, loadings, random_seed=rng).rows)


def _shifted_structures(rng):
    return _two_structures(rng) + np.outer(np.arange(1000) % 2, rng.normal(0, 0.3, 18))


@pytest.mark.parametrize(
    ("build", "k", "kind"),
    [
        (lambda rng: _one_variable(rng, np.square).clip(0), 2, "curve"),
        (lambda rng: _one_variable(rng, lambda t: t**3), 2, "curve"),
        (lambda rng: _two_structures(rng).clip(0), 5, "populations"),
        (_four_classes, 3, "latent classes"),
        (_weak_pairs, 3, "local dependence"),
        (_binary_pairs, 1, "local dependence"),
        (_uneven_triple, 2, "too few factors"),
        (_shifted_structures, 6, "populations"),
    ],
)
def test_a_fault_is_named_when_a_floor_or_noise_blurs_it(build, k, kind):
    assert kind in checked(build(np.random.default_rng(0)), k).findings


def test_very_skewed_factors_make_no_curve():
    for rng in np.random.default_rng(0).spawn(4):
        common = rng.chisquare(1, (700, 2)) @ simple_structure(16, 2, 0.55).T
        assert checked(common + 0.65 * rng.standard_normal(common.shape), 2).passes


def test_a_derived_feature_is_named_first_and_its_step_mends_it():
    noise = np.random.default_rng(0).normal(0, 0.2, len(ROWS))
    data = ROWS.assign(total=ROWS.loc[:, :"x6"].sum(axis=1) + noise)
    finding = checked(data, 2).findings["derived feature"]
    assert finding.features[0] == "total"
    assert set(finding.features[1:]) == set(ROWS.columns[:6])
    assert "data.drop(columns=['total'])" in finding.next_step


def test_a_finding_names_its_features_and_its_step_mends_it(posterior):
    data = with_pair(ROWS)
    finding = sf.check_model(posterior, data).findings["local dependence"]
    assert finding.features == ("x1", "x2")
    assert finding.size == pytest.approx(1 / (1 + 0.51), abs=0.08)
    assert "data.drop(columns=['x2'])" in finding.next_step
    assert checked(data.drop(columns=["x2"]), 2).passes


def test_stray_rows_keep_their_labels():
    rows = ROWS.set_axis(pd.date_range("2020-01-01", periods=len(ROWS)))
    rows.iloc[10:16] = 7 * np.random.default_rng(0).standard_normal((6, 12))
    found = checked(rows, 2).findings["stray rows"].rows
    assert set(found) == set(rows.index[10:16])
    assert checked(rows.drop(index=list(found)), 2).passes


def test_replicates_have_the_margins_and_the_correlations_of_floored_items():
    values = (
        np.digitize(
            simulate_factor(4000, simple_structure(6, 1, 0.8), random_seed=0).rows, [0.8, 1.5]
        )
        * 1.0
    )
    values[::7, 0] = np.nan
    draws = fitted_draws(sf.fit_factors(sf.Sample.from_rows(values, estimator="pearson"), 1))
    data, others = replicates.of_rows(values, draws, np.random.default_rng(0), latent=False)
    replicate = next(others)
    np.testing.assert_array_equal(np.sort(replicate.values, axis=0), np.sort(values, axis=0))
    np.testing.assert_array_equal(np.isnan(replicate.values), np.isnan(values))
    assert replicate.raw.correlation.mean() == pytest.approx(data.raw.correlation.mean(), abs=0.02)


def test_the_size_of_a_poor_fit_is_close_to_the_rmsea():
    rows = simulate_factor(
        4000, simple_structure(12, 2, 0.55), factor_correlation=0.6, random_seed=0
    ).rows
    rmsea = sf.fit_factors(rows, 1).fit_indices().rmsea
    assert checked(rows, 1).to_pandas().loc["poor fit", "size"] == pytest.approx(rmsea, rel=0.15)


def test_increasing_transformations_leave_the_correlations_checks_alone():
    draws, rng = fitted_draws(sf.fit_factors(ROWS, 2)), np.random.default_rng(0)
    values = [
        correlations.dependent_pairs(replicates.of_rows(each, draws, rng, latent=True)[0]).value
        for each in (with_pair(ROWS).values, np.exp(with_pair(ROWS).values))
    ]
    assert values[0] == pytest.approx(values[1])


def test_rows_sorted_by_their_total_do_not_drift():
    assert checked(ROWS.iloc[np.argsort(ROWS.sum(axis=1))], 2).passes


def test_straight_lines_are_found_after_reverse_keying():
    rows = pd.DataFrame(1.0 + np.digitize(ROWS, [-1.3, -0.5, 0.5, 1.3]), columns=ROWS.columns)
    rows.iloc[:, ::2] = 6 - rows.iloc[:, ::2]
    rows.iloc[::9] = 5.0
    sample = sf.Sample.from_rows(rows, reverse=list(rows.columns[::2]), estimator="pearson")
    assert "straight-lining" in checked(sample, 2).findings


def test_a_matrix_gets_the_checks_of_its_correlations():
    result = checked(sf.Sample.from_covariance(with_pair(ROWS).corr(), n_obs=500), 2)
    assert list(result.findings) == ["local dependence"]
    assert "clusters" not in result.to_pandas().index
    assert "Without the rows" in repr(result)


@pytest.mark.parametrize(
    ("n", "p", "k"), [(8, 3, 1), (40, 2, 0), (40, 3, 1), (35, 520, 2), (6000, 5, 0)]
)
def test_small_and_large_shapes_pass(n, p, k):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, k)) @ rng.uniform(1, 2, (k, p)) + rng.standard_normal((n, p))
    if k == 2:
        rows = simulate_factor(n, simple_structure(p, k, 0.7), random_seed=0).rows
    result = checked(rows, k)
    assert result.passes
    assert sf.plots.plot_checks(result, figure=Figure()).axes


def test_the_result_repeats_saves_and_reports(posterior, tmp_path):
    result = sf.check_model(posterior, with_pair(ROWS).iloc[:, ::-1])
    assert repr(sf.check_model(posterior, with_pair(ROWS))) == repr(result)
    sf.save(result, tmp_path / "check.nc")
    loaded = sf.load(tmp_path / "check.nc")
    assert repr(loaded) == repr(result)
    sf.write_report(loaded, tmp_path / "check.html")
    assert "x1 and x2" in (tmp_path / "check.html").read_text()
    assert set(LOOKS) == set(CHECKS)


def test_other_arguments_are_refused(posterior):
    with pytest.raises(sf.DataError, match="lack x3"):
        sf.check_model(posterior, ROWS.drop(columns="x3"))
    with pytest.raises(sf.DataError, match="must be a posterior"):
        sf.check_model(ROWS, ROWS)


PATTERN = {"first": "x1:x6", "second": "x7:x12"}


def test_a_confirmatory_model_is_held_to_its_zeros():
    crossed = ROWS.assign(x2=ROWS.x2 + 0.25 * ROWS.loc[:, "x7":].sum(axis=1) / 2)
    for rows, features in ((ROWS, ()), (crossed, ("x2",))):
        drawn = sf.sample_posterior(sf.models.factor(rows, pattern=PATTERN), draws=200, chains=2)
        findings = sf.check_model(drawn, rows).findings
        assert (findings["loadings"].features if findings else ()) == features
        comparison = sf.compare_estimates(drawn, sf.fit_factors(rows, 2))
        assert list(comparison.congruence["factor"]) == list(PATTERN)
        assert comparison.features[:1] == features


def test_each_group_is_checked_apart():
    is_second = np.arange(len(ROWS)) % 2 == 1
    rows = ROWS.copy()
    rows[is_second] = with_pair(ROWS)[is_second]
    model = sf.models.factor(
        rows, pattern=PATTERN, groups=np.where(is_second, "b", "a"), invariance="configural"
    )
    result = sf.check_model(sf.sample_posterior(model, draws=200, chains=2), rows)
    assert result.notes[0].names == ("b",)
    assert "local dependence" in result.findings


@pytest.mark.parametrize("gates", [1, 3])
def test_questions_that_some_answers_skip_are_no_fault(gates):
    truth = np.kron(np.eye(2), np.full((7, 1), 0.75))
    rows = sf.datasets.simulate_factor(1200, truth, factor_correlation=0.4, random_seed=4).rows
    rows.iloc[(rows.iloc[:, :gates].sum(axis=1) < 0).to_numpy(), 3:7] = np.nan
    assert sf.analyze(rows, 2, sampling_seconds=0).model_check.passes
    rows.iloc[:, 8] += rows.iloc[:, 9]
    assert "local dependence" in sf.analyze(rows, 2, sampling_seconds=0).model_check.findings


@pytest.mark.parametrize("options", [{"reverse": ["x0", "x5"]}, {"covariates": "shift"}])
def test_a_table_is_checked_as_the_fitted_rows_were_read(options):
    truth, shift = np.kron(np.eye(2), np.full((5, 1), 0.75)), np.arange(400) % 2
    rows = sf.datasets.simulate_factor(400, truth, random_seed=0).rows
    rows = rows.set_axis([f"x{j}" for j in range(10)], axis=1)
    if "covariates" in options:
        rows = (rows + np.outer(shift, [3, -3] * 5)).assign(shift=shift)
    posterior = sf.sample_posterior(
        sf.models.factor(sf.Sample.from_rows(rows, **options), 2), draws=200
    )
    assert sf.check_model(posterior, rows).passes
