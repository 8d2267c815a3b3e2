import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spikefactor import DataError, Sample
from spikefactor.sample.screening.summary_rows import rows_without_data

ITEMS = pd.read_csv(Path(__file__).parent / "files" / "items_clean.csv")
RNG = np.random.default_rng(0)
RETURNS = pd.DataFrame(RNG.normal(0.5, 4, (120, 6)).round(2)).add_prefix("P")
MONTHS = pd.period_range("1990-01", periods=120, freq="M")
PEOPLE = ITEMS.rename(index="P{:03}".format)
NAMES = ITEMS.set_axis(["".join(RNG.choice(list("abcdefgh"), 9)) for _ in range(300)])


def below(table, **rows):
    return pd.concat([table.astype(object), pd.DataFrame(rows).T.astype(object)])


def with_subtotals(table, statistic, label):
    groups = [table[start : start + 50] for start in range(0, len(table), 50)]
    return pd.concat(
        below(group, **{label.format(n): group.agg(statistic).round(2)})
        for n, group in enumerate(groups)
    )


SUMMARISED = {
    "no label": below(ITEMS, x=ITEMS.sum()).to_csv(index=False),
    "German": below(NAMES, Insgesamt=ITEMS.sum()).to_csv(sep=";"),
    "above": below(NAMES, All=ITEMS.sum()).iloc[np.r_[300, :300]].to_csv(),
    "sorted in": below(NAMES, everyone=ITEMS.sum())
    .pipe(lambda t: t.iloc[np.r_[:90, 300, 90:300]])
    .to_csv(),
    "after an empty row": PEOPLE.to_csv() + "," * 12 + "\nΣ," + ",".join(map(str, ITEMS.sum())),
    "some columns": below(NAMES, Summe=ITEMS.sum()[:5]).to_csv(),
    "rounded mean": below(NAMES, Mittelwert=ITEMS.mean().round(2)).to_csv(),
    "unlabelled mean and sd": below(ITEMS, a=ITEMS.mean(), b=ITEMS.std()).to_csv(index=False),
    "describe": pd.concat([NAMES, ITEMS.describe().round(3)]).to_csv(),
    "extremes first": below(NAMES, Min=ITEMS.min(), Max=ITEMS.max(), M=ITEMS.mean()).to_csv(),
    "subtotals": below(with_subtotals(NAMES, "sum", "Class {}"), All=ITEMS.sum()).to_csv(),
    "subtotals above": with_subtotals(NAMES[::-1], "sum", "Class {}")[::-1].to_csv(),
    "means of groups": with_subtotals(NAMES, "mean", "Average").to_csv(),
    "unnamed means of groups": with_subtotals(NAMES, "mean", "Klasse {}").to_csv(),
    "stale sum": below(NAMES, Total=ITEMS[:280].sum()).to_csv(),
    "stale mean": below(PEOPLE, Mean=ITEMS[:100].mean().round(2)).to_csv(),
}


@pytest.mark.parametrize("form", SUMMARISED)
def test_statistics_of_the_rows_are_no_rows(read, form):
    sample = read(SUMMARISED[form])
    assert sample.features == tuple(ITEMS)
    assert_array_equal(sample.rows, ITEMS)
    assert "totals or other statistics" in " ".join(sample.notes)


@pytest.mark.parametrize("counts_codes", [True, False])
def test_a_sum_with_or_without_the_missing_codes(read, counts_codes):
    known = ITEMS.mask(RNG.random(ITEMS.shape) < 0.02)
    coded = known.fillna(-9)
    text = below(coded, x=(coded if counts_codes else known).sum()).to_csv(index=False)
    assert_array_equal(read(text, missing={"Q*": -9}).rows, known)


@pytest.mark.parametrize(
    "label", [pd.Categorical(["a", None, "b"] * 100), [b"\xff"] * 300, [[1, 2]] * 300]
)
def test_a_total_is_found_whatever_labels_the_rows(label):
    table = pd.concat([ITEMS.assign(label=label), ITEMS.sum().to_frame().T], ignore_index=True)
    assert_array_equal(
        Sample.from_rows(table.astype({"label": pd.Series(label).dtype})).rows, ITEMS
    )


