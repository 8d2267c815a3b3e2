"""Linear relations among the features: a total beside its items, or shares that sum to one."""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.moments import Moments
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.roots import SINGULAR, as_correlation, matrix_root
from spikefactor.sample.table import Table

# A feature with less weight than this in every relation takes no part in the dependence.
NO_PART = 1e-4
# Nor does one whose weight is within this many standard errors of zero, where there is rounding.
CHANCE = 8
# The steps to which a column may have been rounded, and the rows read to find out.
STEPS, ROWS_READ = 10.0 ** -np.arange(7), 25
# Steps above this share of a column's deviation are its categories, and no rounding.
COARSEST = 1 / 3
# A relation holds if what it leaves is within this many times the variance of the rounding.
SLACK = 2.0
# A total of correlated items has more than this share of its relation's standardised weight.
TOTAL_SHARE = 0.55
# Leaving out a column with less than this share of the largest weight would hardly end a relation.
MINOR_PART = 0.1
# Rounding moves the weights of a constant sum by less than this.
EQUAL_WEIGHTS = 0.1
# Relations stand apart if the next direction has this many times the variance that rounding
# allows. In a curve, whose relations involve every column, that direction is still faint.
APART, FAINT = 5.0, 0.01
# Neighbouring points on a curve correlate by more than this. The items of a total do not.
NEIGHBOURING = 0.9
# A column is rare if less than this share of rows differ from the rest, among this many features.
RARE, MANY_FEATURES = 0.02, 50
# An individual mostly has this many copies of an allele.
PLOIDY = 2
# Pairwise correlations blur a relation by about this share of a variance. A total is then sought
# among so many columns, in a table of at most so many.
SLIGHT, MOST_NEIGHBOURS, MOST_SEARCHED = 0.1, 25, 400


class Dependence(NamedTuple):
    """The columns in some relation, one column to spare for each, and whether that is by design.

    It is by design if the columns form groups with constant sums, as shares and allele counts do,
    or are points on smooth curves, as spectra are.
    """

    columns: tuple[int, ...] = ()
    redundant: tuple[int, ...] = ()
    is_by_design: bool = False


def dependence_in_rows(table: Table) -> Dependence:
    """Return the relations that the complete rows show."""
    values, fewest = table.values, len(table.features) + 1 + table.n_covariates
    if table.is_wide:
        return Dependence()
    rows = values[~np.isnan(values).any(axis=1)]
    found = _of_complete(rows, values) if len(rows) > fewest else None
    if found is not None and not (found.columns and table.has_missing):
        return found
    # Filling in the means keeps a relation whose columns are missing together.
    filled = _of_complete(np.where(np.isnan(values), np.nanmean(values, axis=0), values), values)
    if filled.is_by_design or (found is None and filled.columns):
        return filled
    if found is None:
        # A spreadsheet's sum skips missing values, as if they were zero.
        skipping = _of_complete(np.nan_to_num(values), values)
        is_total = skipping.columns and not skipping.is_by_design
        return skipping if is_total else _among_neighbours(values, ~table.few_valued)
    # A few complete rows of discrete items can be dependent by chance, so ask all that can tell.
    return found if found.is_by_design else _among(values, np.array(found.columns))


def _among(values: Array, columns: np.ndarray) -> Dependence:
    """Return the relations among some columns, from the rows that have all of them."""
    involved = values[:, columns]
    rows = involved[~np.isnan(involved).any(axis=1)]
    found = _of_complete(rows, involved) if len(rows) > len(columns) + 1 else Dependence()
    related, redundant = (tuple(columns[list(each)].tolist()) for each in found[:2])
    return Dependence(related, redundant)


def _among_neighbours(values: Array, may_be_total: np.ndarray) -> Dependence:
    """Find totals where too few rows are complete, each among the columns that best predict it."""
    if values.shape[1] > MOST_SEARCHED or not may_be_total.any():
        return Dependence()
    correlation = np.nan_to_num(as_correlation(Moments.of(values, None).covariance())[0])
    eigenvalues, vectors = np.linalg.eigh(correlation)
    precision = vectors / eigenvalues.clip(SLIGHT) @ vectors.T
    columns, redundant = set[int](), set[int]()
    for total in np.flatnonzero(may_be_total & (1 / precision.diagonal() < 2 * SLIGHT)):
        neighbours = np.argsort(-np.abs(precision[total]))[:MOST_NEIGHBOURS]
        # Take no more of them than leave two complete rows for each.
        complete = np.isfinite(values[:, neighbours]).cumprod(axis=1).sum(axis=0)
        neighbours = neighbours[complete > 2 * np.arange(1, len(neighbours) + 1)]
        if total in neighbours and total in (found := _among(values, np.sort(neighbours))).columns:
            columns.update(found.columns)
            redundant.update(found.redundant)
    return Dependence(tuple(sorted(columns)), tuple(sorted(redundant)))


def _of_complete(rows: Array, values: Array) -> Dependence:
    centred = rows - rows.mean(axis=0)
    return dependence_in_root(matrix_root(centred.T @ centred / len(rows)), values)


