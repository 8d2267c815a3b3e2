"""The named data sets on which the second stage of `rank_posterior` is fitted and judged.

Each function yields cases from a fixed seed. A case's `source` is the instrument, field or family
that it comes from, and cross-validation holds out whole instruments and fields. Sources whose names
agree up to a comma or a full stop share their people or items, and are held out together.
"""

import json
from functools import partial

import numpy as np
import pandas as pd
import rank_public
from rank_public import Case
from real_data import real_data

import spikefactor as sf
from spikefactor.numerics.linalg.spectra import largest_identified_k
from spikefactor.studies.families import FAMILIES

# The accepted counts are model-labelled from each field's convention. The portfolios have "4 or
# more", which is closed here at 10.
FIELDS = {
    "leukaemia": (2, 4),
    "tumours": (3, 10),
    "cell_line_counts": (2, 6),
    "portfolios": (4, 10),
    "treasury_yields": (3, 3),
    "stocks": (5, 11),
    "gasoline": (4, 6),
    "cattle_alleles": (2, 14),
}
TIME_SERIES = ("portfolios", "treasury_yields", "stocks")
# The classic item sets, whose columns' names begin with those of their scales.
KEYED_BY_NAME = ("Big Five", "UPPS", "ICAR")
# Sets of scales drawn from an instrument of one, two or more scales, their sizes, and their rows.
SETS = (4, 10, 24)
MOST_SCALES, FEWEST_ITEMS, SET_ROWS = 8, 3, (250, 500, 1000, 2000)
# A long questionnaire has this many scales or more. The NEO PI-R has this many facets.
LONG, FACETS = 5, 30
ROW_SUBSAMPLES, COLUMN_SPLITS, WIDE = 4, 3, 300
FEW_COLUMNS, MOST_THINNING = (20, 25, 50, 100, 200, 400), 20
FEW_ROWS, SMALL_STUDIES = (20, 36), 16
UNEVEN_SETS, REPLICATES = 18, 50


def instruments(folder):
    """Yield each instrument as a case, with its scales' items."""
    index = json.loads((folder / "questionnaires/index.json").read_text())
    for name, entry in index.items():
        table = pd.read_csv(folder / f"questionnaires/{name}.csv.gz")
        yield Case(name, name, table, entry["k_low"], entry["k_high"]), list(entry["key"].values())


def whole(folder):
    return (case for case, _ in instruments(folder))


def classic(folder):
    for name, (data, accepted) in real_data(folder).items():
        yield Case(name, name, data, min(accepted), max(accepted))


def _keyed(folder):
    """Yield the folder's instruments, and the classic item sets, with their scales' items."""
    yield from instruments(folder)
    for case in classic(folder):
        if case.name in KEYED_BY_NAME:
            columns = case.data.columns
            yield case, list(columns.groupby(columns.str.extract("([A-Za-z]+)")[0]).values())


def sets_of_scales(folder):
    return _sets_of(_keyed(folder))


def public_whole(_):
    return (case for case, _ in rank_public.instruments() if not case.name.endswith("battery"))


def public_sets(_):
    return _sets_of(rank_public.instruments())


def public_matrices(_):
    return rank_public.matrices()


def public_fields(_):
    return rank_public.fields()


def _sets_of(keyed):
    rng = np.random.default_rng(0)
    for case, scales in keyed:
        yield from random_sets(case, scales, SETS[min(len(scales), len(SETS)) - 1], rng)


def many_scales(folder):
    """Yield sets of five or more scales, from each instrument that has more than five."""
    rng, keyed = np.random.default_rng(9), [*instruments(folder), *rank_public.instruments()]
    for case, scales in [*keyed, _facets(keyed)]:
        if len(scales) > LONG:
            yield from random_sets(case, scales, SETS[-1], rng, fewest=LONG)


def _facets(keyed):
    """Return the NEO PI-R as its facets, whose items take turns."""
    table = next(case.data for case, _ in keyed if case.name == "neo_pi_r")
    name, scales = "neo_pi_r, facets", [table.columns[j::FACETS] for j in range(FACETS)]
    return Case(name, name, table, FACETS, FACETS), scales


