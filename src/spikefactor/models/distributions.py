"""PyMC distributions whose covariance is ΛΦΛᵀ + diag(u), with the factors integrated out."""

from copy import copy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pymc.util import get_transformed_name
from pytensor.graph import Constant, Variable
from pytensor.tensor.random.utils import normalize_size_param

from spikefactor.errors import DataError
from spikefactor.models.column_order import is_reordered, watch_columns
from spikefactor.models.kernels.ops import row_density

# An empty matrix stands for uncorrelated factors, which then cost nothing.
UNCORRELATED = np.zeros((0, 0))


def is_correlated(correlation: Any) -> bool:
    """Say whether a distribution was given factor correlations."""
    return correlation.type.shape != UNCORRELATED.shape


def uncorrelated_loadings(loadings: Any, correlation: Any) -> Any:
    """Return the loadings on uncorrelated factors."""
    return loadings @ pt.linalg.cholesky(correlation) if is_correlated(correlation) else loadings


def coloured(white: Any, loadings: Any, uniquenesses: Any) -> Any:
    """Turn k + p standard normals, along the last axis, into a row."""
    k = loadings.shape[-1]
    common = (white[..., None, :k] * loadings).sum(axis=-1)
    return common + white[..., k:] * pt.sqrt(uniquenesses)


class FactorRV(SymbolicRandomVariable):
    """A variable whose first parameters are Λ and u."""


class FactorNormalRV(FactorRV):
    """Rows, from the loadings, the uniquenesses, the mean, Φ, ν and the rows' weights."""

    name = "factor_normal"
    extended_signature = "[rng],[size],(p,k),(p),(p),(j,j),(),()->[rng],(p)"
    _print_name = ("FactorNormal", "\\operatorname{FactorNormal}")

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> Any:
        """Build the graph that draws rows."""
        given = [pt.as_tensor(each) for each in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*given, ndims_params=cls.ndims_params)
        inputs = [rng.type(), size.type(), *(each.type() for each in given)]
        state, shape, loadings, uniquenesses, mu, correlation, nu, *groups, _ = inputs
        loadings = uncorrelated_loadings(loadings, correlation)
        loadings, uniquenesses, mu = (it[*groups, ...] for it in (loadings, uniquenesses, mu))
        width = loadings.shape[-2] + loadings.shape[-1]
        state, white = pt.random.normal(size=(*shape, width), rng=state, return_next_rng=True)
        rows = coloured(white, loadings, uniquenesses)
        if not (isinstance(given[4], Constant) and np.isinf(given[4].data)):
            state, spread = pt.random.chisquare(nu, size=shape, rng=state, return_next_rng=True)
            rows = rows * pt.sqrt(nu / spread)[..., None]
        return cls(inputs=inputs, outputs=[state, mu + rows])(rng, size, *given)


class FactorStudentTRV(FactorNormalRV):
    """The same with a scale of its own for each row."""

    name = "factor_student_t"
    _print_name = ("FactorStudentT", "\\operatorname{FactorStudentT}")


class GroupedRowsRV(FactorNormalRV):
    """The same with Λ, u, the mean and Φ of each group, and each row's group before its weight."""

    name = "grouped_rows"
    extended_signature = "[rng],[size],(g,p,k),(g,p),(g,p),(g,j,j),(),(),()->[rng],(p)"
    _print_name = ("GroupedRows", "\\operatorname{GroupedRows}")


class _OverRows(pm.Continuous):
    """What the two distributions over rows share."""

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        dims = kwargs.get("dims")
        dimension = (dims if isinstance(dims, str) else dims[-1]) if dims else "feature"
        if observed is not None and not isinstance(observed, Variable):
            # As a tensor the missing values reach the density, and PyMC does not impute them.
            table, observed = observed, pt.constant(_table(name, observed), name=name)
            observed.tag.columns = getattr(table, "columns", None)
            _require_order(name, observed.tag.columns, dimension)
        variable = super().__new__(cls, name, *args, observed=observed, **kwargs)
        mend_transform_names()
        if observed is not None:
            _require_equal("features", rows=observed, loadings=variable.owner.inputs[2].mT)
            watch_columns(variable, observed, dimension)
        return variable

    @classmethod
    def _dist(
        cls, loadings: Any, noise: Any, mu: Any, correlation: Any, nu: Any, weights: Any, **kw: Any
    ) -> Any:
        loadings, noise, correlation = structure_tensors(loadings, noise, correlation)
        mu, nu, weights = float_tensor(mu), float_tensor(nu), float_tensor(weights)
        if nu.ndim:
            raise DataError("nu must be one number, which all rows share.")
        if mu.ndim == 0 or mu.type.broadcastable[-1]:
            mu = mu + pt.zeros_like(noise)
        _require_equal("features", mu=mu, loadings=loadings.mT)
        return super().dist([loadings, noise, mu, correlation, nu, weights], **kw)

    def support_point(rv: Any, size: Any, loadings: Any, noise: Any, mu: Any, *rest: Any) -> Any:
        """Start at the mean."""
        return pt.broadcast_to(mu, rv.shape)


