"""Coverage and speed of the semiparametric, copula and wide posteriors.

    python benchmarks/semiparametric.py [PART ...] [--replicates N] [--data FOLDER]

`bootstrap`, `copula` and `wide` measure the coverage of 90% intervals at a fixed truth. `ordinal`
times the copula beside MCMCpack on the Big Five items in FOLDER, and `mofa` the wide posterior
beside mofapy2.
"""

import argparse
import contextlib
import io
import logging
import resource
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from timing import print_table, run_r

import spikefactor as sf
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.factor.rotation.alignment import align, procrustes

PATTERN = simple_structure(12, 3, np.resize([0.8, 0.7, 0.6, 0.5], 12))
WEAK = np.column_stack([PATTERN[:, :2], 0.4 * (PATTERN[:, 2] > 0)])
KEY = {f"F{c + 1}": [f"x{j}" for j in np.flatnonzero(each)] for c, each in enumerate(PATTERN.T)}
SHORT = {"chains": 1, "draws": 300}
# ΛΦΛᵀ is checked among this many features.
PAIRED_FEATURES = 60
# The customary least size of a loading that counts.
LARGE = 0.3


def covered(posterior, truth):
    """Return the share of each kind of parameter whose central 90% interval holds the truth.

    Draws that were not rotated are rotated towards the truth.
    """
    draws = {
        name: each.values.reshape(-1, *each.shape[2:])
        for name, each in posterior["posterior"].data_vars.items()
    }
    loadings, correlation = draws["loadings"], draws["factor_correlation"]
    if posterior.attrs["rotation"] == "none" and not posterior.attrs["fixed_axes"]:
        for draw in loadings:
            draw[:] = draw @ procrustes(draw, truth.loadings)
    order = align(truth.loadings, loadings.mean(axis=0))
    true_loadings = order.columns(truth.loadings)
    is_large = np.abs(true_loadings) >= LARGE
    some = slice(None, None, max(len(truth.loadings) // PAIRED_FEATURES, 1))
    pairs = np.tril_indices(len(truth.loadings[some]))
    true_common = truth.loadings[some] @ truth.factor_correlation @ truth.loadings[some].T
    common = loadings[:, some] @ correlation @ loadings[:, some].mT
    compared = {
        "loadings": (loadings, true_loadings),
        "large loadings": (loadings[:, is_large], true_loadings[is_large]),
        "small loadings": (loadings[:, ~is_large], true_loadings[~is_large]),
        "uniquenesses": (draws["uniquenesses"], truth.uniquenesses),
        "ΛΦΛᵀ": (common[:, *pairs], true_common[pairs]),
    }
    shares = {}
    for name, (values, true) in compared.items():
        lower, upper = np.quantile(values, [0.05, 0.95], axis=0, method="weibull")
        shares[name] = ((lower <= true) & (true <= upper))[upper > lower].mean()
    return shares


def coverage(title, cases, replicates):
    rows = []
    for name, case in cases.items():
        found = pd.DataFrame(
            covered(*case(rng)) for rng in np.random.default_rng(1).spawn(replicates)
        )
        cells = {each: f"{found[each].mean():.3f} ± {found[each].sem():.3f}" for each in found}
        rows.append({"Rows": name} | cells)
        print(*rows[-1].values(), file=sys.stderr)
    print_table(rows, title=f"{title}: coverage of 90% intervals, {replicates} data sets")


def simulated(rng, n_obs=500, pattern=PATTERN, **options):
    simulation = simulate_factor(n_obs, pattern, factor_correlation=0.3, random_seed=rng, **options)
    return np.array(simulation.rows), simulation.truth


def sample_of(rows, **options):
    frame = pd.DataFrame(rows).add_prefix("x")
    return sf.Sample.from_rows(frame, screen=False, transform="none", **options)


def bootstrap_case(rng, standardize=True, missing=0.0, cluster_size=1, matrix=False, **options):
    rows, truth = simulated(rng, **options)
    rows[rng.random(rows.shape) < missing * (np.arange(rows.shape[1]) % 2)] = np.nan
    sample = sample_of(rows)
    if cluster_size > 1:
        clusters = np.arange(len(rows)) // cluster_size
        rows = np.sqrt(0.7) * rows + np.sqrt(0.3) * simulated(rng, **options)[0][clusters]
        sample = sample_of(rows, clusters=clusters)
    if matrix:
        sample = sf.Sample.from_covariance(np.cov(rows.T), n_obs=len(rows))
    model = sf.models.semiparametric(sample, truth.k, standardize=standardize)
    return sf.sample_posterior(model, random_seed=rng, **SHORT), truth


def bootstrap(arguments):
    laws = {
        "Gaussian": {},
        "Skewed": {"distribution": "skewed"},
        "Student-t, 9 degrees of freedom": {"df": 9},
        "A weak factor, N = 100": {"n_obs": 100, "pattern": WEAK},
    }
    cases = {}
    for name, options in laws.items():
        cases[name] = partial(bootstrap_case, **options)
        cases[f"{name}, unstandardised"] = partial(bootstrap_case, standardize=False, **options)
    cases |= {
        "Half of every other feature missing": partial(bootstrap_case, missing=0.5),
        "50 clusters of 10": partial(bootstrap_case, cluster_size=10),
        "A covariance without rows": partial(bootstrap_case, matrix=True),
    }
    coverage("models.semiparametric", cases, arguments.replicates)


MARGINS = {
    "binary": lambda z, j: z > 0.7 * (j % 3 - 1),
    "ordinal": lambda z, j: np.digitize(z, [-1, -0.2, 0.5, 1.4]),
    "count": lambda z, j: np.floor(np.exp(z)),
    "continuous": lambda z, j: np.exp(z),
}


def copula_case(rng, kinds=tuple(MARGINS), pattern=None, at_random=False, weighted=False):
    latent, truth = simulated(rng)
    columns = [MARGINS[kinds[(j + 1) % len(kinds)]](z, j) for j, z in enumerate(latent.T)]
    rows = np.column_stack(columns).astype(float)
    rows[rng.random(rows.shape) < 0.1 * (np.arange(12) % 4 != 2)] = np.nan
    if at_random:
        rows[:, ::4][latent[:, 2::4] > 0] = np.nan
    weights = rng.gamma(2, size=len(rows)) if weighted else None
    sample = sample_of(rows, weights=weights, estimator="pearson")
    model = sf.models.copula(sample, truth.k, pattern=pattern)
    return sf.sample_posterior(model, random_seed=rng, tune=40, **SHORT), truth


def copula(arguments):
    cases = {
        "Binary, ordinal, count and continuous": copula_case,
        "The same, with a pattern": partial(copula_case, pattern=KEY),
        "The same, with case weights": partial(copula_case, weighted=True),
        "The same, missing where another feature is high": partial(copula_case, at_random=True),
        "Five-point items": partial(copula_case, kinds=("ordinal",)),
        "Binary items": partial(copula_case, kinds=("binary",)),
    }
    coverage("models.copula", cases, arguments.replicates)


def wide_rows(rng, n_obs=200, p=20_000, k=10):
    return simulated(rng, n_obs, simple_structure(p, k, rng.uniform(0.3, 0.8, p)))


def wide_case(rng, model=sf.models.factor, missing=0.0, **size):
    rows, truth = wide_rows(rng, **size)
    rows[rng.random(rows.shape) < missing] = np.nan
    return sf.sample_posterior(model(sample_of(rows), truth.k), random_seed=rng), truth


def random_loadings_case(rng, share):
    """Give this share of the loadings normal values, so that a typical communality is a third."""
    loadings = rng.normal(0, (0.05 / share) ** 0.5, (20_000, 10))
    loadings *= rng.random(loadings.shape) < share
    loadings /= np.sqrt(1 + np.vecdot(loadings, loadings))[:, None]
    simulation = simulate_factor(200, loadings, random_seed=rng)
    model = sf.models.factor(sample_of(np.array(simulation.rows)), 10)
    return sf.sample_posterior(model, rotation=None, random_seed=rng), simulation.truth


def wide(arguments):
    cases = {
        "200 x 20,000, k = 10, simple structure": wide_case,
        "The same, 30% of the loadings normal": partial(random_loadings_case, share=0.3),
        "The same, all loadings normal": partial(random_loadings_case, share=1),
        "200 x 2,000, k = 10, by the copula": partial(wide_case, model=sf.models.copula, p=2000),
        "50 x 2,000, k = 3": partial(wide_case, n_obs=50, p=2000, k=3),
        "100 x 1,000, k = 3, 20% missing": partial(wide_case, n_obs=100, p=1000, k=3, missing=0.2),
    }
    coverage("models.factor", cases, max(arguments.replicates // 5, 2))


def smallest_ess(loadings):
    """Return the smallest bulk ESS among the entries of ΛΛᵀ, from draws over (chain, draw)."""
    common = (loadings @ loadings.mT)[..., *np.tril_indices(loadings.shape[2])]
    return float(array_stats.ess(np.moveaxis(common, -1, 0)).min())


MCMCPACK = """
x <- as.data.frame(lapply(items, ordered))
run <- function(tune, burnin, mcmc) MCMCpack::MCMCordfactanal(
  as.formula(paste("~", paste(names(x), collapse = "+"))), data = x, factors = 5,
  burnin = burnin, mcmc = mcmc, tune = tune, L0 = 0.5)
# The proposal is tuned, untimed, to accept about 0.3 of the cutpoints' moves.
tune <- 0.4
for (round in 1:3) tune <- tune * exp(2 * (mean(attr(run(tune, 50, 150), "accept.rates")) - 0.3))
seconds <- system.time(draws <- run(tune, 300, 3000))[["user.self"]]
list(seconds = seconds, rate = mean(attr(draws, "accept.rates")),
     loadings = unname(as.matrix(draws)[, grep("^Lambda", colnames(draws))]))
"""


def ordinal(arguments):
    items = pd.read_csv(arguments.data / "big_five.csv").loc[:, "A1":"O5"].dropna().iloc[:1000]
    sf.sample_posterior(sf.models.copula(items, 5), draws=100)
    start = time.process_time()
    draws = sf.sample_posterior(sf.models.copula(items, 5))["posterior"]
    seconds = time.process_time() - start
    ours = draws["loadings"].values @ np.linalg.cholesky(draws["factor_correlation"].values)
    peer = run_r(MCMCPACK, items=items)
    theirs = np.reshape(peer["loadings"], (1, -1, 25, 6))[..., 1:]
    theirs = theirs / np.sqrt(1 + (theirs**2).sum(axis=-1, keepdims=True))
    rows = [
        {"Sampler": name, "Seconds": cost, "ESS": (ess := smallest_ess(each)), "ESS/s": ess / cost}
        for name, each, cost in (
            ("models.copula", ours, seconds),
            (f"MCMCordfactanal, accepting {peer['rate']:.2f}", theirs, peer["seconds"]),
        )
    ]
    print_table(rows, title="1,000 rows of the Big Five items, k = 5, processor time")
    means = [(each @ each.mT).mean(axis=(0, 1)) for each in (ours, theirs)]
    print(f"The posterior means of ΛΦΛᵀ differ by at most {np.abs(means[0] - means[1]).max():.3f}.")


def mofa(arguments):
    from mofapy2.run.entry_point import entry_point

    def ours(rows):
        return sf.sample_posterior(sf.models.factor(rows, 10))

    def theirs(rows):
        with contextlib.redirect_stdout(io.StringIO()):
            fit = entry_point()
            fit.set_data_matrix([[rows]], likelihoods=["gaussian"])
            fit.set_model_options(factors=10)
            fit.set_train_options(convergence_mode="fast", seed=0)
            fit.build()
            fit.run()

    rng, table = np.random.default_rng(0), []
    tables = {
        "from 0.3 to 0.8": wide_rows(rng)[0],
        "all 0.6": np.array(
            simulate_factor(200, simple_structure(20_000, 10, 0.6), random_seed=rng).rows
        ),
    }
    ours(tables["all 0.6"][:, ::40])
    sf.compare_estimates(ours(tables["all 0.6"]), sf.fit_factors(tables["all 0.6"], 10))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    for loadings, rows in tables.items():
        table.append({"Loadings": loadings})
        for name, call in (("sample_posterior, s", ours), ("mofapy2, s", theirs)):
            start = time.perf_counter()
            call(rows)
            table[-1][name] = time.perf_counter() - start
    print_table(table, title="200 x 20,000, k = 10")
    print(f"Peak memory of the process, with compare_estimates: {peak:.2f} GB.")


PARTS = {each.__name__: each for each in (bootstrap, copula, wide, ordinal, mofa)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--replicates", type=int, default=30)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("spikefactor").setLevel(logging.ERROR)
    for part in arguments.parts or [name for name in PARTS if name != "ordinal" or arguments.data]:
        PARTS[part](arguments)
