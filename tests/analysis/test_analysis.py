from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy.signal import lfilter

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.report import methods_paragraph
from spikefactor.robustness.replication import replication

PATTERN = simple_structure(8, 2, 0.7)
ROWS = simulate_factor(250, PATTERN, random_seed=0).rows


def test_the_main_job_fits_a_screen(capsys):
    result = sf.analyze(sf.datasets.holzinger_swineford())
    text = repr(result)
    assert result.k in (4, 5)
    assert result.robust
    assert {"factor", "copula", "semiparametric"} == set(result.posteriors)
    assert all(comparison.same_factors for comparison in result.comparisons.values())
    assert (result.checks["R-hat"] <= 1.05).all()
    assert (result.checks["ESS"] >= 200).all()
    assert " ".join(text.split()).startswith(" ".join(result.answer))
    for part in ("P(k)", "spiked model's AIC", "equal noise", "t07_sentcomp", "RMSEA", "merge"):
        assert part in " ".join(text.split())
    assert len(text.splitlines()) <= 30
    assert "threshold" in result.parallel.details
    assert result.levels.k == result.k
    assert result.comparison("spiked_vs_ppca").agree
    assert capsys.readouterr().out == ""


def test_pure_noise_has_no_dimension():
    result = sf.analyze(np.random.default_rng(0).standard_normal((150, 6)))
    assert result.k == 0
    assert result.robust
    assert "no dimensions" in result.answer[0]
    assert all(comparison.agree for comparison in result.comparisons.values())
    assert "<table" in result._repr_html_()


def test_clusters_are_not_robust_and_the_first_sentence_allows_for_it():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 10)) + 2.5 * (rng.random((300, 1)) < 0.4)
    result = sf.analyze(rows, sampling_seconds=0)
    assert not result.robust
    assert result.answer[0].startswith("If a factor model holds")
    assert result.answer[2] == "The factors are not robust: the rows form clusters."


def test_a_poor_fit_is_named_in_the_opening():
    result = sf.analyze(ROWS, 1, sampling_seconds=0)
    assert not result.robust
    assert "too few factors" in result.answer[2]
    assert f"poor (RMSEA {result.fit.fit_indices().rmsea:.3f}" in result.answer[2]
    assert "analyze(data, k=2)" in result.verdict


def test_replication_is_the_congruence_with_a_new_sample():
    pattern = simple_structure(24, 2, 0.35)
    tables = [simulate_factor(300, pattern, random_seed=seed).rows for seed in range(8)]
    fits = [sf.fit_factors(each, 2) for each in tables]
    found = np.mean([one.congruence(other) for one, other in pairwise(fits)])
    rng = np.random.default_rng(0)
    for build in (
        sf.Sample.from_rows,
        lambda rows: sf.Sample.from_covariance(rows.cov(), n_obs=300),
    ):
        expected = [
            replication(fit, build(rows), rng) for fit, rows in zip(fits, tables, strict=True)
        ]
        assert np.mean(expected) == pytest.approx(found, abs=0.04)


def test_a_factor_of_noise_does_not_hold_in_new_rows():
    result = sf.analyze(
        simulate_factor(300, simple_structure(16, 2, 0.7), random_seed=0).rows,
        3,
        sampling_seconds=0,
    )
    assert result.questions["stability"].holds is False
    assert "F3 would not hold in new rows" in result.answer[2]
    assert result.replication[:2].min() > 0.9


def test_stray_rows_are_left_out_of_the_fit_as_they_are_of_the_count():
    rows = ROWS.copy()
    rows.iloc[:5] += 9 * np.resize([1, -1], 8)
    result = sf.analyze(rows, sampling_seconds=0)
    clean = sf.fit_factors(ROWS, 2)
    assert result.k == 2
    assert result.sample.index.intersection(rows.index[:5]).empty
    assert result.fit.congruence(clean).min() > 0.99
    assert result.alternatives["plain"].congruence(clean).min() < 0.9
    assert result.answer[2] == "The factors are not robust: 5 stray rows are outliers."
    assert set(result.findings["stray rows"].rows) == set(rows.index[:5])
    assert result.questions["methods"].holds
    assert f"{250 - result.n_obs} stray rows" in methods_paragraph.of_analysis(result)


def test_autocorrelated_rows_are_filtered_for_the_test_of_fit():
    rows = simulate_factor(600, simple_structure(18, 2, 0.7), random_seed=0).rows
    result = sf.analyze(lfilter([1], [1, -0.75], rows, axis=0), sampling_seconds=0)
    assert result.k == 2
    assert result.fit.fit_indices().p_value > 0.01
    assert result.alternatives["plain"].fit_indices().p_value < 1e-10
    assert "Autocorrelation" in methods_paragraph.of_analysis(result)


