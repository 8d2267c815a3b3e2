"""Unknown margins: from each feature's ranks to the latent normal scale."""

import numpy as np
from scipy.special import ndtr, ndtri

from spikefactor.numerics.arrays import Array

# The level of a missing value.
MISSING = -1


def ordinal_levels(rows: Array, weights: Array | None = None) -> tuple[np.ndarray, Array]:
    """Return each cell's place among its column's distinct values, and the columns' cutpoints.

    Level c of column j lies between `cutpoints[j, c]` and the next. They are Φ⁻¹ of the column's
    empirical distribution, from −∞ to ∞, and the shorter lists are filled up with ∞.
    """
    order = np.argsort(rows.T, axis=1)
    ordered = np.take_along_axis(rows.T, order, 1)
    seen = ~np.isnan(ordered)
    ranks = (np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0).cumsum(axis=1)
    levels, width = np.empty_like(ranks), ranks.max() + 2
    np.put_along_axis(levels, order, np.where(seen, ranks, MISSING), 1)
    places = ranks + 1 + width * np.arange(len(ranks))[:, None]
    masses = seen * (1.0 if weights is None else weights[order])
    totals = np.bincount(places.ravel(), masses.ravel(), width * len(ranks)).reshape(-1, width)
    totals = totals.cumsum(axis=1)
    return levels.T, ndtri(totals / totals[:, -1:])


def latent_bounds(levels: np.ndarray, cutpoints: Array) -> tuple[Array, Array]:
    """Return the cutpoints below and above each cell. A missing value has −∞ and ∞."""
    columns, missing = np.arange(len(cutpoints)), levels == MISSING
    lower = cutpoints[columns, np.where(missing, 0, levels)]
    return lower, cutpoints[columns, np.where(missing, -1, levels + 1)]


def mean_between(lower: Array, upper: Array) -> Array:
    """Return the mean of a standard normal value that lies between two bounds."""
    densities = (np.exp(-(lower**2) / 2) - np.exp(-(upper**2) / 2)) / np.sqrt(2 * np.pi)
    masses = ndtr(upper) - ndtr(lower)
    return np.divide(densities, masses, out=np.array(lower), where=masses > 0)


def normal_scores(rows: Array, weights: Array | None = None) -> Array:
    """Return each cell's expected latent value given its rank, with NaN for a missing value."""
    scores = mean_between(*latent_bounds(*ordinal_levels(rows, weights)))
    return np.where(np.isnan(rows), np.nan, scores)
