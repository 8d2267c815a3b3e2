import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from spikefactor import DataError, rank_posterior, read_data

FILES = Path(__file__).parent / "files"
SURVEY = pd.read_csv(FILES / "survey_clean.csv")
ROWS = pd.DataFrame(
    {"a": [1234.5, -2.25, 3, 0.5], "Größe": [-1.0, np.nan, 7, 2], "NA": [4.0, 1, 2, -8000]}
)
CSV = ROWS.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)
MATRIX = np.array([[1, -0.5, 0.3], [-0.5, 1, 0.2], [0.3, 0.2, 1]])


@pytest.mark.parametrize(
    ("name", "options"),
    [("clean", {}), ("qualtrics", {}), ("semicolon", {}), ("code_99", {"missing": [99]})],
)
def test_every_form_of_the_survey_gives_its_rows(name, options):
    sample = read_data(FILES / f"survey_{name}.csv", **options)
    assert sample.features == tuple(SURVEY)
    assert_array_equal(sample.rows, SURVEY)


@pytest.mark.parametrize(
    ("name", "options", "k"),
    [
        ("survey_qualtrics.csv", {}, 3),
        ("survey_clean.csv", {"estimator": "polychoric"}, 3),
        ("paper_triangle.tsv", {"n_obs": 240}, 3),
        ("genes_in_rows.tsv", {"transpose": True}, 2),
        ("returns_titled.csv", {"missing": [-99.99]}, 2),
        ("returns_titled.csv", {"missing": [-99.99], "estimator": "student"}, 2),
    ],
)
def test_files_give_the_dimensions_they_were_made_with(name, options, k):
    assert rank_posterior(read_data(FILES / name, **options)).k == k


def test_qualtrics_questions_become_labels_and_nothing_personal_is_kept():
    sample = read_data(FILES / "survey_qualtrics.csv").drop("Q3_4")
    assert sample.labels["Q1_2"] == "How true is this, for you? - Statement <Q1_2>"
    assert set(sample.labels) == set(sample.features)
    assert "export metadata: StartDate" in sample.notes[0]
    assert isinstance(sample.index, pd.RangeIndex)
    assert read_data(FILES / "survey_qualtrics.csv", index="ResponseId").index[1] == "R_0001"


def test_an_id_labels_the_rows():
    index = read_data(FILES / "survey_semicolon.csv").index
    assert (index.name, index[0]) == ("ID", 1001)


def test_returns_under_a_title():
    sample = read_data(FILES / "returns_titled.csv", missing=[-99.99])
    assert (sample.n_obs, sample.n_features, sample.features[0]) == (400, 15, "NA")
    assert sample.index[0] == 20240101
    assert np.isnan(sample.rows).any(axis=1).all()
    assert sample.drop("NA").notes[0].endswith("1, 2, 406.")


def test_genes_in_rows():
    sample = read_data(FILES / "genes_in_rows.tsv", transpose=True)
    assert (sample.n_obs, sample.n_features, sample.index[0]) == (30, 298, "S00")
    assert sample.notes == ("Left out as constant: GENE17, GENE140.",)


def test_a_feature_in_a_row_may_be_called_na(read):
    sample = read(ROWS.add_prefix("s", axis=0).T.to_csv(), transpose=True)
    assert sample.features == tuple(ROWS)
    assert_array_equal(sample.rows, ROWS)


def test_a_papers_triangle():
    sample = read_data(FILES / "paper_triangle.tsv", n_obs=240)
    assert sample.features == tuple(SURVEY)
    assert sample.covariance.values[1, :4] == pytest.approx([-0.52, 1, -0.52, -0.49])
    keyed = read_data(FILES / "paper_triangle.tsv", n_obs=240, columns="Q1*", reverse="Q1_2")
    assert_allclose(keyed.covariance, np.abs(sample.covariance[:4, :4]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("survey_code_99.csv", {}, "99 is likely a missing code"),
        ("returns_titled.csv", {}, "-99.99 is likely a missing code"),
        ("paper_triangle.tsv", {}, "n_obs"),
        ("paper_triangle.tsv", {"n_obs": 240, "estimator": "student"}, "no rows to apply"),
        ("survey_clean.csv", {"n_obs": 240}, "leave out n_obs"),
        ("absent.csv", {}, "No such file"),
    ],
)
def test_files_that_need_another_call(name, options, message):
    with pytest.raises(DataError, match=message):
        read_data(FILES / name, **options)


