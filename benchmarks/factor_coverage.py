"""How often 90% intervals for a factor model hold the truth, and its test rejects it.

The first part varies the rows' distribution at N = 500 and p = 12.
The second varies the kind of sample.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from timing import print_table

from spikefactor import Sample, fit_factors, standard_errors, studies
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.factor.rotation.alignment import align

LEVEL = 0.9
LOADINGS = simple_structure(12, 3, np.tile([0.8, 0.7, 0.6, 0.5], 3))
ROWS = {
    "Gaussian": {},
    "skewed": {"distribution": "skewed"},
    "Student-t, 9 df": {"df": 9},
    "loadings of 0.5, N = 100": {"n_obs": 100, "loadings": simple_structure(30, 3, 0.5)},
}
NAMES = ["loadings", "factor_correlation", "uniquenesses"]
BOOTSTRAP_REPLICATES = 100


def scenario(options, rng):
    options = {"n_obs": 500, "loadings": LOADINGS, "factor_correlation": 0.3} | options
    return simulate_factor(**options, random_seed=rng)


def intervals(method, kind, sample, truth):
    fit = fit_factors(sample, truth.k, method=method)
    errors = standard_errors(
        fit, sample, method=kind, replicates=BOOTSTRAP_REPLICATES, ci_prob=LEVEL
    )
    order = align(truth.loadings, fit.loadings.values)
    true = order.columns(truth.loadings), order.square(truth.factor_correlation), truth.uniquenesses
    answers = {}
    for name, values in zip(NAMES, true, strict=True):
        arrays = (
            getattr(fit, name).values,
            values,
            errors[f"{name}_lower"].values,
            errors[f"{name}_upper"].values,
        )
        entries = np.tril_indices(truth.k, -1) if name == "factor_correlation" else ...
        answers[name] = studies.Estimate(*(array[entries] for array in arrays))
    return answers


def clustered(loadings, n_clusters, size, between, rng):
    """Give factors and noise the same share of their variance between clusters."""
    labels = np.repeat(np.arange(n_clusters), size)
    shared, own = (draw(count, loadings, rng) for count in (n_clusters, len(labels)))
    return Sample.from_rows(
        between**0.5 * shared[labels] + (1 - between) ** 0.5 * own, clusters=labels
    )


def draw(n_obs, loadings, rng):
    return simulate_factor(n_obs, loadings, factor_correlation=0.3, random_seed=rng).rows.to_numpy()


def with_missing(rows, rng):
    """Drop 25% of the other values where the first is positive, and otherwise 5%."""
    chances = np.where(rows[:, :1] > 0, 0.25, 0.05) * (np.arange(rows.shape[1]) > 0)
    return np.where(rng.random(rows.shape) < chances, np.nan, rows)


def heavy(rows, rng):
    return rows * np.sqrt(3 / rng.chisquare(5, (len(rows), 1)))


WIDER = simple_structure(48, 3, np.tile([0.8, 0.7, 0.6, 0.5], 12))
BINARY = simple_structure(24, 3, 0.7)
SAMPLES = {
    "40 clusters of 25, ICC 0.3": (LOADINGS, lambda rng: clustered(LOADINGS, 40, 25, 0.3, rng)),
    "200 clusters of 4, ICC 0.5": (LOADINGS, lambda rng: clustered(LOADINGS, 200, 4, 0.5, rng)),
    "polychoric, p = 12": (
        LOADINGS,
        lambda rng: Sample.from_rows(
            np.digitize(draw(1000, LOADINGS, rng), [-1, 0, 0.7]), estimator="polychoric"
        ),
    ),
    "missing at random, p = 48": (
        WIDER,
        lambda rng: Sample.from_rows(with_missing(draw(1000, WIDER, rng), rng)),
    ),
    "shrunk, p = 48": (
        WIDER,
        lambda rng: Sample.from_rows(with_missing(draw(1000, WIDER, rng), rng), gaps="shrink"),
    ),
    "24 rare binary items, N = 300": (
        BINARY,
        lambda rng: Sample.from_rows(1 * (draw(300, BINARY, rng) > np.linspace(0, 1.3, 24))),
    ),
    "Student-t, p = 48": (
        WIDER,
        lambda rng: Sample.from_rows(heavy(draw(1000, WIDER, rng), rng), estimator="student"),
    ),
}


def by_kind_of_sample(replicates):
    for name, (loadings, make) in SAMPLES.items():
        found = []
        for rng in np.random.default_rng(0).spawn(replicates):
            fit = fit_factors(sample := make(rng), 3)
            true = align(loadings, fit.loadings.values).columns(loadings)
            row = {"rejected at 5%": fit.fit_indices(sample).p_value < 0.05}
            for kind in ["sandwich", "bootstrap"][
                : 1 + (sample.clusters is not None and len(found) % 5 == 0)
            ]:
                errors = standard_errors(
                    fit, sample, method=kind, replicates=BOOTSTRAP_REPLICATES, ci_prob=LEVEL
                )
                row[kind] = float(
                    ((errors["loadings_lower"] < true) & (true < errors["loadings_upper"])).mean()
                )
            found.append(row)
        yield {"sample": name, **pd.DataFrame(found).astype(float).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", choices=["distributions", "samples"])
    arguments = parser.parse_args()
    if arguments.only != "distributions":
        title = (
            f"Coverage of MDFA's {LEVEL:.0%} intervals for loadings, and size of the test of fit"
        )
        print_table(list(by_kind_of_sample(arguments.replicates)), title=title)
    if arguments.only == "samples":
        return
    kinds = [("mdfa", "sandwich"), ("ml", "sandwich"), ("minres", "sandwich"), ("ml", "normal")]
    study = studies.run(
        {name: partial(scenario, options) for name, options in ROWS.items()},
        {" ".join(kind): partial(intervals, *kind) for kind in [*kinds, ("mdfa", "bootstrap")]},
        replicates=arguments.replicates,
        workers=arguments.workers,
    )
    table = study[[*(f"{name}_coverage" for name in NAMES), "failures"]].to_dataframe()
    print_table(table, title=f"Coverage of {LEVEL:.0%} intervals")
    largest = max(float(study[f"{name}_coverage_se"].max()) for name in NAMES)
    print(f"Monte Carlo errors are at most {largest:.3f}.")


if __name__ == "__main__":
    main()
