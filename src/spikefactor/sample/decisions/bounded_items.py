"""Evidence that the features are bounded items, and that they need latent correlations."""

import math

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import as_correlation
from spikefactor.sample.table import FEWEST_ITEMS, Table

# Past this many items the pairs' polychoric correlations would take minutes.
MOST_ITEMS = 500
# A distortion below this share of the detection limit changes no answer.
HARMLESS = 0.1
# An end of a column's range is a floor or a ceiling if this share of the rows lie on it.
PILE, FEWEST_IN_PILE = 0.1, 5
# This share of floored or binary features is worth the loss of Student-t weights.
FLOORED = 0.2


def ordinal_columns(table: Table) -> np.ndarray:
    """Mark the columns with few values, and those with a floor or a ceiling, as sliders have."""
    if table.few_valued.all() or table.is_wide or len(table.features) > MOST_ITEMS:
        return table.few_valued
    piles = np.max(
        [np.count_nonzero(table.values == end, axis=0) for end in table.extremes], axis=0
    )
    return table.few_valued | (piles >= max(PILE * len(table.values), FEWEST_IN_PILE))


def are_bounded(table: Table) -> bool:
    """Whether most features are ordinal, or reach both ends of one scale."""
    low, high = table.extremes
    spans_scale = (low == np.median(low)) & (high == np.median(high))
    is_shared = spans_scale.sum() > 1
    return bool(np.mean(ordinal_columns(table) | (spans_scale & is_shared)) > 0.5)


def some_have_floors(table: Table) -> bool:
    """Whether enough measurements have a floor or a ceiling to make a factor."""
    count = np.count_nonzero(ordinal_columns(table) & ~table.few_valued)
    return bool(count >= max(FEWEST_ITEMS, FLOORED * len(table.features)))


def have_difficulty_factors(table: Table, root: Array) -> bool:
    """Whether ordinal items are so skewed that their Pearson covariance RᵀR would mislead.

    Cutting normal variables into items with skewness γ adds about γ_i γ_j r_ij²/18 to r_ij. That
    matters once its largest eigenvalue, in units of the noise, nears the detection limit.
    """
    n_rows, p = table.values.shape
    if table.is_wide or p > MOST_ITEMS:
        return False
    rows, correlation = table.standardised(), as_correlation(root.T @ root)[0]
    skewness = np.nanmean(rows * rows * rows, axis=0) * ordinal_columns(table)
    whitened = skewness * np.sqrt(np.linalg.pinv(correlation, hermitian=True).diagonal())
    added = np.outer(whitened, whitened) * (correlation**2 - np.eye(p)) / 18
    return bool(np.linalg.norm(added, 2) > HARMLESS * math.sqrt(p / n_rows))