def test_floored_items_get_latent_loadings_and_no_student_weights():
    rows = simulate_factor(1500, PATTERN, random_seed=0).rows
    result = sf.analyze(np.digitize(rows, [0.7, 1.3, 1.9]), sampling_seconds=0)
    assert result.fit.estimator == "polychoric"
    assert result.fit.loadings.max("factor").mean() == pytest.approx(0.7, abs=0.03)
    assert result.alternatives["plain"].loadings.max("factor").mean() < 0.65
    assert result.robust
    assert "same factors, with loadings smaller" in result.verdict
    assert "Student-t" not in result.verdict + methods_paragraph.of_analysis(result)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (sf.Sample.from_covariance(ROWS.corr(), n_obs=250), "needs the rows"),
        ((ROWS > 0).astype(int), "continuous features"),
    ],
)
def test_what_does_not_suit_is_skipped_with_the_reason(data, reason):
    result = sf.analyze(data, posteriors=["factor", "student"])
    assert result.k == 2
    assert reason in result.skipped["student"]
    assert "factor_vs_mdfa" in result.comparisons
    assert reason in " ".join(result.omissions)


def test_wide_data_skip_the_samplers_that_would_take_too_long():
    rows = simulate_factor(40, simple_structure(2000, 2), random_seed=0).rows
    result = sf.analyze(rows, sampling_seconds=0.01)
    assert result.k == 2
    assert not result.posteriors
    assert "more sampling seconds" in result.skipped["factor"]
    assert "no posterior was sampled" in result.answer[2]
    assert len(repr(result).splitlines()) < 50


def test_wide_data_get_a_posterior_and_its_checks():
    rows = simulate_factor(60, simple_structure(600, 2), random_seed=0).rows
    result = sf.analyze(rows, sampling_seconds=5)
    assert list(result.posteriors) == ["factor", "copula"]
    assert result.robust


def test_a_plausible_neighbour_of_k_is_checked_too():
    sample = sf.Sample.from_covariance(ROWS.corr(), n_obs=250)
    result = sf.analyze(sample, 1, sampling_seconds=0)
    assert result.k == 1
    assert "on request" in result.answer[0]
    assert result.alternatives["mdfa_k2"].k == 2
    assert "With k = 2" in result.verdict


def test_gaps_are_noted_and_the_seed_is_kept():
    rows = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.1)
    result = sf.analyze(rows, sampling_seconds=0, random_seed=7)
    assert result.random_seed == 7
    assert any("Missing" in note for note in result.notes)


def test_items_with_their_total_are_named():
    with pytest.raises(sf.DataError, match="total"):
        sf.analyze(ROWS.assign(total=ROWS.x1 + ROWS.x2))


@pytest.mark.parametrize(
    "call",
    [
        sf.analyze,
        sf.posterior.compare_ranks,
        sf.posterior.average_covariance,
        lambda data: sf.compare_invariance(data, {"f": "x*"}, data.index % 2),
    ],
)
def test_a_call_that_builds_several_models_leaves_an_open_one_alone(call):
    with pm.Model() as model, pytest.raises(sf.DataError, match="outside the `with` block"):
        call(ROWS)
    assert not model.named_vars


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: sf.analyze(data, posteriors=["t"]), "Unknown posterior"),
        (lambda data: sf.analyze(data, posteriors=False), "list of names"),
        (lambda data: sf.analyze(data, random_seed=-1), "random_seed"),
        (lambda data: sf.sample_posterior(sf.models.factor(data, 1), random_seed="a"), "seed"),
        (lambda data: sf.sample_posterior(sf.models.factor(data, 1), target_accept="a"), "0 and 1"),
        (lambda data: sf.models.factor(data, 1, priors={}), "Priors"),
        (lambda data: sf.models.semiparametric(data, 1, priors={}), "Priors"),
        (sf.studies.summary, "no study"),
        (sf.plots.plot_study, "no study"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, cause):
    with pytest.raises(sf.DataError, match=cause):
        call(sf.datasets.harman())


@pytest.mark.parametrize("k", [4, 5])
def test_a_factor_that_barely_replicates_is_named(k):
    result = sf.analyze(sf.datasets.holzinger_swineford(), k, sampling_seconds=0)
    assert (result.replication.min() < 0.9) == (k == 5)
    assert ("F5 come back only roughly" in result.questions["stability"].detail) == (k == 5)
