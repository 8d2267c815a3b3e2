import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spikefactor import DataError, Sample, factor_scores, fit_factors, load, save
from spikefactor.notes import Kind

ITEMS = pd.read_csv(Path(__file__).parent / "files" / "items_clean.csv")
RNG = np.random.default_rng(0)
N = len(ITEMS)
TIMES = pd.date_range("2024-03-01", periods=N, freq="37min").astype(str)
AGREEMENT = [
    "Strongly disagree",
    "Disagree",
    "Neither agree nor disagree",
    "Agree",
    "Strongly Agree",
]


def some(*values):
    return RNG.choice(values, N)


def export(before, after=(), items=ITEMS, headers=None, **style):
    table = pd.concat([pd.DataFrame(before), items, pd.DataFrame(after)], axis=1)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=style.get("sep", ","), lineterminator="\n")
    writer.writerows([list(table)] if headers is None else headers(list(table)))
    return text.getvalue() + table.to_csv(index=False, header=False, **style)


def worded(answers, items=ITEMS):
    return items.map(lambda code: answers[code - 1])


def tagged(names):
    return [names, [f"Text of {name}" for name in names], [f'{{"ImportId":"{n}"}}' for n in names]]


def two_lines(names):
    questions = ["How do you feel?", *[""] * 5, "And at work?", *[""] * 4, "All in all?"]
    return [[*names[:-12], *questions], [*[""] * (len(names) - 12), *names[-12:-1], "Response"]]


