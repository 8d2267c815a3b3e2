"""Rival accounts of the scores: one latent variable along a curve, or a few latent classes.

In units of their noise the scores are y = f + e with e ~ N(0, I). If f lies on a curve or at a few
points, y is a mixture of spherical normals, which EM fits (Bishop, Svensén and Williams 1998).
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import eigvalsh
from scipy.spatial.distance import cdist

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.robustness.checks.decomposition import TINY
from spikefactor.sample.influence.clusters import sums_by_cluster

# EM settles within this many steps wherever there is something to find.
MIXTURE_STEPS = 25
# The rows that EM reads, and those whose clusters give it a start.
MOST_ROWS, START_ROWS = 1500, 300
# A curve is this many points on a polynomial, whose degree exceeds the dimensions by the second.
NODES, SPARE_DEGREES = 24, 2
# The noise is fitted too, but not below this share of its known size, so that ties gain little.
LEAST_NOISE = 0.3
# A true variance below this, in units of the noise, would magnify chance.
LEAST_SIGNAL = 0.3


class Mixture(NamedTuple):
    """How well some nodes describe the scores.

    `gain` is their log-likelihood for each row, less a normal distribution's. `share` is the least
    that they explain of any direction's true variance, which is 1 if the factors lie on them.
    """

    gain: float
    share: float
    nodes: Array


def fit_curve(scores: Array) -> Mixture:
    """Fit nodes along a polynomial, starting on a short path through the centres of clusters."""
    degree = scores.shape[1] + SPARE_DEGREES
    centres = _centres(scores, 2 * degree)
    centres = centres[strongest_path(-cdist(centres, centres))]
    along = np.append(0, np.linalg.norm(np.diff(centres, axis=0), axis=1).cumsum())
    places = np.linspace(0, along[-1], NODES)
    nodes = np.column_stack([np.interp(places, along, each) for each in centres.T])
    return _fit_nodes(scores, nodes, legvander(np.linspace(-1, 1, NODES), degree))


def fit_classes(scores: Array) -> Mixture:
    """Fit m + 1 free nodes, since so many latent classes pass for m factors."""
    nodes = _centres(scores, scores.shape[1] + 1)
    return _fit_nodes(scores, nodes, np.eye(len(nodes)))


def _fit_nodes(scores: Array, nodes: Array, basis: Array) -> Mixture:
    """Fit nodes in the span of a basis, their weights and the noise to centred scores."""
    y = _some(scores, MOST_ROWS)
    (n, m), weights, noise = y.shape, np.ones(len(nodes)) / len(nodes), 1.0
    products = y.T @ y / n
    for _ in range(MIXTURE_STEPS):
        logs = (nodes @ y.T - np.vecdot(nodes, nodes)[:, None] / 2) / noise
        logs += np.log(weights + TINY)[:, None]
        shares = np.exp(logs - (highest := logs.max(axis=0)))
        shares /= (totals := shares.sum(axis=0))
        density = np.mean(highest + np.log(totals)) - products.trace() / noise / 2
        density -= m * np.log(noise) / 2
        weights = shares.mean(axis=1)
        gram = (basis.T * weights) @ basis + TINY * np.eye(basis.shape[1])
        nodes = basis @ np.linalg.solve(gram, basis.T @ (shares @ y) / n)
        left = products - (nodes.T * weights) @ nodes
        noise = max(left.trace() / m, LEAST_NOISE)
    variances, axes = np.linalg.eigh(products)
    signal = (axes * (variances - 1).clip(LEAST_SIGNAL)) @ axes.T
    gain = max(float(density + (m + np.log(variances.clip(TINY)).sum()) / 2), 0)
    return Mixture(gain, 1 - eigvalsh(left - np.eye(m), signal)[-1], nodes)


def _centres(scores: Array, count: int) -> Array:
    """Return the centres of up to this many clusters, by Ward's method."""
    some = _some(scores, START_ROWS)
    clusters = fcluster(ward(some), count, "maxclust") - 1
    return sums_by_cluster(some, clusters) / np.bincount(clusters)[:, None]


def _some(scores: Array, most: int) -> Array:
    """Return at most so many rows at random, since groups may take turns in the table."""
    return scores[np.random.default_rng(DEFAULT_SEED).permutation(len(scores))[:most]]


def strongest_path(strengths: Array) -> np.ndarray:
    """Join the strongest pairs in turn, wherever both are ends of different paths."""
    paths = {each: [each] for each in range(len(strengths))}
    i, j = np.triu_indices(len(strengths), 1)
    order = np.argsort(-strengths[i, j])
    joined = [0]
    for a, b in zip(i[order].tolist(), j[order].tolist(), strict=True):
        if a in paths and b in paths and paths[a] is not paths[b]:
            left, right = paths.pop(a), paths.pop(b)
            joined = left[:: 1 if left[-1] == a else -1] + right[:: 1 if right[0] == b else -1]
            paths[joined[0]] = paths[joined[-1]] = joined
    return np.array(joined)
