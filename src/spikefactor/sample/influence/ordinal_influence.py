"""The rows' influence on polychoric, tetrachoric and mixed correlations."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.polychoric import (
    Pairs,
    cross_counts,
    encode,
    off_boundary,
    pair_tables,
    score_drift,
)
from spikefactor.numerics.covariance.row_influence import Influence, moment_influence
from spikefactor.sample.covariance.estimate import Latent
from spikefactor.sample.covariance.ordinal import with_design
from spikefactor.sample.table import MOST_CATEGORIES, Table


def latent_influence(table: Table, latent: Latent) -> Influence:
    """Return the rows' influence on the latent covariance, with the covariates regressed out."""
    weights, joint, columns = table.case_weights, latent.joint, latent.columns
    p, size = len(table.features), len(joint)
    codes, _ = encode(table.values[:, columns], weights, MOST_CATEGORIES)
    counts = cross_counts(codes, weights)
    first, second, effects = _cell_effects(counts, len(codes), joint[np.ix_(columns, columns)])
    width, places = effects.shape[1], np.full((size, size), len(first))
    places[columns[first], columns[second]] = places[columns[second], columns[first]] = range(
        len(first)
    )
    # A missing value's code is −1 or one past the last, and either way gets the last, empty cell.
    cells = codes.astype(np.intp) % width
    starts = np.arange(len(first))[:, None] * width**2
    moments = _moment_part(table, latent, codes, counts) if len(columns) < size else None

    def influence(rows: np.ndarray) -> Array:
        block, triangles = (
            np.ascontiguousarray(cells[rows].T),
            np.zeros((len(rows), len(first) + 1)),
        )
        triangles[:, :-1] = effects.take((block * width)[first] + block[second] + starts).T
        result = triangles.take(places, axis=1)
        if moments is not None:
            result = np.where(places < len(first), result, moments(rows))
        if size == p:
            return result
        partial = np.vstack([np.eye(p), -latent.slopes(p)])
        return partial.T @ result @ partial

    return influence


def _cell_effects(
    counts: Array, n_rows: int, correlation: Array
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Return the pairs and each of their cells' influence, with a last zero for missing values."""
    size = counts.shape[1] + 1
    effects = [np.zeros((0, size, size))]
    for first, second, tables in pair_tables(counts):
        pairs = Pairs(off_boundary(tables)[0])
        cells = pairs.influence(np.arcsin(correlation[first, second]))
        cells *= n_rows / pairs.totals[:, None, None]
        effects.append(np.pad(cells, ((0, 0), (0, 1), (0, 1))))
    return *np.tril_indices(len(counts), -1), np.concatenate(effects)


def _moment_part(table: Table, latent: Latent, codes: np.ndarray, counts: Array) -> Influence:
    """Return the influence on entries with a continuous column: slopes on the latent scores."""
    weights, size = table.case_weights, len(latent.joint)
    scores = latent.scores(with_design(table))
    scores -= weights @ np.nan_to_num(scores) / (weights @ ~np.isnan(scores))
    moments = moment_influence(scores / latent.reliability(size), weights)
    reliability = latent.reliability(size)
    margins = np.einsum("iaia->ia", counts)
    drift = np.pad(
        score_drift(margins) * len(codes) / margins.sum(axis=1)[:, None], ((0, 0), (0, 1))
    )

    def influence(rows: np.ndarray) -> Array:
        result = moments(rows)
        variances = result.diagonal(0, 1, 2) * np.where(reliability < 1, reliability, 0)
        variances[:, latent.columns] += drift[np.arange(len(drift)), codes[rows]]
        result -= latent.joint * (variances[:, :, None] + variances[:, None])
        result[:, latent.columns, latent.columns] = 0
        return result

    return influence
