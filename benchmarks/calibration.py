"""Whether the posteriors are calibrated.

    python benchmarks/calibration.py [ranks] [coverage] [--replicates N]

`ranks` is simulation-based calibration (Talts et al. 2018), and `coverage` is of 90% intervals at a
fixed truth.
"""

import argparse
import logging
from functools import partial

import numpy as np
from scipy import stats
from timing import print_table

import spikefactor as sf
from spikefactor import studies
from spikefactor.datasets import simple_structure, simulate_factor
from spikefactor.models import priors
from spikefactor.posterior.draws import Draws
from spikefactor.sample import matrix_of

SHORT = {"chains": 1, "draws": 500, "tune": 150}
RANK_BINS = 10
# Draws this far apart are close to independent, and 99 of them give 100 equally likely ranks.
THINNING, KEPT = 5, 99


def posterior_of(model, rng, **options):
    logging.getLogger("spikefactor").setLevel(logging.ERROR)
    return sf.sample_posterior(model, random_seed=rng, **SHORT, **options)


def common_and_unique(model, rng):
    posterior = posterior_of(model, rng, rotation=None)["posterior"].to_dataset()
    draws = Draws.of(posterior, posterior.sizes["feature"])
    return draws.loadings @ draws.loadings.mT, draws.uniquenesses


def from_the_prior(equal_noise, rng, n_obs=40, p=6, k=2):
    """Draw a truth from the default prior at unit variances, without the models' own code."""
    mixing = stats.invwishart(priors.LOADING_DF + k - 1, np.eye(k)).rvs(random_state=rng)
    loadings = priors.loading_scale(p) * rng.multivariate_normal(np.zeros(k), mixing, p)
    scale = priors.NOISE_SHARE / priors.GAMMA_SHAPE
    noise = rng.gamma(priors.GAMMA_SHAPE, scale, 1 if equal_noise else p) * np.ones(p)
    return simulate_factor(n_obs, loadings, uniquenesses=noise, random_seed=rng)


def quantities(common, unique, covariance):
    implied = common + unique[..., None] * np.eye(len(covariance))
    misfit = np.linalg.solve(implied, covariance).trace(axis1=-2, axis2=-1)
    spikes = np.linalg.eigvalsh(common)
    return {
        "first uniqueness": unique[..., 0],
        "first communality": common[..., 0, 0],
        "last common covariance": common[..., -1, -2],
        "first strength": spikes[..., -1],
        "second strength": spikes[..., -2],
        "log-likelihood": -np.linalg.slogdet(implied).logabsdet - misfit,
    }


def ranks_of_truth(build, sample, truth, rng):
    model = build(sample, truth.k, standardize=False, priors=sf.models.Priors(variances=1.0))
    common, unique = (each[::THINNING][:KEPT] for each in common_and_unique(model, rng))
    covariance = matrix_of(sample, standardize=False)
    true = quantities(truth.loadings @ truth.loadings.T, truth.uniquenesses, covariance)
    drawn = quantities(common, unique, covariance)
    return {name: float((drawn[name] < true[name]).sum()) for name in true}


def ranks(replicates):
    rows = []
    for name, build in (("factor", sf.models.factor), ("spiked", sf.models.spiked)):
        study = studies.run(
            {name: partial(from_the_prior, name == "spiked")},
            {name: partial(ranks_of_truth, build)},
            replicates=3 * replicates,
            workers=1,
        )
        row = {"model": name, "data sets": 3 * replicates - int(study["failures"].sum())}
        for metric in sorted(set(study["metric"].values) - {"time"}):
            found = study["scores"].sel(metric=metric).values.ravel()
            counts = np.histogram(found, RANK_BINS, (0, KEPT + 1))[0]
            row[str(metric)] = stats.chisquare(counts).pvalue
        rows.append(row)
    print_table(rows, title="Simulation-based calibration: p-values of uniform ranks")


def questionnaire(n_obs=500, p=12, k=3, *, random_seed, **options):
    pattern = simple_structure(p, k, np.resize([0.8, 0.7, 0.6, 0.5], p))
    return simulate_factor(
        n_obs, pattern, factor_correlation=0.3, random_seed=random_seed, **options
    )


def intervals(build, standardize, sample, truth, rng):
    common, unique = common_and_unique(build(sample, truth.k, standardize=standardize), rng)
    lower = np.tril_indices(sample.n_features)
    true_common = truth.loadings @ truth.factor_correlation @ truth.loadings.T
    pairs = {
        "uniquenesses": (unique, truth.uniquenesses),
        "common": (common[:, *lower], true_common[lower]),
    }
    return {
        name: studies.Estimate(draws.mean(axis=0), true, *np.quantile(draws, [0.05, 0.95], axis=0))
        for name, (draws, true) in pairs.items()
    }


def scenarios(**settings):
    return {
        name: partial(lambda options, rng: questionnaire(random_seed=rng, **options), options)
        for name, options in settings.items()
    }


def coverage(replicates):
    study = studies.run(
        scenarios(gaussian={}, skewed={"distribution": "skewed"}, student_9={"df": 9}),
        {"Gaussian factor": partial(intervals, sf.models.factor, True)},
        replicates=replicates,
        workers=1,
    )
    columns = [
        f"{name}_coverage{end}" for name in ("uniquenesses", "common") for end in ("", "_se")
    ]
    table = study[[*columns, "failures"]].to_dataframe()
    print_table(table, title="Coverage of 90% intervals, N = 500, p = 12, k = 3")


PARTS = {"ranks": ranks, "coverage": coverage}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--replicates", type=int, default=50)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.replicates)
