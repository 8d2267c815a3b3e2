"""A prepared sample's covariance in the form whose sampling error is that of a Wishart matrix.

This serves counting only: it evens out the noise, at the price of shrinking the loadings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import fitted, weighted_root
from spikefactor.numerics.covariance.row_influence import row_blocks
from spikefactor.numerics.covariance.scatter import MOST_FEATURES
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.sample import has_missing_values, is_wide, root_of, scale_of
from spikefactor.sample.core import Sample
from spikefactor.sample.decisions.counts import depth_weights
from spikefactor.sample.quantities import has_sparse_levels, table_of
from spikefactor.sample.table import Table

# Sweeps that even out missing values over rows and columns, and the most that a row is scaled up.
BALANCING_SWEEPS = 8
LARGEST_BOOST = 4.0
UNWEIGHTED = Note(
    Kind.WEIGHTS, "With more features than effective rows, dimensions were counted without weights."
)


class WishartScatter(NamedTuple):
    """A root R of the covariance RᵀR, its degrees of freedom, and what was done to get it.

    `padding` is noise to add to each feature, as a share of its variance. `row_weights` are the
    rows' weights in it, or None if it is no weighted sum over rows.
    """

    root: Array
    n: float
    padding: Array | float = 0.0
    notes: tuple[Note, ...] = ()
    row_weights: Array | None = None


def wishart_scatter(
    sample: Sample, *, standardize: bool, without: Sequence[int] = ()
) -> WishartScatter:
    """Return the covariance on which to count dimensions, `without` the rows at these places.

    Features that vary only in those rows are left out with them.
    """
    # Padding and balancing stand in for the features' reliability, so n leaves it out.
    n = sample.dof + sample.n_weighted - sample.n_effective
    if sample.rows is None or sample.estimator == "polychoric":
        padding = 0.0 if is_wide(sample) else 1 / sample.reliability - 1
        return WishartScatter(root_of(sample, standardize=standardize), n, padding)
    table, drops_weights = table_of(sample), sample.weights is not None and sample.n_features > n
    is_complete = not has_missing_values(sample)
    if drops_weights:
        n += sample.n_obs - sample.n_weighted
    if is_wide(sample):
        n = min(n, len({hash(row.tobytes()) for row in table.values}) - 1)
    weights = np.ones(sample.n_obs) if drops_weights else table.case_weights.copy()
    weights[list(without)] = 0
    # The weights of a long table with many features are already those of a factor model.
    is_long = is_complete and not is_wide(sample) and sample.n_features > MOST_FEATURES
    if reweighs := sample.estimator == "student" and not is_long:
        weights *= _rough_weights(table)
    elif sample.row_weights is not None:
        weights *= sample.row_weights
    elif reweighs := is_complete and has_sparse_levels(sample):
        weights *= depth_weights(table.values, sample.mean, scale_of(sample, standardize=True))
    if is_complete and not (drops_weights or without or reweighs):
        return WishartScatter(root_of(sample, standardize=standardize), n, row_weights=weights)
    if is_complete:
        root = _complete_root(table, weights)
        root /= scale_of(sample, standardize=standardize)
    else:
        root = _balanced_root(table, weights)
        root *= 1 if standardize else np.nanstd(table.values, axis=0)
    if without:
        n *= 1 - len(without) / (sample.n_obs - 1)
        kept = weights[:, None] > 0
        low = np.fmin.reduce(table.values, where=kept, initial=np.inf)
        root = root[:, np.fmax.reduce(table.values, where=kept, initial=-np.inf) > low]
    return WishartScatter(root, n, notes=(UNWEIGHTED,) * drops_weights, row_weights=weights)


def _rough_weights(table: Table) -> Array:
    """Return Student-t weights from a factor model, since a few outliers hide from a full scatter.

    In a wide table that model takes a share of each row's noise for factors, equal to the row's
    leverage. Left in the weights, that would make dimensions of the rows that it favoured.
    """
    factors = table.rough_fit[1]
    if not table.is_wide:
        return factors.row_weights
    return factors.row_weights * (1 - np.square(np.linalg.qr(factors.scores).Q).sum(axis=1))


def _complete_root(table: Table, weights: Array) -> Array:
    """Return a root of the weighted scatter. A long table is read in blocks, and never copied."""
    values = table.values
    if table.is_wide:
        return weighted_root(values.copy(), weights)[1]
    shares, p = weights / weights.sum(), values.shape[1]
    mean, scatter = shares @ values, np.zeros((p, p))
    for part in row_blocks(len(values), p, fewest=p):
        block = (values[part] - mean) * np.sqrt(shares[part, None])
        scatter += block.T @ block
    return matrix_root(scatter)


def _balanced_root(table: Table, weights: Array) -> Array:
    """Return a root of the weighted scatter, in which every row and column has even noise.

    Noise whose variances have equal sums in every row and every column has the spectrum of noise
    with no missing values (Landa, Zhang and Kluger 2022). Sinkhorn's sweeps find such weights.
    """
    seen, boosts = np.isfinite(table.values).astype(float), np.ones(len(weights))
    for _ in range(BALANCING_SWEEPS):
        loads = seen @ (boosts.sum() / (boosts @ seen))
        boosts = (loads.mean() / loads.clip(np.finfo(float).eps)).clip(max=LARGEST_BOOST)
    shares = boosts @ seen / boosts.sum()
    # A missing value adds no noise, so the common part shrinks to what the other cells can tell.
    common = fitted(*table.rough_fit)
    rows = np.nan_to_num(table.standardised() - common) + common * shares / boosts[:, None]
    return weighted_root(rows / np.sqrt(shares), weights * boosts)[1]
