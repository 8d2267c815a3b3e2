"""The covariance of a multivariate Student-t, which gives outlying rows less weight."""

import math
from dataclasses import replace

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.student_t import HIGHEST_DF, LOWEST_DF
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.covariance.likelihood import by_likelihood
from spikefactor.sample.table import Table

INFLUENTIAL_ROWS_NAMED = 5


def student(table: Table, gaps: str) -> Estimate:
    """Estimate the covariance of a multivariate Student-t, and name its influential rows."""
    if gaps == "pairwise":
        raise DataError('A Student-t estimate weighs whole rows. Leave out gaps="pairwise".')
    estimate = by_likelihood(table, gaps, student=True)
    df, weights = estimate.df, estimate.row_weights
    assert df is not None
    assert weights is not None
    lightest = np.argsort(weights, kind="stable")[:INFLUENTIAL_ROWS_NAMED]
    labels = table.index[lightest].to_flat_index().astype(str)
    named = list_names(map("{} ({:.2g})".format, labels, weights[lightest]))
    text = (
        f"Student-t estimate with {df:.3g} degrees of freedom. The rows that would sway an "
        f"ordinary covariance most, with the weights they got: {named}."
    )
    if df >= HIGHEST_DF * (1 - 1e-6):
        text = "Student-t estimate. The tails are no heavier than Gaussian ones."
    if df <= LOWEST_DF * (1 + 1e-6):
        text += (
            f" The tails are too heavy for a variance, so the degrees of freedom stopped at "
            f"{LOWEST_DF}. Trust the correlations more than the scale."
        )
    # The efficiency of a t-estimate's off-diagonal entries (Tyler 1983), shared by two features.
    efficiency = math.sqrt(1 - 2 / (df + len(table.features) + 2))
    notes = (*estimate.notes, Note(Kind.ESTIMATOR, text, table.index[lightest]))
    return replace(estimate, notes=notes, efficiency=efficiency, estimator="student")
