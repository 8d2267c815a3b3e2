"""Evidence of heavy tails, and of rows that do not belong with the rest."""

import math

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import fitted
from spikefactor.numerics.student_t import HIGHEST_DF
from spikefactor.sample.table import Table

# A departure from independent Gaussian rows counts once it is this many standard errors.
EVIDENT = 3.5
# A row is gross at this many times the median row's mean square. Gross rows are a stray group if
# they are at most this share of all, and if the mean cosine between them is above this.
GROSS, MOST_STRAYS, COHERENT = 6.0, 0.1, 0.4
# The group lies at least this many times as far out as any other row.
APART = 2.0
# The rough fit's prior keeps N times its noise near this. Where the true noise is less, what the
# prior leaves of the factors would pass for heavy tails.
NOISE_FLOOR = 2.5


def has_heavy_tails(table: Table) -> bool:
    """Whether the rows' sizes vary too much for Gaussian noise, where there is noise to judge."""
    return _has_kurtosis(table.probe) and not _is_almost_exact(table.probe)


def _is_almost_exact(table: Table) -> bool:
    """Whether the factors leave less of a typical row than the rough fit can resolve."""
    (structure, factors), floor = table.rough_fit, NOISE_FLOOR / len(table.values)
    if np.median(structure.noise) > floor:
        return False
    rows, weights = table.standardised(), np.sqrt(factors.row_weights)[:, None]
    rows = np.where(np.isnan(rows), fitted(structure, factors), rows)
    rows -= np.median(rows, axis=0)
    terms = np.column_stack([np.ones(len(rows)), factors.scores])
    left = rows - terms @ np.linalg.lstsq(terms * weights, rows * weights)[0]
    return bool(np.median(np.vecdot(left, left)) < floor * np.median(np.vecdot(rows, rows)))


def _has_kurtosis(table: Table) -> bool:
    """Whether the excess kurtosis, about 2/df, is well beyond its error (Mardia 1970)."""
    (n, p), df = table.values.shape, table.rough_fit[0].df
    return df < HIGHEST_DF and 2 / df > EVIDENT * math.sqrt(8 / (n * p * (p + 2)))


def stray_rows(table: Table) -> np.ndarray:
    """Mark the gross outliers if they share a direction, as no weights would hide that one."""
    rows = table.probe.standardised()
    sizes = np.nansum(rows * rows, axis=1) / np.isfinite(rows).sum(axis=1).clip(1)
    sizes /= np.median(sizes).clip(np.finfo(float).tiny ** 0.5)
    # Both tails of one strong factor reach the first limit, and hide what lies beyond the second.
    found = _stray_group(rows, sizes > GROSS)
    return found if found.any() else _stray_group(rows, sizes > GROSS**2)


def _stray_group(rows: Array, is_gross: np.ndarray) -> np.ndarray:
    none = np.zeros(len(rows), bool)
    if not 1 < is_gross.sum() <= MOST_STRAYS * len(rows):
        return none
    gross = np.nan_to_num(rows[is_gross])
    directions = gross / np.linalg.norm(gross, axis=1, keepdims=True)
    common, count = directions.sum(axis=0), len(gross)
    if (common @ common - count) / (count * (count - 1)) <= COHERENT:
        return none
    # The long tail of a skewed factor points one way too, but no space parts it from the rest.
    reach = np.nan_to_num(rows) @ common
    halfway = np.median(reach[is_gross]) / APART
    return none if reach[~is_gross].max() > halfway else reach > halfway