def random_sets(case, scales, count, rng, fewest=1):
    """Yield some of an instrument's whole scales on some of its rows, at most `count` times."""
    for draw in range(count):
        k = int(rng.integers(fewest - 1, min(len(scales), MOST_SCALES))) + 1
        items = [item for j in rng.choice(len(scales), k, replace=False) for item in scales[j]]
        rows = rng.permutation(len(case.data))[: rng.choice(SET_ROWS)]
        low, high = (case.low, case.high) if k == len(scales) else (k, k)
        if len(items) >= FEWEST_ITEMS * k:
            yield Case(f"{case.name} {draw}", case.source, case.data[items].iloc[rows], low, high)


def uneven_scales(folder):
    """Yield sets of scales that are cut to random lengths, since most instruments' are equal."""
    rng = np.random.default_rng(7)

    def cut(scale):
        length = np.exp(rng.uniform(np.log(FEWEST_ITEMS), np.log(1.5 * len(scale))))
        return rng.permutation(scale)[: round(length)].tolist()

    for case, scales in instruments(folder):
        if len(scales) > 1 and max(map(len, scales)) >= 2 * FEWEST_ITEMS:
            for _ in range(UNEVEN_SETS):
                yield from random_sets(case, list(map(cut, scales)), 1, rng)


def matrices(folder):
    """Yield questionnaires as papers give them, some large ones as if from 20 times the rows."""
    for place, case in enumerate([*whole(folder), *list(sets_of_scales(folder))[::3]]):
        n_obs, p = case.data.shape
        n_obs *= 20 if n_obs >= 1500 and place % 2 else 1
        if p <= 100:
            matrix = sf.Sample.from_covariance(case.data.corr(), n_obs=n_obs, repair=True)
            yield case._replace(data=matrix)


