"""From expression data to k and a fit: time beside scanpy, memory, and growth with the samples."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import psutil
from memory import peak_gigabytes
from scipy import sparse
from timing import best_time, print_table

import spikefactor as sf

CELL_TYPES, FACTORS = 8, 10
METHODS = ("mdfa", "ml", "ppca")


def single_cells(n_cells, n_genes):
    """Draw overdispersed counts of several cell types, at depths that vary."""
    rng = np.random.default_rng(0)
    shape = CELL_TYPES, n_genes
    types = rng.normal(-1.5, 1.3, n_genes) + rng.normal(size=shape) * (rng.random(shape) < 0.15)
    blocks = []
    for block in np.array_split(rng.integers(CELL_TYPES, size=n_cells), 10):
        means = np.exp(types[block] + rng.normal(0, 0.5, (len(block), 1)))
        counts = rng.poisson(means * rng.gamma(5, 0.2, means.shape))
        blocks.append(sparse.csr_matrix(counts, dtype=np.float32))
    return anndata.AnnData(sparse.vstack(blocks, "csr"))


def count_and_fit(data):
    sample = sf.Sample.from_rows(data).prepared()
    return sf.fit_factors(sample, sf.rank_posterior(sample).k).k


def timed(function, data):
    start = time.perf_counter()
    return function(data), time.perf_counter() - start


def beside_scanpy():
    import scanpy as sc

    def scale_and_pca(data):
        sc.pp.scale(data)
        sc.pp.pca(data)

    cells = single_cells(20_000, 2_000)
    logged = cells.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    scale_and_pca(logged[:500].copy())
    count_and_fit(cells[:1000, :200].copy())
    _, theirs = timed(scale_and_pca, logged)
    k, ours = timed(count_and_fit, cells)
    return [{"k": k, "seconds": ours, "scanpy": theirs}]


def write_cells(path):
    single_cells(20_000, 2_000).write_h5ad(path)


def added_memory(path):
    cells = anndata.read_h5ad(path)
    count_and_fit(cells[:1000, :200].copy())
    before = psutil.Process().memory_info().rss
    count_and_fit(cells)
    added = peak_gigabytes() * 1e9 - before
    return [{"added (GB)": added / 1e9, "over the dense size": added / (8 * np.prod(cells.shape))}]


def memory():
    """Measure in a fresh process, whose peak owes nothing to drawing the counts."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        pool.submit(write_cells, path := Path(folder, "cells.h5ad")).result()
        return pool.submit(added_memory, path).result()


def growth():
    """Time each call from the rows, as a user makes it, and the whole job on one sample."""
    calls = {"choose k": sf.rank_posterior, "k and MDFA": count_and_fit}
    calls |= {name: partial(sf.fit_factors, k=FACTORS, method=name) for name in METHODS}
    rng, seconds = np.random.default_rng(0), {}
    for n_obs in (200, 2_000):
        rows = rng.normal(size=(n_obs, FACTORS)) @ rng.normal(0, 0.25, (FACTORS, 20_000))
        rows += rng.normal(size=rows.shape)
        repeats = 3 if n_obs == 200 else 1
        seconds[n_obs] = [
            best_time(partial(call, rows), repeats=repeats) for call in calls.values()
        ]
    return [
        {"call": name, "200 (s)": few, "2,000 (s)": many, "ratio": many / few}
        for name, few, many in zip(calls, *seconds.values(), strict=True)
    ]


def bulk(paths):
    """Choose k for real counts with genes in rows, as they are and thinned to uneven depths."""
    rng, results = np.random.default_rng(0), []
    for path in paths:
        counts = np.rint(sf.read_data(path, transpose=True, transform="none").rows).astype(int)
        thinned = [rng.binomial(counts, rng.uniform(0.1, 1, (len(counts), 1))) for _ in range(10)]
        results.append(
            {
                "file": path.name,
                "samples": len(counts),
                "k": sf.rank_posterior(counts).k,
                "thinned": sorted(sf.rank_posterior(each).k for each in thinned),
                "thinned, only logged": sorted(sf.rank_posterior(np.log1p(x)).k for x in thinned),
            }
        )
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scanpy", "memory", "growth", "bulk"])
    parser.add_argument("files", nargs="*", type=Path, help="tables of counts, for the part bulk")
    arguments = parser.parse_args()
    parts = {"scanpy": beside_scanpy, "memory": memory, "growth": growth}
    print_table(bulk(arguments.files) if arguments.part == "bulk" else parts[arguments.part]())
