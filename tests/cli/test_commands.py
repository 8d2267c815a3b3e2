import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spikefactor as sf
from spikefactor.cli import main
from spikefactor.factor import ESTIMATORS, ROTATIONS
from spikefactor.sample.covariance import estimators
from spikefactor.sample.covariance.estimate import GAPS

FILES = Path(__file__).parents[1] / "reading" / "files"
SURVEY = FILES / "survey_clean.csv"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def as_json(run):
    def call(*words):
        status, out, err = run(*words, "--json")
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    return call


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("survey_clean.csv", "", (240, 12, 3)),
        ("survey_qualtrics.csv", "", (240, 12, 3)),
        ("survey_semicolon.csv", "", (240, 12, 3)),
        ("survey_code_99.csv", "--missing 99", (240, 12, 3)),
        ("paper_triangle.tsv", "--n-obs 240", (240, 12, 3)),
        ("genes_in_rows.tsv", "--transpose", (30, 298, 2)),
        ("returns_titled.csv", "--missing -99.99", (400, 15, 2)),
    ],
)
def test_users_files_give_their_k(as_json, name, flags, expected):
    found = as_json("rank", FILES / name, *flags.split())
    assert (found["n_obs"], len(found["features"]), found["k"]) == expected
    assert sum(found["probability"]) == pytest.approx(1)


@pytest.mark.parametrize(
    "flags", ["-9 99", "-9,99", "-1e3 --missing 99", "Q*=98,99", "-inf refused Q1*=99 Q[23]*=99"]
)
def test_missing_codes_can_be_written_in_any_way_before_the_file(as_json, flags):
    found = as_json("fit", "-k", 3, "--missing", *flags.split(), FILES / "survey_code_99.csv")
    np.testing.assert_allclose(found["loadings"], sf.fit_factors(sf.read_data(SURVEY), 3).loadings)


def test_flags_reach_the_reader_and_the_fit(as_json):
    flags = "--columns Q1*,Q2* Q3_1 --exclude Q3_1 --reverse Q1_2 --estimator polychoric"
    found = as_json("fit", SURVEY, "-k2", "--method", "ml", "--rotation", "none", *flags.split())
    sample = sf.read_data(SURVEY, columns="Q[12]*", reverse="Q1_2", estimator="polychoric")
    fit = sf.fit_factors(sample, 2, method="ml", rotation=None)
    np.testing.assert_allclose(found["loadings"], fit.loadings)


def test_the_prior_reaches_the_posterior(as_json):
    expected = sf.rank_posterior(sf.read_data(SURVEY), prior=0.1).probability
    np.testing.assert_allclose(as_json("rank", SURVEY, "--prior", 0.1)["probability"], expected)