def repeated(folder):
    """Yield large questionnaires with each row ten times, so that all their misfit is detected."""
    rng = np.random.default_rng(5)
    for case in [*whole(folder), *list(sets_of_scales(folder))[1::3]]:
        if len(case.data) >= 1500 and case.data.shape[1] <= 60:
            yield case._replace(data=case.data.iloc[rng.permutation(10 * len(case.data)) // 10])


def fields(folder):
    for name, accepted in FIELDS.items():
        yield Case(name, name, pd.read_parquet(folder / f"fields/{name}.parquet"), *accepted)


def field_rows(folder):
    """Yield three quarters of each field's rows, in one run if they are a time series."""
    rng = np.random.default_rng(1)
    for case in fields(folder):
        n_obs = len(case.data)
        for draw in range(ROW_SUBSAMPLES):
            in_order = np.arange(rng.integers(n_obs // 4), n_obs)
            rows = in_order if case.name in TIME_SERIES else rng.permutation(n_obs)
            yield case._replace(
                name=f"{case.name} {draw}", data=case.data.iloc[rows[: 3 * n_obs // 4]]
            )


def field_halves(folder):
    """Yield pairs of random halves of each wide table's columns."""
    rng = np.random.default_rng(2)
    for case in fields(folder):
        for draw in range(COLUMN_SPLITS if case.data.shape[1] > WIDE else 0):
            is_first = rng.permutation(case.data.shape[1]) % 2 == 0
            for half in (is_first, ~is_first):
                yield case._replace(name=f"{case.name} {draw}", data=case.data.loc[:, half])


def _is_fair(count, case):
    """Whether so many columns are some of the table's, and no vanishing share of them."""
    return count < case.data.shape[1] <= MOST_THINNING * count


def field_columns(folder):
    """Yield a few of each field's columns, which hold from two dimensions to those of the whole."""
    rng = np.random.default_rng(6)
    for case in [*fields(folder), *public_fields(folder)]:
        for count in (count for count in FEW_COLUMNS if _is_fair(count, case)):
            for draw in range(COLUMN_SPLITS):
                table = case.data.sample(count, axis=1, random_state=rng)
                yield case._replace(name=f"{case.name} {count} {draw}", data=table, low=2)


def field_few_rows(folder):
    """Yield small studies from the tables that are wide, which hold at most what the whole does."""
    rng = np.random.default_rng(8)
    for case in [*fields(folder), *public_fields(folder)]:
        n_obs, p = case.data.shape
        for draw in range(SMALL_STUDIES if p > n_obs else 0):
            table = case.data.sample(min(rng.integers(*FEW_ROWS), n_obs), random_state=rng)
            count = round(np.exp(rng.uniform(np.log(WIDE), np.log(p))))
            table = table.sample(count, axis=1, random_state=rng)
            yield case._replace(name=f"{case.name} {draw}", data=table, low=2)


def _simulated(families, seed):
    rng = np.random.default_rng(seed)
    for name, family in families.items():
        for draw in range(REPLICATES):
            rows, truth = family(rng)
            yield Case(f"{name} {draw}", name, rows, truth.k, truth.k)


def families(_):
    return _simulated(FAMILIES, 3)


def _near_the_limit(rng):
    """Draw strong spikes on so few features that one or two more would not be identified."""
    p, n_obs = rng.integers(6, 17), round(10 ** rng.uniform(3, 4.7))
    spikes = 10 ** rng.uniform(0.5, 1.7, largest_identified_k(p) - rng.integers(1, 3))
    return sf.datasets.simulate_spiked(n_obs, p, spikes, random_seed=rng)


def _crowded(rng):
    """Draw strong spikes that take from half to all of the dimensions that are identified."""
    p, n_obs = rng.integers(16, 70), round(10 ** rng.uniform(3, 4))
    spikes = rng.uniform(5, 40, round(rng.uniform(0.5, 1) * largest_identified_k(p)))
    return sf.datasets.simulate_spiked(n_obs, p, spikes, random_seed=rng)


def _at_the_limit(rng):
    """Draw as many strong spikes as are identified, which leaves misfit no room to show."""
    p, n_obs = rng.integers(16, 70), round(10 ** rng.uniform(3, 4))
    spikes = rng.uniform(5, 40, largest_identified_k(p))
    return sf.datasets.simulate_spiked(n_obs, p, spikes, random_seed=rng)


def extremes(_):
    """Yield the families' designs at sizes and strengths that the families do not reach."""
    spiked, survey = FAMILIES["unequal_noise"], FAMILIES["minor_factors"]
    designs = {
        "many spikes": partial(
            spiked, n_obs=(200, 3000), n_features=(40, 300), most_factors=25, spikes=(3, 100)
        ),
        "strong spikes": partial(spiked, n_obs=(300, 30_000), n_features=(8, 40), spikes=(20, 1e3)),
        "one dominant": partial(spiked, n_features=(12, 100), spikes=(8, 40), dominance=100),
        "almost exact": partial(spiked, n_obs=(30, 1000), n_features=(8, 200), spikes=(100, 1e5)),
        "near the limit": _near_the_limit,
        "long survey": partial(survey, n_obs=(5000, 20_000)),
        "few rows": partial(spiked, n_obs=(24, 40), n_features=(500, 4000), spikes=(4, 20)),
        "one scale": partial(survey, n_obs=(1000, 50_000), factors=(1, 1), items=(8, 14)),
        "many scales": partial(survey, n_obs=(800, 4000), factors=(8, 25), items=(4, 7)),
        "crowded": _crowded,
        "at the limit": _at_the_limit,
    }
    return _simulated(designs, 4)


def _crossed(rng):
    """Draw Gaussian features in clear groups, with a strong factor across some of each."""
    k, length = rng.integers(2, 6), rng.integers(4, 9)
    across = rng.uniform(0.4, 0.6) * (rng.random(k * length) < 0.5)
    across[rng.choice(k * length, 4, replace=False)] = 0.5
    groups = np.eye(k).repeat(length, axis=0) * rng.uniform(0.55, 0.72, (k * length, 1))
    n_obs = round(10 ** rng.uniform(2.5, 3.5))
    return sf.datasets.simulate_factor(n_obs, np.column_stack([groups, across]), random_seed=rng)


def crossed(_):
    """Yield clean data that look like scales, and have one more dimension than those."""
    return _simulated({"crossed": _crossed}, 5)


# Each kind of case, and the weight that each of its sources has in the fit.
KINDS = {
    whole: 0.5,
    sets_of_scales: 1.5,
    public_whole: 0.5,
    public_sets: 1.5,
    public_matrices: 0.3,
    many_scales: 1.0,
    uneven_scales: 0.75,
    matrices: 0.5,
    repeated: 0.3,
    classic: 0.5,
    fields: 1.0,
    public_fields: 1.0,
    field_rows: 0.5,
    field_halves: 0.5,
    field_columns: 0.75,
    field_few_rows: 0.75,
    families: 6.0,
    extremes: 2.0,
    crossed: 0.5,
}
