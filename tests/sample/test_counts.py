"""Expression data: sparse matrices, AnnData objects, and raw counts."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import spikefactor as sf
from spikefactor import DataError, Sample


def counts(n_obs=60, n_genes=300, level=2.0, seed=0):
    rng = np.random.default_rng(seed)
    types = rng.normal(size=(4, n_genes)) * (rng.random((4, n_genes)) < 0.3)
    logs = rng.normal(level, 1, n_genes) + types[np.arange(n_obs) % 4]
    return rng.poisson(np.exp(logs + rng.normal(0, 0.4, (n_obs, 1))))


def normalised(raw):
    totals = raw.sum(axis=1, keepdims=True)
    return np.log1p(raw / totals * np.median(totals))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("dtype", [int, float, np.float32])
def test_raw_counts_are_normalised_and_the_input_is_untouched(form, dtype):
    given = form(counts().astype(dtype))
    sample = Sample.from_rows(given)
    assert sample.transform == "counts"
    assert_allclose(sample.rows, normalised(counts()))
    assert_array_equal(Sample.from_rows(given, transform="none").rows, counts())


def test_one_large_gene_adds_no_dimension_to_bulk_counts():
    raw = counts(level=5)
    swayed = raw.copy()
    swayed[:, 0] = raw.sum(axis=1) * np.random.default_rng(1).uniform(0.1, 2, len(raw))
    sample = Sample.from_rows(swayed)
    assert_allclose(sample.rows[:, 1:], Sample.from_rows(raw).rows[:, 1:], atol=0.02)
    assert sf.rank_posterior(sample).k_detectable == 3
    assert_allclose(sample.align(3 * swayed[:4]), sample.rows[:4])


def test_genes_that_one_cell_has_are_no_binary_items():
    raw = counts(400, 120)
    raw[:, :3] = np.eye(400, 3)
    sample = Sample.from_rows(raw)
    assert (sample.estimator, [note.kind for note in sample.notes]) == ("pearson", ["transformed"])
    logged = normalised(counts(400, 120, level=0))
    logged[:, :3] = np.eye(400, 3)
    assert Sample.from_rows(logged).estimator == "pearson"


def test_estimated_counts_are_counts_and_those_per_million_are_not():
    raw = counts()
    assert Sample.from_rows(raw * np.resize([1, 1, 0.93], 300)).transform == "counts"
    assert Sample.from_rows((1e6 * raw / raw.sum(axis=1)[:, None]).round(2)).transform == "none"


def test_four_types_span_three_dimensions_whatever_their_depth():
    assert sf.rank_posterior(counts(level=5)).k == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.binomial(2, rng.uniform(0.02, 0.5, shape[1]), shape),
        lambda rng, shape: rng.poisson(rng.uniform(0.3, 2, shape[1]), shape).clip(max=4),
        lambda rng, shape: (
            rng.exponential(rng.uniform(30, 150, shape[1]), shape).clip(max=255) // 1
        ),
        lambda rng, shape: rng.lognormal(6, 0.3, shape).round(),
        lambda rng, shape: rng.lognormal(rng.normal(size=shape[1]), 1, shape),
    ],
    ids=["genotypes", "symptoms", "pixels", "response times", "intensities"],
)
def test_other_positive_numbers_are_no_counts(draw):
    assert Sample.from_rows(draw(np.random.default_rng(0), (200, 150))).transform == "none"


def test_new_cells_are_normalised_by_all_genes_and_scored_alike():
    raw = pd.DataFrame(counts()).add_prefix("g")
    sample = Sample.from_rows(raw).select("g1*")
    assert_allclose(sample.align(2 * raw[:5]), sample.rows[:5])
    fit = sf.fit_factors(sample, 3)
    assert_allclose(
        sf.factor_scores(fit, raw[:5], sample=sample), sf.factor_scores(fit, sample)[:5]
    )


@pytest.mark.parametrize("batches", [None, np.arange(400) // 200])
def test_uneven_depth_adds_at_most_one_dimension(batches):
    depths = np.random.default_rng(0).uniform(0.03, 0.5, (400, 1))
    thinned = np.random.default_rng(1).binomial(counts(400, 1000), depths)
    assert sf.rank_posterior(Sample.from_rows(thinned, covariates=batches)).k_detectable in (3, 4)


def test_an_empty_cell_is_left_out_and_a_negative_count_refused():
    raw = counts()
    raw[3] = 0
    assert 3 not in Sample.from_rows(raw).index
    with pytest.raises(DataError, match="cannot be negative"):
        Sample.from_rows(raw - 1, transform="counts")


def test_anndata_gives_its_names_and_annotations():
    obs = pd.DataFrame({"batch": list("ab") * 30, "donor": np.arange(60) // 6}).rename(
        index="c{}".format
    )
    var = pd.DataFrame(index=[f"gene{j}" for j in range(300)])
    data = anndata.AnnData(sparse.csr_matrix(counts(), dtype=np.float32), obs, var)
    sample = Sample.from_rows(data, covariates="batch", clusters="donor")
    expected = Sample.from_rows(normalised(counts()), covariates=obs["batch"].to_numpy())
    assert (sample.features, list(sample.index)) == (tuple(var.index), list(obs.index))
    assert_allclose(sample.rows, expected.rows, atol=1e-12)
    assert_array_equal(sample.clusters, obs["donor"])
    assert_allclose(sample.align(data[:4]), sample.rows[:4], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("change", [np.array, normalised])
def test_sparse_counts_keep_their_rare_cells_within_twice_their_dense_size(change, dtype):
    raw = counts(20_000, 300, level=-1)
    raw[:40, :30] += 50
    matrix = sparse.csr_array(change(raw), dtype=dtype)
    tracemalloc.start()
    sample = Sample.from_rows(matrix).prepared()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (sample.n_obs, sample.estimator) == (20_000, "pearson")
    assert peak < 2 * 8 * raw.size


@pytest.mark.parametrize("share", [0, 0.1])
def test_counts_with_missing_cells_are_normalised_too(share):
    raw = counts().astype(float)
    raw[np.random.default_rng(0).random(raw.shape) < share] = raw[0, 5] = np.nan
    assert Sample.from_rows(raw).transform == "counts"


def test_an_annotation_among_counts_is_named_or_left_out(tmp_path):
    table, rng = pd.DataFrame(counts()).add_prefix("g").add_prefix("s", 0), np.random.default_rng(0)
    with pytest.raises(DataError, match="negative, as in umap"):
        Sample.from_rows(table.assign(umap=rng.normal(size=60)))
    table.T.assign(gc=rng.random(300))[["gc", *table.index]].to_csv(tmp_path / "genes.csv")
    assert_allclose(sf.read_data(tmp_path / "genes.csv", transpose=True).rows, normalised(counts()))
