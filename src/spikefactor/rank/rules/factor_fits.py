"""Rules that remove one more factor at a time from the correlations and judge what is left."""

import math
from collections.abc import Iterator

import numpy as np

from spikefactor.factor.estimators.ml import solve_ml
from spikefactor.factor.estimators.solution import Solution, initial_shares
from spikefactor.numerics.linalg.spectra import largest_identified_k, principal_axes
from spikefactor.rank.rules.choice import TIE, USUAL_MAX_K, Choice, Options, smallest
from spikefactor.sample import Sample, matrix_of, root_of

# With more features than this, the uniquenesses change little from one k to the next.
MANY_FEATURES = 200
# The search ends this many steps past the best k. Factors come in falling order of strength, so
# the criterion seldom falls again.
PATIENCE = 2
# A fit ends when a step promises less than this gain in −2 log L for each feature. One more
# factor is charged about 2 for each.
DEVIANCE_TOLERANCE = 1e-3


def successive_fits(sample: Sample, options: Options) -> Iterator[Solution]:
    """Yield the maximum-likelihood fits of 0, 1, … factors to the correlations."""
    root, p = root_of(sample, standardize=True), sample.n_features
    fits = options.once(_first_fits, sample)
    for k in range(_largest_k(sample, options) + 1):
        if k == len(fits):
            start = fits[-1] if p > MANY_FEATURES else initial_shares(root, k)
            fits.append(solve_ml(root, k, start, DEVIANCE_TOLERANCE * p / sample.dof))
        yield fits[k]


def _first_fits(sample: Sample, _: Options) -> list[Solution]:
    """Return the fit of no factors, in a list that each rule extends as far as it needs."""
    p = sample.n_features
    return [Solution(np.zeros((p, 0)), np.ones(p), np.ones(p), p, True, 0)]


def _largest_k(sample: Sample, options: Options) -> int:
    """Return the top of the range, where the model is still identified and leaves some noise."""
    p, rank = sample.n_features, min(len(sample.eigenvalues(standardize=True)), int(sample.dof))
    return options.limit(min(largest_identified_k(p), rank - 2), options.usual_fits)


def factor_criterion(method: str, sample: Sample, options: Options) -> Choice:
    """Minimise the factor model's own AIC or BIC.

    With F the likelihood's discrepancy and d = ((p − k)² − p − k)/2 its degrees of freedom, the
    criterion is nF − 2d or nF − d log N, which is zero for the saturated model.
    """
    p = sample.n_features
    penalty = 2 if method == "aic" else math.log(sample.n_effective)
    saturated = np.log(sample.eigenvalues(standardize=True).clip(TIE)).sum() + p
    criterion = []
    for k, fit in enumerate(successive_fits(sample, options)):
        criterion.append(sample.dof * (fit.loss - saturated) - penalty * ((p - k) ** 2 - p - k) / 2)
        if k - np.argmin(criterion) >= PATIENCE:
            break
    return smallest(np.array(criterion))


def minimum_average_partial(sample: Sample, options: Options) -> Choice:
    """Minimise the mean squared partial correlation, given k components (Velicer 1976)."""
    p = sample.n_features
    limit = options.limit(p - 2, USUAL_MAX_K)
    residual = matrix_of(sample, standardize=True)
    _, components = principal_axes(root_of(sample, standardize=True), limit)
    criterion = []
    for component in [np.zeros(p), *components.T]:
        residual -= np.outer(component, component)
        precisions = 1 / residual.diagonal().clip(TIE)
        squares = residual**2
        np.fill_diagonal(squares, 0)
        criterion.append(precisions @ squares @ precisions / (p * max(p - 1, 1)))
    return smallest(np.array(criterion))
