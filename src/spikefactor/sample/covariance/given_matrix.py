"""Check a given covariance matrix, and repair one that is not positive definite."""

from typing import Any

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import SINGULAR, as_correlation
from spikefactor.sample.columns.frames import as_frame, as_numbers, column_names
from spikefactor.sample.table import left_out

# Correlations printed to two decimals are each off by up to this much.
PRINTED_ROUNDING = 0.005
# The smallest eigenvalue of a repaired correlation matrix: invertible, yet barely moved.
REPAIR_FLOOR = 1e-3
# Rows that were centred have a mean within so many sds of zero, and so many standard errors more.
FAR_MEAN, MEAN_ERRORS = 2.0, 4.0


def repaired(covariance: Array) -> tuple[Array, list[Note]]:
    """Raise the negative eigenvalues of the correlations, and say how far that moved them."""
    correlation, scale = as_correlation(covariance)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] > -SINGULAR:
        return covariance, []
    mended, _ = as_correlation((vectors * values.clip(REPAIR_FLOOR)) @ vectors.T)
    note = (
        f"The correlations were not positive definite (smallest eigenvalue {values[0]:.2g}). "
        f"The repair moved none by more than {np.abs(mended - correlation).max():.2g}."
    )
    return mended * scale * scale[:, None], [Note(Kind.REPAIRED, note)]


def given_matrix(matrix: Any, *, repair: bool) -> tuple[Array, tuple[str, ...], list[Note]]:
    """Check a user's covariance or correlation matrix, and return it with names and notes."""
    frame = as_frame(matrix)
    values, texts = as_numbers(frame)
    names = column_names(frame)
    if texts == [0]:
        frame, values, names = frame.set_index(frame.columns[0]), values[:, 1:], names[1:]
    if not values.size or values.shape[0] != values.shape[1]:
        raise DataError(
            f"A covariance matrix must be square, and this one is {values.shape[0]} x "
            f"{values.shape[1]}. For rows of data, leave out n_obs and use Sample.from_rows."
        )
    row_names = list(map(str, frame.index.tolist()))
    if set(row_names) == set(names) and tuple(row_names) != names:
        values = values[[row_names.index(name) for name in names]]
    values = np.where(np.isnan(values), values.T, values)
    _refuse_entry(~np.isfinite(values), names, "is missing or not a finite number")
    _refuse_entry(np.diag(values.diagonal() < 0), names, "is a negative variance")
    notes = []
    if (constant := (values == 0).all(axis=0)).any() and not constant.all():
        notes.append(left_out("as constant", list(np.array(names)[constant])))
        values, names = values[~constant][:, ~constant], tuple(np.array(names)[~constant].tolist())
    _refuse_entry(np.diag(values.diagonal() == 0), names, "is a variance of zero")
    values, more = _symmetric_and_definite(values, names, repair)
    return values, names, notes + more


def _symmetric_and_definite(
    values: Array, names: tuple[str, ...], repair: bool
) -> tuple[Array, list[Note]]:
    """Mend what rounding in print explains, and refuse the rest."""
    correlation, _ = as_correlation(values)
    asymmetry = np.abs(correlation - correlation.T)
    problem = "differs from its mirror image, so the matrix is not symmetric"
    _refuse_entry(asymmetry > PRINTED_ROUNDING, names, problem)
    problem = "implies a correlation beyond ±1, so the matrix is not positive definite"
    _refuse_entry(np.abs(correlation) > 1 + PRINTED_ROUNDING, names, problem)
    notes = []
    if asymmetry.max() > np.sqrt(SINGULAR):
        text = f"Averaged the two triangles, which differed by {asymmetry.max():.2g}."
        notes.append(Note(Kind.LAYOUT, text))
    values = (values + values.T) / 2
    try:
        np.linalg.cholesky(values)
    except np.linalg.LinAlgError:
        if not repair:
            _refuse_indefinite(correlation, names)
        values, more = repaired(values)
        notes += more
    return values, notes


def _refuse_indefinite(correlation: Array, names: tuple[str, ...]) -> None:
    """Refuse an eigenvalue further below zero than p x p independent roundings can put it."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -2 * PRINTED_ROUNDING * np.sqrt(len(values)):
        parts = np.abs(vectors[:, 0])
        culprits = [names[j] for j in np.argsort(-parts) if parts[j] > parts.max() / 2]
        raise DataError(
            f"The matrix is not positive definite (smallest eigenvalue {values[0]:.2g}), so no "
            f"data can have it. Check the entries of {list_names(culprits)}, pass the rows "
            "themselves, or accept a repair with repair=True."
        )


def _refuse_entry(wrong: np.ndarray, names: tuple[str, ...], problem: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise DataError(f"The entry for {names[row]} and {names[column]} {problem}. Correct it.")


def require_centred(rows: Array) -> None:
    """Refuse new rows, in standard deviations, that lie far from the zero mean of a matrix."""
    counts = np.isfinite(rows).sum(axis=0)
    excess = np.abs(np.nansum(rows, axis=0)) - FAR_MEAN * counts - MEAN_ERRORS * np.sqrt(counts)
    if 2 * np.count_nonzero(excess > 0) > np.count_nonzero(counts):
        raise DataError(
            "The model was fitted to a matrix, which has no means, and these rows lie far from "
            "zero. Subtract the features' means, and for correlations divide by their standard "
            "deviations."
        )
