import numpy as np
import pandas as pd
import pytest

from spikefactor import DataError, Sample
from spikefactor.sample import has_missing_values

RNG = np.random.default_rng(0)
ITEMS = pd.DataFrame(RNG.integers(1, 6, (120, 6))).add_prefix("q")
DAYS = pd.bdate_range("2024-01-01", periods=120)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("ID", RNG.permutation(120) * 7),
        ("subject_id", np.arange(120) // 20),
        ("participant", RNG.permutation(120)),
        ("Unnamed: 0", np.arange(120)),
        ("x", np.arange(120) + 1001),
        ("x", DAYS.strftime("%Y%m%d").astype(int)),
        ("x", 1990 + np.arange(120) // 12),
        ("x", np.arange(7, 127) % 12 + 1),
        ("when", DAYS),
        ("comment", ["fine", "too long", None] * 40),
    ],
)
def test_ids_dates_and_text_are_left_out_and_listed(name, column):
    frame = ITEMS.copy()
    frame.insert(3, name, column)
    sample = Sample.from_rows(frame)
    assert sample.features == tuple(ITEMS)
    assert sample.notes[0].endswith(f": {name}.")
    assert sample.index.equals(frame.index)


def test_a_column_that_is_asked_for_by_name_is_not_second_guessed():
    frame = ITEMS.assign(id=RNG.permutation(120), text="x")
    assert Sample.from_rows(frame, columns=["q*", "id"]).features[-1] == "id"
    with pytest.raises(DataError, match="text: text or dates"):
        Sample.from_rows(frame, columns=["q*", "text"])


def test_ratings_with_suspicious_names_are_features():
    names = ["patient", "rapid", "status", "index", "student", "id_2"]
    assert Sample.from_rows(ITEMS.set_axis(names, axis=1)).features == tuple(names)


@pytest.mark.parametrize(
    ("code", "cells"), [(99, 1), (-99, 1), (999, 30), (-99.99, 2), (9, 12), (-9, 12), (-1, 12)]
)
def test_a_likely_missing_code_is_named(code, cells):
    rows = ITEMS.to_numpy(float, copy=True)
    rows.flat[np.arange(cells) * 7] = code
    with pytest.raises(DataError, match=f"{code} is likely a missing code"):
        Sample.from_rows(rows)
    assert np.isnan(Sample.from_rows(rows, missing=code).rows).sum() == cells
    assert not has_missing_values(Sample.from_rows(rows, screen=False))


def test_codes_apply_per_column_and_an_undeclared_one_is_still_named():
    frame = ITEMS.assign(iq=RNG.integers(90, 110, 120))
    frame.loc[:4, "q0"], frame.loc[5:9, "q0"] = 99, 98
    with pytest.raises(DataError, match=r"98 is likely .* of q0\."):
        Sample.from_rows(frame, missing={"q*": 99})
    rows = Sample.from_rows(frame, missing={"q*": [98, 99]}).rows
    assert np.isnan(rows).sum(axis=0).tolist() == [10, 0, 0, 0, 0, 0, 0]


LEGITIMATE = {
    "poisson": lambda rng, shape: rng.poisson(rng.uniform(0.2, 12, shape[1]), shape),
    "counts": lambda rng, shape: rng.negative_binomial(1, rng.uniform(0.01, 0.6, shape[1]), shape),
    "heavy": lambda rng, shape: (5 * rng.standard_t(2.5, shape)).round(),
    "signs": lambda rng, shape: rng.integers(-1, 2, shape),
    "nine points": lambda rng, shape: rng.integers(1, 10, shape),
    "odd points": lambda rng, shape: 2 * rng.integers(0, 5, shape) + 1,
    "percent": lambda rng, shape: rng.integers(0, 100, shape),
    "ranks": lambda rng, shape: rng.random(shape).argsort(axis=0),
}


@pytest.mark.parametrize("kind", LEGITIMATE)
@pytest.mark.parametrize("shape", [(12, 12), (100, 8), (30, 2000), (500, 40)])
def test_legitimate_whole_numbers_raise_no_alarm(kind, shape):
    for rng in np.random.default_rng(1).spawn(10):
        sample = Sample.from_rows(LEGITIMATE[kind](rng, shape), estimator="pearson")
        alarms = [note for note in sample.notes if note.kind not in ("transformed", "dominant_row")]
        assert all("constant" in note for note in alarms)


