"""How a `Sample` becomes a model's likelihood: as rows, or else as a root of its covariance."""

import math
from typing import Any

import numpy as np
import pymc as pm

from spikefactor.models.covariance_root import CovarianceRoot
from spikefactor.models.distributions import (
    FactorNormal,
    FactorStudentT,
    GroupedRows,
    parameters_of,
)
from spikefactor.models.kernels.ops import known_value
from spikefactor.models.kernels.statistics import Statistics, root_statistics, row_statistics
from spikefactor.models.settings import datum, dimension
from spikefactor.numerics.arrays import Array
from spikefactor.sample import Sample, has_missing_values, root_of, scale_of

LIKELIHOODS = {"gaussian": FactorNormal, "student": FactorStudentT}
# With complete rows the mean tells nothing of the covariance, and is held at its estimate. Once a
# feature lacks this share of its values the two are entangled, and the mean is a parameter.
MANY_MISSING = 0.1
# A bias below this many standard errors leaves the coverage of an interval as it is.
NEGLIGIBLE_BIAS = 0.25
# The mean's prior is this many of the features' standard deviations wide. Beyond so many features
# it widens with √p, or the p priors together would pin the mean along each factor.
MEAN_SPREAD, FEW_FEATURES = 2.0, 25
# A covariance's features are grouped by their share of observed values, in steps of this ratio.
COVERAGE_STEP = 1.25
# Polychoric correlations are estimated pair by pair. A feature with a share s of its values has s
# of the rows beside a complete feature, and s² beside one like itself. It counts for s to
# this power, at which benchmarks/calibration.py finds that its intervals cover.
PAIRWISE_POWER = 4 / 3


def row_labels(sample: Sample) -> list[Any]:
    """Return one label for each row, as text where the index has several levels."""
    assert sample.index is not None
    return list(map(str, sample.index) if sample.index.nlevels > 1 else sample.index)


def reads_rows(sample: Sample, likelihood: str) -> bool:
    """Say whether the model is of the rows, which a Gaussian one is if they give the covariance."""
    return sample.rows is not None and (likelihood == "student" or sample.estimator == "pearson")


def observe(
    sample: Sample,
    loadings: Any,
    uniquenesses: Any,
    *,
    location: Array,
    scale: Array,
    factor_correlation: Any = None,
    df: Any = None,
    mean: Any = None,
    groups: np.ndarray | None = None,
    weights: Array | float | None = None,
) -> None:
    """Add the sample's likelihood, under the covariance ΛΦΛᵀ + diag(u) of (x − location)/scale.

    It is Student's t if `df` is given. The rows are observed in the data's own units. Unless their
    `mean` is given, it is added where it must be a parameter. With a number for each row in
    `groups`, the parameters have a first axis for those. `weights` replace the sample's own.
    """
    model, feature = pm.modelcontext(None), dimension("feature")
    centre = pm.Data("location", location, dims=feature)
    units = pm.Data("scale", scale, dims=feature)
    if not reads_rows(sample, "gaussian" if df is None else "student"):
        root, (dof, coverage) = root_of(sample, standardize=False) / scale, _information(sample)
        CovarianceRoot(
            "covariance_root",
            loadings,
            uniquenesses,
            factor_correlation,
            dof=pm.Data("dof", dof),
            rank=len(root),
            coverage=coverage,
            observed=pm.Data("root", root, shape=root.shape),
        )
        return
    if mean is not None:
        centre = centre + units * mean
    elif has_free_mean(sample):
        width = MEAN_SPREAD * math.sqrt(max(sample.n_features / FEW_FEATURES, 1))
        spread = width * scale_of(sample, standardize=True)
        centre = pm.Normal(
            "mean", centre, pm.Data("mean_spread", spread, dims=feature), dims=feature
        )
    model.add_coord(dimension("obs"), row_labels(sample))
    options: dict[str, Any] = {"observed": sample.rows, "dims": (dimension("obs"), feature)}
    options["weights"] = likelihood_weights(sample) if weights is None else weights
    # Student's t takes the scatter, which is less than its covariance.
    units = units if df is None else units * (1 - 2 / df) ** 0.5
    parameters = units[:, None] * loadings, units**2 * uniquenesses, centre, factor_correlation
    if groups is not None:
        GroupedRows("rows", *parameters, nu=np.inf if df is None else df, groups=groups, **options)
    elif df is None:
        FactorNormal("rows", *parameters, **options)
    else:
        FactorStudentT("rows", *parameters, nu=df, **options)


def has_free_mean(sample: Sample) -> bool:
    """Say whether a model of the rows has the mean as a parameter."""
    return bool(_coverage(sample).min() < 1 - MANY_MISSING)


def residual_shrinkage(sample: Sample, likelihood: str) -> float:
    """Return what the rows' spread loses to an estimated mean and covariates, where that matters.

    Residuals have (N − q)/N of the variance after q estimates. The average uniqueness has a
    relative error near √(2/Np), so with many features that would be many standard errors.
    """
    if not reads_rows(sample, likelihood):
        return 1.0
    lost = (sample.n_effective - sample.dof - has_free_mean(sample)) / sample.n_obs
    error = math.sqrt(2 / (sample.n_obs * sample.n_features))
    return math.sqrt(1 - lost) if lost > NEGLIGIBLE_BIAS * error else 1.0


def _coverage(sample: Sample) -> Array:
    """Return each feature's share of observed values."""
    if sample.rows is None or not has_missing_values(sample):
        return np.ones(sample.n_features)
    return np.average(~np.isnan(sample.rows), axis=0, weights=sample.weights)


def _information(sample: Sample) -> tuple[float, Array]:
    """Return the covariance's degrees of freedom, and each feature's share of them."""
    shares = _coverage(sample)
    if shares.min() >= (1 - MANY_MISSING) * shares.max():
        return float(sample.dof), np.ones(len(shares))
    power = PAIRWISE_POWER if sample.estimator == "polychoric" else 1
    steps = np.round(power * np.log(shares / shares.max()) / math.log(COVERAGE_STEP))
    # `dof` is that of an average pair of features. Here it is that of the most complete one.
    return float(sample.dof * shares.max() / shares.mean()), COVERAGE_STEP**steps


def likelihood_weights(sample: Sample) -> Array | float:
    """Return case weights that add up to the number of independent rows, less any covariates."""
    share = (sample.n_weighted - (sample.n_effective - 1 - sample.dof)) / sample.n_obs
    return round(share, 12) * (1.0 if sample.weights is None else sample.weights)


def observed_rows(model: pm.Model) -> tuple[Array, Array]:
    """Return the rows that `observe` gave the model, in the data's units, and their weights."""
    rows, weights = model.rvs_to_values[model["rows"]], parameters_of(model["rows"])[-1]
    rows, weights = (known_value(each) for each in (rows, weights))
    return rows, np.broadcast_to(weights, len(rows))


def kernel_data(model: pm.Model, members: Any = slice(None)) -> Statistics:
    """Return what the model observes, or some rows of it, about its location and in its units."""
    if "root" in model.named_vars:
        patterns, shares = (it.data.copy() for it in parameters_of(model["covariance_root"])[4:6])
        root, dof = datum(model, "root"), datum(model, "dof")
        return Statistics(*root_statistics(root, dof, patterns, shares))
    rows, weights = (each[members] for each in observed_rows(model))
    rows = (rows - datum(model, "location")) / datum(model, "scale")
    return row_statistics(rows, weights, sufficient="df" not in model)
