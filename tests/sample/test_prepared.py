"""`Sample.prepared`: each decision is made on evidence, once, and every method sees it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import spikefactor as sf
from spikefactor import Sample
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.notes import Kind
from spikefactor.sample import resample

PATTERN = simple_structure(18, 3, 0.7)
DECISIONS = {Kind.STRAY_ROWS, Kind.PERSISTENCE, Kind.TRANSFORMED, Kind.HEAVY_TAILS, Kind.LATENT}


def clean(n_obs=600, seed=0, **options):
    return simulate_factor(n_obs, PATTERN, random_seed=seed, **options).rows


def strays():
    rows = clean().copy()
    rows.iloc[:5] += 8 * np.random.default_rng(1).normal(size=18)
    return rows


def persistent(phi=0.7, seed=0):
    rows = clean(seed=seed)
    return pd.DataFrame(
        lfilter([np.sqrt(1 - phi**2)], [1, -phi], rows, axis=0), columns=rows.columns
    )


def floored():
    return clean().clip(0.3, 2.6).round()


CASES = {
    Kind.STRAY_ROWS: (strays, {"keep_strays": True}),
    Kind.PERSISTENCE: (persistent, {"transform": "none"}),
    Kind.TRANSFORMED: (lambda: clean().cumsum(), {"transform": "none"}),
    Kind.HEAVY_TAILS: (lambda: clean(df=4), {"estimator": "pearson"}),
    Kind.LATENT: (floored, {"estimator": "pearson"}),
}


def decisions(data, **options):
    return {note.kind for note in Sample.from_rows(data, **options).prepared().notes} & DECISIONS


def test_clean_rows_are_left_as_they_are():
    sample = Sample.from_rows(clean())
    assert sample.prepared() is sample


@pytest.mark.parametrize("kind", CASES)
def test_each_decision_is_made_once_and_can_be_overridden(kind, tmp_path):
    make, override = CASES[kind]
    assert decisions(make()) == {kind}
    assert kind not in decisions(make(), **override)
    sample = Sample.from_rows(make())
    prepared = sample.prepared()
    assert sample.prepared() is prepared is prepared.prepared()
    sf.save(prepared, tmp_path / "sample.nc")
    loaded = sf.load(tmp_path / "sample.nc")
    assert loaded.prepared() is loaded
    assert_allclose(loaded.align(make()), prepared.align(make()))


@pytest.mark.parametrize("kind", CASES)
def test_the_prepared_sample_gives_the_true_model(kind):
    rows = CASES[kind][0]()
    prepared = Sample.from_rows(rows).prepared()
    assert sf.rank_posterior(rows).k == 3
    fit = sf.fit_factors(prepared, 3)
    assert_allclose(np.sort(np.abs(fit.loadings), axis=1), np.sort(PATTERN, axis=1), atol=0.17)
    assert fit.fit_indices(rows).p_value > 0.001
    old, new = sf.factor_scores(fit, rows), sf.factor_scores(fit, rows[-9:], sample=prepared)
    assert_allclose(new[-8:], old[-8:], atol=1e-9)
    replicate = resample(prepared, np.random.default_rng(0))
    assert (replicate.estimator, replicate.n_obs) == (prepared.estimator, prepared.n_obs)


def test_the_long_tail_of_a_skewed_factor_is_kept():
    rng = np.random.default_rng(0)
    rows = rng.lognormal(0, 0.8, (600, 1)) + 0.4 * rng.standard_t(6, (600, 10))
    assert Sample.from_rows(rows).prepared().n_obs == 600


@pytest.mark.parametrize("shape", [(30, 200), (12, 50), (300, 20)])
@pytest.mark.parametrize("k", [1, 3])
def test_rows_with_almost_no_noise_have_no_heavy_tails(shape, k):
    rng = np.random.default_rng(k)
    rows = rng.normal(size=(shape[0], k)) @ rng.normal(size=(k, shape[1]))
    assert not decisions(rows + 1e-4 * rng.normal(size=shape))


def test_a_huge_table_is_judged_by_some_of_its_columns(monkeypatch):
    monkeypatch.setattr("spikefactor.sample.table.PROBE_CELLS", 0)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 3000))
    assert not decisions(rows)
    assert decisions(rows * rng.lognormal(0, 0.3, (80, 1))) == {Kind.HEAVY_TAILS}
    assert decisions(lfilter([1], [1, -0.4], rows, axis=0)) == {Kind.PERSISTENCE}


def test_a_direct_fit_stays_plain():
    rows = strays()
    assert_allclose(sf.fit_factors(rows, 3).scale, rows.std())


@pytest.mark.parametrize("phi", [-0.6, 0.3, 0.9])
def test_the_test_of_fit_holds_on_autocorrelated_rows(phi):
    samples = [Sample.from_rows(persistent(phi, seed)).prepared() for seed in range(8)]
    tests = [sf.fit_factors(sample, 3, method="ml").fit_indices() for sample in samples]
    assert np.mean([test.chi_square / test.df for test in tests]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_no_persistent_series_is_singled_out_as_a_walk(seed):
    assert decisions(persistent(0.93, seed)) == {Kind.PERSISTENCE}


def test_prices_become_returns():
    returns = clean() / 30
    prepared = Sample.from_rows(100 * np.exp(returns.cumsum())).prepared()
    assert prepared.transform == "returns"
    assert_allclose(prepared.rows, returns[1:], atol=1e-12)


def test_only_the_random_walks_are_differenced():
    rows = clean()
    mixed = rows.assign(**{name: rows[name].cumsum() for name in rows.columns[::3]})
    assert_allclose(Sample.from_rows(mixed).prepared().rows, rows[1:], atol=1e-12)


def test_a_covariate_in_levels_is_differenced_with_the_features():
    market = np.random.default_rng(5).normal(size=600)
    steps = clean().add(market, axis=0).assign(market=market)
    prepared = Sample.from_rows(steps.cumsum(), covariates=["market"]).prepared()
    expected = Sample.from_rows(steps[1:], covariates=["market"])
    assert_allclose(prepared.covariance, expected.covariance, atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_ordinal", [False, True])
def test_sorted_rows_are_no_time_series(seed, is_ordinal):
    rows = clean(seed=seed).iloc[:, 3:9]
    rows = rows.round().clip(-2, 2) if is_ordinal else rows
    by_all = rows.sort_values(list(rows.columns[::-1]))
    scores = [rows.sum(axis=1), rows.iloc[:, 0], rows @ np.random.default_rng(seed).normal(size=6)]
    for table in (
        by_all,
        *(by_all.loc[x[by_all.index].sort_values(kind="stable").index] for x in scores),
    ):
        assert not decisions(table, screen=False) & {Kind.PERSISTENCE, Kind.TRANSFORMED}


@pytest.mark.parametrize("size", [15, 60])
def test_rows_listed_by_class_are_no_time_series(size):
    means = np.random.default_rng(size).normal(0, 0.5, (600 // size, 18))
    assert Kind.PERSISTENCE not in decisions(clean() + means.repeat(size, axis=0))


@pytest.mark.parametrize("n_groups", [2, 3, 4])
def test_rows_sorted_by_size_within_groups_are_no_random_walks(n_groups):
    rng = np.random.default_rng(n_groups)
    sizes = np.sort(rng.uniform(15, 45, (n_groups, 50))).reshape(-1, 1)
    shapes = rng.uniform(0.9, 1.1, (n_groups, 6)).repeat(50, axis=0)
    assert Kind.TRANSFORMED not in decisions(sizes * shapes + rng.normal(0, 0.4, shapes.shape))


@pytest.mark.parametrize("n_groups", [1, 3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_rows_sorted_by_a_measurement_with_curved_effects_are_no_time_series(n_groups, seed):
    rng = np.random.default_rng(seed)
    ages = np.sort(rng.uniform(-2, 2, (n_groups, 600 // n_groups))).reshape(-1, 1)
    effects = np.cos(ages * rng.uniform(1, 9, 18) + rng.uniform(0, 6, 18))
    table = (clean(seed=seed) + effects).assign(age=ages)
    assert not decisions(table, screen=False) & {Kind.PERSISTENCE, Kind.TRANSFORMED}


def test_a_steadily_rising_index_is_no_sign_of_sorting():
    index = np.random.default_rng(0).gamma(8, size=600).cumsum()
    found = decisions(persistent().assign(index=index), screen=False)
    assert found >= {Kind.PERSISTENCE, Kind.TRANSFORMED}


def test_a_property_of_the_rows_groups_is_no_random_walk():
    rng = np.random.default_rng(0)
    tax = rng.normal(size=12).repeat(50)
    assert Kind.TRANSFORMED not in decisions(persistent(0.4, 0).assign(tax=tax), screen=False)


def test_random_walks_with_one_great_shock_are_still_differenced():
    steps = clean()
    steps.iloc[400] *= 60
    assert Sample.from_rows(steps.cumsum()).prepared().transform == "differences"


def test_sorted_answers_have_one_dimension():
    assert (
        sf.rank_posterior(sf.read_data(Path(__file__).parent / "files/sorted_answers.csv")).k == 1
    )


@pytest.mark.parametrize("ceiling", [np.inf, 60])
def test_sliders_with_a_floor_get_the_correlations_behind_them(ceiling):
    latent = clean(2000)
    sliders = (30 * latent - np.linspace(-20, 25, 18)).clip(0, ceiling)
    prepared = Sample.from_rows(sliders).prepared()
    assert prepared.estimator == "polychoric"
    assert_allclose(prepared.covariance, latent.corr(), atol=0.08)
    assert_allclose(
        Sample.from_rows(sliders**2, screen=False).prepared().covariance, prepared.covariance
    )


def test_bounded_items_are_never_weighted_or_left_out():
    heavy = clean(df=3)
    age = np.random.default_rng(0).normal(size=600)
    assert decisions(heavy.round().clip(-3, 3)) <= {Kind.LATENT}
    assert not decisions((50 + 25 * heavy).clip(0, 100).round())
    assert decisions(floored(), covariates=age) == {Kind.LATENT}


def test_a_floor_in_some_measurements_makes_no_factor():
    rng = np.random.default_rng(0)
    rows = 0.8 * rng.normal(size=(800, 1)) + 0.6 * rng.normal(size=(800, 12))
    rows[:, :4] = rows[:, :4].clip(0.5)
    assert Sample.from_rows(rows).prepared().estimator == "polychoric"
    assert sf.rank_posterior(rows).k == 1


def dated_prices(seed=0):
    rng = np.random.default_rng(seed)
    steps = 0.01 * (rng.normal(size=(500, 1)) + rng.normal(size=(500, 8)))
    days = pd.bdate_range("2021-01-04", periods=500)
    return pd.DataFrame(50 * np.exp(steps.cumsum(axis=0)), days).add_prefix("p")


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y"])
@pytest.mark.parametrize("transform", [None, "returns"])
def test_prices_are_put_in_date_order(spelling, transform):
    prices = dated_prices()
    expected = Sample.from_rows(prices, transform=transform).prepared()
    prices = prices if spelling is None else prices.set_axis(prices.index.strftime(spelling))
    found = Sample.from_rows(prices.sample(frac=1, random_state=0), transform=transform).prepared()
    assert found.transform == expected.transform != "none"
    assert np.allclose(found.rows, expected.rows)


@pytest.mark.parametrize("factor", [100, 0.01, -1])
def test_single_bad_prices_hide_no_walk(factor):
    prices = dated_prices()
    is_bad = np.arange(500)[:, None] == 30 + 50 * np.arange(8)
    found = Sample.from_rows(prices.mask(is_bad, factor * prices)).prepared()
    assert np.allclose(
        found.rows, Sample.from_rows(prices.mask(is_bad)).prepared().rows, equal_nan=True
    )
    with pytest.raises(sf.DataError, match="0 is likely a missing code"):
        Sample.from_rows(prices.mask(is_bad, 0))


def test_reversed_prices_have_changes_but_no_returns():
    assert Sample.from_rows(dated_prices(), reverse=["p0"]).prepared().transform == "differences"
    with pytest.raises(sf.DataError, match="no returns: p0"):
        Sample.from_rows(dated_prices(), reverse=["p0"], transform="returns")


def test_two_binary_columns_leave_the_other_decisions_open():
    rng = np.random.default_rng(0)
    flags = {name: rng.integers(2, size=500) for name in ("a", "b")}
    assert Sample.from_rows(dated_prices().assign(**flags)).prepared().transform != "none"
    rows = pd.DataFrame(0.8 * rng.normal(size=(500, 1)) + 0.6 * rng.normal(size=(500, 12)))
    items = rows.add(np.tile([-1.3, 1.3], 6)).apply(np.digitize, bins=[-0.6, 0, 0.6])
    assert np.allclose(Sample.from_rows(items.assign(**flags)).prepared().mean, 0)
    rows[:4] += 30
    assert Sample.from_rows(rows.assign(**flags)).prepared().n_obs == 496


def test_dates_that_only_seem_out_of_order_and_panels_keep_their_order():
    prices = dated_prices()
    expected = Sample.from_rows(prices, transform="returns").rows
    months = pd.date_range("1960-01-31", periods=500, freq="ME").strftime("%m/%d/%y")
    assert np.allclose(
        Sample.from_rows(prices.set_axis(months), transform="returns").rows, expected
    )
    panel = prices.iloc[np.arange(500).reshape(50, 10).T.ravel()]
    found = Sample.from_rows(panel, clusters=np.arange(500) // 50, transform="returns")
    assert found.n_obs == 490


def test_a_table_is_scored_as_it_was_sorted_and_repaired():
    prices = dated_prices()
    prices.iloc[100, 0] *= 100
    prices = prices.sample(frac=1, random_state=0)
    sample = Sample.from_rows(prices).prepared()
    fit = sf.fit_factors(sample, 1)
    assert np.allclose(sf.factor_scores(fit, prices, sample=sample), sf.factor_scores(fit, sample))


def test_a_rare_answer_of_a_binary_column_is_no_outlier():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(0.7 * rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=(400, 8)))
    for flags in ({}, {"common": rng.integers(2, size=400)}):
        table = rows.assign(rare=1 * (np.arange(400) % 80 == 7), **flags)
        prepared = Sample.from_rows(table).prepared()
        assert prepared.rows.shape == table.shape
        assert prepared.estimator != "student"


def test_floors_keep_no_gross_row():
    rng = np.random.default_rng(0)
    rows = 0.8 * rng.normal(size=(800, 1)) + 0.6 * rng.normal(size=(800, 12))
    rows[:, :4] = rows[:, :4].clip(0.5)
    rows[7] = rng.uniform(40, 70, 12)
    prepared = Sample.from_rows(rows).prepared()
    assert (prepared.n_obs, prepared.estimator) == (799, "polychoric")