def test_a_sum_of_unrounded_signed_values(read):
    exact = RETURNS + RNG.uniform(-0.005, 0.005, RETURNS.shape)
    assert_allclose(read(below(RETURNS, x=exact.sum().round(2)).to_csv(index=False)).rows, RETURNS)


def test_totals_in_memory_and_their_weights_are_left_out():
    ids = below(ITEMS, x=ITEMS.sum()).infer_objects().assign(ID=[*range(300), "Overall"])
    for table in (ids, ids[ITEMS.columns].to_numpy(), below(NAMES, mean=ITEMS.mean())):
        sample = Sample.from_rows(table, weights=[*np.ones(300), np.nan])
        assert_array_equal(sample.rows, ITEMS)
    assert Sample.from_rows(ids[ITEMS.columns], screen=False).n_obs == 301


@pytest.mark.parametrize("table", [ITEMS[:25], RETURNS])
def test_statistics_in_an_array_are_found_wherever_they_stand(table):
    first, second = table.to_numpy()[:10], table.to_numpy()[10:]
    total, mean, spread = table.sum(), table.mean().round(3), table.std().round(3)
    for parts in (
        [table, total, mean, spread],
        [mean, spread, table],
        [first.sum(axis=0), first, second.sum(axis=0), second],
        [first, total, second],
    ):
        assert_allclose(Sample.from_rows(np.vstack(parts)).rows, table)


@pytest.mark.parametrize("label", ["Average", "Total", "Mean", "N"])
def test_real_rows_stay_whatever_their_label(read, label):
    table = ITEMS.copy()
    table.iloc[-1] = 3
    assert_array_equal(read(table.set_axis([label, "High", label] * 100).to_csv()).rows, table)
    assert_array_equal(read(ITEMS.set_axis([*NAMES.index[1:], label]).to_csv()).rows, ITEMS)


def test_rows_after_the_totals_are_in_doubt(read):
    with pytest.raises(DataError, match="Skew follow it"):
        read(below(NAMES, Mean=ITEMS.mean(), Skew=ITEMS.skew()).to_csv())


def test_a_line_of_library_sizes_is_no_gene(read):
    genes = pd.DataFrame(RNG.poisson(30, (200, 8))).add_prefix("S").add_prefix("G", axis=0)
    sample = read(below(genes, depth=genes.sum()).to_csv(), transpose=True, transform="none")
    assert_array_equal(sample.rows, genes.T)


CURVES = pd.DataFrame(
    (RNG.normal(4, 1, (150, 1)) + RNG.uniform(0.1, 0.4, (150, 7)).cumsum(1)).round(2)
)
NUMERIC_HEADERS = {
    "maturities": CURVES.set_axis([0.25, 0.5, 1, 2, 5, 10, 30], axis=1),
    "months": CURVES.set_axis([3, 6, 12, 24, 60, 84, 120], axis=1),
    "wavelengths": (CURVES / 7).set_axis(np.linspace(900.25, 911.75, 7), axis=1),
    "tickers": RETURNS.set_axis([7203, 6758, 9984, 8306, 6861, 4502], axis=1),
    "item numbers": ITEMS.set_axis(range(1, 13), axis=1),
    "item codes": ITEMS.iloc[:, :4].set_axis([104, 101, 230, 207], axis=1),
}


@pytest.mark.parametrize("form", NUMERIC_HEADERS)
@pytest.mark.parametrize("corner", [None, "", "Date"])
def test_numbers_name_the_columns_where_they_are_unlike_the_rows(read, form, corner):
    table = NUMERIC_HEADERS[form]
    dated = table.set_axis(pd.date_range("2020-01-01", periods=len(table), name=corner))
    sample = read(dated.to_csv(index=corner is not None))
    assert list(map(float, sample.features)) == pytest.approx(list(table))
    assert_allclose(sample.rows, table)


