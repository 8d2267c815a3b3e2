import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from spikefactor import DataError, Sample
from spikefactor.datasets.embedded import harman, holzinger_swineford
from spikefactor.sample import (
    as_sample,
    centred_rows,
    dependent_features,
    matrix_of,
    resample,
    root_of,
)

TESTS = holzinger_swineford().iloc[:, :6].set_axis(list("abcdef"), axis=1)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def with_gaps(frame, share=0.1):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < share)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pd.DataFrame.to_numpy,
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.astype("Float64"),
        lambda frame: frame.astype(str),
        lambda frame: np.ma.masked_invalid(frame.to_numpy()),
        xr.DataArray,
        pl.from_pandas,
    ],
)
def test_every_kind_of_table_gives_the_same_covariance(convert):
    for frame in (TESTS, with_gaps(TESTS)):
        expected = Sample.from_rows(frame).covariance.values
        assert_allclose(Sample.from_rows(convert(frame)).covariance, expected)
    assert_allclose(Sample.from_rows(TESTS).covariance, TESTS.cov())


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(3, 25), st.integers(1, 25), st.floats(-6, 6), st.floats(0, 1e6))
def test_root_and_spectrum_at_any_shape_scale_and_offset(n_obs, p, power, offset):
    rows = noise(n_obs, p)
    sample = Sample.from_rows((rows + offset) * 10**power)
    expected = np.atleast_2d(np.corrcoef(rows.T))
    assert len(root_of(sample, standardize=False)) <= min(n_obs, p)
    assert_allclose(matrix_of(sample, standardize=True), expected, atol=1e-7)
    values = np.linalg.eigvalsh(expected)[::-1][: n_obs - 1]
    assert_allclose(sample.eigenvalues(standardize=True), values, atol=1e-6)


def test_wide_rows_cost_two_copies():
    rows = noise(50, 20_000)
    tracemalloc.start()
    sample = as_sample(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.6 * rows.nbytes
    assert len(repr(sample).splitlines()) < 5


def test_the_sample_does_not_follow_later_changes_to_the_table():
    rows = noise(20, 3)
    sample = Sample.from_rows(rows)
    rows[0] = 7
    assert_allclose(sample.rows, noise(20, 3))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(), "at least 3 rows"),
        (np.empty((0, 4)), "at least 3 rows"),
        (TESTS[:1], "the data have 1"),
        (noise(9), "shape is"),
        (noise(4, 4, 4), "shape is"),
        ("survey.csv", "read_data"),
        (None, "table of rows and columns"),
        ([[1, 2], [3]], "table of rows and columns"),
        (np.ones((9, 3)), "as constant"),
        (np.full((9, 3), np.nan), "no numeric column"),
        (pd.DataFrame({"name": list("xyzw")}), "as text or dates: name"),
        (TESTS.assign(c=[np.inf, *TESTS.c[1:]]), "Infinite values in c"),
        (TESTS.assign(c=["three", *TESTS.c[1:]]), "Column c .* 'three'"),
        (TESTS.assign(c=TESTS.c * 1e200), "of c are too large"),
        (TESTS.assign(c=TESTS.c * 1j), "c holds complex"),
        (TESTS.rename(columns={"b": "a"}), "named a"),
        (TESTS.corr(), "n_obs"),
        (np.tril(TESTS.cov()) + np.triu(np.full((6, 6), np.nan), 1), "n_obs"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(table, message):
    with pytest.raises(DataError, match=message):
        Sample.from_rows(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "spearman"}, "pearson, polychoric, student"),
        ({"estimator": "polychoric"}, "need ordinal items"),
        ({"gaps": "zero"}, "listwise"),
        ({"columns": ["a", "bb"]}, "Did you mean b"),
        ({"columns": []}, "no numeric column"),
        ({"reverse": "z*"}, "No column matches"),
        ({"weights": [1, 2]}, "2 weights for 301 rows"),
        ({"weights": -np.ones(301)}, "none negative"),
        ({"weights": np.zeros(301)}, "at least 3 rows"),
        ({"weights": [1e9] + [1] * 300}, "equivalent of 1.0 rows"),
        ({"covariates": np.arange(301).astype(str)}, "covariates take 300"),
        ({"covariates": TESTS.a.rename(index=str)}, "each row's label"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, message):
    with pytest.raises(DataError, match=message):
        Sample.from_rows(TESTS, **options)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.empty((0, 0)), "must be square"),
        (noise(5, 3), "must be square"),
        ([[1, 0.5], [0.2, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "not positive definite"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "not positive definite"),
        ([[1, np.nan], [np.nan, 1]], "0 and 1 is missing"),
        ([[1, 0], [0, -1]], "negative variance"),
        (np.zeros((2, 2)), "variance of zero"),
    ],
)
def test_bad_matrices_are_refused_with_the_cause(matrix, message):
    with pytest.raises(DataError, match=message):
        Sample.from_covariance(matrix, n_obs=100)


