"""Refit every fitted number of `rank_posterior`, and judge it on sources that the fit has not seen.

The data sets are named in rank_cases.py. rank_public.py lists the packages that some come from.
Measuring them takes about ten minutes and running the peers three more, so `--cache` keeps both.
Empty that folder after a change to the source.
"""

import argparse
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from rank_cases import KINDS, LONG, fields, public_fields, whole
from scipy.optimize import brentq
from timing import print_table

import spikefactor as sf
from spikefactor.rank.posterior.detectable import detect
from spikefactor.rank.posterior.keeping import (
    FITTED,
    SCORED,
    Coefficients,
    marginals,
    reading_shares,
)
from spikefactor.rank.posterior.level_measures import measure
from spikefactor.rank.posterior.probability import smallest_set
from spikefactor.sample import as_sample

FOLDS = 8
# The chance that an accepted count is one that no reading of the data could give.
MISLABELLED = 1e-4
# Each coefficient has a normal prior of this sd, which only keeps it finite.
PRIOR_SD = 20.0
# The fit ends when a step gains less log likelihood than this.
SETTLED = 1e-3
WHOLE, SETS = ["whole", "public_whole"], ["sets_of_scales", "public_sets"]
QUESTIONNAIRES = [*WHOLE, *SETS, "many_scales"]
SIMULATED = ["families", "extremes", "crossed"]
PEERS = ["ega", "ega_louvain", "map", "parallel", "empirical_kaiser"]


def measured(case):
    sample = as_sample(case.data).prepared()
    about = {name: getattr(case, name) for name in ("name", "source", "low", "high")}
    return about, measure(sample, detect(sample, equal_noise=False))


def peers_counts(case):
    """Return each rule's count on the prepared sample. A refusal is left out."""
    sample, counts = as_sample(case.data).prepared(), {}
    for rule in PEERS:
        with suppress(sf.DataError):
            counts[rule] = sf.select_rank(sample, rule).k
    return counts


def cached(function, kind, arguments):
    path = arguments.cache and arguments.cache / f"{function.__name__}_{kind.__name__}.pickle"
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    found = []
    for case in kind(arguments.data):
        try:
            found.append(function(case))
        except sf.DataError as error:
            print(f"Refused, and left out: {case.name}. {error}")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(found))
    return found


def load(arguments):
    """Return a table of the cases, and their measures padded to one length."""
    rows, measures = [], []
    for kind, weight in KINDS.items():
        for about, each in cached(measured, kind, arguments):
            rows.append(about | {"kind": kind.__name__, "weight": weight})
            measures.append(each)
    cases, width = pd.DataFrame(rows), max(len(each.detectable) for each in measures)
    cases["weight"] /= cases.groupby(["kind", "source"])["name"].transform("size")
    cases["is_field"] = cases["kind"].str.contains("field")

    def stacked(*each):
        return np.array(
            [np.pad(one, (0, width - len(one))) if np.ndim(one) else one for one in each]
        )

    return cases, by_field(stacked, *measures)


def by_field(function, *records):
    """Apply a function to each field of these records, and of the records within them."""
    if not isinstance(records[0], tuple):
        return function(*records)
    return type(records[0])(*(by_field(function, *each) for each in zip(*records, strict=True)))


def take(measures, chosen):
    return by_field(lambda field: field[np.asarray(chosen)], measures)


def log_right(cases, measures, by):
    """Return the log probability that k lies in each case's accepted range.

    A field's range is wide enough to hold m by luck. Its data are known not to be clean, so the
    clean reading gets no credit for that.
    """
    chances = marginals(measures, by)[0]
    lucky = (cases["is_field"].values * (1 - measures.nothing))[:, None]
    chances[:, 1:] -= lucky * reading_shares(measures, by)[0] * measures.detectable
    counts = np.arange(chances.shape[1])
    accepted = (counts >= cases[["low"]].values) & (counts <= cases[["high"]].values)
    return np.log(np.vecdot(chances, accepted) + MISLABELLED)


