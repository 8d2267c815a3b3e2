"""Rules that hold the correlations' eigenvalues against simulated ones."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from spikefactor.errors import DataError
from spikefactor.factor.estimators.minres import fit_minres
from spikefactor.factor.estimators.solution import Solution
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.random_matrix import (
    TRIDIAGONAL_FEATURES,
    correlation_spectra,
    null_correlation_spectra,
    unequal_edge_location,
    wishart_root,
)
from spikefactor.parallel import generator
from spikefactor.rank.rules.choice import (
    DRAW_BUDGET,
    FEWEST_DRAWS,
    TIE,
    Choice,
    Options,
    first_failure,
)
from spikefactor.rank.rules.factor_fits import successive_fits
from spikefactor.sample import Sample, root_of

LEVEL = 0.05
# A call is close if a level between these would have changed it.
CLOSE_LEVELS = (0.01, 0.15)
# NEST starts with this share of the budget, or else the fewest draws that show a spread.
FIRST_SHARE, FEWEST_FIRST_DRAWS = 0.1, 4
# The Tracy-Widom 95% quantile, and a value that is passed less than once in a thousand times.
TRACY_WIDOM_95, CLEAR_OF_EDGE = 0.98, 4.0
# One factor is identified by this many features.
FEWEST_FOR_ONE_FACTOR = 3
# More steps than these move the noise's quantiles by less than the draws' own error.
NULL_FACTOR_STEPS = 100


def parallel(sample: Sample, options: Options) -> Choice:
    """Keep the leading eigenvalues above the 95% quantiles of independent features' (Horn 1965).

    This is the number of components of psych's `fa.parallel`.
    """
    values = sample.eigenvalues(standardize=True)
    return _against_noise(values, options.once(_null_spectra, sample), options)


def parallel_factors(sample: Sample, options: Options) -> Choice:
    """Do the same with the communalities of one minres factor on the diagonal.

    This is the number of factors of psych's `fa.parallel`. The noise is reduced in the same way.
    With many features its factor has communalities near θ/p, where θ is its first eigenvalue less
    one. To first order they add θ/p to each eigenvalue, and 3θ/p to the first.
    """
    p, root = sample.n_features, root_of(sample, standardize=True)
    if p < FEWEST_FOR_ONE_FACTOR:
        raise DataError("This rule needs more than two features. Choose another rule.")
    values = np.linalg.eigvalsh(root.T @ root - np.diag(fit_minres(root, 1).uniquenesses))[::-1]
    if p < TRIDIAGONAL_FEATURES:
        rng = generator(options.random_seed)
        null = _reduced_null_spectra(sample.dof, p, rng, options.draws or FEWEST_DRAWS)
    else:
        null = options.once(_null_spectra, sample) - 1
        null += null[:, :1] / p * np.where(np.arange(null.shape[1]), 1, 3)
    return _against_noise(values, null, options, relative=False)


def _null_spectra(sample: Sample, options: Options) -> Array:
    count, rng = len(sample.eigenvalues(standardize=True)), generator(options.random_seed)
    draws = options.draws_for(count)
    return null_correlation_spectra(sample.dof, sample.n_features, rng, draws)[:, :count]


def _reduced_null_spectra(dof: float, p: int, rng: np.random.Generator, count: int) -> Array:
    """Draw the correlations of noise, fit one factor to each, and return the reduced spectra.

    Given the others, the least-squares loading is λ_i = Σ_{j≠i} r_ij λ_j / Σ_{j≠i} λ_j². All move
    half way there at once, from the first principal axis.
    """
    roots = wishart_root(dof, p, rng, count)
    roots /= np.linalg.norm(roots, axis=1, keepdims=True)
    reduced = roots.mT @ roots - np.eye(p)
    values, vectors = np.linalg.eigh(reduced)
    loadings = vectors[..., -1] * np.sqrt(values[:, -1:])
    for _ in range(NULL_FACTOR_STEPS):
        others = np.vecdot(loadings, loadings)[:, None] - loadings**2
        loadings = ((loadings + np.matvec(reduced, loadings) / others.clip(TIE)) / 2).clip(-1, 1)
    return np.linalg.eigvalsh(reduced + loadings[..., None] ** 2 * np.eye(p))[:, ::-1]


def _against_noise(values: Array, null: Array, options: Options, relative: bool = True) -> Choice:
    low, median, high = np.quantile(null, [LEVEL, 0.5, 1 - LEVEL], axis=0)
    choice = first_failure(values, high[: options.limit(len(high) - 1) + 1], relative=relative)
    p_values = (null >= values[: len(high)]).mean(axis=0)
    band = {"noise_low": low, "noise_median": median, "noise_high": high}
    return _with_p_values(choice._replace(scree={**choice.scree, **band}), p_values)


def nest(sample: Sample, options: Options) -> Choice:
    """Apply the next eigenvalue sufficiency test (Achim 2017).

    k factors suffice if ℓ_{k+1} is below the 95% quantile of its value in samples from the
    k-factor model, here fitted by maximum likelihood. With many features, an eigenvalue far above
    a Tracy-Widom bound on that quantile passes with no simulation.
    """
    values = sample.eigenvalues(standardize=True)
    rng = generator(options.random_seed)
    most = options.draws_for(len(values))
    affordable = int(FIRST_SHARE * min(DRAW_BUDGET / len(values) ** 2, most))
    first = options.draws or max(affordable, FEWEST_FIRST_DRAWS)
    thresholds, p_values = [], []
    for k, fit in enumerate(successive_fits(sample, options)):
        if sample.n_features >= TRIDIAGONAL_FEATURES:
            centre, scale = _edge_bound(fit, sample.dof)
            if values[k] > centre + CLEAR_OF_EDGE * scale:
                thresholds.append(centre + TRACY_WIDOM_95 * scale)
                p_values.append(0.0)
                continue
        draw = partial(correlation_spectra, fit.loadings, fit.uniquenesses, sample.dof, rng)
        null = _draw_until_clear(draw, k, values[k], first, most)
        thresholds.append(float(np.quantile(null, 1 - LEVEL)))
        p_values.append((null >= values[k]).mean())
        if values[k] <= thresholds[-1]:
            break
    return _with_p_values(first_failure(values, np.array(thresholds)), np.array(p_values))


def _edge_bound(fit: Solution, dof: float) -> tuple[float, float]:
    """Return the edge's μ and σ once k directions are taken from the rows and from the features.

    Eigenvalue k + 1 lies there if the k factors are strong, and lower if they are weak.
    """
    p, k = fit.loadings.shape
    rest = np.linalg.eigvalsh(fit.covariance())[: p - k]
    return unequal_edge_location(dof - k, rest * (dof - k) / dof)


def _draw_until_clear(
    draw: Callable[[int], Array], k: int, observed: float, first: int, most: int
) -> Array:
    """Double the draws of eigenvalue k + 1 until more would not change the test's outcome.

    From m draws the quantile has a standard error near 1.6/√m standard deviations. The margin
    is three of those, widened while the standard deviation is itself uncertain.
    """
    null = draw(first)[:, k]
    while (m := len(null)) < most:
        margin = 3 * 1.6 / math.sqrt(m) * (1 + 16 / m) * null.std(ddof=1)
        if abs(observed - np.quantile(null, 1 - LEVEL)) > margin:
            break
        null = np.concatenate([null, draw(min(m, most - m))[:, k]])
    return null


def _with_p_values(choice: Choice, p_values: Array) -> Choice:
    """Add each eigenvalue's share of draws above it, and whether the call was close."""
    strict, lenient = CLOSE_LEVELS
    kept_barely = (p_values[: choice.k] > strict).any()
    dropped_barely = not choice.at_limit and p_values[choice.k] < lenient
    scree = {**choice.scree, "p_value": p_values}
    return choice._replace(scree=scree, is_close=bool(kept_barely or dropped_barely))