def answers(n_rows, thresholds, lowest, seed=0):
    rng = np.random.default_rng(seed)
    latent = 0.7 * rng.normal(size=(n_rows, 1)) + 0.71 * rng.normal(size=(n_rows, 10))
    return pd.DataFrame(np.searchsorted(thresholds, latent) + float(lowest)).add_prefix("q")


SCALES = {
    "0 to 3": answers(200, [0.2, 1, 1.7], 0),
    "1 to 4": answers(400, [-1, 0, 1], 1),
    "1 to 5": answers(80, [-1.3, -0.5, 0.5, 1.3], 1),
    "1 to 7": answers(300, np.linspace(-1.6, 1.6, 6), 1),
    "binary": answers(200, [0], 0),
    "slider": answers(300, np.linspace(-2, 2, 100), 0),
}


@pytest.mark.parametrize(
    ("scale", "codes", "share"),
    [
        *[
            ("0 to 3", [10], 0),
            ("0 to 3", [7], 0.02),
            ("0 to 3", [-1], 0.05),
            ("1 to 4", [0], 0.03),
        ],
        *[
            ("1 to 4", [5], 0.04),
            ("1 to 5", [96], 0.01),
            ("1 to 5", [33], 0),
            ("1 to 5", [-7], 0.4),
        ],
        *[("1 to 7", [-9, -8, -7], 0.05), ("1 to 7", [-2], 0.02), ("1 to 7", [0], 0.04)],
        *[("binary", [7], 0.03), ("slider", [-7], 0.03), ("slider", [555], 0.03)],
        *[("slider", [-1], 0.03), ("1 to 5", [9.9], 0.02)],
    ],
)
def test_values_off_the_scale_that_the_items_share_are_named(scale, codes, share):
    rng = np.random.default_rng(1)
    spoilt = rng.random(SCALES[scale].shape) < share
    spoilt[5, 2] = True
    table = SCALES[scale].mask(spoilt, rng.choice(codes, spoilt.shape))
    table["years"] = rng.integers(18, 80, len(table))
    with pytest.raises(DataError, match="likely a missing code") as refusal:
        Sample.from_rows(table)
    assert all(f"{code} is likely" in str(refusal.value) for code in codes)
    rows = Sample.from_rows(table, missing={"q*": codes}, estimator="pearson").rows
    assert np.isnan(rows).sum() == spoilt.sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("n_rows", "thresholds", "lowest", "code", "n_cells"),
    [
        (300, np.linspace(-1.4, 1.4, 5), 1, 7, 90),
        (300, np.linspace(-1.4, 1.4, 4), 1, 0, 4),
        (60, [0.5, 1.5, 2.4], 0, 10, 1),
    ],
    ids=["7 beside 1 to 6", "a few zeros", "a lone 10 among few and skewed answers"],
)
def test_codes_that_are_hard_to_see(seed, n_rows, thresholds, lowest, code, n_cells):
    rows = answers(n_rows, thresholds, lowest, seed).to_numpy(copy=True)
    rows.flat[np.random.default_rng(seed).choice(rows.size, n_cells, replace=False)] = code
    with pytest.raises(DataError, match=f"^{code} is likely"):
        Sample.from_rows(rows)


@pytest.mark.parametrize(("code", "step"), [(9, 17), (10, 1000)])
def test_a_longer_scale_beside_the_items_hides_no_code(code, step):
    table = SCALES["1 to 4"].join(answers(400, np.linspace(-2, 2, 10), 0).add_suffix("b"))
    table.iloc[::step, 3] = code
    with pytest.raises(DataError, match=rf"missing=\{{'q3': \[{code}\]"):
        Sample.from_rows(table)


def test_zeros_for_a_block_that_most_people_skipped_are_named():
    table = SCALES["1 to 4"].copy()
    table.iloc[:300, 5:] = 0
    with pytest.raises(DataError, match=r"^0 is likely .* fills whole rows"):
        Sample.from_rows(table)


