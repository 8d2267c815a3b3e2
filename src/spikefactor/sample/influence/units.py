"""The influence of a sample's rows or clusters on its covariance."""

import numpy as np

from spikefactor.memory import require_memory
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.row_influence import standardised
from spikefactor.sample.core import Sample
from spikefactor.sample.influence.covariance_influence import UnitInfluence
from spikefactor.sample.quantities import matrix_of, scale_of, table_of


def unit_influence(sample: Sample, *, standardize: bool) -> UnitInfluence:
    """Return the influence in the data's units or in standard deviations, never held whole."""
    table = None if sample.rows is None else table_of(sample)
    scale = scale_of(sample, standardize=standardize)
    return UnitInfluence(sample._estimate, table, sample.dof, scale)


def influence_of(sample: Sample, *, standardize: bool) -> Array:
    """Return each row's influence on the entries `np.tril_indices(p)` of the estimate.

    With I the result, their sampling covariance is IᵀI/len(I)². I has a row for each cluster
    if there are any. Without rows, it holds p(p + 1)/2 stand-ins that give the Gaussian value.
    """
    covariance, lower = matrix_of(sample, standardize=False), np.tril_indices(sample.n_features)
    units = unit_influence(sample, standardize=False)
    require_memory(
        2 * units.count * len(lower[0]),
        f"The influence of {units.count:,} rows on {len(lower[0]):,} covariances",
        "Select fewer features, or use the bootstrap.",
    )

    def triangles(matrices: Array) -> Array:
        return (standardised(matrices, covariance) if standardize else matrices)[:, *lower]

    result = np.vstack(list(units.sums(triangles, len(lower[0]))))
    result *= units.count
    return result
