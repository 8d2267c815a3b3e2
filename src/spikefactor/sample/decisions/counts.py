"""Evidence that the values are sequencing counts, raw or already normalised."""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.row_influence import row_blocks

# Fewer columns are no library of genes, and their total is no measure of depth.
FEWEST_GENES = 100
# Rows and columns on which the evidence is weighed.
GLANCE = 500
# Items of one scale share their highest value. Genes do not, beyond this share of them.
SHARED_CEILING = 0.25
# Counts vary at least as a Poisson distribution does, by their mean. This allows for chance.
LEAST_DISPERSION = 0.8
# Genes' means differ at least by this factor between the deciles, unless many counts are zero.
LEAST_SPREAD = 2.0
MANY_ZEROS = 0.2
# RSEM and Salmon share a read among the genes that it fits, so this share may have fractions.
ESTIMATED = 0.6
# Most tables show in so many first rows that they hold no counts.
FIRST_ROWS = 3
# This share of the columns may be annotations with negative values, which are then refused.
ANNOTATIONS = 0.02
# Counts have no end at which they fall this many times, as genotypes do after 2.
ABRUPT = 50


def _glance(values: Array) -> Array:
    """Return rows and varying columns spread across the table, or none if it is too narrow."""
    n_rows, p = values.shape
    part = values[:: max(1, n_rows // GLANCE), :: max(1, p // GLANCE)]
    part = part[:, np.fmax.reduce(part) > np.fmin.reduce(part)]
    if (is_missing := np.isnan(part)).any():
        part = np.where(is_missing, np.nanquantile(part, 0.5, axis=0, method="lower"), part)
    is_negative = part.min(axis=0) < 0
    is_library = p >= FEWEST_GENES and is_negative.sum() <= ANNOTATIONS * len(is_negative)
    return part[:, ~is_negative & is_library]


def _is_open_ended(part: Array) -> bool:
    highest = part.max(axis=0)
    ceiling = np.quantile(highest, 0.9, method="lower")
    return bool(np.mean(highest == ceiling) < SHARED_CEILING)


def _are_mostly_whole(values: Array) -> bool:
    fractions = np.count_nonzero(values > np.floor(values))
    return bool(fractions <= ESTIMATED * np.count_nonzero(np.abs(values) > 0))


def are_counts(values: Array) -> bool:
    """Whether many columns hold whole numbers from zero up that vary as counts do."""
    if values.shape[1] < FEWEST_GENES or not _are_mostly_whole(values[:FIRST_ROWS]):
        return False
    part = _glance(values)
    if not (part.size and _are_mostly_whole(part) and _is_open_ended(part)):
        return False
    mean, variance = part.mean(axis=0), part.var(axis=0, ddof=1)
    low, high = np.quantile(mean, [0.1, 0.9])
    is_skewed = np.median(((part - mean) ** 3).mean(axis=0)) > 0
    is_dispersed = np.median(variance / mean) > LEAST_DISPERSION
    is_uneven = high > LEAST_SPREAD * low or np.mean(part == 0) > MANY_ZEROS
    are_genotypes = np.count_nonzero(part == 2) > ABRUPT * (1 + np.count_nonzero(part == 3))
    return bool(is_skewed and is_dispersed and is_uneven and not are_genotypes)


def are_sparse_levels(values: Array) -> bool:
    """Whether many columns are often zero and otherwise positive, as normalised counts are."""
    if values.shape[1] < FEWEST_GENES:
        return False
    part = _glance(values)
    return bool(part.size and np.mean(part == 0) > MANY_ZEROS and _is_open_ended(part))


def depth_weights(values: Array, mean: Array, scale: Array) -> Array:
    """Return the inverse of each row's mean square after standardising, scaled to mean one.

    A shallowly sequenced cell has more noise in every gene, which widens the spectrum of the noise
    and so passes for dimensions. These weights even that out.
    """
    blocks = ((values[rows] - mean) / scale for rows in row_blocks(*values.shape))
    weights = 1 / np.concatenate([np.vecdot(block, block) for block in blocks])
    return weights / weights.mean()
