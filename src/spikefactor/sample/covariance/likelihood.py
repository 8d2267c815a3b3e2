"""The Gaussian or Student-t estimate that EM finds, for rows that may have missing values."""

from dataclasses import replace

import numpy as np

from spikefactor.errors import DataError
from spikefactor.memory import require_memory
from spikefactor.notes import Kind, Note
from spikefactor.numerics.covariance.scatter import fit_scatter, lacks_pairs
from spikefactor.sample.covariance.estimate import GAPS, Estimate, missing_note, require_tall
from spikefactor.sample.table import Table

# Arrays the size of the rows that EM holds at once.
EM_COPIES = 8


def by_likelihood(table: Table, gaps: str, *, student: bool) -> Estimate:
    """Maximise the full likelihood, or where that is out of reach lean on a factor structure."""
    if gaps == "ml":
        require_tall(table, "Maximum-likelihood covariances", 'Leave out gaps="ml".')
    what = f"Fitting {len(table.values):,} rows of {len(table.features):,} features by EM"
    require_memory(EM_COPIES * table.values.size, what, "Select fewer rows or features.")
    start = (lambda: table.rough_fit[0]) if student else None
    scatter = fit_scatter(
        table.values, table.weights, student=student, full=GAPS[gaps], start=start
    )
    if gaps == "ml" and scatter.structure is not None:
        raise DataError(
            "With so much missing the likelihood has no maximum: EM nears a singular matrix. "
            'Leave out gaps="ml" to shrink towards a factor structure.'
        )
    mean, root, row_weights, df, structure = scatter
    notes = _notes(table, None if structure is None else structure.loadings.shape[1])
    is_unique = structure is None and not lacks_pairs(np.isnan(table.values))
    estimate = Estimate(mean, root, notes, is_iterated=is_unique, structure=structure)
    return replace(estimate, row_weights=row_weights, df=df) if student else estimate


def _notes(table: Table, rank: int | None) -> tuple[Note, ...]:
    guide = f"a factor structure of rank {rank}"
    if not table.has_missing:
        text = f"With so many features, the rows' weights come from {guide}."
        return () if rank is None else (Note(Kind.ESTIMATOR, text),)
    if rank is None:
        text = "Incomplete rows are kept, and the covariance is the maximum-likelihood estimate."
        return (missing_note(table, text),)
    text = (
        f"Where values are missing, the covariance is shrunk towards {guide}, in place of a "
        "maximum-likelihood estimate, which may not exist with so many missing values."
    )
    return missing_note(table, "Incomplete rows are kept."), Note(Kind.SHRUNK, text)