def fit(cases, measures, start):
    """Maximise the weighted likelihood, with the gradients' outer products for its curvature."""
    weights, values, steps = cases["weight"].values, np.array(start), 1e-5 * np.eye(len(start))

    def each(values):
        return log_right(cases, measures, Coefficients(*values))

    def height(values):
        return weights @ each(values) - values @ values / PRIOR_SD**2 / 2

    while True:
        slopes = (np.array([each(values + step) for step in steps]) - each(values)) / steps.max()
        curvature = slopes * weights @ slopes.T + np.eye(len(values)) / PRIOR_SD**2
        move = np.linalg.solve(curvature, slopes @ weights - values / PRIOR_SD**2)
        best = max((values + share * move for share in (1, 0.4, 0.1, 0)), key=height)
        if height(best) < height(values) + SETTLED:
            return Coefficients(*best)
        values = best


def shrunk(fitted, share):
    """Scale the weights of k scales, which leaves their order and changes how sure they are."""
    return fitted._replace(**{name: share * getattr(fitted, name) for name in SCORED})


def cross_validated(cases, measures, start):
    """Return P(k) for each case from a fit to other folds, and the share that shrinks the fits.

    A few dozen instruments, beside tidy simulations, make a fit too sure of the next instrument.
    At this share, held-out questionnaires are right as often as is stated.
    """
    studies = cases["source"].str.split("[,.]").str[0]
    units = studies.mask(cases["kind"].isin(SIMULATED), cases["name"])
    folds = [units.factorize()[0] % FOLDS == fold for fold in range(FOLDS)]
    fits = [fit(cases[~held], take(measures, ~held), start) for held in folds]
    calibrating = cases["kind"].isin([*WHOLE, *SETS, "uneven_scales"])

    def predicted(share):
        chances = np.zeros((len(cases), measures.detectable.shape[1] + 1))
        for held, fitted in zip(folds, fits, strict=True):
            chances[held] = marginals(take(measures, held), shrunk(fitted, share))[0]
        return chances

    def excess(share):
        found = judged(cases, predicted(share))
        return (found["stated"] - found["right"])[calibrating].mean()

    share = brentq(excess, 0.3, 3, xtol=0.01)
    return predicted(share), share


def judged(cases, chances):
    sets = pd.Series([set(smallest_set(each, 0.9).tolist()) for each in chances])
    ranges = map(range, cases["low"], cases["high"] + 1)
    cases = cases.assign(k=list(map(np.argmax, chances)), stated=list(map(max, chances)), set=sets)
    return cases.assign(
        right=cases["k"].between(cases["low"], cases["high"]),
        covered=[not found.isdisjoint(each) for found, each in zip(sets, ranges, strict=True)],
        size=sets.map(len),
    )


def calibration(cases):
    sure = cases["stated"] >= 0.9
    return {
        "cases": len(cases),
        "right": cases["right"].mean(),
        "stated": cases["stated"].mean(),
        "stated 0.9 or more": sure.sum(),
        "right among those": cases["right"][sure].mean(),
        "90% set holds": cases["covered"].mean(),
        "its size": cases["size"].mean(),
    }


def against(cases, counts, label):
    """Compare with each peer on the cases that it answers."""
    for peer, found in counts.items():
        if len(some := cases.assign(found=found).dropna(subset="found")):
            theirs = 1 - some["found"].between(some["low"], some["high"]).mean()
            ours = 1 - some["right"].mean()
            row = {"cases": len(some), "peer wrong": theirs, "ours wrong": ours}
            yield {"data": label, "peer": peer} | row | {"ratio": ours / theirs}


def groups_of(cases):
    """Return the cases of each kind, and the questionnaires pooled."""
    kind, is_long = cases["kind"], cases["low"] >= LONG
    pooled = {
        "all whole": kind.isin(WHOLE),
        "all sets": kind.isin(SETS),
        "long, from the folder": is_long & kind.isin([WHOLE[0], SETS[0]]),
        "long, public": is_long & kind.isin([WHOLE[1], SETS[1]]),
        "all long": is_long & kind.isin(QUESTIONNAIRES),
    }
    return dict(list(cases.groupby("kind", sort=False))) | {
        name: cases[chosen] for name, chosen in pooled.items()
    }


