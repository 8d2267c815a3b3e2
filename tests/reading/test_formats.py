import bz2
import gzip
import io
import lzma
import pickle
import tracemalloc
import zipfile

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from spikefactor import DataError, Sample, read_data

RNG = np.random.default_rng(0)
VALUES = pd.DataFrame(RNG.normal(8, 1, (40, 6)).round(3)).add_prefix("x")
GENES = pd.DataFrame(RNG.normal(8, 1, (30, 12)).round(3), range(7001, 7031)).add_prefix("GSM")
AGES, BATCHES = RNG.integers(20, 80, 12), list("ab" * 6)


def lines(*records):
    return "".join("\t".join(map(str, record)) + "\n" for record in records)


def genes(*annotations):
    return lines(
        *([gene, *annotations, *row] for gene, row in zip(GENES.index, GENES.values, strict=True))
    )


GCT_2 = lines(["#1.2"], [30, 12], ["Name", "Description", *GENES]) + genes(0)
GCT_3 = lines(
    ["#1.3"],
    [30, 12, 2, 3],
    ["id", "symbol", "is_landmark", *GENES],
    ["age", "na", "na", *AGES],
    ["batch", -666, -666, *BATCHES],
    ["dose", -666, -666, *RNG.random(12)],
) + genes("A", 1)
GEO_HEAD = lines(
    ["!Series_title", '"Ages 20 to 80, in 2 batches"'],
    *[["!Series_summary", '"1 2 3 4 5 6 7 8"']] * 250,
    [],
    ["!Sample_geo_accession", *GENES],
    ["!Sample_taxid_ch1", *['"9606"'] * 12],
    ["!Sample_characteristics_ch1", *[f'"age: {age}"' for age in AGES]],
    ["!Sample_characteristics_ch1", *[f'"batch: {batch}"' for batch in BATCHES]],
    ["!Sample_data_row_count", *['"30"'] * 12],
    ["!series_matrix_table_begin"],
    ['"ID_REF"', *GENES],
)
GEO = GEO_HEAD + genes() + "!series_matrix_table_end\n"


@pytest.mark.parametrize(
    "text", [GCT_2, GCT_3, GEO, GCT_3.replace("\t", ",").replace("\n", ",,\r\n")], ids=range(4)
)
@pytest.mark.parametrize("transpose", [None, True, False])
def test_annotations_are_neither_genes_nor_samples(read, text, transpose):
    sample = read(gzip.compress(text.encode()), "data.txt.gz", transpose=transpose)
    table = GENES if transpose is False else GENES.T
    assert sample.features == tuple(map(str, table))
    assert_allclose(sample.rows, table)


@pytest.mark.parametrize("text", [GCT_3, GEO], ids=["GCT", "GEO"])
def test_annotations_of_the_samples_serve_as_covariates(read, text):
    covariates = pd.DataFrame({"age": AGES, "batch": BATCHES})
    expected = Sample.from_rows(GENES.T, covariates=covariates)
    assert_allclose(read(text, covariates=["age", "batch"]).rows, expected.rows)


def test_expression_files_without_all_their_values(read):
    with pytest.raises(DataError, match="gives 30 genes and 12 samples, but it holds 29"):
        read("".join(GCT_3.splitlines(keepends=True)[:-1]))
    with pytest.raises(DataError, match="supplementary"):
        read(GEO_HEAD + "!series_matrix_table_end\n")


def test_positions_of_genes_are_no_samples_and_symbols_may_repeat(read):
    table = GENES.set_axis(["A", "A", *GENES.index[2:]])
    where = {"Chr": ["1", "2", "X"] * 10, "Start": RNG.integers(10**6, size=30), "Length": 900}
    sample = read(table.assign(**where)[[*where, *GENES]].to_csv(), transpose=True)
    assert sample.features[:3] == ("A", "A.1", "7003")
    assert_allclose(sample.rows, GENES.T)