def dependence_in_root(root: Array, values: Array | None) -> Dependence:
    """Return the relations in a covariance RᵀR that are exact, or as exact as `values` are.

    With D the variances of the rounding, a direction v is a relation if vᵀSv ≤ vᵀDv.
    """
    variances = column_squares(root)
    varying = np.flatnonzero(variances)
    rounding = np.zeros(len(variances)) if values is None else _rounding(values, variances)
    is_triangular = root.shape[0] == root.shape[1] and not root[1:, 0].any()
    is_regular = is_triangular and (root.diagonal() ** 2 > np.sqrt(SINGULAR) * variances).all()
    if is_regular and not rounding.any():
        return Dependence()
    correlation = as_correlation(root.T @ root)[0][np.ix_(varying, varying)]
    allowed = SLACK * rounding[varying] / variances[varying] + SINGULAR
    margin = correlation - np.diag(allowed)
    try:
        np.linalg.cholesky(margin)
    except np.linalg.LinAlgError:
        excess, vectors = np.linalg.eigh(margin)
    else:
        return Dependence()
    # The margin tilts its vectors towards other columns. A step of Sv = λDv turns them back.
    weighted = allowed[:, None] * vectors[:, excess < 0]
    null = np.linalg.qr(np.linalg.solve(correlation + SINGULAR * np.eye(len(allowed)), weighted)).Q
    left = np.sum(null * (correlation @ null))
    least = max(NO_PART, CHANCE * np.sqrt(max(left, 0) / (1 if values is None else len(values))))
    involved = np.linalg.norm(null, axis=1) > least
    if not involved.any():
        return Dependence()
    null, columns = null[involved], varying[involved]
    redundant, count = columns[_spare_rows(null, least)], null.shape[1]
    # Smooth curves have no few relations that stand apart. Their spectrum fades into the rounding.
    is_curve = 2 * count > len(varying)
    nearest = np.abs(correlation - np.eye(len(varying)))[involved].max(axis=1)
    if not is_curve and np.median(nearest) > NEIGHBOURING:
        following = vectors[:, count] @ correlation @ vectors[:, count]
        is_curve = following < APART * (vectors[:, count] ** 2 @ allowed)
        is_curve |= count > 1 and involved.all() and following < FAINT
    is_by_design = is_curve or _are_constant_sums(null, columns, variances, values)
    return Dependence(tuple(columns.tolist()), tuple(redundant.tolist()), bool(is_by_design))


def _are_constant_sums(
    null: Array, columns: np.ndarray, variances: Array, values: Array | None
) -> bool:
    """Whether the relations have equal weights in the data's units, or in a matrix one sign."""
    deviations = np.sqrt(variances[columns])
    weights = null @ (null.T @ deviations) / deviations
    is_sum = weights > 0 if values is None else np.abs(weights - 1) < EQUAL_WEIGHTS
    if values is not None and len(variances) >= MANY_FEATURES:
        # Among many, two rare alleles are often copies, because one individual carries both.
        part = values[:, columns]
        if (is_rare := (np.abs(part - np.nanmedian(part, axis=0)) > 0).mean(axis=0) < RARE).any():
            return bool((is_sum | is_rare).all())
    # An item and its reversed copy have a constant sum too. Pairs of alleles, dummies or shares
    # fill the table, and do not run from 1 upwards as answers do.
    are_alleles = 2 * len(columns) > len(variances) > 3
    if values is not None:
        low, high = float(np.nanmin(values[:, columns])), float(np.nanmax(values[:, columns]))
        are_alleles &= high - low <= PLOIDY or (len(columns) == len(variances) and low != 1)
    return bool(is_sum.all() and (len(columns) > 2 * null.shape[1] or are_alleles))


def _rounding(values: Array, variances: Array) -> Array:
    """Return step²/12 for each column that is finely rounded to a step, and otherwise zero."""
    n_rows, p = values.shape
    # With few rows, some direction has almost no variance by chance.
    if n_rows < 2 * p:
        return np.zeros(p)
    units = values[:: max(1, n_rows // ROWS_READ)] / STEPS[:, None, None]
    fits = ~(np.abs(units - np.rint(units)) > 1e-3).any(axis=1)
    steps = (STEPS[:, None] * fits).max(axis=0)
    # Fitting a relation takes p of its n degrees of freedom.
    return np.where(steps**2 < COARSEST**2 * variances, steps**2 / 12 * (1 - p / n_rows), 0)


def _spare_rows(null: Array, least: float) -> list[int]:
    """Return rows of a null basis that span it: those of totals first, and then the last ones."""
    # Of three columns in a relation, each is as much a total or a difference as the others.
    is_total = (column_squares(null.T) > TOTAL_SHARE) & (len(null) > 3 * null.shape[1])
    left = null.copy()
    order, chosen = np.lexsort((np.arange(len(null)), is_total))[::-1], list[int]()
    while len(chosen) < null.shape[1] and (sizes := np.linalg.norm(left, axis=1)).max() > least:
        row = order[np.argmax(sizes[order] > np.maximum(least, MINOR_PART * sizes.max()))]
        left -= np.outer(left @ left[row], left[row] / sizes[row] ** 2)
        chosen.append(int(row))
    return sorted(chosen)
