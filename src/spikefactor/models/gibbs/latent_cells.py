"""What is known of each latent value, and the move that rescales a feature with a floor.

A value at a floor, or a binary one, is known only by its sign. Such values say nothing of their
feature's scale, yet once they are drawn they pin it down, and the chain crawls. So they are
multiplied by some g together with the feature's parameters (Liu and Sabatti 2000).
"""

import math
from typing import NamedTuple

import numpy as np

from spikefactor.models.gibbs.conjugate import Prior, State
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled

# Metropolis steps, which cost nothing beside the sums, and their length in standard deviations.
STEPS, STEP_LENGTH = 8, 2.4


class Cells(NamedTuple):
    """The p x N bounds and a start between them, in single precision, and the rows' weights.

    `design` has a row of ones and a row for each covariate. `floored` lists the features to
    rescale, and `pinned` has the weights of their cells that are known by more than a sign.
    """

    lower: Array
    upper: Array
    start: Array
    weights: Array
    design: Array
    floored: np.ndarray = np.zeros(0, int)
    pinned: Array = np.zeros((0, 0), np.float32)


def rescale(
    state: State, prior: Prior, cells: Cells, values: Array, means: Array, rng: np.random.Generator
) -> Array:
    """Rescale the state and the values in place. Return each feature's g, for its slopes."""
    scales = np.ones(len(values))
    if len(cells.floored):
        slopes = len(cells.design)
        _rescale(state, prior, slopes, cells.floored, cells.pinned, values, means, scales, rng)
    return scales


@compiled
def _rescale(
    state: State,
    prior: Prior,
    slopes: int,
    floored: np.ndarray,
    pinned: Array,
    values: Array,
    means: Array,
    scales: Array,
    rng: np.random.Generator,
) -> None:
    """Draw each g by Metropolis steps.

    With m loadings and slopes, and N pinned values z of means μ, log g has the density
    g^(m + 2·shape − N) exp(−g²(Σ_c L²_cj/2s_j² + rate·u_j) − Σ(z/g − μ)²/2u_j).
    """
    loadings, _, noise = state
    for place, j in enumerate(floored):
        weights, z = pinned[place], values[j]
        weighted = weights * z
        count, squares, cross = weights.sum(), weighted @ z, weighted @ means[j]
        dof = np.count_nonzero(prior.precisions[:, j]) + slopes + 2 * prior.noise_shape
        scatter = (prior.precisions[:, j] * loadings[:, j] ** 2).sum() / 2
        scatter += prior.noise_rate[j] * noise[j]
        scale, density = 1.0, -math.inf
        for step in range(STEPS + 1):
            reach = STEP_LENGTH / math.sqrt(2 * dof + 4 * count) if step else 0.0
            g = scale * math.exp(reach * rng.standard_normal())
            tried = (dof - count) * math.log(g) - g * g * scatter
            tried += (cross - squares / (2 * g)) / (g * noise[j])
            if tried - density > -rng.standard_exponential():
                scale, density = g, tried
        for c in range(len(loadings)):
            loadings[c, j] *= scale
        noise[j] *= scale**2
        scales[j] = scale
        for i in range(len(z)):
            z[i] *= np.float32(1.0 if weights[i] else scale)
