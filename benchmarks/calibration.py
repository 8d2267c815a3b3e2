"""Whether the posteriors are calibrated.

    python benchmarks/calibration.py [ranks] [missing] [--replicates N] [--models NAME ...]

`ranks` is simulation-based calibration (Talts et al. 2018): parameters and rows are drawn from a
model's prior, and the truth's rank among the posterior's draws must be uniform. `missing` is the
coverage of 90% intervals at a fixed truth, where some items lack many values.
"""

import argparse
import logging
import sys
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from timing import print_table

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor

# Every third draw is kept, and 99 nearly independent draws give 100 equally likely ranks.
SHORT = {"chains": 3, "draws": 99, "tune": 100, "rotation": None, "progressbar": False}
THINNING, RANKS, BINS = 3, 100, 5
ITEMS, GROUPS = list("pqrstuvw"), np.repeat([0, 1], 100)
OTHERS = ("noise_variance", "df", "nu", "factor_mean", "factor_sd", "raw_loadings_scale")


def built_in(build, rows, **options):
    """Return a model whose priors owe nothing to the data but the centre of the mean's."""
    sample = sf.Sample.from_rows(pd.DataFrame(rows, columns=ITEMS), screen=False)
    priors = sf.models.Priors(variances=1.0, loadings=options.pop("loadings", None))
    return build(sample, standardize=False, priors=priors, **options)


def own(rows):
    with pm.Model(coords={"feature": ITEMS, "factor": range(2)}) as model:
        loadings = pm.Normal("loadings", dims=("feature", "factor"))
        noise = pm.Gamma("uniquenesses", 2, 4, dims="feature")
        mean, nu = pm.Normal("mean", dims="feature"), pm.Gamma("nu", 6, 1)
        sf.models.FactorStudentT("rows", loadings, noise, mean, nu=nu, observed=rows)
    return model


exploratory = partial(built_in, sf.models.factor, k=2)
confirmatory = partial(built_in, sf.models.factor, pattern={"a": ITEMS[:4], "b": ITEMS[4:]})
# Each model with its rows, and the share of its first item that is missing where the next is low.
MODELS = {
    "factor": (exploratory, 200, 0),
    "missing": (exploratory, 200, 0.5),
    "spiked": (partial(built_in, sf.models.spiked, k=2), 200, 0),
    "student": (partial(exploratory, likelihood="student"), 200, 0),
    "horseshoe": (partial(exploratory, loadings=sf.models.horseshoe), 200, 0),
    "own": (own, 100, 0.5),
    "confirmatory": (confirmatory, 200, 0),
    "cross-loadings": (partial(confirmatory, cross_loadings=0.1), 200, 0),
} | {
    level: (partial(confirmatory, groups=GROUPS, invariance=level), 200, 0)
    for level in ("configural", "metric", "scalar", "approximate")
}
# The share missing, whether that is where another item is low, and the estimator.
SPARSE_CASES = {
    "70% at random": (0.7, False, "pearson"),
    "70% where another item is low": (0.7, True, "pearson"),
    "70% at random, five-point items": (0.7, False, "polychoric"),
    "40% at random, five-point items": (0.4, False, "polychoric"),
}


def quantities(drawn, has_pattern):
    """Return a row for each draw, with what is identified."""
    loadings = drawn["loadings"]
    found = [loadings, drawn["factor_correlation"]] if has_pattern else [loadings @ loadings.mT]
    found += [drawn[name] for name in ("uniquenesses", *OTHERS) if name in drawn]
    return np.hstack([each.reshape(len(each), -1) for each in found])


def ranks(options):
    table = []
    for name in options.models:
        (build, n_obs, missing), rng = MODELS[name], np.random.default_rng(options.seed)
        blank = rng.standard_normal((n_obs, len(ITEMS)))
        prior = build(blank - blank.mean(axis=0))
        names = [
            it for it in ("loadings", "uniquenesses", "factor_correlation", *OTHERS) if it in prior
        ]
        *truths, tables = pm.draw(
            [prior[it] for it in (*names, "rows")], options.replicates, rng, mode="FAST_COMPILE"
        )
        has_pattern, found, by_nuts = "factor_correlation" in names, [], 0
        truths = quantities(dict(zip(names, truths, strict=True)), has_pattern)
        for truth, rows in zip(truths, tables, strict=True):
            rows[rows[:, 1] < np.quantile(rows[:, 1], missing), 0] = np.nan
            tree = sf.sample_posterior(build(rows), random_seed=rng, **SHORT)
            drawn = {
                it: np.concatenate(tree["posterior"][it].values[:, ::THINNING]) for it in names
            }
            found.append((quantities(drawn, has_pattern) < truth).sum(axis=0))
            by_nuts += "depth" in tree["sample_stats"]
        found = np.unique(np.array(found)[:, truths.std(axis=0) > 1e-9], axis=1) + 0.5
        counts = [np.histogram(each, BINS, (0, RANKS))[0] for each in found.T]
        least = stats.chisquare(counts, axis=1).pvalue.min()
        table.append(
            {
                "Model": name,
                "Quantities": len(counts),
                "90% intervals cover": np.mean(np.abs(found / RANKS - 0.5) < 0.45),
                "Least p, times their number": min(least * len(counts), 1.0),
                "Share by NUTS": by_nuts / options.replicates,
            }
        )
        print(table[-1], file=sys.stderr, flush=True)
    print_table(table, title=f"Simulation-based calibration, {options.replicates} data sets each")


def missing(options):
    """Three of twelve items lack many of their values."""
    pattern, sparse, table = simple_structure(12, 3, np.resize([0.8, 0.7, 0.6], 12)), [0, 5, 10], []
    truth = 1 - (pattern**2).sum(axis=1)
    for name, (share, is_dependent, estimator) in SPARSE_CASES.items():
        hits = []
        for rng in map(np.random.default_rng, range(options.replicates)):
            rows = simulate_factor(500, pattern, random_seed=rng).rows.to_numpy(copy=True)
            ranked = rows[:, [1, 6, 11]] if is_dependent else rng.random((500, 3))
            if estimator == "polychoric":
                rows = np.digitize(rows, [-1.2, -0.4, 0.4, 1.2]) * 1.0
            is_lost = ranked < np.quantile(ranked, share, axis=0)
            rows[:, sparse] = np.where(is_lost, np.nan, rows[:, sparse])
            model = sf.models.factor(
                sf.Sample.from_rows(rows, estimator=estimator, screen=False), 3
            )
            draws = sf.sample_posterior(model, random_seed=rng, **SHORT)["posterior"]
            low, high = np.quantile(draws["uniquenesses"], [0.05, 0.95], axis=(0, 1))
            hits.append((low < truth) & (truth < high))
        covered = np.mean(hits, axis=0)
        row = {"sparse items": covered[sparse].mean(), "others": np.delete(covered, sparse).mean()}
        table.append({"missing": name} | row)
    title = f"Coverage of the uniquenesses' 90% intervals, {options.replicates} data sets"
    print_table(table, title=title)


PARTS = {"ranks": ranks, "missing": missing}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the data sets in `ranks`")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    logging.getLogger("spikefactor").setLevel(logging.ERROR)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments)
