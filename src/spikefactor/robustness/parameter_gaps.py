"""A fit's estimates beside a posterior's summaries, over the dimension `statistic`."""

from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.numerics.arrays import Array

# With enough rows every gap is many standard deviations. One below this, on the scale of
# correlations, changes no reading of the factors.
NEGLIGIBLE_GAP = 0.05
# A loading with less than this share of the largest sd is fixed, but for a rotation's rounding.
FIXED = 1e-3
STATISTICS = ("estimate", "mean", "sd", "lower", "upper", "gap")


def side_by_side(name: str, summary: xr.Dataset, estimate: Array) -> xr.DataArray:
    """Return one parameter's `STATISTICS`. A loading fixed at zero takes the others' spread."""
    mean, sd = summary["mean"], summary["sd"].values
    sd = sd * (sd > FIXED * sd.max(initial=0)) if name == "loadings" else sd
    typical = np.median(sd[sd > 0]) if name == "loadings" and sd.any() else np.inf
    gap = (estimate - mean) / np.where(sd > 0, sd, typical)
    summary = summary.assign(estimate=mean.copy(data=estimate), gap=gap)
    return summary[list(STATISTICS)].to_dataarray("statistic").drop_attrs()


def largest_of(sizes: xr.Dataset) -> float:
    """Return the largest entry of any variable."""
    return max(float(each.values.max(initial=0)) for each in sizes.values())


def standardized(parameters: xr.Dataset) -> xr.Dataset:
    """Divide each parameter by its feature's variance or standard deviation under the fit."""
    fit = parameters.sel(statistic="estimate", drop=True)
    pattern, noise = (
        fit["loadings"].values,
        fit["uniquenesses" if "uniquenesses" in fit else "noise_variance"],
    )
    common = np.vecdot(pattern @ fit["factor_correlation"].values, pattern)
    variance = xr.DataArray(common, dims="feature") + noise
    units = {"loadings": variance**0.5, "uniquenesses": variance, "noise_variance": variance.mean()}
    units |= {"spikes": fit["spikes"]} if "spikes" in fit else {}
    is_gap = parameters["statistic"] == "gap"
    return parameters.map(lambda each: each.where(is_gap, each / units.get(each.name, 1)))


def differences(parameters: xr.Dataset) -> xr.Dataset:
    """Return the standardised estimates less the posterior means."""
    scaled = standardized(parameters)
    return scaled.sel(statistic="estimate", drop=True) - scaled.sel(statistic="mean", drop=True)


def telling_gaps(parameters: xr.Dataset) -> xr.Dataset:
    """Return the size of each gap in standard deviations, or zero where it is negligible."""
    gaps = abs(parameters.sel(statistic="gap", drop=True))
    return gaps.where(abs(differences(parameters)) > NEGLIGIBLE_GAP, 0)


def by_feature(gaps: xr.Dataset) -> xr.DataArray:
    """Return the largest gap among each feature's parameters."""
    columns = [gaps[name].values for name in ("loadings", "uniquenesses") if name in gaps]
    return xr.DataArray(np.column_stack(columns).max(axis=1, initial=0), [gaps["feature"]])


def as_table(parameters: xr.Dataset) -> pd.DataFrame:
    """Return a row for each parameter."""
    return pd.concat({name: _long(each) for name, each in parameters.items()}, names=["parameter"])


def _long(summary: xr.DataArray) -> pd.DataFrame:
    """Return a row for each entry, named by its labels. Each factor correlation appears once."""
    labels = [summary[dim].values.astype(str) for dim in summary.dims[1:]]
    names = [", ".join(each) for each in product(*labels)]
    values = summary.values.reshape(len(STATISTICS), -1).T
    frame = pd.DataFrame(values, pd.Index(names, name="entry"), list(STATISTICS))
    if summary.name == "factor_correlation":
        return frame[np.triu(np.ones(summary.shape[1:], bool), 1).ravel()]
    return frame
