"""The speed of `rank_posterior` beside psych's fa.parallel and a thin SVD."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from real_data import real_data
from timing import best_time, print_table, run_r

import spikefactor as sf

LONG_QUESTIONNAIRES = ("ipip50", "msscq")


def beside_psych(name, data):
    ours, is_matrix = best_time(lambda: sf.rank_posterior(data)), isinstance(data, sf.Sample)
    call = f"fa.parallel(x, n.obs = {data.n_obs if is_matrix else 'NULL'}, plot = FALSE)"
    table = data.covariance.values if is_matrix else data
    psych = run_r(f"library(psych); best_time(function() {call})", x=table)
    return {"data": name, "seconds": ours, "fa.parallel / ours": psych / ours}


def beside_svd(name, spikes, df=None):
    rows = sf.datasets.simulate_spiked(200, 20_000, spikes, df=df, random_seed=1).rows.values
    svd = best_time(lambda: np.linalg.svd(rows, full_matrices=False))
    ours = best_time(lambda: sf.rank_posterior(rows))
    return {"data": name, "seconds": ours, "thin SVDs": ours / svd}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["psych", "svd"])
    parser.add_argument("--data", type=Path, help="folder with the data sets that are not embedded")
    arguments = parser.parse_args()
    if arguments.part == "psych":
        found = {name: data for name, (data, _) in real_data(arguments.data).items()}
        for name in LONG_QUESTIONNAIRES if arguments.data else ():
            found[name] = pd.read_csv(arguments.data / f"questionnaires/{name}.csv.gz")
        print_table([beside_psych(*each) for each in found.items()], title="Beside fa.parallel")
    else:
        ten, fading = np.geomspace(40, 1000, 10), 1 + 2000 / np.arange(1, 150) ** 1.2
        designs = {
            "ten spikes": (ten,),
            "ten spikes, heavy tails": (ten, 5),
            "fading spikes": (fading,),
            "fading spikes, heavy tails": (fading, 5),
        }
        print_table(
            [beside_svd(name, *each) for name, each in designs.items()], title="200 x 20,000"
        )
