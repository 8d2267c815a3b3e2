"""What was done to a sample's values, as a Dataset that a posterior carries to read new rows.

It holds only arrays and text, so that any netCDF writer keeps it.
"""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from spikefactor.numerics.arrays import Array
from spikefactor.sample.core import Sample
from spikefactor.sample.covariates import Coding
from spikefactor.sample.quantities import scale_of
from spikefactor.sample.source import Source
from spikefactor.sample.table import MOST_CATEGORIES, Table
from spikefactor.sample.transforms import Transform

# A continuous margin is kept as its quantiles at these normal scores, and is linear between them.
KNOTS = np.linspace(-3, 3, MOST_CATEGORIES)


def preprocessing_of(
    sample: Sample, *, standardize: bool, copula: bool = False, location: Array | None = None
) -> xr.Dataset:
    """Describe how a model of this sample reads a row.

    A feature is `location` plus `scale` times the model's variable. Where there are
    `margin_values`, that gives instead the normal variable behind the feature, and
    `margin_scores` has its value at each of them: for an ordinal item, the threshold above.
    """
    source, p = sample._source, sample.n_features
    location = sample.mean if location is None else location
    scale = scale_of(sample, standardize=standardize)
    arrays: dict[str, Any] = {}
    attrs: dict[str, Any] = {"df": np.inf if copula or sample.df is None else sample.df}
    attrs["n_effective"] = sample.n_effective
    if source is not None:
        table, latent = source.table, sample._estimate.latent
        attrs["reading"] = json.dumps(_reading(source), default=_plain)
        if source.slopes is not None:
            arrays["slopes"] = ("covariate", "feature"), source.slopes
        if copula or latent is not None:
            ranked = np.ones(p, bool) if copula else table.ordinal
            assert ranked is not None
            arrays |= _margins(table, ranked)
            location = np.where(ranked, 0, location)
            scale = np.ones(p) if copula else scale
        if latent is not None and table.design is not None and not copula:
            arrays["latent_slopes"] = ("covariate", "feature"), latent.slopes(p)
    arrays |= {"location": ("feature", location), "scale": ("feature", scale)}
    return xr.Dataset(arrays, {"feature": list(sample.features)}, attrs)


def _margins(table: Table, ranked: np.ndarray) -> dict[str, Any]:
    values, scores = np.full((2, len(ranked), MOST_CATEGORIES), np.nan)
    is_ordinal = np.zeros(len(ranked), bool)
    for j in np.flatnonzero(ranked):
        seen = ~np.isnan(table.values[:, j])
        levels, codes = np.unique(table.values[seen, j], return_inverse=True)
        counts = np.bincount(codes, table.case_weights[seen])
        totals, is_ordinal[j] = counts.cumsum(), len(levels) <= MOST_CATEGORIES
        normal = ndtri((totals if is_ordinal[j] else totals - counts / 2) / totals[-1])
        if not is_ordinal[j]:
            nearest = np.unique([0, *np.abs(normal[:, None] - KNOTS[1:-1]).argmin(axis=0)])
            kept = np.union1d(nearest, [len(levels) - 1])
            levels, normal = levels[kept], normal[kept]
        values[j, : len(levels)], scores[j, : len(levels)] = levels, normal
    return {
        "margin_values": (("feature", "knot"), values),
        "margin_scores": (("feature", "knot"), scores),
        "is_ordinal": ("feature", is_ordinal.astype(np.int8)),
    }


def _reading(source: Source) -> dict[str, Any]:
    return {
        "pivots": source.table.pivots,
        "codebook": [(columns, list(coding.items())) for columns, coding in source.table.codebook],
        "transform": source.transform,
        "coding": source.coding,
    }


def _plain(value: Any) -> Any:
    """Return what JSON has no type for as a list or a number, or else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def source_of(preprocessing: xr.Dataset) -> Source:
    """Return a source with no rows, whose `apply` treats new ones as the sample's were treated."""
    reading = json.loads(preprocessing.attrs.get("reading", "{}"))
    features = tuple(preprocessing["feature"].values.tolist())
    table = Table(
        np.empty((0, len(features))),
        features,
        pd.RangeIndex(0),
        pivots=reading.get("pivots", {}),
        codebook=tuple((tuple(names), dict(pairs)) for names, pairs in reading.get("codebook", ())),
    )
    coding = transform = None
    if reading.get("coding"):
        names, levels, centre, basis = reading["coding"]
        levels = {name: pd.Index(each) for name, each in levels.items()}
        coding = Coding(tuple(names), levels, np.array(centre), np.array(basis))
    if reading.get("transform"):
        name, changed, *rest = reading["transform"]
        transform = Transform(name, tuple(changed), *rest)
    slopes: Array | None = preprocessing["slopes"].values if "slopes" in preprocessing else None
    return Source(table, "pearson", "auto", coding, slopes, transform)
