"""Rows in clusters: sizes, errors, tests and resampling all count the clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import spikefactor as sf
from spikefactor import DataError, Sample
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.sample import (
    influence_of,
    matrix_of,
    random_halves,
    resample,
    reweighted,
    with_estimator,
)

PATTERN = simple_structure(9, 3, 0.7)


def rows_of(n_obs, seed):
    return simulate_factor(n_obs, PATTERN, random_seed=seed).rows.to_numpy()


def classes(seed, count=40, size=15, share=0.5):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(count), size))
    between, within = rows_of(count, 2 * seed)[labels], rows_of(len(labels), 2 * seed + 1)
    return Sample.from_rows(share**0.5 * between + (1 - share) ** 0.5 * within, clusters=labels)


def variances(sample):
    influence = influence_of(sample, standardize=True)
    return (influence**2).sum(axis=0) / len(influence) ** 2


def test_copies_of_a_row_count_once():
    once = Sample.from_rows(rows_of(200, 0))
    copied = Sample.from_rows(once.rows.repeat(5, axis=0), clusters=np.arange(1000) // 5)
    assert copied.n_effective == pytest.approx(200, rel=0.02)
    assert_allclose(variances(copied), variances(once), rtol=0.02)
    assert copied.prepared() is copied
    assert sf.rank_posterior(copied).k == 3


def test_clusters_that_mean_nothing_cost_nothing():
    assert classes(0, share=0).n_effective == pytest.approx(600, rel=0.02)


def test_errors_and_sizes_match_the_spread_between_samples():
    samples, pairs = [classes(seed) for seed in range(150)], np.tril_indices(9)
    spread = np.var([matrix_of(each, standardize=True)[pairs] for each in samples], axis=0)
    is_zero = (PATTERN @ PATTERN.T)[pairs] == 0
    assert np.mean([variances(each).sum() for each in samples]) == pytest.approx(
        spread.sum(), rel=0.12
    )
    sizes = [each.n_effective for each in samples]
    assert np.mean(sizes) == pytest.approx(1 / spread[is_zero].mean(), rel=0.15)
    rng = np.random.default_rng(0)
    draws = [matrix_of(resample(samples[0], rng), standardize=True)[pairs] for _ in range(300)]
    assert np.var(draws, axis=0).sum() == pytest.approx(variances(samples[0]).sum(), rel=0.2)


def test_the_test_of_fit_holds():
    samples = [classes(seed) for seed in range(20)]
    tests = [sf.fit_factors(each, 3, method="ml").fit_indices(each) for each in samples]
    assert np.mean([test.chi_square / test.df for test in tests]) == pytest.approx(1, abs=0.25)


def test_halves_share_no_cluster():
    sample = classes(0)
    first, second = random_halves(sample, np.random.default_rng(0))
    assert sorted([*first.index, *second.index]) == list(sample.index)
    assert not set(sample.clusters[first.index]) & set(sample.clusters[second.index])
    assert_allclose(first.covariance, np.cov(sample.rows[first.index].T))


def test_reweighting_is_the_weighted_covariance():
    sample = Sample.from_rows(rows_of(50, 0))
    weights = np.random.default_rng(0).exponential(size=(2, 50))
    expected = [np.cov(sample.rows.T, aweights=each, ddof=0) * 50 / 49 for each in weights]
    assert_allclose(reweighted(sample, weights), expected, atol=1e-12)


def test_a_column_of_labels_follows_its_rows(tmp_path):
    frame = pd.DataFrame(rows_of(60, 0)).add_prefix("x").assign(school=list("abcdef") * 10)
    frame.iloc[0, :9] = np.nan
    frame.to_csv(tmp_path / "pupils.csv", index=False)
    sample = sf.read_data(tmp_path / "pupils.csv", clusters="school").drop("x0")
    sf.save(with_estimator(sample, "student"), tmp_path / "sample.nc")
    assert_allclose(sf.load(tmp_path / "sample.nc").clusters, np.arange(59) % 6)


def test_changes_are_taken_within_clusters():
    levels = rows_of(60, 0)
    sample = Sample.from_rows(levels, clusters=np.arange(60) // 10, transform="differences")
    assert_allclose(sample.rows, np.diff(levels.reshape(6, 10, 9), axis=1).reshape(-1, 9))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1] * 15, "at least 3 clusters"),
        ([0, 1, 2, 3, None] * 6, "no cluster"),
        ([0, 1], "one per row"),
    ],
)
def test_unusable_clusters_are_refused(labels, message):
    with pytest.raises(DataError, match=message):
        Sample.from_rows(rows_of(30, 0), clusters=labels)


@pytest.mark.parametrize("estimator", ["pearson", "polychoric"])
def test_rmsea_counts_neither_idle_clusters_nor_copies(estimator):
    answers = np.digitize(rows_of(800, 3), [0.3, 0.9, 1.5])

    def rmsea(rows, clusters=None, held_out=False):
        sample = Sample.from_rows(rows, clusters=clusters, estimator=estimator)
        fitted = Sample.from_rows(other, estimator=estimator) if held_out else sample
        return sf.fit_factors(fitted, 2).fit_indices(sample).rmsea

    other = np.digitize(rows_of(800, 4), [0.3, 0.9, 1.5])
    for held_out in (False, True):
        plain = rmsea(answers, held_out=held_out)
        assert rmsea(answers, np.arange(800), held_out) == pytest.approx(plain, rel=0.01)
    copied = rmsea(answers.repeat(3, axis=0), np.arange(2400) // 3)
    assert copied == pytest.approx(rmsea(answers), rel=0.05)
