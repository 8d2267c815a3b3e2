"""Standard errors and intervals for rotated loadings, factor correlations and uniquenesses."""

from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from spikefactor.arguments import interval_level
from spikefactor.errors import DataError, list_names, look_up
from spikefactor.factor.estimators.registry import estimator_named
from spikefactor.factor.estimators.solution import heywood_cases, zero_uniquenesses
from spikefactor.factor.fit import FactorFit, require_fit
from spikefactor.factor.inference.bootstrap import bootstrap_errors
from spikefactor.factor.inference.reported import Reported
from spikefactor.factor.inference.sandwich import Sensitivity
from spikefactor.factor.labels import BETWEEN_FACTORS, PATTERN, labelled_dataset
from spikefactor.factor.rotation.rotations import newton_step
from spikefactor.notes import Kind, Note, notes_as_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample import Data, Sample, root_of
from spikefactor.sample.influence.units import unit_influence
from spikefactor.suitability import obstacle, require

METHODS = {
    "sandwich": "sandwich",
    "analytic": "sandwich",
    "normal": "normal",
    "bootstrap": "bootstrap",
}


def standard_errors(
    fit: FactorFit,
    data: Data,
    *,
    method: str | None = None,
    replicates: int = 1000,
    ci_prob: float | None = None,
    random_seed: Seed = DEFAULT_SEED,
    client: Any = None,
) -> xr.Dataset:
    """Return the standard errors of `loadings`, `factor_correlation` and `uniquenesses`.

    Each has an interval, under its name with `_lower` and `_upper`. They are symmetric for
    loadings, on Fisher's scale for correlations, and on the log scale for uniquenesses.

    Parameters
    ----------
    data
        The data that were fitted.
    method
        "sandwich" (also "analytic") holds without normality and for a model that is only
        approximate. "normal" assumes both, as lavaan does by default, and is what a covariance
        without rows gets. "bootstrap" refits, rotates and aligns each replicate. The default is
        the sandwich, or the bootstrap for p > n or a singular fit. The sandwich and the bootstrap
        honour the sample's clusters.
    replicates, random_seed, client
        The size of a bootstrap, which is rounded up to equal batches, its seed, and a Dask client
        to run it on.
    ci_prob
        The intervals' level. By default ArviZ's, 0.89 unless `az.rcParams` says otherwise.

    Examples
    --------
    >>> from spikefactor import datasets, fit_factors
    >>> pupils = datasets.holzinger_swineford()
    >>> errors = standard_errors(fit_factors(pupils, 4), pupils)
    >>> round(errors["loadings"].mean().item(), 2)
    0.06
    """
    require_fit(fit)
    sample = fit.fitted_sample(data)
    estimator = estimator_named(fit.method)
    is_analytic = estimator.curvature is not None and not obstacle("analytic_errors", sample)
    # With more zeros in Ψ² than factors the fitted covariance is singular, and has no curvature.
    is_singular = np.count_nonzero(fit.solution.psi2 == 0) > fit.k
    default = "sandwich" if is_analytic and not is_singular else "bootstrap"
    method = look_up(METHODS, method or default, "kind of standard errors")
    level = interval_level(ci_prob)
    model = Reported(estimator, fit.standardize, fit.solution, fit.rotated, fit.rotation_rule)
    notes = list(fit.notes)
    if sample.rows is None and method != "normal":
        notes.append(Note(Kind.ASSUMPTION, "The sample has no rows, so errors assume normal ones."))
        method = "bootstrap" if method == "bootstrap" else "normal"
    if method == "bootstrap":
        errors, failures = bootstrap_errors(model, sample, replicates, random_seed, client)
        text = f"{failures:,} replicates did not converge, and were kept."
        notes += [Note(Kind.NOT_CONVERGED, text)] * bool(failures)
    elif estimator.curvature is None:
        raise DataError(f'{fit.method} has no curvature on record. Use method="bootstrap".')
    else:
        require("analytic_errors", sample)
        if is_singular:
            raise DataError(
                f"The fitted covariance is singular in {list_names(fit.heywood)}, so analytic "
                'errors do not exist. Leave one of them out, or use method="bootstrap".'
            )
        with blas_threads_for(sample.n_features**2):
            errors = _analytic(model, sample, normal=method == "normal")
        if fit.heywood:
            text = f"At its bound, with no standard error: {list_names(fit.heywood)}."
            notes.append(Note(Kind.HEYWOOD, text, fit.heywood))
    result = _with_intervals(fit, errors, _quantile(level, sample))
    return result.assign_attrs(method=method, ci_prob=level, **notes_as_attrs(notes))


