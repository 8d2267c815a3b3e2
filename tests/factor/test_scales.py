import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.factor.key import key_signs
from spikefactor.factor.scores.ordinal_likelihood import log_probability
from spikefactor.notes import Kind

PSYCH = json.loads(Path(__file__).with_name("scales_reference.json").read_text())
PUPILS = sf.datasets.holzinger_swineford()
KEY = {"spatial": ["t0[1-4]*", "-t02_cubes"], "verbal": "t0[5-9]*"}


@pytest.fixture(scope="module")
def items():
    values = PUPILS.iloc[:, :9].round().clip(2, 6).to_numpy(copy=True).T.copy()
    values[1] = 8 - values[1]
    values.flat[::23] = np.nan
    return pd.DataFrame(values.T, PUPILS.index, PUPILS.columns[:9])


def test_a_scale_has_psychs_statistics(items):
    found = sf.scales(items, KEY)
    spatial = found.items.isel(feature=slice(4))
    for name in ("alpha", "mean_correlation"):
        assert found.reliability[name].sel(scale="spatial") == pytest.approx(PSYCH[name], abs=3e-3)
    for name in ("item_total", "alpha_without"):
        assert_allclose(spatial[name], PSYCH[name], atol=4e-3)
    assert_allclose(found.frequencies[:4], PSYCH["frequencies"], atol=1e-5)
    assert_allclose(found.scores.sel(scale="spatial")[:30], PSYCH["scores"], atol=1e-5)
    assert spatial["reversed"].values.tolist() == [False, True, False, False]


def test_omega_and_the_general_factor_are_psychs():
    standard = (PUPILS - PUPILS.mean()) / PUPILS.std()
    verbal = sf.scales(standard, KEY).reliability.sel(scale="verbal")
    assert verbal["omega"] == pytest.approx(PSYCH["omega"], abs=1e-4)
    fit = sf.fit_factors(PUPILS, 4, method="ml")
    assert_allclose(fit.schmid_leiman.sel(factor="general"), PSYCH["general"], atol=5e-3)
    assert_allclose(fit.schmid_leiman[:, 1:].max("factor"), PSYCH["largest_group"], atol=5e-3)
    assert fit.explained_common_variance == pytest.approx(PSYCH["ecv"], abs=5e-3)


@pytest.mark.parametrize("cuts", [(0.8,), (-0.3, 0.6, 1.4)], ids=["binary", "floored"])
def test_ordinal_items_get_the_reliability_of_what_is_computed(cuts):
    """Two forms with the same factor scores correlate by the reliability of either."""
    rng = np.random.default_rng(0)
    loadings, shifts = np.linspace(0.4, 0.85, 8), np.linspace(-0.8, 0.6, 8)
    factor = rng.standard_normal((30_000, 1))
    noise = rng.standard_normal((2, 30_000, 8)) * np.sqrt(1 - loadings**2)
    first, second = np.searchsorted(cuts, factor * loadings + noise + shifts).astype(float)
    truth = np.corrcoef(first.sum(axis=1), second.sum(axis=1))[0, 1]
    cronbach = 8 / 7 * (1 - first.var(axis=0).sum() / first.sum(axis=1).var())
    sample = sf.Sample.from_rows(first, estimator="polychoric")
    fit = sf.fit_factors(sample, 1)
    for row in (fit.reliability.iloc[0], sf.scales(first, {"all": "*"}).to_pandas().iloc[0]):
        assert row["omega"] == pytest.approx(truth, abs=0.008)
        assert row["alpha"] == pytest.approx(cronbach)
        assert row["latent_alpha"] > cronbach + 0.02
    scores = sf.factor_scores(fit, sample)
    determinacy = np.corrcoef(scores[:, 0], factor[:, 0])[0, 1]
    assert_allclose([fit.determinacy, scores.attrs["determinacy"]], determinacy, atol=0.008)


def test_the_intervals_errors_are_the_jackknifes():
    loadings = np.linspace(0.4, 0.8, 5)[:, None]
    rows = simulate_factor(150, loadings, distribution="skewed", random_seed=1).rows * [
        1,
        2,
        1,
        3,
        1,
    ]
    whole = sf.scales(rows, {"all": "*"}, ci_prob=0.6827).to_pandas().iloc[0]
    groups = [sf.scales(rows.drop(row), {"all": "*"}).to_pandas() for row in rows.index]
    for name in ("alpha", "omega"):
        jackknife = np.log1p(-pd.concat(groups)[name]).std(ddof=0) * np.sqrt(len(rows) - 1)
        error = np.log((1 - whole[f"{name}_lower"]) / (1 - whole[name]))
        assert error == pytest.approx(jackknife, rel=0.15)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(0, 1000), st.integers(1, 5), st.sampled_from(["oblimin", "varimax", "bifactor"]))
def test_hierarchical_omega_never_exceeds_omega(seed, k, rotation):
    rows = PUPILS.sample(80, random_state=seed).sample(12, axis=1, random_state=seed)
    table = sf.fit_factors(rows, k, rotation=rotation).reliability.dropna()
    assert (table["omega_hierarchical"] <= table["omega"]).all()


@pytest.mark.parametrize(("correlation", "has_total"), [(0.05, False), (0.6, True)])
def test_only_scales_that_share_a_factor_get_a_total(correlation, has_total):
    pattern = simple_structure(12, 3, 0.7)
    rows = simulate_factor(800, pattern, factor_correlation=correlation, random_seed=0).rows
    table = sf.fit_factors(rows.assign(x2=-rows["x2"]), 3).reliability
    assert ("total" in table.index) == has_total
    assert table["reversed_items"].tolist().count("x2") == 1 + has_total


