"""Polychoric, tetrachoric and mixed correlations of a table's ordinal and continuous columns."""

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.memory import require_square
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import weighted_root
from spikefactor.numerics.covariance.moments import Moments
from spikefactor.numerics.covariance.polychoric import (
    LARGEST_CORRELATION,
    cross_counts,
    encode,
    latent_scores,
    polychoric,
)
from spikefactor.numerics.covariance.probit import draw_latent
from spikefactor.numerics.covariance.scatter import unbiasing
from spikefactor.numerics.linalg.roots import as_correlation, matrix_root
from spikefactor.sample.covariance.estimate import (
    PAIRWISE_NOTE,
    Estimate,
    Latent,
    missing_note,
    require_overlap,
    require_tall,
    slopes_in,
)
from spikefactor.sample.covariance.given_matrix import repaired
from spikefactor.sample.table import MOST_CATEGORIES, Table


def with_design(table: Table) -> Array:
    """Return the features' values followed by the coded covariates."""
    return table.values if table.design is None else np.column_stack([table.values, table.design])


def estimate_latent(table: Table, gaps: str) -> Estimate:
    """Estimate the covariance with a standard normal variable in place of each ordinal item."""
    assert table.ordinal is not None
    columns = np.flatnonzero(table.ordinal)
    if gaps in ("ml", "shrink"):
        raise DataError(
            f'Polychoric correlations are estimated pair by pair. Leave out gaps="{gaps}", or '
            'pass estimator="pearson".'
        )
    p, weights = len(table.features), table.case_weights
    codes, items = encode(table.values[:, columns], weights, MOST_CATEGORIES)
    if table.is_wide and items.levels.shape[1] == 2 and table.design is None:
        return _from_draws(table, Latent(columns, items, np.empty(0)))
    require_tall(table, "Polychoric correlations", 'Pass estimator="pearson".')
    require_square(items.levels.size)
    latent = Latent(columns, items, np.empty(0))
    moments = Moments.of(latent.scores(with_design(table)), table.weights)
    require_overlap(table, moments.counts[:p, :p])
    joint, reliability, notes = latent_from_tables(
        table, cross_counts(codes, weights), moments.covariance() * unbiasing(weights), columns
    )
    latent = latent._replace(joint=joint)
    covariance, repairs = repaired(latent.joint)
    if table.design is not None:
        covariance = covariance[:p, :p] - covariance[:p, p:] @ slopes_in(covariance, p)
    if table.has_missing:
        notes.append(missing_note(table, PAIRWISE_NOTE))
    mean = moments.own(moments.means)[:p]
    root = matrix_root(covariance)
    return Estimate(mean, root, (*notes, *repairs), reliability[:p], "polychoric", latent=latent)


def _from_draws(table: Table, latent: Latent) -> Estimate:
    """Estimate the latent covariance of binary items that outnumber the rows."""
    scores, weights = latent.scores(table.values), table.case_weights
    mean = weights @ np.nan_to_num(scores) / (weights @ ~np.isnan(scores))
    scale = np.nanstd(scores, axis=0, ddof=1)
    scale[latent.columns] = 1
    _, root = weighted_root(draw_latent(table.values, latent.columns, weights), weights)
    root *= scale / np.linalg.norm(root, axis=0)
    note = (
        f"The {len(latent.columns):,} binary items are too many for tetrachoric correlations pair "
        "by pair. Those come instead from one seeded draw of their latent values, missing ones "
        "too, under a factor structure."
    )
    notes = (Note(Kind.ESTIMATOR, note),)
    return Estimate(mean, root, notes, latent.reliability(len(mean)), "polychoric", latent=latent)


def latent_from_tables(
    table: Table, counts: Array, covariance: Array, columns: np.ndarray
) -> tuple[Array, Array, list[Note]]:
    """Turn the covariance of latent scores into that of latent variables, with reliabilities.

    Two items' correlation comes from their table. An item's correlation with a continuous column
    is that of its score over the score's standard deviation, which is the polyserial estimate of
    Olsson, Drasgow and Dorans (1982).
    """
    correlation, scale = as_correlation(covariance)
    reliability = np.ones(len(scale))
    reliability[columns] = latent_scores(np.einsum("iaia->ia", counts))[1]
    attenuation = np.sqrt(np.outer(reliability, reliability))
    limit = np.where(attenuation < 1, LARGEST_CORRELATION, np.inf)
    correlation = (correlation / attenuation).clip(-limit, limit)
    correlation[np.ix_(columns, columns)], boundary = polychoric(counts)
    scale[columns] = 1
    notes = _describe(table, table.names(columns), counts.shape[1], boundary)
    return correlation * scale * scale[:, None], reliability, notes


def _describe(table: Table, names: tuple[str, ...], size: int, boundary: np.ndarray) -> list[Note]:
    text = f"The {len(names)} ordinal items have polychoric correlations."
    if size == 2:
        text = (
            f"The {len(names)} binary items have tetrachoric correlations, since Pearson's would "
            "show differences in difficulty as factors."
        )
    notes = [Note(Kind.ESTIMATOR, text, names)]
    if others := [name for name in table.features if name not in names]:
        text = f"Taken as continuous, with polyserial correlations: {list_names(others)}."
        notes.append(Note(Kind.ESTIMATOR, text, others))
    if pairs := [f"{names[j]} with {names[i]}" for i, j in np.argwhere(boundary)]:
        text = (
            "Empty cells would put these correlations at ±1, so up to half a row was moved into "
            f"them: {list_names(pairs)}."
        )
        notes.append(Note(Kind.ESTIMATOR, text, pairs))
    return notes