TEXTS = {
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "thousands points": CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CSV.replace("1234.5", '"1,234.5"'),
    "aligned with spaces": ROWS.to_string(index=False),
    "spaces after commas": CSV.replace(",", ", "),
    "old line ends": CSV.replace("\n", "\r"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "utf-16": CSV.encode("utf-16"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "byte-order mark before a comment": f"# Study\n{CSV}".encode("utf-8-sig"),
    "typeset minus": CSV.replace("-", "−"),
    "accountants": CSV.replace("-2.25", "($2.25)"),
    "missing as a dot": CSV.replace(",,", ",.,"),
    "error of a formula": CSV.replace(",,", ",#DIV/0!,"),
    "full-width digits": CSV.replace("7.0", "７.０"),
    "titles and notes": "Study 1,,\n# made 2024\n\n"
    + CSV
    + "\nTotal,8,-7993\nSD,4,4001\nSource: us\n",
    "groups above": "Scale,Scale,Other\n" + CSV,
    "units below": "".join([LINES[0], "kg,cm,%\n", *LINES[1:]]),
    "repeated header": "".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "pandas index": ROWS.to_csv(),
    "row names from R": ROWS.rename(index="r{}".format).to_csv(index_label=False),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_however_it_was_saved(read, form):
    sample = read(TEXTS[form])
    assert sample.features == tuple(ROWS)
    assert_array_equal(sample.rows, ROWS)


def test_a_first_line_of_numbers_is_data_unless_it_numbers_the_columns(read):
    for header in (False, ["0", "1", "2"], ["10107", "14593", "11850"]):
        assert_array_equal(read(ROWS.to_csv(index=False, header=header)).rows, ROWS)


def test_a_mark_that_comes_twice_groups_thousands(read):
    sample = read("a\tb\n1,234\t2\n3,000,500\t4,500\n5\t6\n")
    assert sample.rows.tolist() == [[1234, 2], [3000500, 4500], [5, 6]]


def test_an_empty_row_keeps_the_later_rows_positions(read):
    sample = read("".join([*LINES[:2], ",,\n", *LINES[2:], ",,\n"]))
    assert sample.index.tolist() == [0, 2, 3, 4]
    assert "1 of 5 rows" in sample.notes[0]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "data.csv", "is empty"),
        ("a,b\n", "data.csv", "no numbers"),
        (CSV + "1,2,3,4\n", "data.csv", "Line 6 has 4 cells"),
        (CSV.replace("7.0", "seven"), "data.csv", "Größe .* 'seven'"),
        (CSV.replace("7.0", "7%"), "data.csv", "'7%'"),
        ("a\tb\n1,234\t2\n3\t4,500\n5\t6\n", "data.tsv", "decimal mark or may group"),
        (CSV, "data.xlsx", "Cannot read"),
        (CSV, "data.sav", "Cannot read"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "data.csv.gz", "Cannot read"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, name, message):
    with pytest.raises(DataError, match=message):
        read(content, name)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export.csv", SURVEY.to_csv(index=False))


def write_workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["A survey"]}).to_excel(writer, sheet_name="Cover")
        SURVEY.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)


WRITERS = {
    "csv.gz": lambda path: SURVEY.to_csv(path, index=False),
    "zip": write_zip,
    "xlsx": write_workbook,
    "parquet": SURVEY.to_parquet,
    "feather": SURVEY.to_feather,
    "dta": SURVEY.to_stata,
    "npy": lambda path: np.save(path, SURVEY),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(SURVEY.to_numpy())),
    "npz": lambda path: np.savez(path, rows=SURVEY),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"survey.{suffix}")
    assert_array_equal(read_data(tmp_path / f"survey.{suffix}").rows, SURVEY)


def test_spss_value_labels_change_nothing_and_its_missing_codes_are_missing(tmp_path):
    codes = {name: [8 + position % 2] for position, name in enumerate(SURVEY)}
    pyreadstat.write_sav(
        SURVEY.fillna({name: code for name, (code,) in codes.items()}),
        tmp_path / "survey.sav",
        column_labels={"Q1_1": "I like parties"},
        variable_value_labels={name: {1: "Never", 5: "Always"} for name in SURVEY},
        missing_ranges=codes,
    )
    sample = read_data(tmp_path / "survey.sav")
    assert_array_equal(sample.rows, SURVEY)
    assert sample.labels == {"Q1_1": "I like parties"}
    assert "own missing codes" in sample.notes[0]


def test_a_numpy_file_is_never_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", ROWS.to_numpy(object))
    with pytest.raises(DataError, match="allow_pickle"):
        read_data(tmp_path / "objects.npy")


PRINTED = {
    "full": ",a,b,c\na,1,-.5,.3\nb,-.5,1,.2\nc,.3,.2,1",
    "no row names": "a,b,c\n1,-.5,.3\n-.5,1,.2\n.3,.2,1",
    "lower with spaces": "a 1.00\nb -.50 1.00\nc .30 .20 1.00",
    "upper with spaces": "a 1.00 -.50 .30\nb 1.00 .20\nc 1.00",
    "upper": "\t1\t2\t3\n1. a\t—\t−.50**\t.30*\n2. b\t\t—\t.20\n3. c\t\t\t—",
    "no diagonal": "Variable\t1\t2\n1. a\n2. b\t-.50**\n3. c\t.30\t.20",
    "no first row": "\ta\tb\nb\t-.50\nc\t.30\t.20",
    "reliabilities": "\t1\t2\t3\n1\ta\t(.81)\n2\tb\t-.50\t(.77)\n3\tc\t.30\t.20\t(.90)",
    "means below": ";a;b;c\na;1\nb;-0,5;1\nc;0,3;0,2;1\nM;3,1;2,9;4\nSD;1,1;0,9;1",
    "means after": "\t1\t2\t3\tM\tSD\na\t-\t\t\t3\t1\nb\t-.5\t-\t\t2\t1\nc\t.3\t.2\t-\t4\t2",
    "pasted": "Table 1\nVariable M SD 1 2 3\n1. a 3 1 —\n2. b 2 1 −.50 —\n3. c 4 2 .30 .20 —",
}