class FactorNormal(_OverRows):
    """Gaussian rows with mean μ and covariance Σ = ΛΦΛᵀ + diag(u).

    No p x p matrix is formed. A NaN in the observed rows is a missing value, and is integrated
    out. With one mean for all rows, the cost of a gradient does not grow with the complete rows.

    Parameters
    ----------
    loadings
        Λ, with a row for each feature and a column for each factor.
    uniquenesses
        The noise variances u: one for each feature, or one for all.
    mu
        A number, a value for each feature, or a row of values for each row.
    factor_correlation
        Φ, which may be any covariance matrix of the factors. By default the identity.
    weights
        Case weights, which multiply the rows' log-densities.

    Examples
    --------
    >>> row = FactorNormal.dist([[0.8], [0.6]], [0.36, 0.64])
    >>> pm.logp(row, [[0, 0], [0, np.nan]]).eval(mode="FAST_COMPILE").round(3)
    array([-1.707, -0.919])
    """

    rv_type = FactorNormalRV
    rv_op = FactorNormalRV.rv_op
    support_point = _OverRows.support_point

    @classmethod
    def dist(
        cls,
        loadings: Any,
        uniquenesses: Any,
        mu: Any = 0,
        factor_correlation: Any = None,
        *,
        weights: Any = 1,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution outside a model."""
        return cls._dist(loadings, uniquenesses, mu, factor_correlation, np.inf, weights, **kwargs)


class FactorStudentT(_OverRows):
    """Student-t rows with `nu` degrees of freedom, location μ and scatter ΛΦΛᵀ + diag(u).

    Their covariance is the scatter times ν/(ν − 2). The other parameters are `FactorNormal`'s.

    Examples
    --------
    >>> row = FactorStudentT.dist([[0.8], [0.6]], [0.36, 0.64], nu=5)
    >>> pm.logp(row, [1, 1]).eval(mode="FAST_COMPILE").round(3)
    np.float64(-2.544)
    """

    rv_type = FactorStudentTRV
    rv_op = FactorStudentTRV.rv_op

    @classmethod
    def dist(
        cls,
        loadings: Any,
        uniquenesses: Any,
        mu: Any = 0,
        factor_correlation: Any = None,
        *,
        nu: Any,
        weights: Any = 1,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution outside a model."""
        return cls._dist(loadings, uniquenesses, mu, factor_correlation, nu, weights, **kwargs)


class GroupedRows(_OverRows):
    """Rows of several groups as one variable, so that LOO has one log-likelihood to read."""

    rv_type = GroupedRowsRV
    rv_op = GroupedRowsRV.rv_op

    @classmethod
    def dist(cls, *of_groups: Any, nu: Any, groups: Any, weights: Any, **kwargs: Any) -> Any:
        """Return the distribution outside a model."""
        parameters = [*of_groups, float_tensor(nu), pt.constant(groups), float_tensor(weights)]
        return super().dist(parameters, **kwargs)


@_logprob.register(GroupedRowsRV)
def _grouped_log_density(op: Any, values: Any, rng: Any, size: Any, *given: Any, **_: Any) -> Any:
    *of_groups, nu, groups, weights = given
    terms = [
        _log_density(op, values, rng, size, *(it[g] for it in of_groups), nu, weights * is_own)
        for g, is_own in enumerate(np.unique(groups.data)[:, None] == groups.data)
    ]
    return pt.add(*terms)


# Registered directly, since PyMC would stretch the result to the size that the model was built
# with, and `pm.observe` may bring another number of rows.
@_logprob.register(FactorNormalRV)
def _log_density(op: Any, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    [value], (loadings, noise, mu, correlation, nu, weights) = values, parameters
    value = float_tensor(value)
    if sum(not one for one in mu.type.broadcastable[:-1]):
        if value.ndim != mu.ndim or mu.ndim > 2:
            value, mu = pt.broadcast_arrays(value, mu)
        mu = mu if mu.ndim == 2 else mu.reshape((-1, mu.shape[-1]))
    else:
        mu = mu.dimshuffle("x", mu.ndim - 1)
    if value.ndim == 2:
        weights = pt.broadcast_to(weights, value.shape[:1])
        return row_density(loadings, noise, mu, correlation, nu, value, weights)
    rows = value.reshape((-1, value.shape[-1]))
    flat: Any = row_density(loadings, noise, mu, correlation, nu, rows, pt.ones(rows.shape[:1]))
    return weights * flat.reshape(tuple(value.shape)[:-1])


def mend_transform_names() -> None:
    """Take the underscore out of the names of the present model's transforms, such as LKJCorr's.

    `pm.compute_log_likelihood` cuts a name at its underscores, and would fail on those.
    """
    model = pm.modelcontext(None).root
    for variable, transform in model.rvs_to_transforms.items():
        if transform is not None and "_" in transform.name:
            mended = model.rvs_to_transforms[variable] = copy(transform)
            mended.name = transform.name.replace("_", "-")
            model.rvs_to_values[variable].name = get_transformed_name(variable.name, mended)


def factor_variables(model: pm.Model) -> list[Any]:
    """Return the model's variables that have one of these distributions, the observed first."""
    variables = model.observed_RVs + model.free_RVs
    return [each for each in variables if isinstance(each.owner.op, FactorRV)]


def structure_of(variable: Any) -> tuple[Any, Any, Any]:
    """Return the Λ, u and Φ of such a variable, or of its first group."""
    loadings, noise, *rest = parameters_of(variable)
    found = loadings, noise, rest[isinstance(variable.owner.op, FactorNormalRV)]
    return found if loadings.ndim == 2 else (found[0][0], found[1][0], found[2][0])


def parameters_of(variable: Any) -> list[Any]:
    """Return the parameters of a variable's distribution."""
    return variable.owner.op.dist_params(variable.owner)


def float_tensor(value: Any) -> Any:
    """Return numbers or variables as a tensor in double precision."""
    if isinstance(value, Variable) or (
        isinstance(value, list | tuple) and any(isinstance(each, Variable) for each in value)
    ):
        return pt.as_tensor(value, allow_xtensor_conversion=True).astype("float64")
    return pt.constant(np.array(value, float), dtype="float64")


def _table(name: str, observed: Any) -> np.ndarray:
    try:
        if hasattr(observed, "isna"):
            observed = observed.to_numpy(float, na_value=np.nan)
        rows = np.ma.filled(np.ma.asarray(observed, float), np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"The observed {name} must all be numbers, or NaN: {error}.") from None
    if np.isinf(rows).any():
        raise DataError(f"The observed {name} hold infinite values. Correct them, or give NaN.")
    return np.array(rows, order="C")


def _require_order(name: str, columns: Any, dimension: str) -> None:
    """Refuse a table whose columns would get each other's labels."""
    if is_reordered(columns, pm.modelcontext(None).coords.get(dimension)):
        raise DataError(
            f"The columns of the observed {name} are in another order than the dimension "
            f"{dimension}. Put them in its order."
        )


def structure_tensors(loadings: Any, uniquenesses: Any, correlation: Any) -> tuple[Any, Any, Any]:
    """Return Λ, u and Φ as tensors whose shapes agree."""
    loadings, noise = float_tensor(loadings), float_tensor(uniquenesses)
    correlation = float_tensor(UNCORRELATED if correlation is None else correlation)
    if loadings.ndim != 2 or noise.ndim > 1 or correlation.ndim != 2:
        raise DataError(
            "Give the loadings as a matrix of features by factors, the uniquenesses as a vector "
            "and the factor correlations as a matrix. Groups that differ in them need a "
            "distribution each."
        )
    if noise.ndim == 0:
        noise = pt.full(loadings.shape[:1], noise)
    _require_equal("features", uniquenesses=noise, loadings=loadings.mT)
    if is_correlated(correlation):
        _require_equal("factors", factor_correlation=correlation, loadings=loadings)
    return loadings, noise, correlation


def _require_equal(what: str, **tensors: Any) -> None:
    """Refuse two tensors whose last axes are known to differ."""
    lengths = {name: each.type.shape[-1] for name, each in tensors.items()}
    if len(set(lengths.values()) - {None}) > 1:
        counts = " and ".join(f"{length} in {name}" for name, length in lengths.items())
        raise DataError(f"The number of {what} is {counts}. Make them equal.")
