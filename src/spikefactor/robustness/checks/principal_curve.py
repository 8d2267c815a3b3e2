"""A principal curve: the scores as noisy readings of one latent variable.

In units of their noise the scores are y = f + e with e ~ N(0, I). If f lies on a curve, y is a
mixture of round normal laws at nodes along it, which EM fits (Bishop, Svensén and Williams 1998).
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import eigvalsh
from scipy.spatial.distance import cdist

from spikefactor.numerics.arrays import Array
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


class CurveFit(NamedTuple):
    """How well a curve describes the scores.

    `gain` is its log-likelihood for each row, less a normal law's. `share` is the least that it
    explains of any direction's true variance, which is 1 if they lie on it.
    """

    gain: float
    share: float


def fit_curve(scores: Array) -> CurveFit:
    """Fit the curve, the weight of each node and the noise to centred scores."""
    y = scores[:: len(scores) // MOST_ROWS + 1]
    (n, m), weights, noise = y.shape, np.ones(NODES) / NODES, 1.0
    basis = legvander(np.linspace(-1, 1, NODES), m + SPARE_DEGREES)
    nodes, products = _first_nodes(y, 2 * (m + SPARE_DEGREES)), y.T @ y / n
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
    variances, axes = np.linalg.eigh(np.cov(y.T, bias=True))
    signal = (axes * (variances - 1).clip(LEAST_SIGNAL)) @ axes.T
    gain = density + (m + np.log(variances.clip(TINY)).sum()) / 2
    return CurveFit(max(float(gain), 0), 1 - eigvalsh(left - np.eye(m), signal)[-1])


def _first_nodes(scores: Array, count: int) -> Array:
    """Space the nodes evenly on a short path through the centres of this many clusters."""
    some = scores[:: len(scores) // START_ROWS + 1]
    clusters = fcluster(ward(some), count, "maxclust") - 1
    centres = sums_by_cluster(some, clusters) / np.bincount(clusters)[:, None]
    centres = centres[strongest_path(-cdist(centres, centres))]
    along = np.append(0, np.linalg.norm(np.diff(centres, axis=0), axis=1).cumsum())
    places = np.linspace(0, along[-1], NODES)
    return np.column_stack([np.interp(places, along, each) for each in centres.T])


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
