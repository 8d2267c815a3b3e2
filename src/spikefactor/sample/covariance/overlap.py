"""Features that were never observed together, whose correlation the rows cannot show."""

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.covariance.scatter import pair_counts
from spikefactor.sample.table import Table

# Sets of features that a refusal lists.
SETS_LISTED = 3


def overlap_notes(table: Table) -> list[Note]:
    """Name the pairs that no row has both of, and refuse sets of features that nothing links."""
    if not table.has_missing or (seen := np.isfinite(table.values)).all(axis=1).any():
        return []
    if len(sets := _linked_sets(seen)) > 1:
        listed = "; ".join(list_names(table.names(each)) for each in sets[:SETS_LISTED])
        raise DataError(
            f"The features fall into {len(sets)} sets that were never observed together: {listed}. "
            "Nothing shows how they correlate. Analyse one set at a time, with columns=, or add "
            "rows that answer some of each."
        )
    if table.is_wide:
        return []
    never = np.argwhere(np.triu(pair_counts(~seen) == 0))
    pairs = [f"{table.features[first]} with {table.features[second]}" for first, second in never]
    text = (
        f"Never observed together, so their correlations follow from the others' and are taken "
        f"off the degrees of freedom of a test of fit: {list_names(pairs)}."
    )
    return [Note(Kind.NEVER_TOGETHER, text, pairs)] if pairs else []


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
