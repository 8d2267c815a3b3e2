"""How often `predict`'s 90% intervals cover hidden cells of held-out rows of real data.

python benchmarks/prediction.py --data FOLDER
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import spikefactor as sf

FILES = [
    *("holzinger_swineford.csv", "big_five.csv", "upps.csv", "icar.csv", "exchange_rates.csv"),
    *(f"fields/{name}.parquet" for name in ("portfolios", "stocks", "tumours", "gasoline")),
    "fields/treasury_yields.parquet",
]
FITTED, HIDDEN, MOST_NEW, MOST_FEATURES = 0.7, 0.15, 500, 500
FEWEST_CELLS = 1000


def coverage(result: object, new: pd.DataFrame, hidden: np.ndarray) -> float:
    """Return the share of the hidden cells that lie within their intervals."""
    hits = []
    for each in hidden:
        found = sf.predict(result, new.mask(each), ci_prob=0.9)
        inside = (found["rows_lower"].values <= new) & (new <= found["rows_upper"].values)
        hits.append(inside.to_numpy()[each])
    return np.concatenate(hits).mean()


def measure(path: Path, rng: np.random.Generator) -> dict[str, object]:
    """Fit most rows, and predict cells of the rest. A series keeps its order."""
    read = sf.read_data(path, transform="none")
    table = pd.DataFrame(read.rows, columns=list(read.features))
    table = table.filter(regex=r"^t[012]\d_|^[ACENO]\d$") if path.stem[:3] in "hol big" else table
    table = table.dropna(axis=1, thresh=0.8 * len(table))
    table = table.iloc[:, :: -(-table.shape[1] // MOST_FEATURES)]
    if sf.Sample.from_rows(table).prepared().transform == "none":
        table = table.sample(frac=1, random_state=rng)
    size = int(FITTED * len(table))
    analysis = sf.analyze(table[:size], sampling_seconds=0)
    new = table[size:][:MOST_NEW][list(analysis.features)]
    # A small table has its cells hidden several times over.
    repeats = -(-FEWEST_CELLS // int(HIDDEN * new.size))
    hidden = (rng.random((repeats, *new.shape)) < HIDDEN) & new.notna().to_numpy()
    start = time.process_time()
    row = {"Data": path.stem, "Fitted": f"{size:,} x {new.shape[1]}", "Cells": int(hidden.sum())}
    row |= {"Analysis": coverage(analysis, new, hidden), "Seconds": time.process_time() - start}
    model = sf.models.factor(analysis.sample, analysis.k)
    posterior = sf.sample_posterior(model, draws=100, tune=100, chains=1, progressbar=False)
    return row | {"Posterior": coverage(posterior, new, hidden)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("files", nargs="*", default=FILES)
    parser.add_argument("--splits", type=int, default=1, help="random splits of each table")
    options = parser.parse_args()
    logging.getLogger("spikefactor").setLevel(logging.ERROR)
    seeds = range(options.splits)
    found = [
        measure(options.data / it, np.random.default_rng(at))
        for it in options.files
        for at in seeds
    ]
    table = pd.DataFrame(found).groupby("Data", sort=False)
    means = {"Fitted": "first", "Cells": "sum", "Seconds": "mean"}
    print_table(table.agg(means | dict.fromkeys(["Analysis", "Posterior"], "mean")))
    print_table(table[["Analysis", "Posterior"]].sem(), title="Standard errors over the splits")
