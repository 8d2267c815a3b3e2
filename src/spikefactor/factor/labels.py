"""Put labels on the arrays of a factor model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from spikefactor.factor.rotation.rotations import Rotated
from spikefactor.numerics.arrays import Array

PATTERN = ("feature", "factor")
BETWEEN_FACTORS = ("factor", "factor_bis")
BETWEEN_FEATURES = ("feature", "feature_bis")

type Variables = Mapping[str, tuple[tuple[str, ...], Array]]


def factor_names(k: int) -> list[str]:
    """Return the labels F1 … Fk."""
    return [f"F{number}" for number in range(1, k + 1)]


def factor_arrays(rotated: Rotated) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Return the pattern and the factor correlations, ready for `labelled`."""
    return {
        "loadings": (PATTERN, rotated.loadings),
        "factor_correlation": (BETWEEN_FACTORS, rotated.factor_correlation),
    }


def labelled_dataset(
    variables: Variables, features: Sequence[str], factors: Sequence[str]
) -> xr.Dataset:
    """Turn arrays, given with their dimensions, into a Dataset with the labels that they need."""
    names = dict.fromkeys(BETWEEN_FEATURES, features) | dict.fromkeys(BETWEEN_FACTORS, factors)
    used = dict.fromkeys(dim for dims, _ in variables.values() for dim in dims if dim in names)
    indexes = {dim: (dim, pd.Index(names[dim], dtype=object)) for dim in used}
    return xr.Dataset({**variables, **indexes})


def labelled(
    variables: Variables, features: Sequence[str], factors: Sequence[str]
) -> dict[str, Any]:
    """Return the same as DataArrays, which share their indexes."""
    dataset = labelled_dataset(variables, features, factors)
    return {name: dataset[name] for name in variables}


def row_coordinates(index: pd.Index, dims: Collection[str] = ()) -> xr.Coordinates:
    """Return the rows' own labels as the dimension `obs`, apart from the result's other `dims`."""
    if isinstance(index, pd.MultiIndex):
        names = [f"{name}_level" if name in ("obs", *dims) else name for name in index.names]
        return xr.Coordinates.from_pandas_multiindex(index.set_names(names), "obs")
    return xr.Coordinates({"obs": index.rename("obs")})
