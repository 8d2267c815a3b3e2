"""What the factor distributions of a model that a user built or changed say about its rows."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.factor.labels import BETWEEN_FACTORS, PATTERN, factor_names
from spikefactor.models.column_order import is_reordered, require_first_order
from spikefactor.models.distributions import (
    FactorNormalRV,
    factor_variables,
    is_correlated,
    parameters_of,
)
from spikefactor.models.kernels.ops import known_value
from spikefactor.notes import Kind, Note
from spikefactor.numerics.student_t import LOWEST_DF
from spikefactor.posterior.chains.sampler import Sampler, flat_variables
from spikefactor.posterior.rows.row_distribution import RowDistribution, thinned
from spikefactor.sample import Sample

# A feature's mean is off if it misses by this share of its sd, and by this many standard errors.
OFF_SHARE, OFF_ERRORS = 0.25, 5.0
FIELD_DIMS = PATTERN, ("feature",), (), BETWEEN_FACTORS, ("feature",), ("factor",)


def observed_tables(model: pm.Model) -> list[tuple[Any, Any]]:
    """Return each variable over rows that the model observes, with its table."""
    return [
        (each, model.rvs_to_values[each])
        for each in factor_variables(model)
        if each in model.observed_RVs and isinstance(each.owner.op, FactorNormalRV)
    ]


def _observed(sampler: Sampler) -> list[tuple[Any, Any]]:
    """Return those whose rows differ at most in their means."""
    tables = observed_tables(sampler.model)
    return [(it, table) for it, table in tables if table.ndim == parameters_of(it)[0].ndim == 2]


def require_column_order(model: pm.Model, sample: Sample | None) -> None:
    """Refuse observed columns that are in another order than their labels, where that shows.

    It does by the names of a `sample` of the same rows, or beside the rows that came first.
    """
    for variable, tensor in observed_tables(model):
        table = np.atleast_2d(known_value(tensor))
        labels = _features(model, variable, table.shape[-1])
        require_first_order(variable, table, labels)
        if sample and sample.rows is not None and is_reordered(sample.features, labels):
            seen = table[np.isfinite(table).any(axis=-1)]
            if np.array_equal(seen, sample.rows, equal_nan=True):
                raise DataError(
                    f"The observed {variable.name} have their columns in the order of data, and "
                    "the model's labels are in another. Put the columns in the labels' order."
                )


def _features(model: pm.Model, variable: Any, p: int) -> list[Any]:
    """Return the names of a table's columns: its dimension's, its own, or the loadings'."""
    dimension = (model.named_vars_to_dims.get(variable.name) or [None])[-1]
    own = getattr(model.rvs_to_values[variable].tag, "columns", None)
    of_loadings = (model.named_vars_to_dims.get("loadings") or ["feature"])[0]
    choices = model.coords.get(dimension), own, model.coords.get(of_loadings), range(p)
    return next([*map(str, each)] for each in choices if each is not None and len(each) == p)


def own_distribution(sampler: Sampler, posterior: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return some draws of a row's distribution, for `predict`, if the model has just one.

    They are the distribution's own parameters, whatever the user's variables are called.
    """
    if not (sampler.graph and len(factor_variables(sampler.model)) == len(_observed(sampler)) == 1):
        return {}
    [(variable, _)], few = _observed(sampler), thinned(posterior)
    given = parameters_of(variable)[:5]
    loadings, noise, mean, correlation, df = sampler.graph.evaluate(given, flat_variables(few))
    count, p, k = loadings.shape
    if mean.size > count * p or np.median(df) < LOWEST_DF:
        return {}
    df = np.maximum(df, LOWEST_DF)
    inflation, units = 1 / (1 - 2 / df[:, None]), sampler.settings.preprocessing
    location, scale = (
        (0, 1) if units is None else (units[it].values for it in ("location", "scale"))
    )
    root = np.linalg.cholesky(correlation) if is_correlated(given[3]) else np.eye(k)
    arrays = RowDistribution(
        loadings / np.reshape(scale, (-1, 1)),
        noise * inflation / scale**2,
        df,
        root * np.sqrt(inflation)[..., None],
        (mean.reshape(count, p) - location) / scale,
        np.zeros((count, k)),
    )
    factors = sampler.model.coords.get(sampler.symmetries[0].dimension) or factor_names(k)
    distribution = xr.Dataset(
        {
            name: (("kept_draw", *dims), values)
            for name, dims, values in zip(RowDistribution._fields, FIELD_DIMS, arrays, strict=True)
        },
        {"feature": _features(sampler.model, variable, p), "factor": list(factors)},
    )
    plain = xr.Dataset(
        {"location": ("feature", np.zeros(p)), "scale": ("feature", np.ones(p))},
        {"feature": distribution["feature"]},
        {"df": np.inf, "n_effective": np.inf},
    )
    return {"row_distribution": distribution, "preprocessing": plain if units is None else units}


def notes_on_means(sampler: Sampler) -> list[Note]:
    """Say if a model holds the rows' mean far from where it is, which a factor then takes up.

    That is refused where the user did not choose it: a built-in model holds the mean of the rows
    that it was built from, and `pm.observe` has brought others.
    """
    if sampler.graph is None:
        return []
    graph, notes = sampler.graph, []
    first_rows = (sampler.settings.kind != "custom" and sampler.model.coords.get("obs")) or ()
    starts = graph.start(0), graph.start(1)
    free = graph.constrained({name: np.array([it[name] for it in starts]) for name in starts[0]})
    for variable, table in _observed(sampler):
        [(mean, other)] = graph.evaluate([parameters_of(variable)[2]], free)
        if not np.array_equal(mean, other):
            continue
        errors = np.ma.masked_invalid(known_value(table) - mean)
        # Only the table that a distribution was built with has this tag.
        is_brought = first_rows and variable.name == "rows" and not hasattr(table.tag, "columns")
        shares = 1 / errors.count(axis=0).clip(1) + (1 / len(first_rows) if is_brought else 0)
        limits = np.maximum(OFF_SHARE, OFF_ERRORS * np.sqrt(shares))
        is_off = np.ma.filled(np.abs(errors.mean(axis=0)) > limits * errors.std(axis=0), False)
        if names := np.array(_features(sampler.model, variable, len(is_off)))[is_off].tolist():
            if is_brought:
                raise DataError(
                    "The model holds the mean at that of the rows it was built from, and these "
                    f"differ in {list_names(names)}. A factor would take up that difference. Build "
                    "the model anew from these rows."
                )
            text = (
                f"The model holds the mean of {variable.name} far from the observed one in "
                f"{list_names(names)}, so the loadings describe that distance too. Centre the "
                "rows, or give mu a prior."
            )
            notes.append(Note(Kind.ASSUMPTION, text, names))
    return notes
