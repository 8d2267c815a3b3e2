"""The joint law of k and the detectable count, and the faults that it must not have."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor, simulate_spiked
from spikefactor.notes import Kind
from spikefactor.rank.posterior import noise
from spikefactor.rank.posterior.detectable import detect
from spikefactor.rank.posterior.keeping import joint_distribution, marginals
from spikefactor.rank.posterior.level_measures import measure
from spikefactor.rank.posterior.scale_structure import CLEAR_MARGIN, EVEN, scale_structure
from spikefactor.report.methods_paragraph import of_preparation
from spikefactor.sklearn import FactorAnalysis
from spikefactor.studies.families import FAMILIES

families = st.sampled_from(["messy_survey", "short_scales", "few_features", "returns_minor"])
drawn = st.builds(
    lambda name, seed: FAMILIES[name](np.random.default_rng(seed)).rows,
    families,
    st.integers(0, 999),
)


def both(rank):
    return rank.k, rank.k_detectable


def with_minor_factors(pattern, n_obs, seed, size=0.12):
    """Return a matrix from scales whose residuals hold ever weaker factors."""
    minor = np.random.default_rng(seed).standard_normal((len(pattern), 30)) * 0.85 ** np.arange(30)
    rows = simulate_factor(
        n_obs, pattern, factor_correlation=0.4, minor_loadings=size * minor, random_seed=seed
    ).rows
    return sf.Sample.from_covariance(rows.cov(), n_obs=n_obs)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(drawn)
def test_both_counts_are_marginals_of_one_law_in_which_k_is_at_most_m(rows):
    sample = sf.Sample.from_rows(rows).prepared()
    measures = measure(sample, detect(sample, equal_noise=False))
    kept, detectable = marginals(measures)
    keeping = joint_distribution(measures, np.ones(len(kept), bool), minor_odds=1)[1]
    assert not np.triu(keeping, 1).any()
    np.testing.assert_allclose(keeping.sum(axis=1), 1)
    np.testing.assert_allclose(detectable @ keeping, kept, atol=1e-6)
    rank = sf.rank_posterior(sample)
    np.testing.assert_allclose(rank.probability, kept, atol=1e-6)
    np.testing.assert_allclose(rank.probability_detectable, detectable, atol=1e-6)
    assert (rank.sensitivity["k"] <= rank.sensitivity["k_detectable"]).all()


@settings(max_examples=6, deadline=None, derandomize=True)
@given(drawn)
def test_a_prior_for_more_dimensions_never_lowers_k(rows):
    sample = sf.Sample.from_rows(rows).prepared()
    ranks = [sf.rank_posterior(sample, prior=odds) for odds in (0.01, 0.2, 0.75, 3, 50)]
    assert np.diff([both(rank) for rank in ranks], axis=0).min() >= 0
    assert np.diff([rank.probability @ rank.probability["k"] for rank in ranks]).min() > -0.01


def test_a_weight_of_zero_rules_out_both_counts():
    rank = sf.rank_posterior(sf.datasets.holzinger_swineford(), prior=[1, 1, 0, 1, 0, 0, 1])
    assert not rank.to_pandas().loc[[2, 4, 5]].any(axis=None)
    np.testing.assert_allclose(rank.to_pandas().sum(), 1)


def test_the_measures_of_two_equal_blocks_have_their_closed_forms():
    found = scale_structure(0.5 * np.kron(np.eye(2), np.ones((4, 4))) + 0.5 * np.eye(8), 800, 2)
    # As one scale, the lesser eigenvalues are 2.5 and six of 0.5, and the edge of noise is 1.1².
    np.testing.assert_allclose(found.facets, [np.sqrt(np.log(2.5 / (5.5 / 7) / 1.1**2)), 0])
    assert found.discrimination[1] == pytest.approx(CLEAR_MARGIN)
    np.testing.assert_allclose(found.modularity, [0, 0.5], atol=1e-9)
    np.testing.assert_allclose(found.imbalance, [0, np.log(EVEN) * np.log(2)])
    np.testing.assert_allclose(found.pairs[1], 2 * 0.5**4, atol=1e-6)
    np.testing.assert_allclose(found.narrowness[1], 0.5, atol=1e-6)


def test_discrimination_compares_correlations_with_sums_of_items():
    own, other, lengths = 0.5, 0.35, np.array([4, 5])
    scale, signs = np.repeat([0, 1], lengths), np.random.default_rng(0).choice([-1, 1], 9)
    matrix = np.where(scale[:, None] == scale, own, other) + (1 - own) * np.eye(9)

    def with_sum(correlation, items):
        return items * correlation / np.sqrt(items + items * (items - 1) * own)

    margins = with_sum(own, lengths - 1) - with_sum(other, lengths[::-1])
    found = scale_structure(matrix * np.outer(signs, signs), 500, 2)
    assert found.discrimination[1] == pytest.approx(margins[scale].mean())


def test_joined_scales_have_facets_and_split_ones_do_not_discriminate():
    pattern = simple_structure(15, 3, np.linspace(0.5, 0.8, 15))
    found = scale_structure(simulate_factor(10, pattern).truth.covariance, 300, 5)
    assert found.modularity.argmax() == found.discrimination.argmax() == 2
    assert found.facets[:2].min() > 0.5 > found.facets[2:].max()


def test_a_few_features_with_much_misfit_do_not_jump_to_the_identified_limit():
    samples = [with_minor_factors(simple_structure(10, 2, 0.6), 2000, seed) for seed in range(20)]
    for sample in samples:
        found = detect(sample, equal_noise=False).found
        heights = [found[m].log_evidence for m in sorted(found)]
        assert 6 not in found or heights[-1] < max(heights[:-1]) + 3


@pytest.mark.parametrize("n_obs", [2000, 10_000, 48_000])
def test_more_rows_detect_more_but_one_scale_stays_one(n_obs):
    for seed in range(3):
        rank = sf.rank_posterior(with_minor_factors(np.full((10, 1), 0.7), n_obs, seed))
        assert rank.k == 1


def test_many_correlated_scales_do_not_collapse():
    rank = sf.rank_posterior(with_minor_factors(simple_structure(100, 20, 0.7), 2000, 0, 0.08))
    assert rank.k == 20 < rank.k_detectable


@pytest.mark.parametrize(
    ("lengths", "sharp", "wide"), [([5, 5, 5, 5], 0.99, 0.97), ([7, 6, 4, 3], 0.85, 0.6)]
)
def test_misfit_widens_the_posterior(lengths, sharp, wide):
    pattern = 0.5 * np.repeat(np.eye(4), lengths, axis=0)
    clean, messy = (
        [sf.rank_posterior(with_minor_factors(pattern, 1500, seed, size)) for seed in range(4)]
        for size in (0, 0.2)
    )
    assert min(rank.probability[4] for rank in clean) > sharp
    assert np.mean([rank.probability.max() for rank in messy]) < wide


@pytest.mark.parametrize("seed", [0, 1, 2, 18, 25, 30])
def test_strong_spikes_near_the_identified_limit(seed):
    rows = simulate_spiked(50_000, 10, [20, 15, 10, 8, 5], random_seed=seed).rows
    assert both(sf.rank_posterior(sf.Sample.from_covariance(rows.cov(), n_obs=50_000))) == (5, 5)


@pytest.mark.parametrize(("p", "k"), [(24, 17), (60, 35)])
def test_spikes_are_found_where_they_outnumber_the_noise(p, k):
    simulation = simulate_spiked(3000, p, np.linspace(5, 40, k), random_seed=0)
    assert both(sf.rank_posterior(simulation.sample(with_rows=False))) == (k, k)


@pytest.mark.parametrize(("loading", "n_obs"), [(0.8, 2000), (0.6, 500)])
def test_many_short_scales_do_not_pass_for_misfit(loading, n_obs):
    pattern = simple_structure(60, 20, np.tile([loading - 0.1, loading, loading + 0.1], 20))
    rows = simulate_factor(n_obs, pattern, factor_correlation=0.3, random_seed=0).rows
    assert sf.rank_posterior(rows).k == 20


def test_a_run_of_faint_dimensions_has_one_peak():
    for seed in range(4):
        sample = with_minor_factors(simple_structure(25, 5, 0.6), 3000, seed)
        chances = np.exp(
            (heights := detect(sample, equal_noise=False).log_posterior()) - max(heights)
        )
        assert np.diff(chances[chances.argmax() :]).max(initial=0) <= 1e-12


def test_unrelated_columns_add_no_dimension():
    pattern = np.vstack([simple_structure(6, 2, 0.7), np.zeros((3, 2))])
    ranks = [
        sf.rank_posterior(simulate_factor(1000, pattern, random_seed=s).rows) for s in range(5)
    ]
    assert [both(rank) for rank in ranks] == [(2, 2)] * 5


@pytest.mark.parametrize("size", [1e-2, 1e-4, 1e-5, 1e-8, 0])
@pytest.mark.parametrize("equal_noise", [False, True])
def test_wide_data_with_almost_no_noise(size, equal_noise):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((30, 3)) @ rng.standard_normal((3, 200))
    rows += size * rng.standard_normal(rows.shape)
    assert both(sf.rank_posterior(rows, equal_noise=equal_noise)) == (3, 3)


@pytest.mark.parametrize("decimals", [15, 4])
def test_shares_are_counted_within_their_rank(decimals):
    amounts = np.exp(0.2 * simulate_spiked(800, 24, [12, 8], random_seed=1).rows)
    shares = amounts.div(amounts.sum(axis=1), axis=0).round(decimals)
    assert sf.rank_posterior(shares).k == 2


@pytest.mark.parametrize("shape", [(60, 600), (40, 3000), (150, 100)])
@pytest.mark.parametrize(("holders", "expected"), [(1, 2), (2, 2), (5, 3)])
def test_one_or_two_rows_hold_no_dimension(shape, holders, expected):
    rows = simulate_spiked(*shape, [shape[1] / 5, shape[1] / 8], random_seed=1).rows.to_numpy(
        copy=True
    )
    rows[:holders] += 1.7 * np.random.default_rng(2).standard_normal(shape[1])
    for estimator in (None, "pearson"):
        rank = sf.rank_posterior(sf.Sample.from_rows(rows, estimator=estimator))
        assert both(rank) == (expected, expected)


def test_a_duplicated_row_is_named_and_is_no_dimension():
    rows = simulate_spiked(60, 600, [120, 75], random_seed=1).rows
    rows.loc[41] = rows.loc[7]
    rank = sf.rank_posterior(rows)
    assert both(rank) == (2, 2)
    assert [note.names for note in rank.notes if note.kind is Kind.UNCOUNTED_ROWS] == [("7", "41")]


def test_wide_data_with_correlated_noise_keep_the_axes_that_carry_over():
    strengths = np.r_[400, 250, 150, 20 / np.arange(1, 120) ** 0.6]
    rank = sf.rank_posterior(simulate_spiked(50, 3000, 1 + strengths, random_seed=3).rows)
    assert rank.k == 3 < rank.k_detectable


@pytest.mark.parametrize("shape", [(1500, 150), (150, 1500)])
def test_the_shortcuts_for_large_matrices_change_little(shape, monkeypatch):
    limit = np.sqrt(shape[1] / shape[0])
    rows = simulate_spiked(*shape, 1 + limit * np.r_[60, 20, 5, 3, 1.6], random_seed=4).rows
    exact = sf.rank_posterior(rows)
    monkeypatch.setattr(noise, "LARGE", 100)
    quick = sf.rank_posterior(rows)
    assert both(quick) == both(exact)
    assert np.abs(quick.to_pandas().sub(exact.to_pandas(), fill_value=0)).max(axis=None) < 0.1
    np.testing.assert_allclose(quick.strength, exact.strength, rtol=0.08)


@pytest.mark.parametrize("with_missing", [False, True])
def test_features_that_vary_only_in_lone_rows_go_with_them(with_missing):
    rows = simulate_spiked(40, 1000, [200, 125], random_seed=1).rows.to_numpy(copy=True)
    rows[:, :200] = 0
    rows[3, :200] = np.random.default_rng(0).uniform(1, 2, 200)
    rows[10, -1] = np.nan if with_missing else 0
    assert both(sf.rank_posterior(sf.Sample.from_rows(rows, screen=False))) == (2, 2)


def test_wide_rows_listed_three_times_count_once():
    rows = simulate_spiked(30, 300, [60, 40], random_seed=1).rows.to_numpy()
    assert both(sf.rank_posterior(np.vstack([rows] * 3))) == (2, 2)


def test_long_data_of_exactly_low_rank():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 3)) @ rng.standard_normal((3, 20))
    assert both(sf.rank_posterior(rows)) == (3, 3)


def test_the_automatic_fit_spends_no_factor_on_lone_rows():
    rows, truth = simulate_spiked(60, 600, [30, 15], random_seed=1)
    rows.iloc[:2] += 1.7 * np.random.default_rng(2).standard_normal(600)
    fit = FactorAnalysis("auto").fit(rows).fit_
    assert (fit.k, fit.n_obs) == (2, 58)
    assert np.cos(subspace_angles(fit.loadings, truth.loadings)).min() > 0.6
    notes = sf.compare_levels(rows, [1, 2]).notes
    assert [note.names for note in notes if note.kind is Kind.LONE_ROWS] == [("0", "1")]


def test_lone_rows_are_found_among_rows_with_the_same_label():
    rows, _ = simulate_spiked(60, 600, [30, 15], random_seed=1)
    rows.iloc[:2] += 1.7 * np.random.default_rng(2).standard_normal(600)
    result = sf.analyze(rows.set_axis(["case", "control"] * 30), sampling_seconds=0)
    assert np.array_equal(result.sample.rows, rows.iloc[2:])
    kinds = [note.kind for note in result.notes]
    assert (kinds.count(Kind.LONE_ROWS), kinds.count(Kind.UNCOUNTED_ROWS)) == (1, 0)
    assert "alone or in pairs were left out (2 in all)" in of_preparation(result.fit)


def test_tied_axes_are_kept_together_beside_a_faint_one():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((8, 3000))[np.arange(24) % 8] + 1.3 * rng.standard_normal((24, 3000))
    rows += np.outer(rng.standard_normal(24), 0.2 * rng.standard_normal(3000))
    assert both(sf.rank_posterior(rows * rng.uniform(0.7, 1.3, (24, 1)))) == (7, 8)


def test_fading_dimensions_in_few_rows_give_a_steady_count():
    spikes = 1 + 200 / np.arange(1, 60) ** 1.2
    tables = (simulate_spiked(30, 600, spikes, random_seed=seed).rows for seed in range(8))
    kept, detectable = np.transpose([both(sf.rank_posterior(rows)) for rows in tables])
    assert np.ptp(kept) <= 1 < 4 < np.ptp(detectable)


def test_dimensions_that_use_up_the_rows_are_no_evidence_of_clean_data():
    spikes = np.geomspace(400, 200, 8)
    exact = []
    for n_obs in (30, 240):
        sample = sf.Sample.from_rows(simulate_spiked(n_obs, 600, spikes, random_seed=0).rows)
        exact.append(measure(sample, detect(sample, equal_noise=False)).exact[7])
    assert exact[0] < 0.2 < 0.8 < exact[1]


def test_even_lengths_count_for_nothing_among_codes_and_measurements():
    rows = simulate_factor(400, simple_structure(10, 5, 0.7), random_seed=0).rows.to_numpy()
    items, is_code = np.digitize(rows, [-1, 0, 1]).astype(float), np.arange(10) % 2 == 0
    imbalances = []
    for table in (rows, items, np.where(is_code, items, rows)):
        sample = sf.Sample.from_rows(table).prepared()
        imbalances.append(measure(sample, detect(sample, equal_noise=False)).structure.imbalance[4])
    even = np.log(EVEN) * np.log(5)
    np.testing.assert_allclose(imbalances, [even, even, 0])


@pytest.mark.parametrize("strength", [0.3, 3, 3000])
def test_single_precision_leaves_the_evidence_of_a_large_table(strength, monkeypatch):
    spikes = 1 + 120 * strength * 0.7 ** np.arange(12)
    sample = sf.Sample.from_rows(simulate_spiked(120, 1200, spikes, random_seed=0).rows)
    monkeypatch.setattr(noise, "LARGE", 100)
    rough = sf.rank_posterior(sample).probability_detectable
    monkeypatch.setattr(noise, "WELL_CONDITIONED", 0)
    np.testing.assert_allclose(rough, sf.rank_posterior(sample).probability_detectable, atol=1e-3)


@pytest.mark.parametrize(("p", "k", "n_obs"), [(56, 41, 2200), (64, 45, 4200), (42, 30, 1600)])
def test_dozens_of_similar_spikes_do_not_pass_for_misfit(p, k, n_obs):
    spikes = np.random.default_rng(0).uniform(5, 40, k)
    simulation = simulate_spiked(n_obs, p, spikes, random_seed=0)
    rank = sf.rank_posterior(simulation.sample(with_rows=False))
    assert (rank.k, rank.k_detectable, rank.misfit) == (k, k, 0)
    assert rank.probability[k] > 0.9


def test_two_scales_on_one_factor_take_the_place_of_a_minor_factor():
    # Two close scales share the third factor, and the fourth runs across the other two scales.
    between = np.eye(4)
    between[2, 3] = between[3, 2] = 0.75
    minor = np.r_[np.tile([0.3, -0.3], 6), np.zeros(12)]
    matrix = 0.4 * np.kron(between, np.ones((6, 6))) + np.outer(minor, minor)
    np.fill_diagonal(matrix, 1)
    imbalance = scale_structure(matrix, 2000, 4).imbalance[3]
    # Both refined partitions have four scales of six. That by closest factor has 6, 6, 12 and 0.
    variations = np.array([np.std([6, 6, 12, 0], ddof=1) / 6, 0, 0])
    assert imbalance == pytest.approx(np.log(variations + EVEN).mean() * np.log(4))


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_factor_across_two_groups_of_clean_measurements_is_kept(seed):
    loadings = np.column_stack([0.62 * np.eye(2).repeat(6, axis=0), np.resize([0.55, 0], 12)])
    assert (
        sf.rank_posterior(sf.datasets.simulate_factor(600, loadings, random_seed=seed).rows).k == 3
    )