def test_one_refusal_names_codes_that_hide_each_other():
    table = SCALES["1 to 4"].copy()
    for start, code in enumerate([99, 9, -9]):
        table.iloc[start::40, start : start + 5] = code
    with pytest.raises(DataError, match=r"missing=\[(-?99?(, )?){3}\]"):
        Sample.from_rows(table)


def test_small_tables_of_counts_are_no_scales_with_codes():
    for rng in np.random.default_rng(2).spawn(150):
        counts = rng.negative_binomial(0.3, rng.uniform(0.05, 0.7, 12), (rng.integers(25, 60), 12))
        assert Sample.from_rows(counts, estimator="pearson").n_obs == len(counts)


def test_the_remedy_spares_columns_in_which_the_code_is_a_value():
    table = SCALES["0 to 3"].assign(years=np.arange(200) % 30)
    table.loc[3, "q4"] = 10
    with pytest.raises(DataError, match=r"missing=\{'q4': \[10\]\}"):
        Sample.from_rows(table)


@pytest.mark.parametrize("seed", range(5))
def test_rare_ends_and_odd_scales_are_answers(seed):
    skewed = answers(600, [-2.4, -1.2, 0, 1], 0, seed)
    mixed = skewed.join(answers(600, np.linspace(0, 3, 10), 0, seed).add_suffix("b"))
    for table in (skewed, 4 - skewed, skewed**2, 25 * skewed, mixed, skewed.replace(3, 4)):
        assert Sample.from_rows(table).notes == ()


MEASURES = pd.DataFrame(RNG.normal(size=(60, 1)) + RNG.normal(size=(60, 5))).add_prefix("m")


def test_zeros_far_below_measurements_are_named_unless_they_are_common():
    pressures, draws = (120 + 6 * MEASURES).round(1), RNG.random(MEASURES.shape)
    with pytest.raises(DataError, match=r"^0 is likely"):
        Sample.from_rows(pressures.mask(draws < 0.05, 0))
    assert Sample.from_rows(pressures.mask(draws < 0.4, 0)).notes == ()