@pytest.mark.parametrize("table", [ITEMS, RETURNS, CURVES, CURVES.round()])
def test_a_first_row_like_the_others_is_an_observation(read, table):
    for start in range(8):
        assert_allclose(read(table[start:].to_csv(index=False, header=False)).rows, table[start:])


def test_a_first_person_with_answers_that_others_gave_elsewhere_stays():
    table = ITEMS[:80].copy()
    table.iloc[:, :4] = table.iloc[:, :4].clip(2)
    table.iloc[0, :4] = 1
    assert Sample.from_rows(table.assign(size=np.arange(80) % 7 / 2)).n_obs == 80


def test_single_precision_makes_no_coarse_match_a_fine_one():
    table = (RETURNS.iloc[:, :4] / 200).round(2)
    table.iloc[3] = table[:3].sum()
    assert Sample.from_rows(table.astype("float32").assign(day="a")).n_obs == 120


def test_the_header_option_settles_a_doubt(read):
    table = ITEMS.iloc[:, :5].set_axis(range(1, 6), axis=1)
    text = table.to_csv(index=False)
    with pytest.raises(DataError, match="header=True"):
        read(text)
    for header in (True, 0, [0]):
        assert read(text, header=header).n_obs == 300
    for header in (False, None):
        assert read(text, header=header).n_obs == 301
    assert_array_equal(read("a,b,c,d,e\n\n" + text, header=2).rows, table)
    for header in (-1, "first", 1.5, 900):
        with pytest.raises(DataError, match="header"):
            read(text, header=header)


@pytest.mark.parametrize(
    "lines",
    [
        ["Transform:,5,5,2,1,6,5"],
        ["Transform:,5,5,5,5,5,5"],
        ["factors,1,0,0,1,1,0", "transform,5,5,2,1,6,5"],
        [",5,5,2,1,6,5"],
    ],
)
@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%Y%m", "%b-%y"])
def test_lines_of_codes_are_no_observations(read, lines, spelling):
    header, *rows = (
        RETURNS.set_axis(MONTHS.strftime(spelling)).to_csv(index_label="sasdate").split()
    )
    assert_allclose(read("\n".join([header, *lines, *rows])).rows, RETURNS)


def test_codes_without_a_label_are_in_doubt(read):
    header, *rows = RETURNS.to_csv(index=False).split()
    text = "\n".join([header, "5,5,2,1,6,5", *rows])
    with pytest.raises(DataError, match=r"header=\[0, 1\]"):
        read(text)
    assert_allclose(read(text, header=[0, 1]).rows, RETURNS)
    assert read(text, screen=False).n_obs == 121


@pytest.mark.parametrize("line", [[1, -1, 1] * 4, [10, 10, 5, 20] * 3, [*range(1, 13)]])
def test_keys_and_maxima_above_items_are_no_answers(read, line):
    table = pd.concat([pd.DataFrame([line], ["key"], ITEMS.columns), PEOPLE])
    for sample in (read(table.to_csv()), Sample.from_rows(table)):
        assert_array_equal(sample.rows, ITEMS)
        assert "descriptions of columns: key" in " ".join(sample.notes)
    with pytest.raises(DataError, match="keys or maxima"):
        Sample.from_rows(table.to_numpy())


def test_a_last_row_with_a_label_and_numbers_of_its_own_is_no_answer(read):
    shares = (100 * ITEMS.sum() / ITEMS.sum().sum()).round(1)
    assert_array_equal(read(below(PEOPLE, Share=shares).to_csv()).rows, ITEMS)


def test_a_table_that_pandas_has_read_loses_the_same_rows():
    header, *rows = RETURNS.set_axis(MONTHS).to_csv().split()
    means = "Mittel," + ",".join(map(str, RETURNS.mean().round(3)))
    for lines in (["Transform:,5,5,2,1,6,5", *rows], [",%,%,%,bp,bp,bp", *rows], [*rows, means]):
        for index in (None, 0):
            table = pd.read_csv(io.StringIO("\n".join([header, *lines])), index_col=index)
            assert_allclose(Sample.from_rows(table).rows, RETURNS)


