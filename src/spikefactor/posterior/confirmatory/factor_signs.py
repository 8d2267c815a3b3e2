"""One sign for a factor in all draws, where its items leave the pattern's direction open."""

import numpy as np
import xarray as xr

from spikefactor.factor.labels import PATTERN

# A factor's two signs are mirror images, and not one cloud about zero, if this many sds from zero.
APART = 3.0


def with_steady_signs(variables: xr.Dataset) -> xr.Dataset:
    """Give each factor of a pattern the sign that it has in most of one mode's draws.

    The model points a factor as the sum of its loadings does. Where some are negative and that sum
    is near zero, the draws would be mirror images of each other, and their mean would vanish.
    """
    loadings = variables["loadings"].transpose(..., *PATTERN[::-1])
    values = loadings.values.reshape(-1, *loadings.shape[2:])
    along = np.vecdot(values, values[0])
    if (along > 0).all():
        return variables
    along = np.vecdot(values, np.mean(values * np.sign(along)[..., None], axis=0))
    is_mirrored = np.abs(along).mean(axis=0) > APART * np.abs(along).std(axis=0)
    is_flipped = is_mirrored & (along * np.median(along, axis=0) < 0)
    signs = xr.DataArray(
        np.where(is_flipped, -1, 1).astype(np.int8).reshape(loadings.shape[:-1]),
        dims=loadings.dims[:-1],
    )
    both = signs * signs.rename(factor="factor_bis")
    changes = {"loadings": signs, "factor_mean": signs, "factor_correlation": both}
    return variables.assign(
        {name: variables[name] * each for name, each in changes.items() if name in variables}
    )