SECONDS = RNG.uniform(5, 900, N).round(2)
ORDER = pd.DataFrame(RNG.random((N, 4)).argsort(axis=1) + 1, columns=[1, 2, 3, 4])
QUALTRICS = {
    "StartDate": TIMES,
    "Status": some(0, 1),
    "Progress": some(100, 60),
    "Finished": some(0, 1),
}
LIME = [range(1, N + 1), TIMES, some(2, 3, 3), "en", RNG.integers(2**31, size=N), TIMES, TIMES]
LIME_CODES = ["id", "submitdate", "lastpage", "startlanguage", "seed", "startdate", "datestamp"]
LIME_TEXTS = (
    "Response ID,Date submitted,Last page,Start language,Seed,Date started,Date last action"
)
LIME_GERMAN = "Antwort ID,Abgeschickt,Letzte Seite,Sprache,Zufallswert,Gestartet,Letzte Aktivität"
PART = np.random.default_rng(1).uniform(0.2, 0.8, N).round(2)
MONKEY = {
    "Respondent ID": 118_000_000_000 - RNG.integers(1, 9000, N).cumsum(),
    "Collector ID": some(4301, 4377),
    **dict.fromkeys(["Start Date", "End Date"], TIMES),
    **dict.fromkeys(["IP Address", "Email Address", "First Name", "Last Name"], ""),
    "Custom Data 1": some(1, 2, 3),
}
EXPORTS = {
    "REDCap, one form": export({"participant": range(N)}, {"mood_complete": some(0, 2, 2)}),
    "REDCap, events": export(
        {"record_id": np.arange(N) // 2, "redcap_event_name": some("pre_arm_1", "post_arm_1")}
        | {"redcap_repeat_instance": some(1, 2), "consent_complete": some(1, 2)},
        {"mood_complete": some(0, 2)},
    ),
    "REDCap, labels": export(
        {
            "Record ID": range(N),
            "Survey Timestamp": TIMES,
            "Complete?": some("Complete", "Incomplete"),
        },
        {"Complete?": some("Complete", "Unverified")},
        worded(AGREEMENT),
    ),
    "LimeSurvey, codes": export(
        dict(zip(LIME_CODES, LIME, strict=True)),
        {"interviewtime": SECONDS, "groupTime72": SECONDS / 2, "moodTime": SECONDS**0.5},
    ),
    "LimeSurvey, texts": export(
        dict(zip(LIME_TEXTS.split(","), LIME, strict=True)),
        {"Total time": SECONDS, "Group time: Mood": SECONDS / 2, "Question time: Q1": ""},
        sep=";",
    ),
    "LimeSurvey, German": export(
        dict(zip(LIME_GERMAN.split(","), LIME, strict=True)),
        {"Gesamtzeit": SECONDS, "Gruppenzeit: A": SECONDS * PART, "Gruppenzeit: B": SECONDS**0.5},
    ),
    "LimeSurvey, no seed": export(dict(zip(LIME_GERMAN.split(","), LIME[:4], strict=False))),
    "SoSci": export(
        {"CASE": range(N), "SERIAL": "", "MODE": "interview", "STARTED": TIMES},
        {"TIME001": RNG.integers(3, 90, N), "TIME_SUM": SECONDS.round(), "LASTDATA": TIMES}
        | {"FINISHED": some(0, 1), "LASTPAGE": some(3, 4), "MAXPAGE": some(3, 4)}
        | {"MISSING": RNG.integers(0, 30, N), "TIME_RSI": PART},
    ),
    "SurveyMonkey, French": export(
        dict(zip(["Répondant", "Collecteur", "Début", "Fin"], MONKEY.values(), strict=False))
    ),
    "SurveyMonkey": export(MONKEY, headers=two_lines),
    "SurveyMonkey, words": export(MONKEY, items=worded(AGREEMENT), headers=two_lines),
    "Qualtrics, display order": export(
        QUALTRICS | {"T_First Click": SECONDS, "B_Browser": "Chrome", "B_Version": some(17.1, 18)},
        ORDER.add_prefix("Block1_DO_Q").assign(
            FL_6_DO=some("A|B", "B|A"), FL_9_DO_A=some(1, np.nan), FL_9_DO_B=some(2, np.nan)
        ),
        headers=tagged,
    ),
    "Qualtrics, display order in one cell": export(
        QUALTRICS, {"Q1_DO": ["|".join(map(str, RNG.permutation(40))) for _ in range(N)]}
    ),
    "REDCap, nothing verified": export({"record_id": range(N)}, {"mood_complete": some(0, 1)}),
    "Qualtrics, display order alone": export({}, ORDER.add_prefix("Q1_DO_")),
    "Qualtrics, in lower case": export(QUALTRICS, ORDER.add_prefix("Q1_DO_"))
    .lower()
    .replace(",q", ",Q"),
    "Qualtrics, words": export(QUALTRICS, items=worded(AGREEMENT), headers=tagged),
    "Qualtrics, old": export(
        {"V1": "R_1", "V7": some(0, 1), "V8": TIMES, "V9": TIMES, "V10": some(0, 1)},
        headers=lambda names: [
            names,
            [
                "ResponseID",
                "Status",
                "StartDate",
                "EndDate",
                "Finished",
                *[f"Statement {n}" for n in range(12)],
            ],
        ],
    ),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_gives_its_items_alone(read, form):
    sample = read(EXPORTS[form])
    assert sample.features[:11] == tuple(ITEMS)[:11]
    assert_array_equal(sample.rows, ITEMS)
    assert Kind.METADATA in [note.kind for note in sample.notes]


def test_columns_that_may_be_times_or_measurements_are_in_doubt(read):
    after = {"Seite 1": SECONDS, "Seite 2": SECONDS[::-1]}
    text = export({"Nr": range(N), "Beginn": TIMES}, after)
    with pytest.raises(DataError, match=r"exclude=\['Seite 1', 'Seite 2'\]"):
        read(text)
    assert read(text, exclude="Seite*").features == tuple(ITEMS)
    assert read(text, columns="*").features == (*ITEMS, *after)


def test_measurements_beside_the_items_stay_and_are_pointed_out(read):
    labs = {f"lab{n}": RNG.gamma(3, 9, N).round(1) for n in range(5)}
    redcap = {"a_complete": 2, "lab_timestamp": TIMES} | labs
    for text in (export(labs | {"visit": TIMES}), export({}, labs), export({"t": TIMES}, redcap)):
        sample = read(text)
        assert set(sample.features) == {*ITEMS, *labs}
        assert sample.notes[-1].names == tuple(labs)


def test_two_lines_of_questions_and_items_are_joined(read):
    sample = read(EXPORTS["SurveyMonkey"])
    assert sample.labels["Q8"] == "And at work? - Q8"
    assert sample.features[-1] == "All in all?"
    waves = pd.concat(
        {"pre": ITEMS.iloc[:, :2], "post": ITEMS.iloc[:, 2:4].set_axis(["Q1", "Q2"], axis=1)},
        axis=1,
    )
    assert read(waves.to_csv(index=False)).features == (
        "pre - Q1",
        "pre - Q2",
        "post - Q1",
        "post - Q2",
    )


@pytest.mark.parametrize("n_lines", [1, 2, 3])
def test_a_repeated_name_costs_no_header(read, n_lines):
    def headers(names):
        first, *rest = tagged(names)
        return [[*first[:-1], "Q1"], *rest][:n_lines]

    sample = read(export(QUALTRICS, headers=headers))
    assert sample.features == (*ITEMS.columns[:-1], "Q1.1")
    assert n_lines == 1 or sample.labels["Q1.1"] == "Text of Q12"


def test_items_with_the_names_of_metadata_stay():
    names = ["CAN_DO_1", "CAN_DO_2", "CAN_DO_3", "feel_complete", "seed", "progress"]
    table = ITEMS.iloc[:, :6].set_axis(names, axis=1)
    assert Sample.from_rows(table.assign(ID=range(N))[["ID", *names]]).features == tuple(names)


SCALES = [
    AGREEMENT,
    ["Disagree strongly", "Disagree a little", "Neutral", "Agree a little", "Agree strongly"],
    ["STRONGLY DISAGREE", "somewhat disagree ", "Undecided", "Somewhat  agree", "Strongly agree."],
    [
        "Very Inaccurate",
        "Moderately Inaccurate",
        "Neither Accurate Nor Inaccurate",
        "Moderately Accurate",
        "Very Accurate",
    ],
    ["Never", "Rarely", "Sometimes", "Often", "Always"],
    ["Never", "Almost never", "Sometimes", "Fairly often", "Very often"],
    ["Never", "Sometimes", "About half the time", "Most of the time", "Always"],
    [
        "None of the time",
        "A little of the time",
        "Some of the time",
        "Most of the time",
        "All of the time",
    ],
    ["1 = nie", "2 = selten", "3 = manchmal, kaum", "4 = oft", "5 = immer"],
    ["Poor (1)", "Fair (2)", "Good (3)", "Very good (4)", "Excellent (5)"],
    ["1. Not me", "2", "3", "4", "5. Just like me"],
    ["Not me 1", "2", "3", "4", "Just like me 5"],
    ["Never true", "Rarely true", "Sometimes true", "Often true", "Always true"],
    [f"{how} like me" for how in ("Not at all", "Not much", "Somewhat", "Mostly", "Very much")],
    [f"{how} important" for how in ("Not", "Slightly", "Moderately", "Very", "Extremely")],
    ["Strongly disagree", "2", "3", "4", "Strongly agree"],
    ["Not at all", "Rarely", "Sometimes", "Often", "Very often"],
    ["None of the time", "Rarely", "Some of the time", "Often", "All of the time"],
]


@pytest.mark.parametrize("answers", SCALES, ids=lambda answers: answers[1])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_worded_answers_are_coded_in_their_order(read, answers, separator):
    sample = read(worded(answers).to_csv(index=False, sep=separator))
    assert sample.features == tuple(ITEMS)
    assert_array_equal(sample.rows, ITEMS)
    (note,) = sample.notes
    assert (note.kind, note.names) == (Kind.RECODED, tuple(ITEMS))
    assert f"{answers[3]!r} = 4" in note.replace("Somewhat agree", answers[3])


def test_an_item_keeps_the_codes_of_answers_that_nobody_gave():
    items = ITEMS.assign(Q1=ITEMS.Q1.clip(3), Q2=ITEMS.Q2.replace(3, 4))
    for answers in (AGREEMENT, SCALES[4]):
        assert_array_equal(Sample.from_rows(worded(answers, items).astype("category")).rows, items)


def test_scales_of_five_and_seven_points_side_by_side():
    seven = [*AGREEMENT[:2], "Slightly disagree", AGREEMENT[2], "Slightly agree", *AGREEMENT[3:]]
    longer = pd.DataFrame(RNG.integers(1, 8, (N, 4)))
    sample = Sample.from_rows(worded(AGREEMENT).join(worded(seven, longer)))
    assert_array_equal(sample.rows, ITEMS.join(longer))


def test_two_versions_of_a_frequency_scale_beside_questions_of_consent():
    table = worded(SCALES[4]).iloc[:, :6].join(worded(SCALES[5]).iloc[:, 6:])
    consent = {name: some("Yes", "No") for name in "abc"}
    assert_array_equal(Sample.from_rows(table.assign(**consent)).rows, ITEMS)


@pytest.mark.parametrize(
    "answers", [["nie", "selten", "manchmal", "oft", "immer"], ["None", "A2", "A3", "A4", "A5"]]
)
def test_any_other_order_comes_from_answers(read, answers):
    text = export(
        {"age": RNG.integers(18, 80, N), "children": some(0, 1, 2)}, items=worded(answers)
    )
    with pytest.raises(DataError, match=f"answers=.*{answers[1]}"):
        read(text)
    assert_array_equal(read(text, answers=answers, columns="Q*").rows, ITEMS)
    assert_array_equal(
        read(text, answers=[["x", "y"], answers[::-1]], columns="Q*").rows, 6 - ITEMS
    )
    with pytest.raises(DataError, match=f"place of '{answers[4]}'"):
        read(text, answers=answers[:4])


@pytest.mark.parametrize("answers", ["Agree", ["Agree"], ["Agree", "agree"], 5, ["x", "y"]])
def test_bad_answers_are_refused(answers):
    with pytest.raises(DataError, match="answers"):
        Sample.from_rows(worded(AGREEMENT), answers=answers)


@pytest.mark.parametrize("answers", [AGREEMENT, SCALES[8]])
def test_an_answer_off_the_scale_is_named(read, answers):
    unsure = RNG.random(ITEMS.shape) < 0.03
    text = worded(answers).mask(unsure, "Don't know").to_csv(index=False)
    with pytest.raises(DataError, match=r"missing=.*Don't know"):
        read(text)
    assert_array_equal(read(text, missing=["Don't know"]).rows, ITEMS.mask(unsure))


def test_a_numbered_answer_may_mean_no_answer():
    table = worded(SCALES[8]).mask(RNG.random(ITEMS.shape) < 0.1, "6 = Not applicable")
    with pytest.raises(DataError, match=r"missing=.*6 = Not applicable"):
        Sample.from_rows(table)


@pytest.mark.parametrize("form", ["Qualtrics, display order", "Qualtrics, words", "SurveyMonkey"])
def test_an_export_that_pandas_has_read_gives_its_items_too(form):
    assert_array_equal(Sample.from_rows(pd.read_csv(io.StringIO(EXPORTS[form]))).rows, ITEMS)


@pytest.mark.parametrize("reverse", [None, "Q2"])
def test_new_rows_are_read_as_the_fitted_ones_were(tmp_path, reverse):
    absent = RNG.random(ITEMS.shape) < 0.03
    table = worded(SCALES[4]).mask(absent, "Skipped").assign(Q1=ITEMS.Q1.mask(absent[:, 0], 99))
    sample = Sample.from_rows(table, missing=[99, "Skipped"], reverse=reverse)
    save(sample, tmp_path / "sample.nc")
    save(fit_factors(sample, 3), tmp_path / "fit.nc")
    sample, fit = load(tmp_path / "sample.nc"), load(tmp_path / "fit.nc")
    few = np.flatnonzero(absent[:, :2].any(axis=1))[:8]
    assert_array_equal(sample.align(table.iloc[few]), sample.rows[few])
    scores = factor_scores(fit, table.iloc[few], sample=sample if reverse else None)
    assert_allclose(scores, factor_scores(fit, sample)[few])
    with pytest.raises(DataError, match="Maybe"):
        sample.align(table.replace("Often", "Maybe"))


def test_yes_and_no_are_items_only_where_they_are_the_table():
    checks = worded(["No", "No", "No", "Yes", "Yes"])
    assert_array_equal(Sample.from_rows(checks.assign(id=range(N))).rows, ITEMS > 3)
    others = {
        "consent": checks.Q1,
        "band": some("18-24", "25-34", "65 or more"),
        "day": some("1-Jan", "2-Jan"),
    }
    assert Sample.from_rows(ITEMS.assign(**others)).features == tuple(ITEMS)


def test_a_table_that_is_mostly_text_is_refused():
    table = ITEMS.iloc[:, :2].assign(**{name: [f"{name}{n}" for n in range(N)] for name in "abc"})
    with pytest.raises(DataError, match="Much of the table is text"):
        Sample.from_rows(table)
    assert Sample.from_rows(table, columns="Q*").n_features == 2


LONG = ITEMS.reset_index(names="who").melt("who", var_name="item")
LONG_FORMS = {
    "by item": LONG,
    "numbered items": LONG.assign(item=LONG.item.str[1:].astype(int)),
    "shuffled with holes": LONG.assign(who="P" + LONG.who.astype(str)).sample(
        frac=0.8, random_state=0
    ),
    "few items each": LONG.assign(item=LONG.item + (LONG.who % 7).astype(str), rt=LONG.index**0.5),
    "age and time": LONG.assign(age=LONG.who % 50 + 18, rt=RNG.gamma(3, size=len(LONG))),
    "much background": LONG.assign(**{f"b{n}": LONG.who % n for n in range(2, 20)}),
    "words": LONG.assign(value=worded(AGREEMENT, LONG.value)),
    "waves": pd.concat([LONG.assign(wave=wave) for wave in (1, 2)]).rename(columns={"who": "id"}),
    "returns": LONG.assign(who=TIMES[LONG.who], value=RNG.normal(size=len(LONG))),
}


@pytest.mark.parametrize("form", LONG_FORMS)
def test_a_long_table_is_named_as_such(read, form):
    with pytest.raises(DataError, match=r"long form.*columns = 'item'"):
        read(LONG_FORMS[form].to_csv(index=False))


def test_several_rows_a_person_are_no_long_form():
    panel = ITEMS.iloc[:, :5].assign(id=np.arange(N) // 10, wave=[*"abcdefghij"] * 30)
    assert Sample.from_rows(panel).n_features == 5


def test_background_questions_cost_no_refusal():
    words = {f"w{n}": some(*(f"{n}{letter}x" for letter in "abc")) for n in range(14)}
    checks = {f"c{n}": some("Yes", "No") for n in range(7)}
    sliders = {"when": TIMES, **ITEMS, "mood": RNG.integers(0, 101, N), "hours": some(*range(60))}
    assert Sample.from_rows(ITEMS.assign(**words)).features == tuple(ITEMS)
    assert Sample.from_rows(ITEMS.assign(**checks)).features == tuple(ITEMS)
    assert Sample.from_rows(pd.DataFrame(sliders)).n_features == 14


def test_many_measurements_are_no_leftovers_of_text():
    words = {f"w{n}": some(*(f"{n}{letter}x" for letter in "abc")) for n in range(20)}
    assert Sample.from_rows(pd.DataFrame(RNG.normal(size=(N, 16))).assign(**words)).n_features == 16


def test_three_measurements_in_a_panel_are_no_long_form():
    panel = pd.DataFrame(RNG.normal(size=(N, 3))).assign(land=np.repeat([*"abcdefghij"], 30))
    assert Sample.from_rows(panel.assign(year=np.arange(N) % 30 + 1990)).n_features == 3


@pytest.mark.parametrize(
    ("words", "is_usual"),
    [
        (["None", "Mild", "Moderate", "Severe"], True),
        (["none", "a little", "some", "a lot"], True),
        (["None", "Rarely", "Sometimes", "Often"], True),
        (["None", "One", "Two", "Many"], False),
    ],
)
def test_none_is_the_lowest_answer_even_in_a_whole_row(read, words, is_usual):
    rng = np.random.default_rng(0)
    codes = np.digitize(rng.normal(size=(200, 1)) + rng.normal(size=(200, 5)), [0.5, 1.2, 2])
    codes[:2] = 0
    table = pd.DataFrame(np.array(words)[codes]).add_prefix("q")
    options = {} if is_usual else {"answers": words}
    assert np.array_equal(read(table.to_csv(index=False), **options).rows, codes + 1)
    ordered = table.astype(pd.CategoricalDtype(words, ordered=True))
    assert np.array_equal(Sample.from_rows(ordered).rows, codes + 1)
    assert np.nanmin(Sample.from_rows(ordered, missing=["None"]).rows) == 2


@pytest.mark.parametrize("words", [["1", "2", "3"], ["Disagree", "Neutral", "Agree"]])
def test_none_is_missing_among_numbers_and_on_a_scale_with_two_sides(read, words):
    codes = np.random.default_rng(0).integers(4, size=(200, 5))
    codes[:, 0] = codes[:, 0].clip(1)
    table = pd.DataFrame(np.array(["None", *words])[codes]).add_prefix("q")
    rows = read(table.to_csv(index=False)).rows
    assert np.array_equal(rows, np.where(codes, codes, np.nan), equal_nan=True)


def test_a_rare_inner_answer_keeps_its_place_in_items_that_lack_it():
    codes = np.random.default_rng(0).choice(4, (300, 8), p=[0.7, 0.2, 0.06, 0.04])
    codes[:, :3] = codes[:, :3].clip(max=1)
    codes[[5, 6, 7], [0, 1, 2]] = 3
    words = np.array(["None", "Mild", "Moderate", "Severe"])
    assert_array_equal(Sample.from_rows(pd.DataFrame(words[codes]), screen=False).rows, codes + 1)


def test_answers_that_look_like_missing_markers_keep_their_rows(read):
    codes, words = np.random.default_rng(0).integers(4, size=(100, 5)), ["--", "-", "+", "++"]
    codes[[0, 40, 41, -2, -1]] = [0, 1, 1, 0, 1]
    text = pd.DataFrame(np.array(words)[codes]).add_prefix("q").to_csv(index=False)
    assert_array_equal(read(text, answers=words).rows, codes + 1)


def test_not_applying_at_all_is_an_answer():
    words = ["0 - Did not apply to me at all", "1 - Somewhat", "2 - Much", "3 - Very much"]
    codes = np.random.default_rng(0).integers(4, size=(100, 5))
    assert_array_equal(Sample.from_rows(pd.DataFrame(np.array(words)[codes])).rows, codes)


def test_two_ticks_are_no_decimal(read):
    table = ITEMS.astype(object)
    table.iloc[3, 4] = "3,4"
    with pytest.raises(DataError, match="the text '3,4'"):
        read(table.to_csv(index=False))


def test_none_is_missing_beside_never_and_in_a_first_row_of_numbers(read):
    codes = np.random.default_rng(0).integers(1, 5, size=(100, 5))
    codes[0, :4] = 0
    for words in (["Never", "Rarely", "Often", "Always"], ["1", "2", "3", "4"]):
        text = pd.DataFrame(np.array(["None", *words])[codes]).add_prefix("q").to_csv(index=False)
        assert_array_equal(read(text).rows, np.where(codes, codes, np.nan))


def test_codes_that_are_followed_by_their_text_are_still_metadata(read):
    metadata = {
        "lastpage. Last page": some(1, 2, 3),
        "seed. Seed": RNG.integers(10**6, 10**7, N),
        "interviewtime. Total time": RNG.uniform(100, 900, N).round(2),
        "groupTime7. Group time: A": RNG.uniform(10, 300, N).round(2),
    }
    assert_array_equal(read(ITEMS.assign(**metadata).to_csv(index=False)).rows, ITEMS)


def test_a_form_status_may_be_missing(read):
    table = ITEMS.assign(mood_complete=some("2", "0", "-"))
    assert_array_equal(read(table.to_csv(index=False)).rows, ITEMS)


def test_an_empty_line_among_the_lines_of_a_header(read):
    names, *rows = ITEMS.to_csv(index=False).splitlines()
    texts, tags = (",".join(form % j for j in range(12)) for form in ("Ask %d", '{"ImportId":%d}'))
    assert read("\n".join([names, texts, "", tags, *rows])).features == tuple(ITEMS)


def test_an_end_of_a_scale_may_take_in_its_neighbour(read):
    steps = ["Never or very rarely", "Rarely", "Sometimes", "Often", "Very often or always"]
    assert_array_equal(read(worded([f"{s} true" for s in steps]).to_csv(index=False)).rows, ITEMS)
