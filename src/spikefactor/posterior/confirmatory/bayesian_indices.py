"""Bayesian RMSEA and CFI (Garnier-Villarreal and Jorgensen 2020).

Let D be a draw's deviance from the saturated model, m the number of sample moments, and pD the
effective number of parameters: the mean of D less its value at the mean of the draws. With D₀ the
same for uncorrelated features, G groups and N rows,

    RMSEA = √(G max(D − m, 0) / ((m − pD) N))        CFI = 1 − (D − m) / (D₀ − m)
"""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from spikefactor.models.confirmatory.design import Design
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.rows.row_law import Law
from spikefactor.sample import root_of

# With fewer degrees of freedom left the model is saturated, and has no RMSEA.
FEWEST_DF = 0.5


class Moments(NamedTuple):
    """A group's covariance and mean in the model's units, and the rows that they are worth."""

    covariance: Array
    mean: Array
    n: float

    @classmethod
    def of(cls, design: Design) -> list[Self]:
        """Return each group's, with the divisor that its likelihood has."""
        found = []
        for part in design.parts:
            root = root_of(part, standardize=False) / design.scale
            n = part.dof + 1
            mean = (part.mean - design.sample.mean) / design.scale
            found.append(cls(root.T @ root * part.dof / n, mean, n))
        return found


def deviance(draws: Law, moments: Moments) -> Array:
    """Return n (log|Σ| − log|S| + tr Σ⁻¹S − p + dᵀΣ⁻¹d), with d the error of the means."""
    covariance, mean, n = moments
    common, noise, errors = draws.common, draws.uniquenesses, mean - draws.mean
    weighted = common / noise[..., None]
    inner = np.eye(common.shape[-1]) + common.mT @ weighted
    projected = np.vecmat(errors, weighted)
    explained = weighted.mT @ covariance @ weighted + projected[..., None] * projected[..., None, :]
    trace = ((covariance.diagonal() + errors**2) / noise).sum(axis=-1)
    trace -= np.linalg.trace(np.linalg.solve(inner, explained))
    log_ratio = np.log(noise).sum(axis=-1) + np.linalg.slogdet(inner).logabsdet
    return n * (log_ratio - np.linalg.slogdet(covariance).logabsdet + trace - len(mean))


def bayesian_indices(
    groups: list[Law], moments: list[Moments], like: xr.Dataset, *, has_mean: bool
) -> xr.Dataset:
    """Return each draw's `rmsea` and `cfi`. The attributes have pD, and χ² and df at the mean."""
    count, p = len(groups), len(moments[0].mean)
    means = p * has_mean
    size, n = count * (p * (p + 1) // 2 + means), sum(each.n for each in moments)
    pairs = list(zip(groups, moments, strict=True))
    deviances = np.sum([deviance(draws, own) for draws, own in pairs], axis=0)
    at_centre = float(sum(deviance(draws.centre(), own) for draws, own in pairs))
    effective = float(deviances.mean() - at_centre)
    baseline = count * (p + means) + sum(
        n * (np.log(covariance.diagonal()).sum() - np.linalg.slogdet(covariance).logabsdet)
        for covariance, _, n in moments
    )
    misfit, df = (deviances - size).clip(0), size - effective
    indices = {
        "rmsea": np.sqrt(count * misfit / (df * n)) if df > FEWEST_DF else misfit * np.nan,
        "cfi": 1 - misfit / np.maximum(baseline - size, misfit).clip(np.finfo(float).tiny),
    }
    shape = like.sizes["chain"], like.sizes["draw"]
    return xr.Dataset(
        {name: (("chain", "draw"), values.reshape(shape)) for name, values in indices.items()},
        {dim: like[dim] for dim in ("chain", "draw")},
        {"chi_square": at_centre, "df": df, "effective_parameters": effective},
    )
