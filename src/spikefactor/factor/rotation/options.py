"""The options of a rotation, as a user gives them."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, look_up
from spikefactor.factor.key import Key, key_signs
from spikefactor.factor.labels import PATTERN, factor_names, labelled
from spikefactor.factor.rotation.rotations import ROTATIONS

# The least value of each parameter, which it must exceed.
LOWER_BOUNDS = {"gamma": -math.inf, "delta": 0, "power": 1}


class RotationOptions(TypedDict, total=False):
    """Changes to a rotation's defaults.

    Attributes
    ----------
    normalize
        Kaiser's normalisation. On for varimax and promax, as in R's stats, and off for the rest,
        as in GPArotation.
    oblique
        Whether factors may correlate. Oblimin, geomin and target rotation are oblique.
    gamma, delta, power
        The parameter of oblimin (0) or varimax (1), of geomin (0.01) and of promax (4).
    target
        For target rotation, the loadings to approach, with NaN for those left free. A labelled
        table is matched by feature, and features that it lacks are free. Or a key, from each
        factor's name to its items: their other loadings approach zero.
    restarts
        Random starts, tried beside the principal axes.
    """

    normalize: bool
    oblique: bool
    gamma: float
    delta: float
    power: float
    target: Key | ArrayLike | pd.DataFrame | xr.DataArray
    restarts: int


def rotation_settings(
    rotation: str | None, options: RotationOptions, features: Sequence[str], k: int
) -> dict[str, Any]:
    """Check the options, and return every setting of the rotation, the defaults included."""
    settings = {} if rotation is None else look_up(ROTATIONS, rotation, "rotation").settings()
    allowed = [*settings, *["target"] * (rotation == "target")]
    for name, value in options.items():
        if name not in allowed:
            raise DataError(
                f"{name} is not an option of rotation={rotation!r}. "
                f"Its options are: {', '.join(allowed) or 'none'}."
                + ' Add rotation="target".'
                * (name == "target")
            )
        settings[name] = _checked(name, value)
    if rotation == "target":
        settings["target"] = _labelled_target(settings.get("target"), features, k)
    elif rotation is not None and settings["oblique"] and settings.get("gamma", 0) >= 1:
        raise DataError("With gamma ≥ 1 oblique factors collapse into one. Lower gamma.")
    return settings


def _checked(name: str, value: Any) -> Any:
    if name in LOWER_BOUNDS:
        if not (isinstance(value, Real) and LOWER_BOUNDS[name] < float(value) < math.inf):
            raise DataError(f"{name} is {value!r}. Give a number above {LOWER_BOUNDS[name]}.")
        return float(value)
    if name == "restarts":
        return whole_number(name, value, 0)
    return value if name == "target" else bool(value)


def _labelled_target(target: Any, features: Sequence[str], k: int) -> xr.DataArray:
    names = factor_names(k)
    if isinstance(target, Mapping):
        signs = key_signs(target, features)
        if signs.shape[1] != k:
            raise DataError(
                f"The key names {signs.shape[1]} factors and k is {k}. Fit as many, or "
                "choose another rotation, whose factors can still be compared with the key."
            )
        is_zero = (signs.to_numpy() == 0) & signs.to_numpy().any(axis=1, keepdims=True)
        names, target = list(signs.columns), np.where(is_zero, 0, np.nan)
    if isinstance(target, xr.DataArray):
        if "factor" in target.indexes and target.indexes["factor"].inferred_type == "string":
            names = list(target.indexes["factor"])
        target = target.transpose(..., "factor", missing_dims="ignore").to_pandas()
    if isinstance(target, pd.DataFrame) and not isinstance(target.index, pd.RangeIndex):
        target = target.rename(index=str).reindex(features)
    values = np.asarray(target, float)
    if values.shape != (len(features), k) or np.isinf(values).any():
        raise DataError(
            f"Target rotation needs target=, a table of {len(features):,} features by {k} factors "
            "with NaN for the loadings left free."
        )
    if np.count_nonzero(np.isfinite(values)) < k * (k - 1):
        raise DataError(
            f"The target fixes too few loadings to settle {k} factors. Give at least {k - 1} for "
            "each, under the features' own names."
        )
    return labelled({"target": (PATTERN, values)}, features, names)["target"]
