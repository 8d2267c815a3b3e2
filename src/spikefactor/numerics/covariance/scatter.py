"""The mean and covariance of rows with missing values, case weights or Student-t tails, by EM.

The estimate is the maximum of the likelihood where the rows support one (Little and Rubin 2002,
chapters 11 and 12). Elsewhere a factor structure supplies the missing values and the distances.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import FactorEM, Structure
from spikefactor.numerics.covariance.missing_values import Patterns
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.numerics.optimize.anderson import accelerate
from spikefactor.numerics.student_t import HIGHEST_DF, LOWEST_DF, STARTING_DF, Tails, variance_ratio
from spikefactor.numerics.threads import blas_threads_for

# On the standardised scale. EM contracts slowly if much is missing, so this is well below 1e-4.
TOLERANCE = 1e-7
# Accelerated EM needs a few dozen steps if the maximum exists, and otherwise never arrives.
MOST_STEPS = 100
# A feature that the others predict but for this share of its variance marks a run to singularity.
COLLAPSED = 1e-8
# The full likelihood is tried when every pair is observed in this many rows per feature. In
# simulations with fewer, EM either diverged or stopped at a nearly singular matrix.
ROWS_PER_FEATURE = 3
# A row that lacks m values costs m³ in every step. Past this typical m, EM takes minutes.
MOST_MISSING_PER_ROW = 50
# Each step costs Np², so past this p complete rows get their weights from a factor structure.
MOST_FEATURES = 300
# The scales that standardise heavy-tailed rows are refined until none moves by this factor.
SETTLED = 2
MOST_RESCALINGS = 30
# Where outliers inflate the deviations this much, a fit on that scale misses the weaker factors.
SWAMPED = 2.5

type Start = Callable[[], Structure]


class Scatter(NamedTuple):
    """An estimate on the covariance's scale, with the divisor N − 1.

    Attributes
    ----------
    mean
        The features' means.
    root
        R with RᵀR the covariance, in at most min(N, p) rows.
    row_weights
        The weight that the tails give each row, beside its case weight. All one if Gaussian.
    df
        The Student-t degrees of freedom, infinite if Gaussian.
    structure
        The factor structure that guided the estimate, on the scatter's scale, or None for maximum
        likelihood.
    """

    mean: Array
    root: Array
    row_weights: Array
    df: float
    structure: Structure | None


def fit_scatter(
    rows: Array,
    weights: Array | None = None,
    *,
    student: bool,
    full: bool | None = None,
    start: Start | None = None,
) -> Scatter:
    """Fit a Gaussian or Student-t distribution.

    `full` says whether to try the full likelihood. By default that is done where it is likely to
    have a maximum and is affordable. `start` gives a structure of the rows, standardised by their
    plain means and deviations, which saves growing one.
    """
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    missing = np.isnan(rows)
    df = STARTING_DF if student else math.inf
    with blas_threads_for(rows.size):
        standard, centre, scale = _standardise(rows, missing, weights, df)
        tried = supports_likelihood(missing) if full is None else full
        # The likelihood is flat in the covariance of a pair that no row has, which EM leaves as it
        # starts. So the start is then the factor structure's.
        guide = (
            _structured(standard, weights, df, start) if not tried or lacks_pairs(missing) else None
        )
        fit = _maximum_likelihood(standard, missing, weights, df, guide) if tried else None
        mean, root, row_weights, df, structure = (
            fit or guide or _structured(standard, weights, df, start)
        )
    root *= scale * math.sqrt(variance_ratio(df) * unbiasing(weights))
    if structure is not None:
        loadings, noise = structure.loadings * scale[:, None], structure.noise * scale**2
        structure = Structure(centre + scale * structure.mean, loadings, noise, df)
    return Scatter(centre + scale * mean, root, row_weights, df, structure)


def effective_rows(weights: Array) -> float:
    """Return Kish's count (Σw)²/Σw²: the unweighted rows that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights))


def unbiasing(weights: Array) -> float:
    """Return the factor that takes the divisor from N to N − 1, for weighted rows too."""
    return 1 / (1 - 1 / effective_rows(weights))


def supports_likelihood(missing: np.ndarray) -> bool:
    """Whether the full likelihood is likely to have a maximum, and is affordable."""
    n_rows, p = missing.shape
    if not missing.any() or n_rows <= p + 1:
        return n_rows >= ROWS_PER_FEATURE * p + 2 and p <= MOST_FEATURES
    sizes = np.count_nonzero(missing, axis=1).astype(float)
    if np.mean(sizes**3) > MOST_MISSING_PER_ROW**3:
        return False
    if np.count_nonzero(sizes == 0) > p + 1:
        return True
    counts = pair_counts(missing)
    return bool(counts[counts > 0].min() >= ROWS_PER_FEATURE * p)


def pair_counts(missing: np.ndarray) -> Array:
    """Return the number of rows that have both features of each pair."""
    seen = (~missing).astype(np.float32)
    return seen.T @ seen


