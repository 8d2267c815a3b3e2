"""EGA beside EGAnet's stored counts, and parallel analysis beside psych's, on questionnaires."""

import argparse
import time
from pathlib import Path

import pandas as pd
from timing import print_table, run_r

import spikefactor as sf
from spikefactor.sample import matrix_of

# EGAnet takes polychoric correlations of items with at most this many categories.
MOST_CATEGORIES = 7
PSYCH = """
options(mc.cores = 1)
set.seed(1)
seconds <- system.time(capture.output(
  found <- psych::fa.parallel(as.matrix(x), {n_obs}, n.iter = {draws}, plot = FALSE)
))[["elapsed"]]
list(parallel = found$ncomp, parallel_factors = found$nfact, seconds = seconds)
"""


def compare(rows, stored, draws):
    """Return each rule's count beside its peer's. Both parallel analyses read one matrix."""
    is_ordinal = rows.nunique().max() <= MOST_CATEGORIES
    latent = sf.Sample.from_rows(rows, estimator="polychoric" if is_ordinal else "pearson")
    correlation = matrix_of(sf.Sample.from_rows(rows, estimator="pearson"), standardize=True)
    matrix = sf.Sample.from_covariance(correlation, n_obs=len(rows))
    psych = run_r(PSYCH.format(n_obs=len(rows), draws=draws), x=correlation)
    counts = {}
    for method in ("ega", "ega_louvain"):
        counts[method] = sf.select_rank(latent, method).k, int(stored[method])
    start = time.perf_counter()
    for method in ("parallel", "parallel_factors"):
        counts[method] = sf.select_rank(matrix, method).k, psych[method]
    return counts, psych["seconds"] / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds questionnaires/peers.csv")
    parser.add_argument("--draws", type=int, default=20, help="psych's n.iter")
    arguments = parser.parse_args()
    folder = arguments.data / "questionnaires"
    counts, ratios = {}, {}
    for name, stored in pd.read_csv(folder / "peers.csv", index_col="id").iterrows():
        rows = pd.read_csv(folder / f"{name}.csv.gz")
        counts[name], ratios[name] = compare(rows, stored, arguments.draws)
    pairs = pd.DataFrame(counts).T.rename_axis("questionnaire")
    shown = pairs.map(lambda pair: "{} ({})".format(*pair)).assign(speed=pd.Series(ratios))
    print_table(shown, title="Our count (the peer's), and psych's time over ours")
    gaps = pairs.map(lambda pair: abs(pair[0] - pair[1]))
    totals = {"equal": (gaps == 0).sum(), "within one": (gaps <= 1).sum(), "of": len(gaps)}
    print_table(pd.DataFrame(totals).rename_axis("rule"))