def test_reads_of_no_gene_are_no_genes(read):
    genes = pd.DataFrame(RNG.poisson(30, (50, 8))).add_prefix("S").add_prefix("G", axis=0)
    text = below(genes, __no_feature=genes.max() * 70).to_csv()
    assert_array_equal(read(text, transpose=True).rows, genes.T)


def test_a_base_of_100_is_an_observation(read):
    prices = (100 + RETURNS.cumsum() - RETURNS.iloc[0]).round(2)
    for text in (prices.to_csv(index=False), prices.set_axis(MONTHS).to_csv()):
        assert_allclose(read(text).rows, prices)


MONTHLY = RETURNS.set_axis(MONTHS.strftime("%Y%m"))
ANNUAL = (3 * RETURNS[:10]).round(2).set_axis(range(1990, 2000))


def stacked(first, second, separator=",", gap="\n\n  Annual Factors: January-December\n"):
    preamble = "This file was created using the 202412 CRSP database.\nMissing data are -99.99.\n\n"
    tables = [table.to_csv(sep=separator) for table in (first, second)]
    return f"{preamble}  Monthly\n{tables[0]}{gap}{tables[1]}\nCopyright 2024 Somebody\n"


DECILES = ["Lo 10", "2", "3", "4", "5", "Hi 10"]
STACKS = {
    "French": stacked(MONTHLY, ANNUAL),
    "spaces": stacked(MONTHLY, ANNUAL, " "),
    "no title": stacked(MONTHLY, ANNUAL, gap="\n"),
    "saved by Excel": stacked(MONTHLY, ANNUAL, ";", gap=";;;;;;\nAnnual;;;;;;\n"),
    "narrower": stacked(MONTHLY, ANNUAL.iloc[:, :2].add_prefix("x")),
    "wider": stacked(MONTHLY, ANNUAL.join(ANNUAL.add_suffix("b"))),
    "same dates at once": stacked(MONTHLY, MONTHLY[:10] * 2, gap=""),
    "deciles": stacked(*(each.set_axis(DECILES, axis=1) for each in (MONTHLY, ANNUAL))),
    "numbered": stacked(*(each.set_axis(range(1, 7), axis=1) for each in (MONTHLY, ANNUAL))),
}


@pytest.mark.parametrize("form", STACKS)
def test_stacked_tables_are_never_pooled_unasked(read, form):
    with pytest.raises(
        DataError, match=r"2 tables: 0 is 'Monthly' \(12[01] rows.*\(10 rows.*table=0"
    ):
        read(STACKS[form])
    assert_allclose(read(STACKS[form], table=0).rows, RETURNS)
    assert read(STACKS[form], table=1).n_obs == 10


def test_tables_are_chosen_by_title_or_pooled(read):
    assert_allclose(read(STACKS["French"], table="annual").rows, ANNUAL)
    assert read(STACKS["French"], table=[0, 1]).n_obs == 130
    with pytest.raises(DataError, match="not exactly one"):
        read(STACKS["French"], table=2)


def test_empty_rows_and_subheadings_split_no_table(read):
    lines = PEOPLE.to_csv().splitlines()
    lines[100:100] = ["", "Second class", ""]
    assert_array_equal(read("\n".join([*lines, "", "N =,300" + "," * 11])).rows, ITEMS)


def without_header(table, **style):
    return table.to_csv(header=False, **style)