def lacks_pairs(missing: np.ndarray) -> bool:
    """Whether some pair of features is never observed together."""
    return bool(missing.any(axis=1).all() and not pair_counts(missing).all())


def _standardise(
    rows: Array, missing: np.ndarray, weights: Array, df: float
) -> tuple[Array, Array, Array]:
    """Return the rows on a scale that outliers have not inflated, with that centre and scale."""
    p = rows.shape[1]
    seen = ~missing if missing.any() else None
    counts = p - np.count_nonzero(missing, axis=1)
    tails = Tails(counts, weights)
    scale, shares = np.full(p, np.inf), weights
    values = rows if seen is None else np.where(missing, 0, rows)
    centred = np.empty_like(values)
    for _ in range(MOST_RESCALINGS):
        totals = shares.sum() if seen is None else shares @ seen
        centre = shares @ values / totals
        np.square(np.subtract(values, centre, out=centred), out=centred)
        if seen is not None:
            centred *= seen
        last, scale = scale, np.sqrt(shares @ centred / totals)
        if math.isinf(df) or (scale * SETTLED > last).all():
            break
        shares = weights * tails.row_weights(tails.plausible(centred @ scale**-2), df)
    np.subtract(rows, centre, out=centred)
    centred /= scale
    return centred, centre, scale


def _maximum_likelihood(
    rows: Array, missing: np.ndarray, weights: Array, df: float, guide: Scatter | None
) -> Scatter | None:
    """Run accelerated EM on the point (1/ν, μ, Σ). Return None if it finds no maximum."""
    p = rows.shape[1]
    patterns = Patterns(missing, weights)
    tails = Tails(p - np.count_nonzero(missing, axis=1), weights)
    is_gaussian = math.isinf(df)

    def unpack(point: Array) -> tuple[float, Array, Array]:
        tail = min(max(point[0], 1 / HIGHEST_DF), 1 / LOWEST_DF)
        return math.inf if is_gaussian else 1 / tail, point[1 : p + 1], point[p + 1 :].reshape(p, p)

    def step(point: Array) -> tuple[Array, float]:
        df, mean, scatter = unpack(point)
        try:
            filled, distances, spread, log_det = patterns.condition(rows, mean, scatter)
        except np.linalg.LinAlgError:
            return point, math.inf
        distances = distances if is_gaussian else tails.plausible(distances)
        loss = log_det / (2 * len(rows)) + tails.loss(distances, df)
        df = tails.better_df(distances, df)
        shares = weights * tails.row_weights(distances, df)
        # Dividing by the weights' sum, not by N, is quicker and ends at the same point.
        shift = shares @ filled / shares.sum()
        filled *= np.sqrt(shares)[:, None]
        scatter = (filled.T @ filled + spread) / shares.sum() - np.outer(shift, shift)
        return np.concatenate([[1 / df], mean + shift, ((scatter + scatter.T) / 2).ravel()]), loss

    mean, root = guide[:2] if guide else (np.zeros(p), np.eye(p))
    start = np.concatenate([[1 / df], mean, (root.T @ root).ravel()])
    solution = accelerate(step, start, tolerance=TOLERANCE, max_steps=MOST_STEPS)
    df, mean, scatter = unpack(solution.point)
    if not (solution.converged and math.isfinite(solution.loss)):
        return None
    root = matrix_root(scatter)
    if (root.diagonal() ** 2 < COLLAPSED * scatter.diagonal()).any():
        return None
    row_weights: Array = np.ones(len(rows))
    if not is_gaussian:
        distances = patterns.condition(rows, mean, scatter).distances
        row_weights = tails.row_weights(tails.plausible(distances), df)
    return Scatter(mean, root, row_weights, df, None)


def _rescaled(start: Start, rows: Array) -> Structure | None:
    """Return the start on these rows' scale, unless outliers have swamped the one that it is on."""
    has_missing = np.isnan(mean := rows.mean(axis=0)).any()
    mean = np.nanmean(rows, axis=0) if has_missing else mean
    scale = (
        np.nanstd(rows, axis=0)
        if has_missing
        else np.sqrt(column_squares(rows) / len(rows) - mean**2)
    )
    if np.median(scale) > SWAMPED:
        return None
    centre, loadings, noise, df = start()
    return Structure(mean + scale * centre, loadings * scale[:, None], noise * scale**2, df)


def _structured(rows: Array, weights: Array, df: float, start: Start | None) -> Scatter:
    em, first = FactorEM(rows, weights), _rescaled(start, rows) if start else None
    structure, factors = em.converge(first) if first else em.fit(df)
    if len(rows) > rows.shape[1]:
        mean, scatter = em.expected_scatter(structure, factors)
        root = matrix_root(scatter)
    else:
        mean, root = em.expected_root(structure, factors)
    return Scatter(mean, root, factors.row_weights, structure.df, structure)