@pytest.mark.parametrize("n_obs", [1, -5, 10.5, np.nan, np.inf, "100", None])
def test_n_obs_must_count_rows(n_obs):
    with pytest.raises(DataError, match="n_obs must be"):
        Sample.from_covariance(np.eye(3), n_obs=n_obs)


def test_an_indefinite_matrix_is_repaired_on_request_with_the_size_of_the_repair():
    matrix = np.array([[1, 0.7, -0.3], [0.7, 1, 0.7], [-0.3, 0.7, 1]])
    sample = Sample.from_covariance(matrix, n_obs=100, repair=True)
    assert sample.eigenvalues(standardize=False)[-1] > 0
    assert f"{np.abs(sample.covariance.values - matrix).max():.2g}" in sample.notes[0]


def test_a_matrix_may_be_a_triangle_or_have_its_rows_in_another_order():
    matrix = TESTS.cov()
    for given_matrix in (matrix.where(np.tri(6, dtype=bool)), matrix[::-1], matrix.reset_index()):
        sample = Sample.from_covariance(given_matrix, n_obs=301)
        assert sample.features == tuple("abcdef")
        assert_allclose(sample.covariance, matrix)


def test_a_covariance_of_wide_rows_has_their_spectrum():
    rows = noise(8, 20)
    sample = Sample.from_covariance(np.cov(rows.T), n_obs=8)
    expected = Sample.from_rows(rows).eigenvalues(standardize=True)
    assert_allclose(sample.eigenvalues(standardize=True), expected)
    assert len(root_of(sample, standardize=True)) <= 8


def test_constant_columns_and_empty_rows_are_dropped_by_name():
    frame = TESTS.assign(flat=0.1, rounded=np.where(TESTS.a > 4, 0.1 + 0.2, 0.3))
    frame.loc[3] = np.nan
    sample = Sample.from_rows(frame)
    assert (sample.features, sample.n_obs) == (tuple("abcdef"), 300)
    assert "flat, rounded" in sample.notes[0]
    assert sample.notes[1].endswith("no value at all: 3.")


@pytest.mark.parametrize("estimator", ["pearson", "student", "polychoric"])
@pytest.mark.parametrize("share", [0, 0.05])
def test_items_with_their_total_are_refused_by_name(estimator, share):
    items = with_gaps(TESTS.round(), share)
    sample = Sample.from_rows(items.assign(total=items.a + items.b + items.d), estimator=estimator)
    with pytest.raises(DataError, match="collinear: a, b, d, total"):
        as_sample(sample)
    assert as_sample(sample.drop("total")).features == tuple("abcdef")


def test_dependence_is_found_in_a_matrix_and_is_not_fatal_in_wide_rows():
    matrix = TESTS.assign(copy=3 * TESTS.c).cov()
    assert dependent_features(Sample.from_covariance(matrix, n_obs=301)) == ("copy",)
    assert as_sample(np.tile(noise(10, 20), 2)).n_features == 40


@pytest.mark.parametrize("estimator", ["pearson", "student", "polychoric"])
def test_selecting_afterwards_equals_selecting_first(estimator):
    frame, weights = with_gaps(TESTS.round()), np.linspace(1, 2, 301)
    options = {"estimator": estimator, "weights": weights, "covariates": noise(301)}
    whole = Sample.from_rows(frame, **options)
    first = Sample.from_rows(frame, columns="b:e", **options)
    for later in (whole.select("[b-e]"), whole.drop("a", "f"), whole.drop(["a", "f"])):
        assert later.features == first.features
        assert_allclose(later.covariance, first.covariance, atol=1e-6)
    assert sum("Missing" in note for note in later.notes) == 1


def test_selecting_from_a_matrix():
    names = ["Code", "Cubes"]
    expected = harman().covariance.sel(feature=names, feature_bis=names)
    assert_allclose(harman().select(names).covariance, expected)


def test_case_weights_match_numpy_and_cost_precision():
    weights = np.random.default_rng(0).exponential(size=301)
    sample = Sample.from_rows(TESTS.assign(w=weights), weights="w")
    assert_allclose(sample.covariance, np.cov(TESTS.T, aweights=weights))
    assert sample.n_effective == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("estimator", ["pearson", "student", "polychoric"])
def test_whole_weights_act_as_repeated_rows(estimator):
    frame, counts = with_gaps(TESTS.round()).to_numpy(), np.arange(301) % 3
    weighted = Sample.from_rows(frame, estimator=estimator, weights=counts)
    repeated = Sample.from_rows(frame.repeat(counts, axis=0), estimator=estimator)
    assert_allclose(
        matrix_of(weighted, standardize=True), matrix_of(repeated, standardize=True), atol=1e-5
    )


