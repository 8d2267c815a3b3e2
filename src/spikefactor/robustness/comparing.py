"""`compare_estimates`: whether a fit lies where a posterior says that it should."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from spikefactor.errors import DataError, list_names
from spikefactor.factor import FactorFit
from spikefactor.factor.fit import require_fit
from spikefactor.factor.rotation.alignment import congruence, procrustes
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotated
from spikefactor.notes import notes_in_attrs
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.aligned import aligned_posterior
from spikefactor.posterior.draw_summary import summarise
from spikefactor.posterior.draws import Draws, rotate_near
from spikefactor.posterior.sampling import rotation_of
from spikefactor.robustness.comparison import SAME_FACTOR, Comparison
from spikefactor.robustness.parameter_gaps import (
    by_feature,
    largest_of,
    side_by_side,
    telling_gaps,
)

# The chance that an estimate as far out as a typical draw fails one of the two tests.
FALSE_ALARM_RATE = 0.05
# The distance's spread is taken from about this many draws.
SPREAD_DRAWS = 1000
# Or from as many as hold this many loadings. A sum of so many squares hardly varies.
SPREAD_LOADINGS = 10_000_000
# Factor correlations below this are rounding.
ORTHOGONAL = 1e-6


def compare_estimates(
    posterior: xr.DataTree, fit: FactorFit, *, ci_prob: float | None = None
) -> Comparison:
    """Judge a fit against the spread of a posterior from `sample_posterior` or `pm.sample`.

    The fit is rotated as the draws were, and aligned once to their centre. It must have the same
    k, scale and features. `ci_prob` is the mass of the intervals, by default ArviZ's.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford().iloc[:, :9]
    >>> posterior = sf.sample_posterior(sf.models.factor(pupils, 2))
    >>> compare_estimates(posterior, sf.fit_factors(pupils, 2)).same_factors
    True
    """
    require_fit(fit)
    posterior = readable(
        posterior, fit.features, rotation=fit.rotation, standardize=fit.standardize
    )
    _require_comparable(posterior, fit)
    return compare_fits(posterior, [fit], ci_prob)[0]


def compare_fits(
    posterior: xr.DataTree, fits: list[FactorFit], ci_prob: float | None = None
) -> list[Comparison]:
    """Do as `compare_estimates` for several fits, reading the draws only once."""
    variables = posterior["posterior"].to_dataset()
    names = ["uniquenesses"] if "uniquenesses" in variables else ["spikes", "noise_variance"]
    summaries = {
        name: summarise(variables[name], ci_prob)
        for name in ("loadings", "factor_correlation", *names)
    }
    draws = Draws.of(variables.thin(draw=_thinning(variables)), variables.sizes["feature"])
    centre = draws.centre()
    limit = float(np.quantile(_distances(*draws[:2], *centre), 1 - FALSE_ALARM_RATE))
    return [_compare(posterior, fit, summaries, centre, limit) for fit in fits]


def _compare(
    posterior: xr.DataTree,
    fit: FactorFit,
    summaries: dict[str, xr.Dataset],
    centre: tuple[Array, Array],
    limit: float,
) -> Comparison:
    order = pd.Index(fit.features).get_indexer(summaries["loadings"].indexes["feature"])
    solution = fit.solution
    if posterior.attrs["standardize"] and posterior.attrs["model"] != "spiked":
        solution = fit.standardized_solution
    loadings, uniquenesses = (each[order] for each in solution[:2])

    estimates = _estimates(posterior, summaries, loadings, uniquenesses)
    parameters = xr.Dataset(
        {name: side_by_side(name, each, estimates[name]) for name, each in summaries.items()},
        attrs=summaries["loadings"].attrs,
    )
    count = sum(np.count_nonzero(each.sel(statistic="sd")) for each in parameters.values())
    gap_limit = float(-ndtri(FALSE_ALARM_RATE / (2 * max(count, 1))))
    distance = float(_distances(loadings, uniquenesses, *centre))

    # Once the distance is out, any gap that matters and stands out at all is part of the cause.
    beyond = -ndtri(FALSE_ALARM_RATE / 2) if distance > limit else gap_limit
    telling = telling_gaps(parameters)
    mean = parameters["loadings"].sel(statistic="mean", drop=True)
    cosines = congruence(estimates["loadings"], mean.values)
    return Comparison(
        model=posterior.attrs["model"],
        likelihood=posterior.attrs["likelihood"],
        method=fit.method,
        agree=bool(largest_of(telling) <= beyond and (cosines >= SAME_FACTOR).all()),
        parameters=parameters,
        gap_limit=gap_limit,
        congruence=xr.DataArray(cosines, [mean["factor"]], name="congruence"),
        distance=distance,
        distance_limit=limit,
        features=_furthest(by_feature(telling), beyond),
        rows=_outliers(posterior),
        heywood=fit.heywood,
        notes=notes_in_attrs(posterior.attrs),
    )


def readable(
    posterior: Any, features: tuple[str, ...], *, rotation: str | None, standardize: bool
) -> xr.DataTree:
    """Return a built-in model's posterior as it is, and any other draws as aligned factors."""
    if not (isinstance(posterior, xr.DataTree) and "posterior" in posterior.children):
        raise DataError(
            "The first argument must be a posterior, from sample_posterior or pm.sample."
        )
    if posterior.attrs.get("model", "custom") != "custom":
        return posterior
    rotation = "oblimin" if rotation == "target" else rotation
    return aligned_posterior(
        posterior, rotation=rotation, standardize=standardize, features=features
    )


