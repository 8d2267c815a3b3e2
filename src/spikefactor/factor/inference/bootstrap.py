"""The bootstrap of a fit: each replicate is drawn, refitted, rotated and aligned."""

from functools import partial
from typing import Any

import numpy as np

from spikefactor.arguments import whole_number
from spikefactor.factor.estimators.solution import refit_each
from spikefactor.factor.inference.reported import Reported
from spikefactor.numerics.arrays import Array, Seed
from spikefactor.numerics.linalg.roots import SINGULAR, matrix_root
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.parallel import run_tasks
from spikefactor.sample import (
    Sample,
    is_recoded,
    matrix_of,
    resample,
    reweighted,
    root_of,
    scale_of,
)
from spikefactor.suitability import PLAIN, ROWS, obstacle

# Replicates in a task, which are refitted and rotated together. A small problem takes many, to
# spread the cost of setting up, and a large one few, to share the work among cores.
FEWEST_AT_ONCE, MOST_AT_ONCE, ENTRIES_AT_ONCE = 25, 250, 2_000_000
# The tolerance of a replicate, times n. It moves a standard error by less than 1%.
REPLICATE_TOLERANCE = 3e-4
# Replicates are refitted as one stack up to this many features, given this many rows for each.
# Past either limit the ordinary solver is as quick.
MOST_FEATURES_STACKED, FEWEST_ROWS_PER_FEATURE = 80, 3


def bootstrap_errors(
    reported: Reported, sample: Sample, replicates: int, random_seed: Seed, client: Any
) -> tuple[Array, int]:
    """Return the replicates' standard deviations, and how many did not converge."""
    replicates = whole_number("replicates", replicates, 2)
    at_once = np.clip(
        ENTRIES_AT_ONCE // (sample.n_obs * sample.n_features), FEWEST_AT_ONCE, MOST_AT_ONCE
    )
    tasks = -(-replicates // int(at_once))
    size = -(-replicates // tasks)
    task = partial(_replicates, reported, sample, size)
    means, spreads, failures = zip(
        *run_tasks(task, tasks, random_seed=random_seed, client=client), strict=True
    )
    variances = np.mean(spreads, axis=0) + np.var(means, axis=0)
    if sample.clusters is not None:
        # Drawing G clusters from G understates a variance by (G − 1)/G.
        variances *= 1 + 1 / sample.clusters.max()
    return np.sqrt(variances * tasks * size / (tasks * size - 1)), sum(failures)


def _replicates(
    reported: Reported, sample: Sample, size: int, rng: np.random.Generator
) -> tuple[Array, Array, int]:
    """Return the mean and variance of some replicates, and how many did not converge."""
    estimator, standardize, start = reported[:3]
    p, tolerance = sample.n_features, REPLICATE_TOLERANCE / sample.dof
    with blas_threads_for(p * min(p, sample.n_obs)):
        if p > min(MOST_FEATURES_STACKED, sample.max_rank, sample.dof / FEWEST_ROWS_PER_FEATURE):
            roots = (root_of(resample(sample, rng), standardize=standardize) for _ in range(size))
            found = refit_each(estimator, map(_merged, roots), start, tolerance)
        else:
            matrices = _matrices(sample, size, rng, standardize=standardize)
            if estimator.refit is None:
                found = refit_each(estimator, map(matrix_root, matrices), start, tolerance)
            else:
                found = estimator.refit(matrices, start, tolerance)
        values = reported.values(found.loadings, found.uniquenesses)
    return values.mean(axis=0), values.var(axis=0), size - int(np.count_nonzero(found.converged))


def _merged(root: Array) -> Array:
    """Merge equal rows. A wide replicate's root repeats a third of them, which a fit need not."""
    marks = np.einsum("ij,j->i", root, np.cos(np.arange(root.shape[1])))
    _, first, counts = np.unique(marks, return_index=True, return_counts=True)
    return root if len(root) == root.shape[1] else root[first] * np.sqrt(counts)[:, None]


def _matrices(sample: Sample, size: int, rng: np.random.Generator, *, standardize: bool) -> Array:
    """Draw covariances. For plain rows, drawing is the same as weighing each by its count."""
    p, n_rows = sample.n_features, sample.n_obs
    matrices: Array = np.zeros((size, p, p))
    is_plain = not (obstacle("bootstrap", sample, (ROWS, PLAIN)) or is_recoded(sample))
    if is_plain and sample.clusters is None:
        drawn = rng.integers(n_rows, size=(size, n_rows)) + n_rows * np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).astype(float)
        matrices = reweighted(sample, counts.reshape(size, n_rows))
    # `resample` also redraws a replicate in which some feature never varies.
    least = SINGULAR * scale_of(sample, standardize=True) ** 2
    for place in np.flatnonzero((matrices.diagonal(0, 1, 2) <= least).any(axis=1)):
        matrices[place] = matrix_of(resample(sample, rng), standardize=False)
    if standardize:
        deviations = np.sqrt(matrices.diagonal(0, 1, 2))
        matrices /= deviations[:, :, None] * deviations[:, None]
    return matrices
