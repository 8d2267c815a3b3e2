"""Take the prior's shrinkage out of a Gibbs draw with many features.

The prior learns one spread for all loadings, and pulls each towards zero by the same share. Its
intervals then cover on average, but seldom for the large loadings, which are the ones that are
read. The chain cannot do without that prior: with p > n a flat one would shrink the scores to zero.
So the chain draws the scores, and each feature is reported as regressed on them under a flat prior.
"""

import math

import numpy as np

from spikefactor.models.gibbs.conjugate import Prior, State, orthogonal_loadings
from spikefactor.models.settings import UNSHRUNK
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.compiling import compiled


def unshrunk(
    state: State, prior: Prior, gram: Array, cross: Array, coverage: Array, *, standardize: bool
) -> dict[str, Array]:
    """Return the loadings and uniquenesses to report, given the last step's GᵀG and GᵀX.

    The error of the estimate and that of the draw each add ku/n to a feature's sum of squared
    loadings. Both are taken off the variance by which it is standardised.
    """
    if not state.loadings.size:
        return {}
    noise, sums = state.noise, gram.diagonal().copy()
    flat = _under_flat_prior(state.loadings, prior.precisions, noise / coverage, sums, cross)
    loadings = orthogonal_loadings(state._replace(loadings=flat))
    if standardize:
        errors = noise / coverage * (np.linalg.inv(state.precision).diagonal() / sums).sum()
        variances = noise + (np.einsum("jc,jc->j", loadings, loadings) - 2 * errors).clip(0)
        loadings /= np.sqrt(variances)[:, None]
        noise = noise / variances
    return {UNSHRUNK["loadings"]: loadings, UNSHRUNK["uniquenesses"]: noise}


@compiled
def _under_flat_prior(
    loadings: Array, precisions: Array, noise: Array, sums: Array, cross: Array
) -> Array:
    """Turn draws L ~ N(bℓ, bv) into ℓ + (L − bℓ)/√b ~ N(ℓ, v).

    On orthogonal scores with these `sums` of squares, ℓ is a loading's least-squares estimate, v
    its variance, and b the share of it that the prior keeps.
    """
    flat = np.empty_like(loadings)
    for c in range(len(loadings)):
        for j in range(len(noise)):
            estimate = cross[c, j] / sums[c]
            kept = sums[c] / (sums[c] + noise[j] * precisions[c, j])
            flat[c, j] = estimate + (loadings[c, j] - kept * estimate) / math.sqrt(kept)
    return flat