@pytest.mark.parametrize(
    ("display", "first"),
    [
        *[("%tm", "1993-05-01"), ("%tq", "2060-01-01"), ("%th", "2160-01-01"), ("%-tmCCYY", None)],
        *[("%tdDD/NN/CCYY", "1961-02-04"), ("%dD_m_Y", "1961-02-04"), ("%tw", None), ("%tg", None)],
        *[("MOYR8", None), ("QYR8", None), ("WKYR10", None), ("MONTH3", None), ("WKDAY3", None)],
    ],
)
def test_dates_of_stata_and_spss_are_no_features(tmp_path, display, first):
    is_stata = display.startswith("%")
    path = tmp_path / ("panel.dta" if is_stata else "panel.sav")
    write = pyreadstat.write_dta if is_stata else pyreadstat.write_sav
    times = 400.0 + np.r_[0, RNG.permutation(39) * 3 + 1]
    for column in (times, np.where(times > 500, np.nan, times // 20)):
        write(VALUES.assign(t=column)[["t", *VALUES]], path, variable_format={"t": display})
        sample = read_data(path)
        assert_allclose(sample.rows, VALUES)
        if first and column is times:
            assert pd.Timestamp(sample.index[0]) == pd.Timestamp(first)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    book = openpyxl.Workbook()
    for sheet, table in ((book.active, VALUES[:20]), (book.create_sheet("Old"), VALUES)):
        for row in [list(table), *table.to_numpy().tolist()]:
            sheet.append(row)
    book["Old"].sheet_state = state
    book.save(tmp_path / "book.xlsx")
    sample = read_data(tmp_path / "book.xlsx")
    assert sample.n_obs == 20
    assert "Old (hidden)" in sample.notes[0]
    assert read_data(tmp_path / "book.xlsx", sheet="Old").n_obs == 40


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_an_h5ad_file_gives_its_matrix_and_annotations(tmp_path, storage):
    cells = pd.DataFrame({"batch": list("ab" * 20), "depth": RNG.random(40)}).add_prefix(
        "c", axis=0
    )
    anndata.AnnData(storage(VALUES.values), cells, pd.DataFrame(index=list(VALUES))).write_h5ad(
        tmp_path / "cells.h5ad"
    )
    sample = read_data(tmp_path / "cells.h5ad")
    assert (sample.features, sample.index[1]) == (tuple(VALUES), "c1")
    assert_allclose(sample.rows, VALUES)
    expected = Sample.from_rows(VALUES, covariates=cells.batch.to_numpy())
    assert_allclose(read_data(tmp_path / "cells.h5ad", covariates="batch").rows, expected.rows)


NESTED = VALUES.assign(raw=[b"\xff\x00"] * 40, tags=[[n, 2] for n in range(40)], id=[{"a": 1}] * 40)


def test_codes_that_are_labelled_as_no_answer_are_missing(tmp_path):
    answers = pd.DataFrame(RNG.integers(1, 7, (200, 2)), columns=["beyond", "inner"])
    ends = {1: "Never", 5: "Always"}
    labels = {"beyond": ends | {6: "Don't know"}, "inner": ends | {3: "Don't know"}}
    pyreadstat.write_sav(answers, tmp_path / "a.sav", variable_value_labels=labels)
    known = answers.assign(beyond=answers.beyond.mask(answers.beyond == 6))
    assert_allclose(read_data(tmp_path / "a.sav").rows, known)
    assert_allclose(read_data(tmp_path / "a.sav", screen=False).rows, answers)


@pytest.mark.parametrize(
    "words",
    [
        {0: "Doesn't apply", 1: "Applies somewhat", 2: "Certainly applies"},
        {1: "Does not apply", 3: "Partly", 5: "Fully"},
        {1: "Would definitely refuse", 2: "Would probably refuse", 3: "Might", 4: "Would accept"},
    ],
)
def test_the_end_of_a_scale_may_sound_like_no_answer(tmp_path, words):
    answers = pd.DataFrame(RNG.integers(min(words), max(words) + 1, (200, 5))).add_prefix("item")
    labels = dict.fromkeys(answers, words)
    pyreadstat.write_sav(answers, tmp_path / "a.sav", variable_value_labels=labels)
    assert_allclose(read_data(tmp_path / "a.sav").rows, answers)


def test_a_numbered_answer_that_shares_its_verb_with_the_others_is_one_of_them(read):
    answers = pd.DataFrame(RNG.integers(0, 3, (200, 5))).add_prefix("item")
    words = "0 - Doesn't apply", "1 - Applies somewhat", "2 - Certainly applies"
    assert_allclose(read(answers.map(words.__getitem__).to_csv(index=False)).rows, answers)


def test_items_that_only_the_first_people_got_are_no_legend(read):
    rows = pd.DataFrame(RNG.normal(size=(300, 8))).add_prefix("x")
    rows.iloc[120:, 5:] = np.nan
    text = rows.iloc[:, :5].assign(**{"": None}).join(rows.iloc[:, 5:]).to_csv(index=False)
    assert_allclose(read(text).rows, rows)


@pytest.mark.parametrize("seed", range(20))
def test_years_in_no_order_start_no_table(read, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(200, 4))).add_prefix("x")
    text = rows.set_index(pd.Index(rng.integers(1960, 2004, 200), name="born")).to_csv()
    assert_allclose(read(text, columns="x*").rows, rows)


def test_statistics_beside_a_table_are_no_columns_but_a_spacer_parts_nothing(read):
    beside = VALUES.agg(["mean", "std"]).T.reset_index(names="N")
    text = VALUES.assign(**{"": None}).join(beside).to_csv(index=False)
    assert_allclose(read(text).rows, VALUES)
    assert read(text, screen=False).n_features == 8
    spaced = VALUES.iloc[:, :3].assign(**{"": None}).join(VALUES.iloc[:, 3:])
    assert_allclose(read(spaced.to_csv(index=False)).rows, VALUES)


def test_counts_with_genes_in_rows_are_not_taken_for_observations(read):
    means = RNG.lognormal(4, 1.5, (1200, 1)) * RNG.lognormal(0, 0.3, (1200, 8))
    counts = pd.DataFrame(RNG.poisson(means)).add_prefix("S").add_prefix("G", axis=0)
    with pytest.raises(DataError, match="transpose=True"):
        read(counts.to_csv())
    assert read(counts.to_csv(), transpose=True).transform == "counts"
    assert read(counts.to_csv(), transpose=False).n_obs == 1200
    assert read((counts * 3 ** np.arange(8)).to_csv()).n_obs == 1200


def test_a_series_matrix_that_lost_its_markers(read):
    text = "!Sample_title" + "\tx" * 12 + "\n" + GENES.to_csv(sep="\t", index_label="ID_REF")
    assert_allclose(read(text).rows, GENES.T)


def test_binary_list_and_struct_columns_are_left_out(tmp_path):
    NESTED[["tags", "raw", *VALUES, "id"]].to_parquet(tmp_path / "part.parquet")
    for path in (tmp_path / "part.parquet", tmp_path):
        sample = read_data(path)
        assert_allclose(sample.covariance, VALUES.cov())
        assert set(sample.notes[0].names) == {"raw", "tags", "id"}


def test_hidden_folders_are_not_counted(tmp_path):
    folder = tmp_path / ".cache" / "run=3"
    for place in ("", "_temporary/0", ".ipynb_checkpoints"):
        (folder / place).mkdir(parents=True, exist_ok=True)
        VALUES.to_parquet(folder / place / "part.parquet")
    (folder / "README.md").write_text("About")
    sample = read_data(folder)
    assert (sample.n_obs, sample.notes) == (40, ())


def test_columns_that_only_later_files_have(tmp_path):
    parts = [VALUES[:15].iloc[:, :4].round().astype(int), VALUES[15:].assign(remark="late")]
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet")
    expected = Sample.from_rows(pd.concat(parts), gaps="pairwise")
    assert_allclose(read_data(tmp_path).covariance, expected.covariance)


def test_partition_columns_are_named_and_can_be_used(tmp_path):
    table = VALUES.assign(site=list("ab" * 20), wave=np.arange(40) % 3 + 1)
    table.to_parquet(tmp_path, partition_cols=["site", "wave"])
    sample = read_data(tmp_path)
    assert (sample.features, sample.notes[0].names) == (tuple(VALUES), ("site", "wave"))
    for options in ({"weights": "wave"}, {"columns": ["x*", "wave"]}):
        expected = Sample.from_rows(table, **options)
        assert_allclose(read_data(tmp_path, **options).covariance, expected.covariance)


@pytest.mark.parametrize(
    ("content", "name", "kind"),
    [
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "data.rds", "an R data file"),
        (b"\0" * 12 + b"\xc2\xea\x81\x60", "data.sas7bdat", "a SAS file"),
        (pickle.dumps(VALUES), "data.pkl", "a pickle file"),
        (VALUES.to_json().encode(), "data.json", "a JSON file"),
        (VALUES.to_html().encode(), "data.txt", "an HTML"),
        (b"\x89HDF\r\n\x1a\n\0\0", "data.loom", "an HDF5 file"),
        (VALUES.to_parquet(), "data.csv", "a Parquet"),
        (RNG.bytes(5000), "data.fcs", "a binary .fcs file"),
    ],
    ids=range(8),
)
def test_a_format_that_is_not_read_is_named(read, content, name, kind):
    with pytest.raises(DataError, match=f"This is {kind}") as refusal:
        read(content, name)
    assert "encoding" not in str(refusal.value)


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", content)
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_early(read, suffix):
    block = b"0" * 2**22
    pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(suffix)
    content = pack(block) * 200 if pack else zipped(block * 8)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"unpacks to over|would need"):
            read(content, f"data.csv.{suffix}")
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


def test_a_long_compressed_file_is_read_whole(read, monkeypatch):
    monkeypatch.setattr("spikefactor.reading.unpacking.UNCHECKED_BYTES", 100)
    assert_allclose(read(gzip.compress(VALUES.to_csv().encode()), "data.csv.gz").rows, VALUES)
