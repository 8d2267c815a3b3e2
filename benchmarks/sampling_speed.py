"""Effective draws a second, and the wait for the first 400, against textbook PyMC and MCMCpack.

    python benchmarks/sampling_speed.py [--data FOLDER] [--release SRC]

ESS is the smallest bulk ESS over the uniquenesses and the entries of ΛΛᵀ. The rate divides it by
processor time: the peers' sampling alone, against our whole call from the rows to aligned and
checked draws. The wait is that of a new process, imports and compiling included, on a
shape that its cache has not seen. A peer that falls short of 400 effective draws has its
sampling time scaled up to reach them, at no further cost in compiling. With the Big Five items
the peers take several minutes.

`--release` compares with another checkout's source in place of the peers: the time of a
whole call at the defaults, once everything is imported and compiled.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, run_r

import spikefactor as sf

WANTED_ESS = 400
MCMC_FACTANAL = """
suppressMessages(library(MCMCpack))
start <- proc.time()
draws <- MCMCfactanal(~., factors = {k}, data = rows, burnin = 1000, mcmc = 5000)
list(seconds = (proc.time() - start)[["user.self"]], draws = unclass(as.matrix(draws)))
"""


def smallest_ess(common, unique):
    from arviz_stats.base import array_stats

    lower = np.tril_indices(unique.shape[-1])
    return float(array_stats.ess(np.concatenate([common[..., *lower], unique], -1), 0, 1).min())


def ours(rows, k):
    """Return ΛΛᵀ, the uniquenesses, and the sampling time that more draws would multiply."""
    draws = sf.sample_posterior(sf.models.factor(rows, k))["posterior"]
    loadings = draws["loadings"].values
    return loadings @ draws["factor_correlation"].values @ loadings.mT, draws["uniquenesses"], 0


def textbook(rows, k):
    """Fit `MvNormal` to the rows, with triangular loadings."""
    import pymc as pm
    import pytensor.tensor as pt

    scores, p = ((rows - rows.mean()) / rows.std()).to_numpy(), rows.shape[1]
    with pm.Model(coords={"feature": range(p), "factor": range(k)}):
        loadings = sf.models.triangular_normal("loadings", dims=("feature", "factor"))
        common = pm.Deterministic("common", loadings @ loadings.T)
        unique = pm.InverseGamma("unique", 1.1, 0.05, shape=p)
        pm.MvNormal("rows", 0, common + pt.diag(unique), observed=scores)
        cores = min(os.cpu_count(), 4)
        draws = pm.sample(chains=4, cores=cores, progressbar=False, random_seed=1)["posterior"]
    return draws["common"].values, draws["unique"], draws.attrs["sampling_time"]


def mcmc_factanal(rows, k):
    answer, p = run_r(MCMC_FACTANAL.format(k=k), rows=rows), rows.shape[1]
    draws = np.array(answer["draws"])[None]
    loadings = draws[..., : p * k].reshape(1, -1, p, k)
    return smallest_ess(loadings @ loadings.mT, draws[..., p * k :]), answer["seconds"]


def child(method, path, k):
    """Fit once in this new process, and print when that ended and what it gave."""
    rows = pd.read_csv(path)
    common, unique, sampling = {"ours": ours, "textbook": textbook}[method](rows, int(k))
    found = {"ended": time.time(), "sampling": sampling}
    if method == "ours":
        start = time.process_time()
        ours(rows, int(k))
        found["processor"] = time.process_time() - start
    else:
        found["processor"] = sampling * min(os.cpu_count(), 4)
    print(json.dumps(found | {"ess": smallest_ess(common, unique.values)}))


def calls(folder):
    """Print the seconds of each kind of call that release 0.1.0 had."""
    tests = sf.datasets.holzinger_swineford()
    data = {"Holzinger-Swineford": (tests, 4)}
    if folder:
        items = pd.read_csv(folder / "big_five.csv").iloc[:, :25]
        data |= {"Big Five": (items.dropna(), 5)}
    for name, (rows, k) in list(data.items()):
        chances = np.random.default_rng(0).random(rows.shape)
        data |= {
            f"{name}, {it:.0%} missing": (rows.mask(chances < it), k)
            for it in (0.01, 0.05, 0.2, 0.4)
        }

    def seconds(rows, k, build=sf.models.factor, **options):
        times = []
        for _ in range(2):
            start = np.array([time.perf_counter(), time.process_time()])
            sf.sample_posterior(build(rows, k), progressbar=False, **options)
            times.append([time.perf_counter(), time.process_time()] - start)
        return np.min(times, axis=0).tolist()

    found = {}
    for name, (rows, k) in data.items():
        found[name] = seconds(rows, k)
        if "missing" not in name:
            found[f"{name}, data="] = seconds(rows, k, data=rows)
    found["Spiked"] = seconds(tests, 4, sf.models.spiked)
    found["Student-t"] = seconds(tests, 4, partial(sf.models.factor, likelihood="student"))
    print(json.dumps(found))


def against_release(folder, release):
    command = [sys.executable, __file__, "--calls", *["--data", str(folder)] * bool(folder)]
    table = pd.DataFrame()
    for name, source in {"here": {}, "release": {"PYTHONPATH": release}}.items():
        done = subprocess.run(command, env=os.environ | source, capture_output=True, check=True)
        found = pd.DataFrame(json.loads(done.stdout.splitlines()[-1]))
        table[[f"{name}, wall", f"{name}, processor"]] = found.T
    print_table(table.rename_axis("call"), title="Seconds of a call")


def in_new_process(method, rows, k, cache):
    path = Path(cache, "rows.csv")
    rows.to_csv(path, index=False)
    caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    command = [sys.executable, __file__, "--child", method, str(path), str(k)]
    start = time.time()
    done = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
    found = json.loads(done.stdout.splitlines()[-1])
    extension = found["sampling"] * max(WANTED_ESS / found["ess"] - 1, 0)
    return found | {"wait": found["ended"] - start + extension}


def main(folder):
    data = {"Holzinger-Swineford": (sf.datasets.holzinger_swineford(), 4)}
    if folder:
        data["Big Five"] = pd.read_csv(folder / "big_five.csv").iloc[:, :25].dropna(), 5
    other_shape = sf.datasets.holzinger_swineford().iloc[:200, :12], 2
    found, cold = {}, {}
    for method in ("ours", "textbook"):
        with tempfile.TemporaryDirectory() as cache:
            cold[method] = in_new_process(method, *other_shape, cache)["wait"]
            found[method] = {
                name: in_new_process(method, *each, cache) for name, each in data.items()
            }
    rates, waits = [], [{"data": "200 x 12, cold cache", **cold}]
    for name, (rows, k) in data.items():
        runs = {
            method: (each[name]["ess"], each[name]["processor"]) for method, each in found.items()
        }
        runs["MCMCfactanal"] = mcmc_factanal(rows, k)
        best = runs["ours"][0] / runs["ours"][1]
        rates += [
            {"data": name, "method": method, "ESS": ess, "core seconds": seconds}
            | {"ESS a second": ess / seconds, "ours is faster by": best * seconds / ess}
            for method, (ess, seconds) in runs.items()
        ]
        waits.append(
            {"data": name} | {method: each[name]["wait"] for method, each in found.items()}
        )
    print_table(rates, title="Effective draws for a second of one core")
    table = pd.DataFrame(waits)
    print_table(
        table.assign(ratio=table["textbook"] / table["ours"]),
        title=f"Seconds from a new process to {WANTED_ESS} effective draws",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with big_five.csv")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--calls", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--release", help="the src folder of another checkout")
    arguments = parser.parse_args()
    if arguments.child:
        child(*arguments.child)
    elif arguments.calls:
        calls(arguments.data)
    elif arguments.release:
        against_release(arguments.data, arguments.release)
    else:
        main(arguments.data)