PLAIN = RETURNS.to_csv(index=False)
HEADLESS = {
    "years after months": MONTHLY.to_csv() + "\nAnnual\n" + without_header(ANNUAL),
    "years at once": RETURNS.set_axis(MONTHS).to_csv() + without_header(ANNUAL),
    "later dates again": MONTHLY.to_csv() + without_header(MONTHLY[40:50] * 2),
    "the same people": RETURNS.set_axis(NAMES.index[:120]).to_csv()
    + "Second wave\n"
    + without_header(RETURNS[10:20].set_axis(NAMES.index[:10])),
    "larger units": PLAIN + "\n" + without_header(RETURNS[:10] * 12, index=False),
    "smaller units": PLAIN + ",,,,,\n" + without_header(RETURNS[:10] / 100, index=False),
    "the header again": PLAIN + (RETURNS[:10] * 12).to_csv(index=False),
    "another level": PLAIN + "Firms\n" + without_header(RETURNS[:10] + 50, index=False),
    "narrower": PLAIN + "\n" + without_header(RETURNS.iloc[:10, :4], index=False),
    "some dates again": MONTHLY.to_csv() + without_header(MONTHLY[2::12]),
    "an earlier start": MONTHLY.to_csv()
    + without_header(MONTHLY[:10].set_axis(["198911", "198912", *MONTHLY.index[:8]])),
    "quarters": MONTHLY.to_csv() + without_header(RETURNS[:10].set_axis(MONTHS[:30:3].asfreq("Q"))),
    "short ids in another order": RETURNS.to_csv() + "\n" + without_header(RETURNS[:10][::-1]),
    "a title and no labels": PLAIN + "Later,,,,,\n" + without_header(RETURNS[5:15], index=False),
    "thrice the size": PLAIN + "\n" + without_header(RETURNS[:10] * 3, index=False),
}


@pytest.mark.parametrize("form", HEADLESS)
def test_a_table_without_a_header_is_known_by_its_rows(read, form):
    with pytest.raises(DataError, match=r"2 tables: .*\(120 rows.*\(10 rows.*table=0"):
        read(HEADLESS[form])
    assert_allclose(read(HEADLESS[form], table=0).rows, RETURNS)
    assert read(HEADLESS[form], table=1).n_obs == 10


@pytest.mark.parametrize("above", ["\n", "Derived\n"])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize(
    "derived", [RETURNS.corr(), RETURNS.cov(), (RETURNS - RETURNS.mean()) / RETURNS.std()]
)
def test_a_table_computed_from_the_first_is_not_pooled_with_it(read, derived, index, above):
    text = RETURNS.to_csv(index=index) + above + without_header(derived.round(2), index=index)
    with pytest.raises(DataError, match="2 tables"):
        read(text)
    assert_allclose(read(text, table=0).rows, RETURNS)


@pytest.mark.parametrize(
    "second", [(ITEMS + RNG.integers(-1, 2, ITEMS.shape)).clip(1, 5), ITEMS[:99] - 1]
)
def test_a_retest_and_another_scale_are_tables_of_their_own(read, second):
    with pytest.raises(DataError, match=r"2 tables: .*\(300 rows"):
        read(ITEMS.to_csv(index=False) + "\n" + without_header(second, index=False))


@pytest.mark.parametrize("between", ["\n", "# checked to here\n"])
@pytest.mark.parametrize("row", [12, 150, 280])
def test_rows_that_are_alike_stay_one_table(read, row, between):
    text = ITEMS[:row].to_csv(index=False) + between + without_header(ITEMS[row:], index=False)
    assert_array_equal(read(text).rows, ITEMS)


def test_a_sorted_column_joins_parts_of_unlike_size(read):
    sizes = RNG.lognormal(0, 2, (120, 1)) * RNG.lognormal(0, 0.2, (120, 6))
    table = pd.DataFrame(sizes).round(4).add_prefix("x").sort_values("x3")
    text = table[:60].to_csv(index=False) + "\n" + without_header(table[60:], index=False)
    assert_allclose(read(text).rows, table)


def test_a_panel_and_a_series_with_holidays_are_one_table(read):
    firms = {"a": MONTHLY[:80], "b": MONTHLY[60:], "c": MONTHLY}
    panel = pd.concat([table.assign(firm=firm) for firm, table in firms.items()])
    assert read(panel.to_csv()).n_obs == 260
    levels = RETURNS.cumsum().set_axis(MONTHS)
    levels.iloc[[40, 80]] = np.nan
    assert read(levels.to_csv(), transform="none").n_obs == 118