def test_rank_takes_one_rule_or_all(as_json):
    one = as_json("rank", SURVEY, "--method", "bic")
    assert one["k"] == as_json("rank", SURVEY, "--compare")["rules"]["bic"]["k"]
    np.testing.assert_allclose(
        one["criterion"], sf.select_rank(sf.read_data(SURVEY), "bic").criterion
    )


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (
            ["rank", FILES / "survey_code_99.csv"],
            "--missing 99 to read it as missing, or --no-screen",
        ),
        (["rank", FILES / "paper_triangle.tsv"], "came from: --n-obs N."),
        (["rank", SURVEY, "--n-obs", 240], "leave out --n-obs"),
        (["rank", "absent.csv"], "Check the path"),
        (["rank", SURVEY, "--method", "guess"], "Choose one of"),
        (["rank", SURVEY, "--method", "aic", "--max-k", -1], "--max-k is -1"),
        (["rank", SURVEY, "--max-k", 3], "--method"),
        (["rank", SURVEY, "--seed", -1], "whole number"),
        (["rank", SURVEY, "--columns", "Q9"], "No column matches"),
        (["rank", SURVEY, "--report", "absent/report.html"], "no folder"),
        (["rank", SURVEY, "--tables", "tables.doc"], ".xlsx"),
        (["rank", SURVEY, "--save", "a.csv", "--tables", "a.csv"], "overwrite"),
        (["fit", SURVEY, "-k2", "--covariates-file=a.csv", "--scores=a.csv"], "overwrite"),
        (["rank", SURVEY, "--repair"], "Add --n-obs"),
        (["fit", SURVEY, "-k2", "--rotation", "target"], "another --rotation."),
        (["fit", SURVEY], "-k"),
        (["fit", SURVEY, "-k", 9], "largest k"),
        (["fit", FILES / "paper_triangle.tsv", "-k2", "--n-obs=99", "--scores=s.csv"], "--scores"),
        (["analyze", "--missing", 99, "mistyped.csv"], "need a FILE"),
        (["study", "absent.toml"], "Check its name"),
        ([], "--help"),
    ],
)
def test_bad_input_gets_status_2_and_one_line(run, words, remedy):
    status, out, err = run(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert remedy in err


def test_a_total_is_left_out_by_the_flag_that_the_message_names(run):
    items = pd.read_csv(SURVEY).dropna()
    items.assign(**{"sum score": items.sum(axis=1)}).to_csv("total.csv", index=False)
    assert "as with --exclude 'sum score'." in run("rank", "total.csv")[2]
    assert run("rank", "total.csv", "--exclude", "sum score")[0] == 0
    assert "the input" in run("fit", "total.csv", "-k1", "--scores", "total.csv")[2]


def test_fit_writes_scores_beside_the_users_ids(run):
    file = FILES / "survey_semicolon.csv"
    outputs = "--scores s.csv --residuals r.csv --errors e.csv --tables t.xlsx --save f.nc"
    status, out, _ = run("fit", file, "-k", 3, *outputs.split())
    sample, fit = sf.read_data(file), sf.load("f.nc")
    assert (status, out) == (0, f"{fit!r}\n")
    scores = pd.read_csv("s.csv", index_col="ID")
    assert list(scores.index) == list(sample.index)
    np.testing.assert_allclose(scores, sf.factor_scores(fit, sample))
    np.testing.assert_allclose(
        pd.read_csv("e.csv")["standard error"][:36],
        sf.standard_errors(fit, sample)["loadings"].values.ravel(),
    )


def test_analyze_reports_no_metadata_of_an_export(as_json):
    file = FILES / "survey_qualtrics.csv"
    found = as_json("analyze", file, "--sampling-seconds", 0, "--report", "r.html", "--seed", 7)
    assert (found["k"], found["random_seed"]) == (3, 7)
    page = Path("r.html").read_text(encoding="utf-8")
    assert "Statement &lt;Q1_1&gt;" in page
    assert not any(word in page for word in ("IPAddress", "RecipientEmail", "Latitude"))


def test_a_study_keeps_its_methods_prints_off_standard_output(as_json, run):
    Path("mine.py").write_text("def two(sample):\n    print('noise')\n    return 2\n")
    Path("s.toml").write_text(
        'methods = ["bic", "mine.py:two"]\n[[scenarios]]\nsimulator = "spiked"\n'
        "n_obs = 200\nn_features = 8\nspikes = [9, 6]\n"
    )
    found = as_json("study", "s.toml", "--replicates", 3, "--workers", 1)
    assert [row["right"] for row in found["results"]] == [1, 1]
    assert [found[key] for key in ("n_obs", "features", "k")] == [None] * 3
    assert sf.load("s.nc").sizes["replicate"] == 3
    assert "bic" in run("study", "s.toml", "--replicates", 2, "--report", "s.html")[1]


def test_a_fault_gets_no_traceback_unless_it_is_asked_for(run, monkeypatch):
    monkeypatch.setattr("spikefactor.cli.commands.read_sample", lambda _: 1 / 0)
    status, _, err = run("rank", SURVEY)
    assert (status, err.count("\n")) == (1, 1)
    with pytest.raises(ZeroDivisionError):
        run("rank", SURVEY, "--debug")


def test_ctrl_c_ends_the_command_with_one_line(run, monkeypatch):
    monkeypatch.setattr(
        "spikefactor.cli.commands.read_sample", lambda _: signal.raise_signal(signal.SIGINT)
    )
    assert run("analyze") == (130, "", "spikefactor: Interrupted.\n")


def test_the_help_names_every_method_and_every_option_of_the_reader(run):
    text = run("fit", "--help")[1]
    names = {*ESTIMATORS, *ROTATIONS, *estimators.ESTIMATORS, *GAPS} - {"target"}
    keywords = {*sf.read_data.__kwdefaults__, *sf.Sample.from_rows.__kwdefaults__} - {"labels"}
    assert [name for name in names if name not in text] == []
    assert [name for name in keywords if f"-{name.replace('_', '-')}" not in text] == []


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"numpy"}),
        (["rank", SURVEY], {"arviz", "dask", "matplotlib", "numba", "pymc", "scipy.stats"}),
    ],
)
def test_a_command_imports_only_what_it_needs(words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "spikefactor", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not unwanted & {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_scales_are_scored_by_a_key_in_flags_or_in_a_file(run, as_json):
    pupils = sf.datasets.holzinger_swineford()
    pupils.assign(age=np.arange(301) % 5 + 11).to_csv("pupils.csv")
    key = {"spatial": ["t0[1-4]*", "-t02_cubes"], "verbal": ["t05_geninfo:t09_wordmean"]}
    Path("key.json").write_text(json.dumps(key))
    Path("key.toml").write_text("".join(f"{name} = {items}\n" for name, items in key.items()))
    expected = sf.scales(pupils, key, ci_prob=0.95)
    typed = [f"{name}={','.join(items)}" for name, items in key.items()]
    for given in (typed, ["key.json"], ["key.toml"]):
        found = as_json("scales", "pupils.csv", "--key", *given, "--ci-prob", 0.95)
        assert found["reliability"]["omega_lower"] == pytest.approx(
            expected.reliability["omega_lower"].values
        )
    files = ["--scores", "scores.csv", "--report", "scales.html", "--tables", "scales.xlsx"]
    assert run("scales", "pupils.csv", "--key", "key.json", *files)[0] == 0
    np.testing.assert_allclose(pd.read_csv("scores.csv", index_col=0), expected.scores)
    assert "Green, S. B." in Path("scales.html").read_text(encoding="utf-8")
    assert "SCALE=ITEM" in run("scales", "pupils.csv", "--key", "spatial")[2]


def test_a_key_names_the_factors_and_a_forgotten_minus_is_pointed_out(run, as_json):
    pupils = sf.datasets.holzinger_swineford().iloc[:, :9]
    pupils.assign(t02_cubes=-pupils["t02_cubes"]).to_csv("pupils.csv")
    verbal = "verbal=t05_geninfo:t09_wordmean"
    found = as_json("fit", "pupils.csv", "--key", "spatial=t0[1-4]*,-t02_cubes", verbal)
    assert found["factors"] == ["spatial", "verbal"]
    assert min(found["congruence"][name] for name in found["factors"]) > 0.9
    quick = ["-k", 2, "--sampling-seconds", 0]
    printed = " ".join(
        run("analyze", "pupils.csv", *quick, "--key", "spatial=t0[1-4]*", verbal)[1].split()
    )
    assert "rest of their scale: t02_cubes" in printed
    assert "verbal 0.9" in printed