def _require_comparable(posterior: xr.DataTree, fit: FactorFit) -> None:
    draws = posterior["posterior"].dataset
    if "group" in draws["loadings"].dims:
        raise DataError("The posterior has several groups. Take one with posterior.one_group.")
    if (k := draws.sizes["factor"]) != fit.k:
        raise DataError(f"The posterior has k = {k} and the fit k = {fit.k}. Use one k for both.")
    if (
        bool(posterior.attrs["standardize"]) != fit.standardize
        and posterior.attrs["model"] != "copula"
    ):
        raise DataError(
            f"The fit has standardize={fit.standardize} and the posterior does not. "
            "Use one scale for both."
        )
    if odd := sorted(set(draws["feature"].values.tolist()) ^ set(fit.features)):
        raise DataError(
            f"Only one of the two has the features {list_names(odd)}. Use the same data for both."
        )


def _estimates(
    posterior: xr.DataTree, summaries: dict[str, xr.Dataset], loadings: Array, uniquenesses: Array
) -> dict[str, Any]:
    """Return the fit's value of each variable that a posterior may have."""
    centre = Rotated(*(summaries[name]["mean"].values for name in Rotated._fields[:2]))
    # Draws that were not rotated have axes of their own, as a confirmatory model's do.
    is_oblique = bool(np.abs(np.triu(centre.factor_correlation, 1)).max(initial=0) > ORTHOGONAL)
    own = ROTATIONS["target"].with_settings({"target": centre.loadings, "oblique": is_oblique})
    rotated = rotate_near(loadings, rotation_of(posterior) or own, centre)
    noise = uniquenesses.mean()
    spikes = np.linalg.svdvals(loadings) ** 2 + noise
    others = {"uniquenesses": uniquenesses, "spikes": spikes, "noise_variance": noise}
    return rotated._asdict() | others


def _thinning(variables: xr.Dataset) -> int:
    count = variables.sizes["chain"] * variables.sizes["draw"]
    return max(count // SPREAD_DRAWS, variables["loadings"].size // SPREAD_LOADINGS, 1)


def _distances(loadings: Array, uniquenesses: Array, to_loadings: Array, to_unique: Array) -> Array:
    """Return (d²(ΛΛᵀ, Λ₀Λ₀ᵀ) + d²(diag u, diag u₀))^½, each term in its Procrustes form."""
    common = loadings @ procrustes(loadings, to_loadings) - to_loadings
    unique = np.sqrt(uniquenesses) - np.sqrt(to_unique)
    return np.sqrt((common**2).sum(axis=(-2, -1)) + (unique**2).sum(axis=-1))


def _outliers(posterior: xr.DataTree) -> tuple[str, ...]:
    group = posterior.children.get("outliers")
    return () if group is None else _furthest(group.dataset["outlyingness"], 1)


def _furthest(sizes: xr.DataArray, limit: float) -> tuple[str, ...]:
    series = sizes.to_series()
    return tuple(map(str, series[series > limit].sort_values(ascending=False, kind="stable").index))