def test_rows_with_labels_and_no_values_head_no_table(read):
    table = PEOPLE.assign(group="pupils")[["group", *ITEMS]].astype(object)
    table.iloc[[50, 120], 1:] = None
    assert_array_equal(read(table.to_csv()).rows, ITEMS.drop(index=[50, 120]))


@pytest.mark.parametrize("has_total", [False, True])
@pytest.mark.parametrize("table", [ITEMS, ITEMS // 4, RETURNS, (9 * np.exp(CURVES - 3)).round()])
def test_subtotals_are_found_wherever_sorting_put_them(read, table, has_total):
    subtotals = table.groupby(np.arange(len(table)) % 4).sum().round(2)
    whole = pd.concat([table, subtotals, table.sum().round(2).to_frame().T[: int(has_total)]])
    order = np.random.default_rng(2).permutation(len(whole))
    whole, expected = whole.iloc[order].add_prefix("x"), table.iloc[order[order < len(table)]]
    assert_allclose(read(whole.to_csv(index=False)).rows, expected)
    assert_allclose(Sample.from_rows(whole.to_numpy()).rows, expected)


def test_small_subtotals_are_found_by_arithmetic_where_labels_point_to_them(read):
    subtotals = RETURNS.groupby(np.arange(120) // 4).sum().rename("Day {} total".format)
    table = pd.concat([RETURNS.rename("Day {}".format), subtotals]).sort_index()
    assert read(table.round(2).to_csv()).n_obs == 120
    table.loc[subtotals.index] = RETURNS[:30].to_numpy()
    assert read(table.round(2).to_csv()).n_obs == 150


def test_copies_of_a_column_make_no_mean_of_a_real_row():
    prices = (40 + RETURNS.P0.cumsum() / 9).round(2)
    prices[60] = prices[:60].mean().round(2)
    table = pd.DataFrame(dict.fromkeys("abcde", prices)).assign(day=MONTHS.astype(str))
    assert Sample.from_rows(table).n_obs == 120


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("n_groups", [2, 6])
def test_statistics_of_a_named_group_are_found_anywhere(read, statistic, n_groups):
    table = ITEMS.assign(form=np.repeat([*"abcdef"], 50))
    summaries = table.groupby("form", as_index=False).agg(statistic).round(2)[:n_groups]
    whole = pd.concat([table, summaries], ignore_index=True).sample(frac=1, random_state=0)
    assert_array_equal(read(whole.to_csv(index=False)).rows, whole[whole.index < 300][[*ITEMS]])


def test_huge_rows_make_no_mean_of_a_real_one():
    table = ITEMS.assign(name=NAMES.index)
    table.iloc[[20, 70, 120], :12] = RNG.integers(150, 190, (3, 12))
    table.iloc[-1, :12] = table.iloc[:-1, :12].mean().round().astype(int)
    assert not rows_without_data(table, [])[0].any()


def test_decimal_years_label_the_rows_as_they_are(read):
    years = 1990 + np.arange(len(ITEMS)) / 4
    assert_array_equal(read(ITEMS.set_axis(years).to_csv(index_label="t")).index, years)


def test_a_repeated_large_row_is_no_total():
    table = pd.DataFrame(np.random.default_rng(1).uniform(0, 0.1, (40, 8)))
    table.iloc[2::4] = table.iloc[3::4] = np.random.default_rng(2).integers(1e4, 1e7, (10, 8))
    assert not rows_without_data(table.assign(place=np.repeat([*"abcdefghij"], 4)), [])[0].any()


def test_sorted_subtotals_may_have_fewer_places_than_their_rows():
    table = pd.DataFrame(np.random.default_rng(3).gamma(4, size=(200, 10))).round(4)
    sums = table.groupby(table.index // 40).sum().round(1)
    whole = pd.concat([table, sums], ignore_index=True).sample(frac=1, random_state=0)
    assert_array_equal(rows_without_data(whole, [])[0], whole.index >= 200)