def test_covariates_are_regressed_out_with_their_degrees_of_freedom():
    extra = pd.DataFrame({"batch": list("xyz") * 100 + ["x"], "age": noise(301)}, TESTS.index)
    design = pd.get_dummies(extra).to_numpy(float)
    residuals = TESTS.to_numpy() - design @ np.linalg.lstsq(design, TESTS)[0]
    by_name = Sample.from_rows(TESTS.join(extra), covariates=["batch", "age"])
    for sample in (by_name, Sample.from_rows(TESTS, covariates=extra[::-1])):
        assert sample.dof == 297
        assert_allclose(sample.covariance, residuals.T @ residuals / 297)


def test_wide_rows_lose_an_eigenvalue_to_each_covariate():
    rows = np.column_stack([noise(12, 40), np.arange(12) % 2])
    sample = Sample.from_rows(rows, covariates=rows[:, [0, 40]])
    assert len(sample.eigenvalues(standardize=True)) == 9
    assert sample.eigenvalues(standardize=True)[-1] > 0.1
    assert "explained in full by the covariates: 0, 40." in sample.notes[-1]


@pytest.mark.parametrize("estimator", ["pearson", "polychoric"])
def test_new_rows_come_to_the_same_footing(estimator):
    frame = with_gaps(TESTS.round()).assign(site=list("xy") * 150 + ["x"])
    sample = Sample.from_rows(frame, estimator=estimator, reverse="b", covariates="site")
    new = frame.iloc[5:7, ::-1]
    assert_allclose(sample.align(new), sample.rows[5:7])
    assert sample.align(new).index.equals(new.index)
    completed = sample.completed(standardize=True)
    assert_allclose(sample.completed(standardize=True, rows=new), completed[5:7])
    with pytest.raises(DataError, match="lack the columns c"):
        sample.align(new.drop(columns="c"))
    with pytest.raises(DataError, match="site is unknown for the value z"):
        sample.align(new.assign(site="z"))


def test_reverse_keying_flips_correlations_and_keeps_the_range():
    sample = Sample.from_rows(TESTS, reverse=["b"])
    assert_allclose(sample.covariance, TESTS.assign(b=-TESTS.b).cov())
    assert np.sort(sample.rows[:, 1])[[0, -1]] == pytest.approx([TESTS.b.min(), TESTS.b.max()])


def test_a_gap_is_completed_by_its_regression_on_the_rest():
    frame = TESTS.copy()
    frame.iloc[0, :2] = np.nan
    sample = Sample.from_rows(frame)
    matrix, centred = sample.covariance.values, centred_rows(sample, standardize=False)
    expected = matrix[:2, 2:] @ np.linalg.solve(matrix[2:, 2:], centred[0, 2:])
    assert_allclose(sample.completed(standardize=False)[0, :2], expected, rtol=1e-6)


@pytest.mark.parametrize("share", [0, 0.1])
def test_wide_rows_predict_the_gaps_of_new_ones(share):
    rows = noise(60, 2) @ noise(2, 300, seed=1) + 0.1 * noise(60, 300, seed=2)
    sample = Sample.from_rows(with_gaps(pd.DataFrame(rows[:50]), share))
    new = np.where(np.arange(300) < 100, np.nan, rows[50:])
    errors = sample.completed(standardize=False, rows=new) + sample.mean - rows[50:]
    assert errors[:, :100].std() < 0.15


def test_a_replicate_is_the_estimate_of_the_drawn_rows():
    frame, age = with_gaps(TESTS).to_numpy(), noise(301)
    sample = Sample.from_rows(frame, estimator="student", covariates=age)
    drawn = np.random.default_rng(3).integers(301, size=301)
    expected = Sample.from_rows(frame[drawn], estimator="student", covariates=age[drawn])
    assert_allclose(resample(sample, np.random.default_rng(3)).covariance, expected.covariance)


def test_a_replicate_keeps_a_rare_feature_and_is_never_refused_as_collinear():
    sample = Sample.from_rows(np.column_stack([noise(12, 9), np.arange(12) == 0]))
    rng = np.random.default_rng(0)
    assert all(
        as_sample(resample(sample, rng)).covariance.values.diagonal().all() for _ in range(20)
    )


def test_a_square_matrix_that_cannot_fit_is_refused_before_it_is_built():
    with pytest.raises(DataError, match=r"400,000 x 400,000 matrix would need [\d,.]+ GB"):
        matrix_of(Sample.from_rows(noise(3, 400_000)), standardize=False)


def test_a_root_gives_the_sample_of_its_covariance():
    root = np.random.default_rng(0).standard_normal((3, 5))
    sample = Sample.from_root(root, mean=np.arange(5), features=list("abcde"), n_obs=4)
    np.testing.assert_allclose(sample.covariance, root.T @ root)
    assert (sample.features, sample.dof, sample.mean[4]) == (tuple("abcde"), 3, 4)
    with pytest.raises(DataError, match="each of the 4 features"):
        Sample.from_root(root, mean=np.zeros(5), features=list("abcd"), n_obs=4)
    with pytest.raises(DataError, match="finite"):
        Sample.from_root(root * np.nan, mean=np.zeros(5), features=list("abcde"), n_obs=4)
