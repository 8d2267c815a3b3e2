"""Totals are named, constant sums are analysed within their rank, and so are partial designs."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import spikefactor as sf
from spikefactor import DataError, Sample
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.notes import Kind
from spikefactor.sample import as_sample, dependent_features

FILES = Path(__file__).parent / "files"


def items(seed=0, n_obs=500):
    return simulate_factor(n_obs, simple_structure(12, 3, 0.7), random_seed=seed).rows


def named(sample, kind):
    return [name for note in sample.notes if note.kind == kind for name in note.names]


def alleles(seed, missing):
    """Return the counts of 4 alleles at each of 25 loci, in three populations."""
    rng = np.random.default_rng(seed)
    frequencies = rng.dirichlet(np.ones(4), (3, 25))[np.arange(400) % 3]
    counts = rng.multinomial(2, frequencies).astype(float)
    counts[rng.random((400, 25)) < missing] = np.nan
    return counts.reshape(400, -1)


@pytest.mark.parametrize("missing", [0, 0.02, 0.1])
def test_allele_counts_are_counted_and_fitted_within_their_rank(missing):
    sample = Sample.from_rows(alleles(0, missing))
    assert sample.max_rank == sample.n_features - 25
    assert len(named(sample, Kind.DEPENDENT_COLUMNS)) == sample.n_features
    assert sf.rank_posterior(sample).k == 2
    fit = sf.fit_factors(sample, 2)
    assert fit.converged


@pytest.mark.parametrize("decimals", [2, 15])
def test_shares_pass_but_a_subtotal_of_them_does_not(decimals):
    amounts = np.exp(items() / 3)
    shares = (100 * amounts.div(amounts.sum(axis=1), axis=0)).round(decimals)
    assert as_sample(shares).max_rank == 11
    assert (
        Sample.from_covariance(amounts.div(amounts.sum(axis=1), axis=0).corr(), n_obs=500).max_rank
        == 11
    )
    with pytest.raises(DataError, match="collinear"):
        as_sample(shares.assign(part=shares.iloc[:, :4].sum(axis=1)))


@pytest.mark.parametrize(("points", "decimals"), [(80, 4), (80, 15), (10, 2), (10, 15)])
def test_smooth_curves_pass(points, decimals):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, points)
    shapes = np.exp(-((grid - np.linspace(0, 1, 7)[:, None]) ** 2) / 0.3)
    assert as_sample((rng.normal(size=(300, 7)) @ shapes).round(decimals)).max_rank <= max(
        7, points / 3
    )


def test_subscales_and_their_total_are_all_named():
    rows = items()
    sums = {f"s{j}": rows.iloc[:, 4 * j : 4 * j + 4].sum(axis=1) for j in range(3)}
    table = rows.assign(**sums, total=rows.sum(axis=1))
    assert dependent_features(Sample.from_rows(table)) == (*sums, "total")


def test_rare_alleles_of_one_individual_pass():
    counts = np.random.default_rng(0).binomial(2, 0.4, (300, 60))
    counts[:, :2] = 0
    counts[7, :2] = 1
    assert as_sample(counts).max_rank == 59


def test_rounded_relations_survive_covariates_and_differencing(tmp_path):
    rows = items().round(2)
    table = rows.assign(overall=rows.mean(axis=1).round(2), age=items(1)["x1"])
    assert dependent_features(Sample.from_rows(table, covariates="age")) == ("overall",)
    walks = items().cumsum()
    prepared = Sample.from_rows(walks.sub(walks.mean(axis=1), axis=0).round(2)).prepared()
    sf.save(prepared, tmp_path / "sample.nc")
    assert (prepared.transform, sf.load(tmp_path / "sample.nc").max_rank) == ("differences", 11)


def test_a_reversed_copy_is_no_design():
    rows = items()
    assert dependent_features(Sample.from_rows(rows.assign(again=6 - rows["x3"]))) == ("again",)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_a_rounded_mean_is_named_wherever_it_stands(seed, decimals):
    rows = (3 + items(seed)).round().clip(1, 5)
    assert not dependent_features(Sample.from_rows(rows))
    rows.insert(6 * seed, "overall", rows.mean(axis=1).round(decimals))
    assert dependent_features(Sample.from_rows(rows)) == ("overall",)


def test_a_rounded_composite_is_named():
    with pytest.raises(DataError, match=r"exclude=\['overall'\]"):
        sf.rank_posterior(sf.read_data(FILES / "rounded_composite.csv"))


def test_close_features_with_noise_of_their_own_pass():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(400, 1)) + 0.03 * rng.normal(size=(400, 8))).round(2)
    assert as_sample(rows).max_rank == 8


@pytest.mark.parametrize("n_obs", [32, 40, 60])
def test_few_rows_of_whole_numbers_are_not_dependent_by_chance(n_obs):
    for rng in np.random.default_rng(0).spawn(10):
        assert as_sample(rng.normal(50, 4, (n_obs, 30)).round()).max_rank == 30


def test_one_refusal_names_every_column_to_remove():
    rows = items()
    rows = rows.assign(a=rows["x1"] - rows["x2"], b=rows["x1"] - rows["x3"], c=2 * rows["x9"])
    with pytest.raises(DataError, match=r"exclude=\['a', 'b', 'c'\]"):
        as_sample(rows)


def test_forms_that_nothing_links_are_refused():
    with pytest.raises(DataError, match=r"never observed together: Q1, Q3.*; Q2, Q4"):
        sf.read_data(FILES / "disjoint_forms.csv")


def test_pairs_never_observed_together_are_named_and_cost_degrees_of_freedom():
    rows = items(n_obs=800).copy()
    rows.iloc[:400, [0, 4]] = rows.iloc[400:, [1, 5, 9]] = np.nan
    sample = Sample.from_rows(rows)
    assert len(pairs := named(sample, Kind.NEVER_TOGETHER)) == 6
    assert "x1 with x2" in pairs


@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_a_row_with_most_of_the_variance_is_named_by_every_method(columns):
    rows = pd.DataFrame(items()).copy()
    rows.iloc[17, columns] += 400
    assert named(sf.fit_factors(rows, 3), Kind.DOMINANT_ROW) == ["17"]
    rank = sf.rank_posterior(rows)
    assert (rank.k, named(rank, Kind.STRAY_ROWS)) == (3, ["17"])
    kept = Sample.from_rows(rows, keep_strays=True, estimator="pearson").prepared()
    assert named(kept, Kind.DOMINANT_ROW) == ["17"]


def test_one_pass_over_lazy_rows_notices_such_a_row():
    rows = items().to_numpy().copy()
    assert not Sample.from_rows(da.from_array(rows, chunks=200)).notes
    rows[317] += 400
    [note] = Sample.from_rows(da.from_array(rows, chunks=200), screen=False).notes
    assert note.kind == Kind.DOMINANT_ROW


def test_tests_of_fit_allow_for_what_the_rows_cannot_show():
    assert np.isnan(sf.fit_factors(alleles(0, 0.02), 2).fit_indices().chi_square)
    ratios = []
    for seed in range(12):
        rows = items(seed, n_obs=800).copy()
        rows.iloc[:400, [0, 4]] = rows.iloc[400:, [1, 5, 9]] = np.nan
        test = sf.fit_factors(rows, 3, method="ml").fit_indices(rows)
        assert test.df == 33 - 6
        ratios.append(test.chi_square / test.df)
    assert np.mean(ratios) == pytest.approx(1, abs=0.3)


def test_only_the_items_of_a_whole_numbered_total_are_named():
    rows = simulate_factor(400, simple_structure(12, 2, 0.7), random_seed=0).rows
    items = (1.5 * rows).round().clip(-3, 3).set_axis(list("abcdefghijkl"), axis=1)
    with pytest.raises(DataError, match=r"collinear: b, c, d, total\."):
        sf.fit_factors(items.assign(total=items.b + items.c + items.d), 2)


@pytest.mark.parametrize("total", ["sum", "mean"])
def test_totals_are_named_though_no_row_is_complete(total):
    rows = simulate_factor(400, simple_structure(80, 8, 0.6), random_seed=0).rows
    items = rows.round().mask(np.random.default_rng(0).random(rows.shape) < 0.07)
    totals = {f"scale{j}": items.iloc[:, 10 * j : 10 * j + 10].agg(total, axis=1) for j in (0, 3)}
    assert dependent_features(Sample.from_rows(items)) == ()
    assert dependent_features(Sample.from_rows(items.assign(**totals))) == tuple(totals)


def test_the_column_to_leave_out_is_one_that_ends_the_relation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 6)), columns=list("abcdef"))
    area = (300 + 100 * rng.normal(size=2000)).round()
    table.insert(0, "area", area)
    table.insert(1, "again", area + 0.1 * table["f"] + 0.05 * rng.normal(size=2000))
    with pytest.raises(DataError, match=r"exclude=\['again'\]"):
        sf.fit_factors(table, 1)


def test_a_cross_rate_is_named_once_prices_become_returns():
    steps = np.random.default_rng(0).normal(0, 0.03, (1000, 5))
    rates = pd.DataFrame(np.exp(steps.cumsum(axis=0)), columns=list("abcde"))
    rates["cross"] = rates["a"] / rates["b"]
    with pytest.raises(DataError, match=r"returns are exactly collinear: a, b, cross.*\['cross'\]"):
        sf.rank_posterior(rates)


def test_a_total_beside_a_rougher_one_is_no_curve():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(2000, 1)) + 2 * rng.normal(size=(2000, 16))
    table = pd.DataFrame(np.digitize(latent, [-2, -1, 0, 1, 2])).add_prefix("q")
    table["total"] = table.iloc[:, :12].sum(axis=1)
    table["rough"] = (table.iloc[:, 4:16].sum(axis=1) + rng.normal(0, 0.6, 2000)).round()
    with pytest.raises(DataError, match="collinear"):
        sf.fit_factors(table, 1)


def test_data_without_noise_are_fitted_at_their_rank():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 12))
    fit = sf.fit_factors(rows, sf.rank_posterior(rows).k)
    assert fit.k == 3
    np.testing.assert_allclose(fit.implied_covariance, np.corrcoef(rows.T), atol=1e-6)


@pytest.mark.parametrize("count", [2, 7, 12])
def test_reversed_copies_are_named_however_many(count):
    answers = items().rank(pct=True).mul(5).apply(np.ceil)
    copies = (6 - answers.iloc[:, :count]).add_suffix("_r")
    assert dependent_features(Sample.from_rows(answers.join(copies))) == tuple(copies)


def test_sums_that_skip_missing_answers_are_named_though_few_rows_are_complete():
    rng = np.random.default_rng(0)
    rows = simulate_factor(400, simple_structure(40, 4, 0.6), random_seed=0).rows
    answers = (rows * rng.choice([-1, 1], 40)).rank(pct=True).mul(5).apply(np.ceil)
    answers = answers.mask(rng.random(answers.shape) < 0.1)
    sums = {f"sum{j}": answers.iloc[:, 10 * j : 10 * j + 10].sum(axis=1) for j in range(4)}
    assert dependent_features(Sample.from_rows(answers.assign(**sums))) == tuple(sums)


def test_a_scale_may_not_hold_its_own_total():
    rows = items().iloc[:, :4]
    with pytest.raises(DataError, match=r"exclude=\['total'\]"):
        sf.scales(rows.assign(total=rows.sum(axis=1)), {"all": "*"})
