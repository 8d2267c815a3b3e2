import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from spikefactor import DataError, Sample, fit_factors, read_data
from spikefactor.datasets.simulate import simple_structure, simulate_factor

RNG = np.random.default_rng(0)
ROWS = np.array(simulate_factor(3000, simple_structure(6, 2), random_seed=RNG).rows)
FRAME = pd.DataFrame(ROWS, columns=list("abcdef"))
GAPPED = FRAME.mask(RNG.random(ROWS.shape) < 0.1)
GAPPED.loc[:900, "a"] = np.nan


def assert_same(lazy, loaded):
    assert (lazy.features, lazy.n_obs, lazy.rows) == (loaded.features, loaded.n_obs, None)
    assert lazy.estimator == loaded.estimator
    assert lazy.n_effective == pytest.approx(loaded.n_effective)
    assert_allclose(lazy.covariance, loaded.covariance, atol=1e-7)
    assert_allclose(lazy.mean, loaded.mean, atol=1e-9)


def write_folder(folder, frame):
    for part in range(3):
        frame[1000 * part : 1000 * (part + 1)].to_parquet(
            folder / f"{part}.parquet", row_group_size=300
        )
    (folder / "_SUCCESS").touch()


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (FRAME.assign(id=range(3000), name="x", flat=2.0), {}),
        (GAPPED, {"gaps": "pairwise"}),
        (GAPPED, {"gaps": "listwise"}),
        (GAPPED.fillna(-99), {"gaps": "pairwise", "missing": {"[a-f]": -99}, "columns": "b:e"}),
        (FRAME.assign(w=RNG.integers(0, 4, 3000)), {"weights": "w", "reverse": "b"}),
        ((FRAME > 0.5).astype(float).mask(GAPPED.isna()), {}),
        (FRAME.assign(a=FRAME.a > 0, b=FRAME.b > 1), {}),
    ],
)
def test_one_pass_equals_the_estimate_in_memory(tmp_path, frame, options):
    loaded = Sample.from_rows(frame, **options)
    write_folder(tmp_path, frame)
    assert_same(read_data(tmp_path, **options), loaded)
    assert_same(Sample.from_rows(dd.from_pandas(frame, npartitions=11), **options), loaded)


def test_arrays_chunked_both_ways_and_empty_partitions():
    assert_same(Sample.from_rows(da.from_array(ROWS, (700, 4))), Sample.from_rows(ROWS))
    assert_same(Sample.from_rows(xr.DataArray(FRAME).chunk(500)), Sample.from_rows(FRAME))
    lazy = dd.from_pandas(FRAME.assign(late=FRAME.index > 1500), npartitions=6)
    assert_same(Sample.from_rows(lazy[lazy.late]), Sample.from_rows(FRAME[1501:]))


@pytest.mark.parametrize("is_binary", [False, True])
def test_pairs_never_observed_together_follow_from_the_others(tmp_path, is_binary):
    whole = pd.DataFrame(
        np.array(simulate_factor(3000, simple_structure(12, 2), random_seed=1).rows)
    )
    whole = ((whole > 0) if is_binary else whole).astype(float).add_prefix("x")
    forms = [whole[:1500].drop(columns=["x0", "x6"]), whole[1500:].drop(columns=["x1", "x7"])]
    for number, form in enumerate(forms):
        form.to_parquet(tmp_path / f"{number}.parquet")
    lazy, loaded = read_data(tmp_path), Sample.from_rows(pd.concat(forms), gaps="pairwise")
    assert_same(lazy, loaded)
    assert sorted(note.kind for note in lazy.notes) == sorted(note.kind for note in loaded.notes)
    assert_allclose(lazy.covariance, whole[list(lazy.features)].cov(), atol=0.1 * whole.var().max())
    assert fit_factors(lazy, 2).fit_indices().df == fit_factors(whole, 2).fit_indices().df - 4
    with pytest.raises(DataError, match="2 sets that were never observed together"):
        read_data(tmp_path, columns=["x0", "x6", "x1", "x7"])


