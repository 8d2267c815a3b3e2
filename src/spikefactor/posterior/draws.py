"""Draws of Σ = ΛΛᵀ + diag(u) as plain arrays, and their rotation to one set of factors."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from spikefactor.factor.estimators.solution import canonical_axes
from spikefactor.factor.rotation.alignment import align, conventional_order, procrustes
from spikefactor.factor.rotation.rotations import Rotated, Rotation, rotate_loadings
from spikefactor.numerics.arrays import Array

# This many draws locate their centre well within their spread, and fewer name its factors.
CENTRE_DRAWS = 200
MATCHED_DRAWS = (4, 40)
# Between those limits, they are as many as hold this many loadings.
MATCHED_LOADINGS = 500_000
CENTRE_PASSES = 3


def stacked(draws: xr.DataArray) -> Array:
    """Return the chains end to end."""
    values = draws.transpose("chain", "draw", ...).values
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def over_draws(arrays: Mapping[str, tuple[Any, Array]], like: xr.Dataset) -> xr.Dataset:
    """Undo `stacked`, for arrays that come with their further dimensions."""
    chains, draws = like["chain"], like["draw"]
    variables = {
        name: (("chain", "draw", *dims), values.reshape(len(chains), len(draws), *values.shape[1:]))
        for name, (dims, values) in arrays.items()
    }
    return xr.Dataset(variables, {"chain": chains, "draw": draws})


class Draws(NamedTuple):
    """Loadings on uncorrelated factors, uniquenesses and ν, each with the draws along one axis.

    They are on the covariance scale. ν is infinite for a Gaussian model.
    """

    loadings: Array
    uniquenesses: Array
    df: Array

    @classmethod
    def of(cls, variables: xr.Dataset, p: int) -> Self:
        """Read a model's variables, or a posterior's rotated ones."""
        count = variables.sizes["chain"] * variables.sizes["draw"]
        loadings: Array = np.zeros((count, p, 0))
        if "loadings" in variables:
            loadings = stacked(variables["loadings"])
        if "factor_correlation" in variables:
            loadings = Rotated(loadings, stacked(variables["factor_correlation"])).orthogonal()
        if "noise_variance" in variables:
            noise = stacked(variables["noise_variance"])[:, None].repeat(p, axis=1)
        else:
            noise = stacked(variables["uniquenesses"])
        df = stacked(variables["df"]) if "df" in variables else np.full(count, np.inf)
        return cls(loadings, noise, df)

    @property
    def variances(self) -> Array:
        """The diagonal of each draw's Σ."""
        return np.einsum("sjk,sjk->sj", self.loadings, self.loadings) + self.uniquenesses

    def standardized(self) -> Self:
        """Divide each draw by its own implied standard deviations."""
        variances = self.variances
        loadings = self.loadings / np.sqrt(variances)[..., None]
        return self._replace(loadings=loadings, uniquenesses=self.uniquenesses / variances)

    def take(self, places: np.ndarray | slice) -> Self:
        """Return some of the draws."""
        return type(self)(*(each[places] for each in self))

    def centre(self) -> tuple[Array, Array]:
        """Return the Λ and u whose common and unique parts are closest to the draws'.

        For ΛΛᵀ that is the Bures–Wasserstein barycentre, the mean after Procrustes rotation.
        """
        few = self.loadings[:: max(len(self.df) // CENTRE_DRAWS, 1)]
        centre = few[0]
        for _ in range(CENTRE_PASSES):
            centre = (few @ procrustes(few, centre)).mean(axis=0)
        return canonical_axes(centre), np.sqrt(self.uniquenesses).mean(axis=0) ** 2


def centre_thinning(draws: Draws) -> int:
    """Return the step between the draws that name the factors."""
    wanted = np.clip(MATCHED_LOADINGS // max(draws.loadings[0].size, 1), *MATCHED_DRAWS)
    return max(len(draws.df) // int(wanted), 1)


def rotated_centre(draws: Draws, rotation: Rotation | None, rng: np.random.Generator) -> Rotated:
    """Rotate some draws from random starts, match them to each other, and return their mean.

    Rotating the draws' centre instead would split real factors wherever k is too large, since the
    surplus ones average out in it.
    """
    few = draws.loadings[:: centre_thinning(draws)].astype(float)
    patterns, correlations, _ = rotate_loadings(canonical_axes(few), rotation, random_seed=rng)
    pattern = patterns[0]
    for _ in range(CENTRE_PASSES):
        order = align(patterns, pattern)
        pattern = order.columns(patterns).mean(axis=0)
    correlation = order.square(correlations).mean(axis=0)
    if rotation is None or rotation.target is None:
        order = conventional_order(pattern, correlation, fixed=rotation.general if rotation else 0)
        pattern, correlation = order.columns(pattern), order.square(correlation)
    return Rotated(pattern, correlation)


def rotate_near(loadings: Array, rotation: Rotation | None, centre: Rotated) -> Rotated:
    """Rotate one matrix or a stack by the criterion, in the sign and order of the centre.

    With no rotation, each is put in its own principal axes.
    """
    return rotate_loadings(
        loadings if rotation else canonical_axes(loadings), rotation, near=centre
    )
