"""The distribution of a row at each draw of a posterior, as plain arrays."""

from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from spikefactor.models.distributions import UNCORRELATED
from spikefactor.models.kernels.densities import row_values
from spikefactor.models.kernels.statistics import row_statistics
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior.draws import Draws, stacked

# The draws that a prediction averages over. Their error is then a tenth of the parameters' own.
PREDICTION_DRAWS = 100


def thinned(variables: xr.Dataset) -> xr.Dataset:
    """Return about `PREDICTION_DRAWS` of the draws."""
    each_chain = max(PREDICTION_DRAWS // variables.sizes["chain"], 1)
    return variables.thin(draw=max(variables.sizes["draw"] // each_chain, 1))


class RowDistribution(NamedTuple):
    """Draws of x = ν + Λf + e in the model's units, where f has the mean α and the root `root`.

    Variances are covariances even where the Student-t `df` is finite.
    """

    loadings: Array
    uniquenesses: Array
    df: Array
    root: Array
    intercepts: Array
    factor_mean: Array

    @classmethod
    def of(cls, variables: xr.Dataset) -> list[Self]:
        """Read each group of a confirmatory posterior, or the only one."""
        if "group" in variables["loadings"].dims:
            return [cls.of_group(variables.isel(group=g)) for g in range(variables.sizes["group"])]
        draws = cls.exploratory(variables)
        draws = draws.times(stacked(variables["raw_sd"])) if "raw_sd" in variables else draws
        if "raw_intercepts" in variables:
            draws = draws._replace(intercepts=stacked(variables["raw_intercepts"]))
        return [draws]

    @classmethod
    def of_group(cls, variables: xr.Dataset) -> Self:
        """Read one of several groups."""
        draws, names = cls.exploratory(variables), ("intercepts", "factor_mean", "factor_sd")
        intercepts, means, sds = (stacked(variables[name]) for name in names)
        return draws._replace(
            root=draws.root * sds[..., None], intercepts=intercepts, factor_mean=means
        )

    @classmethod
    def exploratory(cls, variables: xr.Dataset, units: xr.Dataset | None = None) -> Self:
        """Read Λ, u, Φ and ν, and the `mean` of a model with this `location` and `scale`."""
        plain = variables.drop_vars("factor_correlation", errors="ignore")
        loadings, noise, df = Draws.of(plain, variables.sizes["feature"])
        count, _, k = loadings.shape
        root: Array = np.broadcast_to(np.eye(k), (count, k, k))
        mean: Array = np.zeros(noise.shape)
        if "factor_correlation" in variables:
            root = np.linalg.cholesky(stacked(variables["factor_correlation"]))
        if units is not None and "mean" in variables:
            mean = (stacked(variables["mean"]) - units["location"].values) / units["scale"].values
        return cls(loadings, noise, df, root, mean, np.zeros((count, k)))

    def times(self, sds: Any) -> Self:
        """Stretch the features about their intercepts."""
        return self._replace(
            loadings=self.loadings * sds[..., None], uniquenesses=self.uniquenesses * sds**2
        )

    @property
    def common(self) -> Array:
        """The loadings on uncorrelated factors of variance one."""
        return self.loadings @ self.root

    @property
    def mean(self) -> Array:
        """The features' means."""
        return self.intercepts + np.matvec(self.loadings, self.factor_mean)

    @property
    def variances(self) -> Array:
        """The features' variances."""
        return (self.common**2).sum(axis=-1) + self.uniquenesses

    @property
    def standardized_loadings(self) -> Array:
        """The loadings for features and factors of variance one."""
        factor_sd = np.linalg.norm(self.root, axis=-1)
        return self.loadings * factor_sd[..., None, :] / np.sqrt(self.variances)[..., None]

    def centre(self) -> Self:
        """Return the mean of the draws, with no axis for them."""
        return type(self)(*(each.mean(axis=0) for each in self))

    def take(self, places: np.ndarray | slice | None) -> Self:
        """Return some of the draws. None gives a `centre` its axis back."""
        return type(self)(*(each[places] for each in self))

    def log_densities(self, rows: Array) -> Array:
        """Return each row's log-density at each draw."""
        statistics = row_statistics(rows, np.ones(len(rows)), sufficient=False)
        result, means = np.empty((len(self.df), len(rows))), self.mean[:, None]
        means = means if means.any() else means[:, :0]
        for at, (loadings, noise, df, root, *_) in enumerate(zip(*self, strict=True)):
            ratio = 1 - 2 / float(df)
            scatter = loadings @ (root * ratio**0.5), noise.astype(float) * ratio
            result[at] = row_values(*scatter, means[at], UNCORRELATED, float(df), *statistics)[0]
        return result

    def draw_scores(self, rows: Array, rng: np.random.Generator) -> Array:
        """Draw each row's factors, once for each draw."""
        seen, result = ObservedRows(rows), np.empty((len(self.df), len(rows), self.root.shape[1]))
        each_draw = zip(self.common, self.uniquenesses, self.mean, self.df, strict=True)
        for at, (*given, df) in enumerate(each_draw):
            scores, spreads, distances = seen.given(*given)
            roots = np.linalg.cholesky(spreads)[seen.pattern_of]
            errors = np.einsum("iab,ib->ia", roots, rng.standard_normal(scores.shape))
            if np.isfinite(df):
                errors *= np.sqrt((df - 2 + distances) / rng.chisquare(df + seen.sizes))[:, None]
            result[at] = scores + errors
        return self.factor_mean[:, None] + result @ self.root.mT

    def draw_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Draw a new table for each draw."""
        size, p, k = self.loadings.shape
        rows = rng.standard_normal((size, count, p))
        rows *= np.sqrt(self.uniquenesses)[:, None]
        for table, loadings in zip(rows, self.common, strict=True):
            table += rng.standard_normal((count, k)) @ loadings.T
        if np.isfinite(df := self.df[:, None, None]).all():
            rows *= np.sqrt((df - 2) / rng.chisquare(df, (size, count, 1)))
        rows += self.mean[:, None]
        return rows