def test_a_large_offset_costs_no_digits():
    sample = Sample.from_rows(da.from_array(ROWS + 1e8, (100, 6)))
    assert_allclose(sample.covariance, FRAME.cov(), atol=1e-7)


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (np.inf, {}, "Infinite values in c"),
        (-9999, {}, "-9999 is likely a missing code"),
        (0, {"estimator": "student"}, "into memory"),
        (0, {"weights": np.ones(3000)}, "Pass its name"),
    ],
)
def test_faults_in_the_last_partition_are_refused(last, options, message):
    frame = FRAME.assign(c=[*FRAME.c[:-1], last])
    with pytest.raises(DataError, match=message):
        Sample.from_rows(dd.from_pandas(frame, npartitions=4), **options)


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(DataError, match="holds no rows"):
        read_data(tmp_path)
    write_folder(tmp_path, FRAME)
    FRAME.drop(columns="e").to_parquet(tmp_path / "3.parquet")
    whole = pd.concat([FRAME, FRAME.drop(columns="e")])
    assert_same(read_data(tmp_path), Sample.from_rows(whole, gaps="pairwise"))
    (tmp_path / "3.parquet").write_text("cut short")
    with pytest.raises(DataError, match=r"Cannot read .*3\.parquet"):
        read_data(tmp_path)


def test_worker_processes_give_the_serial_result_to_the_last_bit(tmp_path):
    write_folder(tmp_path, GAPPED)

    def covariances():
        lazy = da.from_array(ROWS, (200, 6))
        return [sample.covariance for sample in (read_data(tmp_path), Sample.from_rows(lazy))]

    with dask.config.set(scheduler="synchronous"):
        serial = covariances()
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        assert_array_equal(covariances(), serial)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 15


def test_counts_and_walks_are_refused_unless_they_are_wanted_as_they_are():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 0.5, (600, 1)) * rng.lognormal(2, 1, 120))
    for rows, cause in ((counts, "raw counts"), (rng.normal(size=(600, 6)).cumsum(0), "walks")):
        with pytest.raises(DataError, match=cause):
            Sample.from_rows(da.from_array(rows, (200, -1)))
        assert Sample.from_rows(da.from_array(rows, (200, -1)), transform="none").n_obs == 600


def test_sorted_answers_have_no_missing_code_but_a_real_one_is_named():
    rng = np.random.default_rng(0)
    latent = 0.8 * rng.normal(size=(30_000, 1)) + 0.6 * rng.normal(size=(30_000, 8))
    answers = 1 + np.digitize(latent[latent.sum(axis=1).argsort()], [-1.3, -0.4, 0.4, 1.3])
    assert Sample.from_rows(da.from_array(answers, (10_000, -1))).n_features == 8
    answers[-50:, :4] = 99
    with pytest.raises(DataError, match="99 is likely"):
        Sample.from_rows(da.from_array(answers, (10_000, -1)))


def test_stored_partitions_and_types_that_differ_between_files_are_read(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (200, 4))).add_prefix("q")
    parts = rows[:100].astype("Int64").assign(remark=np.nan), (rows[100:] + 0.5).assign(remark="a")
    for wave, part in enumerate(parts):
        (tmp_path / f"wave={wave}").mkdir()
        part.assign(wave=wave).to_parquet(tmp_path / f"wave={wave}" / "part.parquet")
    sample = read_data(tmp_path, exclude="remark")
    assert sample.features == tuple(rows)
    assert sample.mean == pytest.approx(rows.mean().to_numpy() + 0.25)


def test_a_long_table_that_is_partitioned_by_item_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(1, 6, (300, 8))).add_prefix("q")
    people = people.assign(id=people.index + 1, age=rng.integers(18, 80, 300))
    people.melt(["id", "age"], var_name="item").to_parquet(tmp_path, partition_cols=["item"])
    with pytest.raises(DataError, match="long form: each row has one id and one item"):
        read_data(tmp_path)
