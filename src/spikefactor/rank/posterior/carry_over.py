"""How far each principal axis carries over to new rows: its held-out gain, and its replication.

With P the projection on the first k axes, least squares on a row's other cells predicts cell i with
the error (x − Px)ᵢ/(1 − Pᵢᵢ). The prediction error of k is the mean square of that on new rows, as
a share of the variance. An axis that is noise, or that one feature holds, raises it.
"""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.spectra import principal_axes
from spikefactor.parallel import generator
from spikefactor.sample import Sample, centred_rows, root_of

# Each fold of the rows is held out once. Every split into halves is drawn afresh.
FOLDS, SPLITS = 10, 5
# Where both the rows and the features outnumber this, the expected values replace the resampling,
# which would decompose a large matrix twenty times.
LARGE = 500
# A feature that the axes span this fully cannot be predicted from the others.
FULL_LEVERAGE = 1 - 1e-6
# An eigenvalue this far below the first is rounding.
ZERO = 1e-12


class CarryOver(NamedTuple):
    """Two measures for k = 0, 1, 2 and so on, NaN at k = 0 and where the data have too few axes.

    Attributes
    ----------
    gain
        By how much axis k lowers the prediction error, as a share of the variance.
    replication
        The smallest cosine between the first k axes of two halves of the rows. It dips where axis
        k ties with the next.
    """

    gain: Array
    replication: Array


def carry_over(
    sample: Sample, largest_k: int, *, standardize: bool = True, random_seed: Seed = DEFAULT_SEED
) -> CarryOver:
    """Measure both on random splits that keep clusters whole. Without rows, expect them."""
    if sample.rows is None or sample.max_rank > LARGE:
        root = root_of(sample, standardize=standardize)
        values, axes = _unit_axes(root, largest_k)
        errors = expected_errors(values, axes, column_squares(root), sample.dof)
        cosines = _expected_cosines(values, axes.shape[1], sample.dof / 2)
    else:
        errors, cosines = _resampled(sample, largest_k, standardize, generator(random_seed))
    padded = np.full((2, largest_k + 1), np.nan)
    padded[0, 1 : len(errors)], padded[1, 1 : len(cosines) + 1] = -np.diff(errors), cosines
    return CarryOver(*padded)


def expected_errors(values: Array, axes: Array, variances: Array, n: float) -> Array:
    """Return the prediction error for k = 0, 1, 2 and so on that the spectrum leads one to expect.

    Along the sample's axis j, new rows have the variance ℓⱼ/|1 + Σᵢ ℓᵢ/(ℓⱼ − ℓᵢ)/n|², whatever
    the covariance (Ledoit and Péché 2011). What that falls short of ℓⱼ returns to the residuals.
    Near ties are smoothed by an imaginary part of ℓⱼ n^(−1/3)/2.
    """
    count = axes.shape[1]
    leading = values[:count]
    distances = leading[:, None] * (1 + 0.5j / np.cbrt(n)) - values
    crowding = (values / distances * (1 - np.eye(count, len(values)))).sum(axis=1) / n
    overfit = (leading - leading / np.abs(1 + crowding) ** 2).clip(0).cumsum()
    squares = axes**2
    residuals = (variances[:, None] - (squares * leading).cumsum(axis=1)).clip(ZERO * values[0])
    errors = (residuals / _freedom(squares) ** 2).sum(axis=0) * (
        1 + overfit / residuals.sum(axis=0)
    )
    return np.r_[1, errors / variances.sum()]


def _expected_cosines(values: Array, count: int, n: float) -> Array:
    """Return 1/(1 + t), where t is the expected squared tangent of axis k's error in n rows."""
    leading = values[:count, None]
    distances = np.square(leading - values).clip(ZERO * leading**2)
    return 1 / (1 + np.triu(leading * values / distances, 1).sum(axis=1) / n)


def _resampled(
    sample: Sample, largest_k: int, standardize: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the cross-validated prediction errors, and the mean cosines between halves."""
    rows = centred_rows(sample, standardize=standardize)
    seen = ~np.isnan(rows)
    rows[~seen] = 0
    weights = np.ones(len(rows))
    for each in (sample.weights, sample.row_weights):
        weights = weights if each is None else weights * each
    units = np.arange(len(rows)) if sample.clusters is None else sample.clusters

    def split(parts: int) -> np.ndarray:
        return (rng.permutation(units.max() + 1) % parts)[units]

    def centred(part: np.ndarray, on: np.ndarray) -> Array:
        mean = (weights * on) @ rows / weights[on].sum()
        return (rows[part] - mean) * np.sqrt(weights[part, None]) * seen[part]

    folds, errors, cosines = split(FOLDS), [], []
    for held in (folds == fold for fold in np.unique(folds)):
        axes = _unit_axes(centred(~held, ~held), largest_k)[1]
        errors.append(_squared_errors(centred(held, ~held), seen[held], axes))
    for halves in (split(2) == 0 for _ in range(SPLITS)):
        first, second = (
            _unit_axes(centred(half, half), largest_k)[1] for half in (halves, ~halves)
        )
        overlap = first.T @ second
        cosines.append(
            [np.linalg.norm(overlap[:k, :k], -2) for k in range(1, min(overlap.shape) + 1)]
        )
    total = _common_sum(errors)
    return total / total[0], _common_sum(cosines) / SPLITS


def _squared_errors(rows: Array, seen: np.ndarray, axes: Array) -> Array:
    """Return the sum of the observed cells' squared errors, for k = 0, 1, 2 and so on."""
    residuals, sums = rows.copy(), [np.vdot(rows, rows)]
    for axis, freedom in zip(axes.T, _freedom(axes**2).T, strict=True):
        residuals -= np.outer(rows @ axis, axis)
        sums.append(column_squares(residuals * seen) @ freedom**-2)
    return np.array(sums)


def _freedom(squares: Array) -> Array:
    """Return 1 − Pᵢᵢ for each feature and each k, from the squares of the unit axes."""
    return 1 - squares.cumsum(axis=1).clip(max=FULL_LEVERAGE)


def _unit_axes(root: Array, most: int) -> tuple[Array, Array]:
    """Return the spectrum and at most `most` unit axes, which leave at least one axis over."""
    values, axes = principal_axes(root, min(most, *root.shape))
    count = max(min(most, np.count_nonzero(values > ZERO * values[0]) - 1), 0)
    return values, axes[:, :count] / np.sqrt(values[:count])


def _common_sum(series: list) -> Array:
    """Add up series as far as all of them reach."""
    length = min(map(len, series))
    return np.sum([each[:length] for each in series], axis=0)