@pytest.mark.parametrize("name", ["income", "NO", "index", "patient"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_measurement_is_no_id_for_its_order_or_its_name(name, is_sorted):
    table = MEASURES.assign(m0=(1e5 + 2e4 * MEASURES.m0).round()).rename(columns={"m0": name})
    assert Sample.from_rows(table.sort_values(name) if is_sorted else table).features == tuple(
        table
    )


def test_a_time_in_equal_steps_is_no_feature():
    for time in ((1990 + np.arange(60) / 12).round(2), np.arange(60) * 0.004):
        assert Sample.from_rows(MEASURES.assign(t=time)).features == tuple(MEASURES)


def test_ids_with_holes_are_ids_and_sparse_ones_are_in_doubt():
    for name in ("x", "NO"):
        holes = np.sort(RNG.choice(75, 60, replace=False))
        assert Sample.from_rows(MEASURES.assign(**{name: holes})).features == tuple(MEASURES)
    sparse = MEASURES.assign(x=np.sort(RNG.choice(10**6, 60)))
    with pytest.raises(
        DataError, match=r"x may be an id, a time or a measurement.*exclude=\['x'\]"
    ):
        Sample.from_rows(sparse)
    assert Sample.from_rows(sparse, columns=["*", "x"]).n_features == 6


def test_one_refusal_names_every_column_with_stray_text():
    table = ITEMS.astype(object)
    table.loc[3, "q1"], table.loc[9, "q4"] = "refused", "x"
    with pytest.raises(DataError, match=r"missing=\['refused', 'x'\].*exclude=\['q1', 'q4'\]"):
        Sample.from_rows(table)


def test_an_item_is_reversed_within_the_scale_that_it_shares():
    table = ITEMS.assign(q0=ITEMS.q0.clip(2), size=RNG.uniform(2, 30, 120))
    rows = Sample.from_rows(table, reverse=["q0", "size"]).rows
    assert (rows[:, 0] == 6 - table.q0).all()
    assert rows[:, -1].max() == pytest.approx(table["size"].max())


def test_one_refusal_has_all_causes_and_its_remedy_works():
    table = ITEMS.assign(total=ITEMS.q4 + ITEMS.q5 + ITEMS.q0, ratio=RNG.normal(size=120))
    table = table.assign(key=RNG.choice(10**6, 120, replace=False)).astype({"q1": object})
    table.loc[3, "q1"], table.loc[5, "ratio"] = "refused", np.inf
    with pytest.raises(DataError, match=r"'refused'.*key may be.*Infinite.*sums") as refusal:
        Sample.from_rows(table, exclude="q2")
    columns = ["q2", "q1", "key", "ratio", "total"]
    assert str(refusal.value).endswith(f"exclude={columns}.")
    assert Sample.from_rows(table, exclude=columns).features == ("q0", "q3", "q4", "q5")
    table.loc[7, "q3"] = 99
    with pytest.raises(DataError, match=r"'refused'.*Infinite.*99 is likely.*sums.*'total'"):
        Sample.from_rows(table)


@pytest.mark.parametrize(
    "column",
    [
        RNG.permutation(120) + 1,
        RNG.choice(150, 120, replace=False) + 7000,
        10 * RNG.permutation(120),
        np.r_[RNG.permutation(118), 5, 60],
        RNG.permutation(np.arange(120) // 3),
    ],
    ids=["shuffled", "with holes", "in tens", "two came twice", "three rows each"],
)
def test_ids_are_known_by_their_values(column):
    table = ITEMS.copy()
    table.insert(2, "Kennung", column)
    sample = Sample.from_rows(table)
    assert sample.features == tuple(ITEMS)
    assert sample.notes[0].names == ("Kennung",)


def test_ranks_and_large_measurements_are_no_ids():
    ranks = MEASURES.assign(m0=MEASURES.m0.rank())
    incomes = MEASURES.assign(m0=np.random.default_rng(3).lognormal(11, 0.7, 60).round())
    even = MEASURES.assign(m4=np.random.default_rng(3).integers(20_000, 90_000, 60))
    for table in (ranks, incomes, even, MEASURES.rank()):
        assert Sample.from_rows(table).features == tuple(MEASURES)


def places(n_columns, preference=0):
    keys = RNG.random((120, n_columns)) + preference * np.arange(n_columns)
    return keys.argsort(axis=1).argsort(axis=1) + 1.0


ORDERS = {
    "questions": places(6),
    "two blocks": places(2),
    "from zero": places(5) - 1,
    "reversed at random": np.where(RNG.random((120, 1)) < 0.5, [1, 2, 3, 4], [4, 3, 2, 1]),
    "side by side": np.hstack([places(4), places(4)]),
    "one fixed": np.hstack([places(3), np.full((120, 1), 4), places(3) + 4]),
    "three of seven": np.where((shown := places(7)) <= 3, shown, np.nan),
    "some broke off": np.where(RNG.random((120, 1)) < 0.2, np.nan, places(5)),
}


@pytest.mark.parametrize("form", ORDERS)
def test_display_order_is_known_by_its_values(form):
    order = pd.DataFrame(ORDERS[form]).add_prefix("v")
    table = ITEMS.join(order).assign(years=RNG.integers(8, 13, 120))
    sample = Sample.from_rows(table[sorted(table, key=lambda name: name[1:])])
    assert sample.features == (*ITEMS, "years")
    assert sample.notes[0].names == tuple(order.columns[order.nunique() > 1])


def test_rankings_are_no_display_order():
    for table in (ITEMS.join(pd.DataFrame(places(5, 0.15))), pd.DataFrame(places(5))):
        assert Sample.from_rows(table, estimator="pearson").n_features == table.shape[1]


@pytest.mark.parametrize(
    "column",
    [
        np.append(np.arange(119) % 50 + 7, 99),
        np.tile([3, 4, 4, 4, 5, 6, 6, 8, 8, 8], 12),
        np.tile([25, 33, 50, 66], 30),
    ],
    ids=["one skinfold of 99", "cylinders", "clock speeds"],
)
def test_a_customary_code_may_be_a_measurement(column):
    rng = np.random.default_rng(4)
    table = pd.DataFrame(rng.normal(500, 50, (120, 3))).join(ITEMS.iloc[:, :3].gt(3))
    assert Sample.from_rows(table.assign(own=rng.permutation(column))).n_features == 7


@pytest.mark.parametrize(("code", "count"), [(99, 8), (999, 1), (-99, 1), (-9, 8)])
def test_a_code_in_a_column_of_its_own_kind_is_named(code, count):
    years = np.append(np.random.default_rng(5).integers(18, 78, 120 - count), [code] * count)
    with pytest.raises(DataError, match=f"^{code} is likely"):
        Sample.from_rows(ITEMS.assign(years=np.random.default_rng(4).permutation(years)))


def test_dummies_that_exclude_each_other_are_no_display_order():
    table = ITEMS.assign(left=ITEMS.q0 > 3, right=ITEMS.q0 <= 3)
    assert Sample.from_rows(table).features == tuple(table)


def test_sorted_ids_are_ids_though_the_rows_have_a_trend():
    table = MEASURES.sort_values("m0")
    table.insert(2, "lfdn", np.arange(60) // 2 + 101)
    assert Sample.from_rows(table).features == tuple(MEASURES)


@pytest.mark.parametrize("order", [np.sort, np.asarray])
@pytest.mark.parametrize(
    ("start", "span", "places"),
    [(45_300, 40, 5), (45_300, 40, 0), (1.7e9, 3e6, 3), (1.4e10, 1e7, 0)],
)
def test_days_or_seconds_since_an_epoch_are_no_feature(order, start, span, places):
    frame = ITEMS.copy()
    frame.insert(2, "x", order(start + span * np.random.default_rng(1).random(120)).round(places))
    with pytest.raises(DataError, match=r"x may be an id, a time.*exclude=\['x'\]"):
        Sample.from_rows(frame)
    assert "x" in Sample.from_rows(frame, columns=["*", "x"]).features


def test_large_steady_measurements_are_no_times():
    rng = np.random.default_rng(2)
    weather = rng.normal(size=(120, 1)) + rng.normal(size=(120, 4))
    trend = np.linspace(0, 3, 120)[:, None] + weather
    population = 50_000 * np.exp(np.linspace(0, 0.1, 120) + 1e-4 * rng.normal(size=120))
    for rows in (
        np.column_stack([weather[:, 1:], 101_325 + 500 * weather[:, 0]]),
        np.column_stack([trend[:, :2], population, trend[:, 2:]]),
        40_000 + 900 * rng.normal(size=(120, 4)),
    ):
        assert Sample.from_rows(rows).n_features == rows.shape[1]


@pytest.mark.parametrize("size", [4, 7, 30])
def test_the_means_of_groups_are_known_among_answers_in_any_order(size):
    means = ITEMS.groupby(np.arange(120) // size).mean().round(2)
    means = means[(means % 1 > 0).any(axis=1)]
    rows = pd.concat([ITEMS, means], ignore_index=True).sample(frac=1, random_state=0)
    assert sorted(Sample.from_rows(rows).index) == list(range(120))


MEASURED = pd.DataFrame(np.random.default_rng(4).normal(5, 2, (240, 14))).round(2).add_prefix("m")


@pytest.mark.parametrize("places", [2, 4, 12])
@pytest.mark.parametrize("cuts", [[120], [70], [60, 120, 180], [30, 100, 190]])
def test_the_means_of_groups_are_known_among_measurements_in_any_order(cuts, places):
    means = MEASURED.groupby(np.digitize(range(240), cuts)).mean().round(places)
    rows = pd.concat([MEASURED, means], ignore_index=True).sample(frac=1, random_state=0)
    assert sorted(Sample.from_rows(rows).index) == list(range(240))


def test_real_rows_stay_though_they_are_central_or_have_more_places():
    rng = np.random.default_rng(5)
    finer, calm = MEASURED.copy(), MEASURED - 5
    finer[:8] += rng.uniform(0, 0.01, (8, 14)).round(4)
    calm[:8] = (calm[:8] / 8).round(2)
    digits = (calm * rng.uniform(1, 1.1, calm.shape)).map(lambda x: float(f"{x:.3g}"))
    for table in (finer, calm, digits):
        assert Sample.from_rows(table).n_obs == 240


def test_rows_whose_missing_answers_were_filled_with_means_stay():
    rng = np.random.default_rng(3)
    skipped = (rng.random((120, 1)) < 0.1) & (np.arange(6) < 4)
    for missing in (skipped, rng.random(ITEMS.shape) < 0.04):
        filled = ITEMS.mask(missing).fillna(ITEMS.mean())
        assert Sample.from_rows(filled).n_obs == 120


@pytest.mark.parametrize("scale", [[-2, -1, 1, 2], [-3, -2, -1, 1, 2, 3], [-3, -1, 1, 3]])
def test_a_bipolar_scale_needs_no_zero_and_hides_no_code(scale):
    rng = np.random.default_rng(0)
    answers = rng.choice(scale, (300, 8))
    assert Sample.from_rows(answers).n_features == 8
    with pytest.raises(DataError, match=r"missing=\[-9\]"):
        Sample.from_rows(np.where(rng.random(answers.shape) < 0.03, -9, answers))


def test_small_negative_codes_are_no_bipolar_scale():
    codes = np.random.default_rng(0).choice([0, -1, -2], ITEMS.shape, p=[0.8, 0.1, 0.1])
    with pytest.raises(DataError, match="-2 is likely"):
        Sample.from_rows(ITEMS.mask(codes < 0, codes))


@pytest.mark.parametrize("rows", [np.s_[:30], np.s_[-30:]])
@pytest.mark.parametrize("are_prices", [True, False])
def test_zeros_that_pad_a_series_are_named(rows, are_prices):
    series = 0.02 * np.random.default_rng(0).normal(size=(200, 6))
    series = 50 * np.exp(series.cumsum(axis=0)) if are_prices else series
    series[rows, 2] = 0
    with pytest.raises(DataError, match=r"0 is likely a missing code.*missing=\[0\]"):
        Sample.from_rows(pd.DataFrame(series, pd.bdate_range("2024-01-01", periods=200)))
    # Without dates, one column of changes may belong to controls who were listed together.
    assert are_prices or Sample.from_rows(series).n_features == 6


def test_a_stock_that_is_thinly_traded_at_first_is_not_padded():
    rng = np.random.default_rng(0)
    returns = 0.02 * rng.normal(size=(3000, 6))
    returns[:400, 2] *= rng.random(400) < 0.3
    returns[:30, 2] = 0
    days = pd.bdate_range("2010-01-01", periods=3000)
    assert Sample.from_rows(pd.DataFrame(returns, days)).n_obs == 3000


def test_zeros_from_which_a_total_grows_or_of_one_class_are_values():
    rng = np.random.default_rng(0)
    rows = rng.normal(8, 0.3, size=(200, 6))
    rows[:40, 2:4] = 0
    rows[:, 3] = rows[:, 3].cumsum()
    assert Sample.from_rows(rows).n_features == 6


@pytest.mark.parametrize(("code", "share"), [(9, 0.04), (9, 0.0008), (-1, 0.04), (3, 0.04)])
def test_one_refusal_names_the_code_in_thousands_of_genotypes(code, share):
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.05, 0.5, 1500)
    groups = rng.beta(19 * frequencies, 19 * (1 - frequencies), (3, 1500))
    genotypes = rng.binomial(2, groups[np.arange(300) % 3])
    assert Sample.from_rows(genotypes).transform == "none"
    is_missing = rng.random(genotypes.shape) < share * rng.standard_exponential((300, 1))
    with pytest.raises(DataError, match=rf"missing=\[{code}\]"):
        Sample.from_rows(np.where(is_missing, code, genotypes))


def test_real_rows_with_a_decimal_or_two_are_no_means():
    table = pd.concat([ITEMS, ITEMS.groupby(np.arange(120) // 30).mean()], ignore_index=True)
    table.iloc[[3, 9], 0] = 2.5
    assert list(Sample.from_rows(table).index) == list(range(120))
    few = ITEMS.iloc[:36, :3].astype(float)
    few.iloc[[4, 20]] = [2.7, 3.3, 2.9], [3.1, 2.6, 3.4]
    assert Sample.from_rows(few).n_obs == 36
