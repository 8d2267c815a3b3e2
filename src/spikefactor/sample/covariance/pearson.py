"""The ordinary covariance."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.moments import Moments
from spikefactor.numerics.covariance.row_influence import row_blocks
from spikefactor.numerics.covariance.scatter import effective_rows, unbiasing
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.sample.covariance.estimate import (
    PAIRWISE_NOTE,
    Estimate,
    missing_note,
    require_overlap,
    require_tall,
)
from spikefactor.sample.covariance.given_matrix import repaired
from spikefactor.sample.covariance.likelihood import by_likelihood
from spikefactor.sample.covariance.overlap import with_unseen_pairs
from spikefactor.sample.table import Table

# Rows are centred in blocks, sized as for at most this many columns, to keep the products fast.
BLOCK_WIDTH = 1000


def pearson(table: Table, gaps: str) -> Estimate:
    """Estimate the ordinary covariance."""
    if not table.has_missing:
        return _complete(table)
    return _pairwise(table) if gaps == "pairwise" else by_likelihood(table, gaps, student=False)


def _complete(table: Table) -> Estimate:
    rows, weights = table.values, table.weights
    n_rows = len(rows) if weights is None else effective_rows(weights)
    mean = table.case_weights @ rows / len(rows)
    share = n_rows / len(rows) / (n_rows - 1)

    def root_of(block: slice) -> Array:
        root = rows[block] - mean
        if weights is not None:
            root *= np.sqrt(weights[block, None])
        return root

    if len(rows) <= rows.shape[1]:
        root = root_of(np.s_[:])
        return Estimate(mean, np.multiply(root, np.sqrt(share), out=root))
    covariance = np.zeros((rows.shape[1],) * 2)
    for root in map(root_of, row_blocks(len(rows), min(rows.shape[1], BLOCK_WIDTH))):
        covariance += root.T @ root
    covariance *= share
    return Estimate(mean, matrix_root(covariance))


def pairwise_covariance(table: Table, moments: Moments, remedy: str) -> Array:
    """Return the covariance with divisor N, in which pairs that no row has follow from the rest."""
    counts = moments.counts
    require_overlap(table, np.where(counts > 0, counts, np.inf), remedy)
    return with_unseen_pairs(moments.covariance(), counts)


def _pairwise(table: Table) -> Estimate:
    require_tall(table, "Pairwise correlations", 'Leave out gaps="pairwise".')
    moments = Moments.of(table.values, table.weights)
    covariance = pairwise_covariance(table, moments, 'leave out gaps="pairwise"')
    covariance, repairs = repaired(covariance * unbiasing(table.case_weights))
    notes = (missing_note(table, PAIRWISE_NOTE), *repairs)
    return Estimate(moments.own(moments.means), matrix_root(covariance), notes)