def _analytic(model: Reported, sample: Sample, *, normal: bool) -> Array:
    """Carry the sampling variance of S through the estimator and the rotation."""
    solution, root = model.solution, root_of(sample, standardize=model.standardize)
    bound, no_error = zero_uniquenesses(root, solution), heywood_cases(root, solution)
    model = model._replace(step=newton_step(model.rotated, model.rule))
    if normal:
        solution = solution._replace(psi2=np.where(bound, solution.psi2, solution.uniquenesses))
        root = np.linalg.cholesky(solution.covariance()).T
    sensitivity = Sensitivity(model.estimator, root, solution, standardize=model.standardize)
    blocks = (
        sensitivity.gaussian_scores(sample.dof)
        if normal
        else sensitivity.sample_scores(unit_influence(sample, standardize=model.standardize))
    )
    variances = np.zeros(
        model.rotated.loadings.size + model.rotated.factor_correlation.size + len(bound)
    )
    for scores in blocks:
        changes = sensitivity.changes(scores)
        if sensitivity.inverse.is_flat:
            raise DataError(
                "The loss is flat in some direction at this estimate, so analytic errors do not "
                'exist. Fit fewer factors, or use method="bootstrap".'
            )
        variances += column_squares(model.changes(*changes))
    variances[-len(bound) :][no_error] = np.nan
    return np.sqrt(variances)


def _quantile(level: float, sample: Sample) -> float:
    """Return the normal quantile, or with G clusters Student's on G − 1 degrees of freedom."""
    if sample.clusters is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(sample.clusters.max(), (1 + level) / 2))


def _with_intervals(fit: FactorFit, errors: Array, quantile: float) -> xr.Dataset:
    p, k = fit.loadings.shape
    of_loadings, of_correlations, of_uniquenesses = np.split(errors, [p * k, p * k + k * k])
    of_loadings, of_correlations = of_loadings.reshape(p, k), of_correlations.reshape(k, k)
    correlation = fit.factor_correlation.values * (1 - np.eye(k))
    uniquenesses = fit.uniquenesses.values
    variables: dict[str, tuple[tuple[str, ...], Array]] = {
        "loadings": (PATTERN, of_loadings),
        "factor_correlation": (BETWEEN_FACTORS, of_correlations),
        "uniquenesses": (("feature",), of_uniquenesses),
    }
    # The log scale would put the upper end far too high for an estimate this close to zero.
    near_zero = uniquenesses < quantile * of_uniquenesses
    relative = of_uniquenesses / np.where(near_zero | (uniquenesses == 0), np.inf, uniquenesses)
    for end, z in (("lower", -quantile), ("upper", quantile)):
        fisher = np.arctanh(correlation) + z * of_correlations / (1 - correlation**2)
        linear = (uniquenesses + z * of_uniquenesses).clip(0)
        variables |= {
            f"loadings_{end}": (PATTERN, fit.loadings.values + z * of_loadings),
            f"factor_correlation_{end}": (BETWEEN_FACTORS, np.tanh(fisher) + np.eye(k)),
            f"uniquenesses_{end}": (
                ("feature",),
                np.where(near_zero, linear, uniquenesses * np.exp(z * relative)),
            ),
        }
    return labelled_dataset(variables, fit.features, fit.factors)