def print_peers(cases, arguments):
    counts = pd.concat(
        pd.DataFrame(cached(peers_counts, kind, arguments), cases.index[cases["kind"] == name])
        for kind in KINDS
        if (name := kind.__name__) in QUESTIONNAIRES
    )
    groups = groups_of(cases)
    published = pd.read_csv(arguments.data / "questionnaires/peers.csv", index_col="id")
    published = published.loc[groups["whole"]["name"]].set_axis(groups["whole"].index)
    rows = [*against(groups["whole"], published.add_suffix(" (R)"), "whole")]
    for label, group in groups.items():
        rows += against(group, counts, label)
    print_table(rows, title="Beside the peers")


def held_out_advantage(case, k):
    """Return by how much k factors beat none in the log likelihood of a held-out cell."""
    sample = as_sample(case.data).prepared()
    rows = sample.completed(standardize=False)
    held = np.random.default_rng(0).permutation(len(rows)) % 5 == 0
    rows = rows[:, rows[~held].std(axis=0) > 0]
    train, scale = rows[~held], rows[~held].std(axis=0, ddof=1)
    fitted = sf.fit_factors(sf.Sample.from_rows(train, screen=False), k, rotation=None)
    # A rare allele may vary in the held-out rows alone, and then no model can be judged on it.
    varies = scale > 0.1 * rows.std(axis=0)
    new = ((rows[held] - train.mean(axis=0)) / scale)[:, varies]
    loadings, noise = fitted.loadings.values[varies], fitted.uniquenesses.values[varies]
    axes, lengths, _ = np.linalg.svd(loadings / noise[:, None] ** 0.5, full_matrices=False)
    whitened = new / noise**0.5
    distance = (whitened**2).sum(axis=1) - (whitened @ axes) ** 2 @ (1 - 1 / (1 + lengths**2))
    log_det = np.log(noise).sum() + np.log1p(lengths**2).sum()
    return ((new**2).sum(axis=1) - distance - log_det).mean() / 2 / len(noise)


def print_fields(cases, arguments):
    found = cases[cases["kind"].isin(["fields", "public_fields", *WHOLE])].set_index("name")
    for case in [each for kind in (fields, public_fields, whole) for each in kind(arguments.data)]:
        found.loc[case.name, "held-out gain"] = held_out_advantage(case, int(found["k"][case.name]))
    found["set"] = found["set"].map(lambda each: " ".join(map(str, sorted(each))))
    print_table(
        found[["low", "high", "k", "stated", "set", "held-out gain"]], title="Each data set"
    )
    pairs = cases[cases["kind"] == "field_halves"].groupby("name")["set"]
    overlap = pairs.agg(lambda each: len(each) == 2 and bool(set.intersection(*each)))
    print(f"The sets of two halves of the columns overlap in {overlap.sum()} of {len(overlap)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="with questionnaires/ and fields/")
    parser.add_argument(
        "--cache", type=Path, help="a folder for the measures and the peers' counts"
    )
    arguments = parser.parse_args()
    cases, measures = load(arguments)
    fitted = fit(cases, measures, FITTED)
    chances, share = cross_validated(cases, measures, fitted)
    both = pd.DataFrame(
        {"in the source": FITTED, "refitted": shrunk(fitted, share)}, FITTED._fields
    )
    print_table(both.round(2).rename_axis("coefficient"), title=f"Coefficients, at {share:.2f}")
    cases = judged(cases, chances)
    rows = [{"data": name} | calibration(each) for name, each in groups_of(cases).items()]
    print_table(rows, title="Cross-validated by source")
    print_peers(cases, arguments)
    print_fields(cases, arguments)