@pytest.mark.parametrize("form", PRINTED)
def test_matrices_as_papers_print_them(read, form):
    sample = read(PRINTED[form], n_obs=50)
    assert sample.features == ("a", "b", "c")
    assert_allclose(sample.covariance, MATRIX)
    with pytest.raises(DataError, match="n_obs"):
        read(PRINTED[form])


@pytest.mark.parametrize("size", [3, 300])
def test_a_covariance_keeps_its_variances_and_is_never_read_as_rows(read, size):
    matrix = pd.DataFrame(np.random.default_rng(0).normal(0, 0.1, (400, size))).cov()
    for table in (matrix, matrix.where(np.tri(size, dtype=bool))):
        assert_allclose(read(table.to_csv(), n_obs=400).covariance, matrix, atol=1e-12)
        with pytest.raises(DataError, match="n_obs"):
            read(table.to_csv())


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (FILES / "survey_clean.csv", {"repair": True}, "mends a matrix"),
        (FILES, {"repair": True}, "mends a matrix"),
        (FILES / "survey_clean.csv", {"colums": "Q*"}, "Unknown option 'colums'"),
        (FILES / "survey_clean.csv", {"sheet": "Wave2"}, "no workbook"),
        (SURVEY, {}, "Sample.from_rows"),
    ],
)
def test_arguments_that_do_not_apply_are_refused(source, options, cause):
    with pytest.raises(DataError, match=cause):
        read_data(source, **options)


def test_missing_codes_are_refused_for_a_matrix(read):
    with pytest.raises(DataError, match="no rows to apply missing"):
        read(pd.DataFrame(MATRIX, columns=list("abc")).to_csv(index=False), n_obs=50, missing=[9])


@pytest.mark.parametrize("position", [1, 3, None])
def test_a_line_of_words_serves_as_a_covariate_of_genes_in_rows(read, position):
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 5)), columns=list("vwxyz"))
    genes = genes.add_prefix("s", axis=0)
    lines = genes.T.to_csv().splitlines()
    lines.insert(position or len(lines), "batch,a,b,a,a,b,b,a,b")
    sample = read("\n".join(lines), transpose=True, covariates="batch")
    within = genes - genes.groupby(list("abaabbab")).transform("mean")
    assert_allclose(sample.covariance, within.T @ within / 6)
    with pytest.raises(DataError, match="7 values for 8"):
        read("\n".join(lines).replace("batch,a", "batch,"), transpose=True, covariates="batch")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(25, 60), st.integers(4, 9)),
    decimals=st.sampled_from([0, 2, 5]),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("|", ".")]),
    title=st.sampled_from(["", "Study 2, 2024\n", "Results of the 3 waves\n\n"]),
    labels=st.sampled_from([None, "{}", "P{:03}", "2024-01-01 10:{:02}"]),
    statistics=st.sampled_from([[], ["sum"], ["count", "mean", "std"]]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_survives_however_it_is_written(
    tmp_path_factory, seed, shape, decimals, style, title, labels, statistics, ending
):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(300, 20, shape).round(decimals)).add_prefix("v")
    table = table.mask(rng.random(shape) < 0.03).rename(index=(labels or "{}").format)
    whole = pd.concat([table, *(table.agg([name]).round(6) for name in statistics)])
    text = title + whole.to_csv(sep=style[0], decimal=style[1], index=labels is not None)
    path = tmp_path_factory.mktemp("table") / "data.txt"
    path.write_text(text, newline=ending)
    sample = read_data(path, gaps="pairwise")
    assert sample.features == tuple(table)
    assert_allclose(sample.rows, table)


def test_labels_keep_their_spelling(read):
    answers = SURVEY.iloc[:60, -12:]
    padded = [f"{number:04d}" for number in range(60)]
    assert list(read(answers.set_axis(padded).to_csv(index_label="id")).index) == padded
    decimals = [f"{number // 20}.{number % 20 + 1}" for number in range(60)]
    text = answers.assign(id=decimals).to_csv(index=False)
    assert list(read(text, index="id").index) == decimals
    assert read(text, clusters="id").clusters.max() == 59
    with pytest.raises(DataError, match="id may be an id"):
        read(text)
    plain = answers.assign(room=["7", "07", "8", "9"] * 15).to_csv(index=False)
    assert read(plain, clusters="room").clusters.max() == 2
