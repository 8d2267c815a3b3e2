"""The table of estimators, and the choice of one where the user names none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.covariance.scatter import pair_counts
from spikefactor.sample.covariance.dependence import dependence_in_rows
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.covariance.pearson import pearson
from spikefactor.sample.covariance.student import student
from spikefactor.sample.decisions.counts import are_sparse_levels
from spikefactor.sample.table import FEWEST_ROWS, Table

UNSEEN_PAIRS = "need every pair to be observed together"


def _polychoric(table: Table, gaps: str) -> Estimate:
    # It needs SciPy, which is slow to import.
    from spikefactor.sample.covariance.ordinal import estimate_latent

    return estimate_latent(table, gaps)


ESTIMATORS: dict[str, Callable[[Table, str], Estimate]] = {
    "pearson": pearson,
    "polychoric": _polychoric,
    "student": student,
}


def default_estimator(table: Table, gaps: str) -> tuple[Table, str]:
    """Give pairs of binary items tetrachoric correlations wherever those can be estimated."""
    # A gene that one cell has is no binary item.
    binary = np.empty(0, int) if are_sparse_levels(table.values) else binary_columns(table)
    # Latent correlations would break a constant sum, and rare alleles only happen to be binary.
    if len(binary) < 2 or dependence_in_rows(table).is_by_design:
        return table, "pearson"
    if table.is_wide and (table.n_covariates or 2 * len(binary) < len(table.features)):
        obstacle = "need more rows than features, or mostly binary items and no covariates"
    elif gaps in ("ml", "shrink"):
        obstacle = f'do not go with gaps="{gaps}"'
    elif (
        table.has_missing
        and not table.is_wide
        and pair_counts(np.isnan(table.values)).min() < FEWEST_ROWS
    ):
        obstacle = UNSEEN_PAIRS
    else:
        return replace(table, ordinal=np.isin(range(len(table.features)), binary)), "polychoric"
    return table.noting(no_tetrachoric_note(obstacle, table.names(binary))), "pearson"


def no_tetrachoric_note(obstacle: str, names: tuple[str, ...]) -> Note:
    """Say why these binary items have Pearson's correlations."""
    text = (
        f"Tetrachoric correlations {obstacle}, so these binary items have Pearson's, which can "
        f"show differences in difficulty as factors: {list_names(names)}."
    )
    return Note(Kind.ESTIMATOR, text, names)


def binary_columns(table: Table) -> np.ndarray:
    """Return the positions of the columns that take two values."""
    low, high = table.extremes
    columns = np.arange(len(low))
    # A glance at the first rows clears nearly every continuous column.
    for rows in (table.values[:8], table.values):
        values = rows[:, columns]
        columns = columns[~((values > low[columns]) & (values < high[columns])).any(axis=0)]
    return columns
