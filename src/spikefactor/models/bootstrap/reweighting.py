"""The covariance of a sample under random weights.

Each unit, a row or a cluster, gets an independent gamma weight of mean one. Divided by their sum
the weights are Dirichlet, as in Rubin's (1981) Bayesian bootstrap. His have variance one. Here the
variance is larger in two ways, since the rows seen understate the spread of those unseen:

- by G/(G − 4 − k) for G units, which gives a mean the variance of Student's t, after k regressions;
- by 1 + 2h for a unit that holds the share h of the variance of some feature's squared residuals,
  beyond the typical unit's share. This is the leverage correction HC3 to first order.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from spikefactor.errors import DataError
from spikefactor.factor.estimators.solution import Solution
from spikefactor.factor.rotation.alignment import procrustes
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import triangle_positions
from spikefactor.numerics.linalg.roots import matrix_root, short_root
from spikefactor.numerics.random_matrix import bartlett_root
from spikefactor.sample import Sample, has_missing_values, influence_of, root_of, scale_of
from spikefactor.sample.influence.clusters import sums_by_cluster

# A mean of G units has the variance of Student's t if the weights have variance G/(G − this).
LOST_UNITS = 4
# With fewer units than this, their spread says too little about that of others.
FEWEST_UNITS = 10
# More units than this are pooled at random. That keeps the variance, and the weights are cheaper.
MOST_UNITS = 5000
# The influence of every row on every covariance is held for up to this many features and numbers.
MOST_FEATURES, MOST_INFLUENCES = 100, 100_000_000
# With more features for each row than this, one heavily weighted row passes for a factor (El Karoui
# and Purdom 2016). The weights then vary by this share, and the refit's change is scaled back up.
MOST_FEATURES_PER_ROW = 0.5
SMALL_STEP = 0.2
# The share of a variance that a draw may take away. Very heavy tails can ask for more than all.
LARGEST_FALL = 0.9
# No uniqueness counts as less than this share of its variance when residuals are formed.
SMALLEST_UNIQUENESS = 0.01


class Reweighting(NamedTuple):
    """How random numbers become a covariance.

    Attributes
    ----------
    shapes
        The shape of each weight's gamma distribution, which is also its rate.
    normals
        How many standard normal numbers a draw needs besides.
    roots
        Takes stacks of weights and of those numbers, and returns a stack of covariance roots.
    step
        The share of the sampling error by which the covariance varies.
    """

    shapes: Array
    normals: int
    roots: Callable[[Array, Array], Array]
    step: float
    notes: tuple[Note, ...] = ()


def reweighting_of(sample: Sample, estimate: Solution, *, standardize: bool) -> Reweighting:
    """Return the reweighting that suits a sample, on the scale of its MDFA estimate."""
    root, (p, k) = root_of(sample, standardize=standardize), estimate.loadings.shape
    step = 1.0 if p <= MOST_FEATURES_PER_ROW * sample.dof else SMALL_STEP
    if sample.rows is None:
        dof, size = sample.dof / step**2, len(root)
        text = "Without rows, the semiparametric model takes the covariance to be Wishart."
        shapes, roots = (dof - np.arange(size)) / 2, partial(_wishart_roots, root, dof)
        return Reweighting(shapes, math.comb(size, 2), roots, step, (Note(Kind.ASSUMPTION, text),))

    units = np.arange(sample.n_obs) if sample.clusters is None else sample.clusters
    count = int(units.max()) + 1
    if count < FEWEST_UNITS:
        raise DataError(
            f"The semiparametric model needs at least {FEWEST_UNITS} rows or clusters, and the "
            f"data have {count}. Use models.factor."
        )
    pools = np.random.default_rng(DEFAULT_SEED).permutation(count) % MOST_UNITS
    rows = sample.completed(standardize=standardize)
    weights = np.ones(sample.n_obs) if sample.weights is None else sample.weights
    weights = weights * (1 if sample.row_weights is None else sample.row_weights)
    # Each factor costs a row, which is only part of a cluster.
    kept = max(1 - LOST_UNITS / count - k / sample.n_obs, 1 / LOST_UNITS)
    shapes = kept / step**2 / (1 + 2 * _excess_leverage(rows, weights, estimate, pools[units]))
    if p <= MOST_FEATURES and sample.n_obs * p * (p + 1) // 2 <= MOST_INFLUENCES:
        influence = influence_of(sample, standardize=False)
        scale = scale_of(sample, standardize=standardize)
        influence = sums_by_cluster(influence, pools) / (
            count * np.outer(scale, scale)[np.tril_indices(p)]
        )
        return Reweighting(shapes, 0, partial(_linear_roots, root.T @ root, influence), step)

    rows = rows * np.sqrt(weights)[:, None]
    # The nearest rows that have exactly the sample's covariance.
    rows = procrustes(rows.T, root.T) @ root
    text = (
        "With so many features or rows, the semiparametric model spreads the loss of precision "
        "from missing values and coarse scales evenly over the features."
    )
    notes = (Note(Kind.ASSUMPTION, text),) * bool(
        has_missing_values(sample) or sample.estimator == "polychoric"
    )
    shapes *= sample.n_effective / sample.n_weighted
    return Reweighting(shapes, 0, partial(_row_roots, rows, pools[units]), step, notes)


def _excess_leverage(rows: Array, weights: Array, estimate: Solution, units: np.ndarray) -> Array:
    """Return each unit's largest share of a squared residual's variance, above the median one."""
    loadings, uniquenesses = estimate[:2]
    variances = uniquenesses + np.vecdot(loadings, loadings)
    weighted = loadings / np.maximum(uniquenesses, SMALLEST_UNIQUENESS * variances)[:, None]
    precision = np.eye(loadings.shape[1]) + loadings.T @ weighted
    squares = (rows - rows @ weighted @ np.linalg.solve(precision, loadings.T)) ** 2
    squares *= weights[:, None]
    shares = (
        sums_by_cluster(squares - np.outer(weights / weights.sum(), squares.sum(axis=0)), units)
        ** 2
    )
    leverage = (shares / shares.sum(axis=0).clip(np.finfo(float).tiny)).max(axis=1)
    return (leverage - np.median(leverage)).clip(0)


def _linear_roots(covariance: Array, influence: Array, weights: Array, _: Array) -> Array:
    """Return roots of S + Σ_i (w_i − 1) I_i, with I_i the i-th unit's influence.

    For complete rows that is their weighted covariance. For other estimates it is the first step
    towards it. The step is cut short if it would take nearly all of a variance, and any negative
    eigenvalue is set to zero.
    """
    changes = (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence
    changes = changes.take(triangle_positions(len(covariance)), axis=1)
    fall = -(changes.diagonal(0, 1, 2) / covariance.diagonal()).min(axis=1)
    stack = covariance + changes / (fall / LARGEST_FALL).clip(1)[:, None, None]
    return np.array([matrix_root(each) for each in stack])


def _row_roots(rows: Array, units: np.ndarray, weights: Array, _: Array) -> Array:
    """Return roots of the weighted covariances, with no p x p matrix for wide data."""
    return np.array([short_root(rows * np.sqrt(w / w.mean())[:, None]) for w in weights[:, units]])


def _wishart_roots(root: Array, dof: float, weights: Array, normals: Array) -> Array:
    """Return TR, where TᵀT is Wishart(dof, I)/dof by Bartlett's decomposition."""
    size = len(root)
    return bartlett_root(weights * (dof - np.arange(size)), normals, dof, size) @ root
