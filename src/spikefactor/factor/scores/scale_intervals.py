"""Intervals for alpha and omega, from each row's influence on the items' covariance S.

They need no normality, and allow for missing values, weights and clusters as the sample does.
"""

from statistics import NormalDist

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import as_correlation
from spikefactor.sample import Sample, matrix_of
from spikefactor.sample.influence.units import unit_influence

# Two items identify only the product of their loadings. This settles the rest, which has no effect.
RIDGE = 1e-9


def log_errors(sample: Sample, signs: Array, loadings: Array) -> Array:
    """Return the standard errors of log(1 − alpha) and of log(1 − omega).

    The loadings are those of one factor of the Pearson correlations. Categorical omega varies much
    as this linear one does, and takes its error.
    """
    covariance = matrix_of(sample, standardize=False)
    gradients = np.array([_of_alpha(covariance, signs), _of_omega(covariance, signs, loadings)])
    return np.sqrt(unit_influence(sample, standardize=False).variances(gradients))


def interval(estimate: Array, log_error: Array, level: float) -> tuple[Array, Array]:
    """Return the bounds on the scale of log(1 − reliability), where it is near normal."""
    # At a Heywood case the error has no bound, and nor has the interval.
    with np.errstate(over="ignore"):
        reach = np.exp(NormalDist().inv_cdf((1 + level) / 2) * log_error)
    return 1 - (1 - estimate) * reach, 1 - (1 - estimate) / reach


def _of_alpha(covariance: Array, signs: Array) -> Array:
    """Differentiate log(1 − alpha) = log(m tr S − V) − log V + constant, where V = keyᵀS key."""
    m, pairs = len(signs), np.outer(signs, signs)
    variance = signs @ covariance @ signs
    return (m * np.eye(m) - pairs) / (m * covariance.trace() - variance) - pairs / variance


def _of_omega(covariance: Array, signs: Array, loadings: Array) -> Array:
    """Differentiate log(1 − omega) = log E − log V, where E = Σ s_jj (1 − λ_j²).

    Least squares off the diagonal moves λ by H⁻¹ dR λ, with H = λλᵀ + diag(‖λ‖² − 2λ²).
    """
    correlation, scale = as_correlation(covariance)
    hessian = np.outer(loadings, loadings) + np.diag(loadings @ loadings - 2 * loadings**2 + RIDGE)
    half = -np.outer(np.linalg.solve(hessian, scale**2 * loadings), loadings)
    by_correlation = (half + half.T) * (1 - np.eye(len(signs)))
    by_variances = 1 - loadings**2 - (by_correlation * correlation).sum(axis=1) / scale**2
    by_covariance = by_correlation / np.outer(scale, scale) + np.diag(by_variances)
    errors = scale**2 @ (1 - loadings**2)
    return by_covariance / errors - np.outer(signs, signs) / (signs @ covariance @ signs)
