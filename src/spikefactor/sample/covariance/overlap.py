"""Features that were never observed together, whose correlation the rows cannot show."""

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import largest_rank
from spikefactor.numerics.covariance.scatter import pair_counts
from spikefactor.numerics.linalg.roots import as_correlation
from spikefactor.sample.table import Table

# Sets of features that a refusal lists.
SETS_LISTED = 3
# Of the loadings that fit the known correlations equally well, this penalty picks the smallest.
RIDGE = 0.03


def overlap_notes(table: Table) -> list[Note]:
    """Name the pairs that no row has both of, and refuse sets of features that nothing links."""
    if not table.has_missing or (seen := np.isfinite(table.values)).all(axis=1).any():
        return []
    require_linked(table, seen)
    return [] if table.is_wide else unseen_pair_notes(table, pair_counts(~seen))


def require_linked(table: Table, seen: np.ndarray) -> None:
    """Refuse sets of features that nothing links. Each row of `seen` marks features that are."""
    if len(sets := _linked_sets(seen)) > 1:
        listed = "; ".join(list_names(table.names(each)) for each in sets[:SETS_LISTED])
        raise DataError(
            f"The features fall into {len(sets)} sets that were never observed together: {listed}. "
            "Nothing shows how they correlate. Analyse one set at a time, with columns=, or add "
            "rows that answer some of each."
        )


def unseen_pair_notes(table: Table, counts: Array) -> list[Note]:
    """Name the pairs whose count of rows is zero."""
    never = np.argwhere(np.triu(counts == 0))
    pairs = [f"{table.features[first]} with {table.features[second]}" for first, second in never]
    text = (
        f"Never observed together, so their correlations follow from the others' and are taken "
        f"off the degrees of freedom of a test of fit: {list_names(pairs)}."
    )
    return [Note(Kind.NEVER_TOGETHER, text, pairs)] if pairs else []


def with_unseen_pairs(covariance: Array, counts: Array) -> Array:
    """Fill in the pairs that no row has, from a factor model of the other correlations.

    The loadings Λ minimise Σ nᵢⱼ(rᵢⱼ − λᵢᵀλⱼ)² over the pairs, each seen in nᵢⱼ rows. Factors are
    added while the residuals, times √nᵢⱼ, have an eigenvalue beyond 2√m. That is the edge of
    Wigner's semicircle for noise with m entries in a row.
    """
    if counts.all():
        return covariance
    from scipy.optimize import minimize

    (correlation, scale), p = as_correlation(covariance), len(counts)
    known = counts * (1 - np.eye(p))
    weights, edge = known / known[known > 0].mean(), 2 * np.sqrt((known > 0).sum(axis=0).max())

    def loss(point: Array) -> tuple[float, Array]:
        loadings = point.reshape(p, -1)
        residuals = correlation - loadings @ loadings.T
        gradient = RIDGE * point - (weights * residuals @ loadings).ravel()
        return np.vdot(weights, residuals**2) / 4 + RIDGE * point @ point / 2, gradient

    loadings = np.zeros((p, 0))
    for _ in range(max(1, largest_rank(int(counts.max()), p))):
        values, axes = np.linalg.eigh(np.sqrt(known) * (correlation - loadings @ loadings.T))
        if values[-1] < edge:
            break
        start = np.column_stack([loadings, axes[:, -1] * np.sqrt(values[-1] / known.max() ** 0.5)])
        loadings = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B").x.reshape(p, -1)
    return np.where(counts > 0, covariance, loadings @ loadings.T * scale * scale[:, None])


def _linked_sets(seen: np.ndarray) -> list[np.ndarray]:
    """Return masks of the sets of columns that rows link, directly or through other columns."""
    sets, left = [], np.ones(seen.shape[1], bool)
    while left.any():
        linked = np.arange(len(left)) == left.argmax()
        while ((grown := seen[seen[:, linked].any(axis=1)].any(axis=0)) & ~linked).any():
            linked = grown
        sets.append(linked)
        left &= ~linked
    return sets
