"""Polychoric correlations and the covariance with missing values, against lavaan and psych."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time, print_table, run_r

from spikefactor import Sample
from spikefactor.datasets.simulate import simple_structure, simulate_factor

POLYCHORIC = """
peer <- function() lavaan::lavCor(x, ordered = names(x), missing = "pairwise")
reference <- psych::polychoric(x, correct = 0, global = FALSE, progress = FALSE)$rho
list(seconds = best_time(peer), matrix = unname(reference))
"""
WITH_GAPS = """
peer <- function() lavaan::lavCor(x, missing = "ml", output = "cov")
list(seconds = best_time(peer), matrix = unname(unclass(peer())) * nrow(x) / (nrow(x) - 1))
"""


def simulated(n_obs, n_features, *, missing, cuts=None):
    rng = np.random.default_rng(n_obs)
    loadings = simple_structure(n_features, 3)
    rows = np.array(simulate_factor(n_obs, loadings, factor_correlation=0.3, random_seed=rng).rows)
    if cuts is not None:
        rows = np.digitize(rows + rng.uniform(-0.5, 0.5, n_features), cuts).astype(float)
    rows[rng.random(rows.shape) < missing] = np.nan
    return pd.DataFrame(rows).add_prefix("x")


def compare(name, frame, estimator, code):
    def estimate():
        return Sample.from_rows(frame, estimator=estimator)

    ours, peer = best_time(estimate), run_r(code, x=frame)
    return {
        "data": name,
        "size": f"{len(frame):,} x {frame.shape[1]}",
        "spikefactor (ms)": 1000 * ours,
        "lavCor (ms)": 1000 * peer["seconds"],
        "times as fast": peer["seconds"] / ours,
        "largest difference": np.abs(estimate().covariance.values - peer["matrix"]).max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with big_five.csv, icar.csv, upps.csv")
    folder = parser.parse_args().data
    ordinal = {
        "simulated, five points": simulated(600, 30, missing=0.04, cuts=[-1.3, -0.5, 0.4, 1.2]),
        "simulated, binary": simulated(1000, 12, missing=0, cuts=[0]),
    }
    gaps = {
        "simulated, 4% missing": simulated(600, 30, missing=0.04),
        "simulated, 20% missing": simulated(500, 18, missing=0.2),
    }
    if folder:
        big_five = pd.read_csv(folder / "big_five.csv").iloc[:, :25]
        icar = pd.read_csv(folder / "icar.csv").dropna(how="all")
        ordinal |= {"Big Five": big_five, "ICAR": icar, "UPPS": pd.read_csv(folder / "upps.csv")}
        gaps |= {"Big Five": big_five, "ICAR": icar}
    print_table(
        [compare(name, frame, "polychoric", POLYCHORIC) for name, frame in ordinal.items()],
        title="Polychoric correlations (differences are from psych)",
    )
    print_table(
        [compare(name, frame, "pearson", WITH_GAPS) for name, frame in gaps.items()],
        title="Maximum-likelihood covariance with missing values (differences are from lavaan)",
    )


if __name__ == "__main__":
    main()