def test_a_matrix_a_sample_and_a_table_agree():
    tables = [
        sf.scales(data, KEY).to_pandas()[["alpha", "omega"]]
        for data in (PUPILS, sf.Sample.from_covariance(PUPILS.cov(), n_obs=301))
    ]
    assert_allclose(*tables, atol=1e-6)
    student = sf.Sample.from_rows(PUPILS, estimator="student")
    assert_allclose(sf.scales(student, KEY).to_pandas()[["alpha", "omega"]], tables[0])


def test_rows_with_too_few_answers_keep_their_place_without_a_score(items):
    sparse = items.copy()
    sparse.iloc[0], sparse.iloc[1, :3] = np.nan, np.nan
    scores = sf.scales(sparse.assign(name="x"), KEY).scores.to_pandas()
    assert scores.index.equals(items.index.rename("obs"))
    assert scores.iloc[:3].isna().to_numpy().tolist() == [[True] * 2, [True, False], [False] * 2]


def test_worded_answers_are_scored_as_their_codes(items):
    words = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
    worded = sf.scales(items.map(lambda code: words[int(code) - 2], na_action="ignore"), KEY)
    assert_allclose(worded.scores, sf.scales(items, KEY).scores - 1)


def test_a_wrongly_keyed_item_is_named(items):
    notes = sf.scales(items, {"spatial": "t0[1-4]*"}).notes
    assert [note.names for note in notes if note.kind is Kind.ASSUMPTION] == [("t02_cubes",)]


def test_a_key_prefers_a_columns_own_name_and_refuses_what_it_cannot_find():
    assert key_signs({"a": ["-x", "y*"]}, ["x", "-x", "y*", "yz"])["a"].tolist() == [0, 1, 1, 0]
    for key, message in ([["x"], "Give a dict"], [{"a": []}, "no items"], [{"a": "-z"}, "'z'"]):
        with pytest.raises(sf.DataError, match=message):
            key_signs(key, ["x", "y"])


def test_an_ordinal_rows_probability_is_the_normal_integral():
    loadings = np.array([[0.8, 0], [0.7, 0.2], [0.1, 0.6], [0, 0.7]])
    unique = 1 - (loadings**2).sum(axis=1)
    law = multivariate_normal(cov=loadings @ loadings.T + np.diag(unique), seed=0)
    lower, upper = np.array([[0.5, -9, -0.3, 1.0]]), np.array([[9, 0.2, 0.8, 9]])
    exact = np.log(law.cdf(upper[0], lower_limit=lower[0]))
    assert log_probability(lower, upper, loadings, unique) == pytest.approx(exact, abs=0.02)
    point = np.array([[0.3, np.nan, -1, 2]])
    seen = multivariate_normal(cov=np.delete(np.delete(law.cov, 1, 0), 1, 1))
    assert log_probability(point, point, loadings, unique) == pytest.approx(
        seen.logpdf([0.3, -1, 2])
    )


def test_a_full_name_in_a_key_overrides_a_pattern_in_any_order(pupils):
    first, last = (
        sf.scales(pupils, {"a": each}) for each in (["-t02_cubes", "t0*"], ["t0*", "-t02_cubes"])
    )
    assert first.items["reversed"].sum() == 1
    assert_allclose(first.scores, last.scores)


def test_worded_answers_are_reversed_within_their_whole_scale():
    words = np.array(["low", "middling", "high", "extreme"])
    codes = np.random.default_rng(0).integers(0, 3, (50, 3))
    table = pd.DataFrame(words[codes], columns=["a", "b", "c"])
    sample = sf.Sample.from_rows(table, answers=list(words))
    found = sf.scales(sample, {"s": ["a", "b", "-c"]})
    assert_allclose(found.scores[:, 0], ((codes + 1) @ [1, 1, -1] + 5) / 3)
    assert any("1 to 4" in note for note in found.notes)
    reversed_ = sf.Sample.from_rows(table, answers=list(words), reverse="c")
    assert_allclose(reversed_.rows[:, 2], 4 - codes[:, 2])
    with pytest.raises(sf.DataError, match="already reversed c"):
        sf.scales(reversed_, {"s": ["a", "b", "-c"]})


def test_some_columns_of_a_correlation_table_are_not_read_as_rows(pupils):
    with pytest.raises(sf.DataError, match="n_obs"):
        sf.scales(pupils.corr(), {"verbal": "t0[5-9]*"})


def test_frequencies_and_reversal_are_those_of_the_weighted_answers_as_recorded():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(300, 1))
    answers = np.digitize(trait * [1, 1, 1, -1] + rng.normal(size=(300, 4)), [-1, 0, 1]) + 1
    table, counts = pd.DataFrame(answers, columns=list("abcd")), 1 + 3 * (answers[:, 0] > 2)
    key = {"all": ["a", "b", "c", "-d"]}
    repeated = sf.scales(table.loc[table.index.repeat(counts)], key).frequencies
    assert np.allclose(
        sf.scales(sf.Sample.from_rows(table, weights=counts), key).frequencies, repeated
    )
    adjusted, plain = (
        sf.scales(sf.Sample.from_rows(table, covariates=trait), key),
        sf.scales(table, key),
    )
    assert np.allclose(adjusted.frequencies, plain.frequencies)
    assert adjusted.scores.mean() == pytest.approx(plain.scores.mean())
