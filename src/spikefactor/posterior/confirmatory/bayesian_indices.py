"""Bayesian RMSEA and CFI (Garnier-Villarreal and Jorgensen 2020).

Let D be a draw's deviance from the saturated model, m the number of sample moments, and pD the
effective number of parameters: the mean of D less its value at the mean of the draws. With D₀ the
same for uncorrelated features, G groups and N rows,

    RMSEA = √(G max(D − m, 0) / ((m − pD) N))        CFI = 1 − (D − m) / (D₀ − m)
"""

import math
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from spikefactor.models.confirmatory.design import Design
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.draws import over_draws
from spikefactor.posterior.rows.row_distribution import RowDistribution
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
        """Return each group's, with the divisor that its likelihood has.

        Where the model holds the mean, the covariance is about that mean, which is not under test.
        """
        found = []
        for part in design.parts:
            root = root_of(part, standardize=False) / design.scale
            n = part.dof + 1
            mean = (part.mean - design.sample.mean) / design.scale
            held = mean * (not design.has_mean)
            found.append(cls(root.T @ root * part.dof / n + np.outer(held, held), mean - held, n))
        return found


def deviance(draws: RowDistribution, moments: Moments) -> Array:
    """Return n (log|Σ| − log|S| + tr Σ⁻¹S − p + dᵀΣ⁻¹d), with d the error of the means."""
    covariance, mean, n = moments
    # These 2p rows have just that mean and covariance.
    root = np.linalg.cholesky(covariance).T * math.sqrt(p := len(mean))
    gaussian = draws._replace(df=np.full(len(draws.df), np.inf))
    densities = gaussian.log_densities(mean + np.vstack([root, -root])).mean(axis=1)
    return -n * (2 * densities + np.linalg.slogdet(2 * np.pi * covariance).logabsdet + p)


def bayesian_indices(
    groups: list[RowDistribution], moments: list[Moments], like: xr.Dataset, *, has_mean: bool
) -> xr.Dataset:
    """Return each draw's `rmsea` and `cfi`. The attributes have pD, and χ² and df at the mean."""
    count, p = len(groups), len(moments[0].mean)
    means = p * has_mean
    size, n = count * (p * (p + 1) // 2 + means), sum(each.n for each in moments)
    pairs = list(zip(groups, moments, strict=True))
    deviances = np.sum([deviance(draws, own) for draws, own in pairs], axis=0)
    at_centre = float(sum(deviance(draws.centre().take(None), own)[0] for draws, own in pairs))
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
    attrs = {"chi_square": at_centre, "df": df, "effective_parameters": effective}
    return over_draws({name: ((), it) for name, it in indices.items()}, like).assign_attrs(attrs)
