"""A row's distributions in a posterior or an analysis: one for each group, or for each k."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import xarray as xr

from spikefactor.errors import DataError
from spikefactor.factor import FactorFit
from spikefactor.factor.fitting import largest_k, untested_fit
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.prediction.conditional import precisions
from spikefactor.posterior.rows.row_distribution import PREDICTION_DRAWS, RowDistribution, thinned
from spikefactor.rank.posterior.probability import RankPosterior
from spikefactor.sample import Data, Sample, as_sample
from spikefactor.sample.preprocessing import preprocessing_of

# The values of k that are averaged over: the likeliest few of the credible set with this mass.
CREDIBLE_MASS, MOST_KS = 0.95, 6
# A uniqueness of zero is first raised to this share of its communality, so that Σ can be inverted.
TINY_SHARE = 1e-6


@runtime_checkable
class Analysed(Protocol):
    """What is read of an `Analysis`."""

    @property
    def rank(self) -> RankPosterior: ...  # noqa: D102
    @property
    def fit(self) -> FactorFit: ...  # noqa: D102
    @property
    def sample(self) -> Sample | None: ...  # noqa: D102


class Mixture(NamedTuple):
    """Distributions and their prior weights. `groups` names them, unless they are of several k.

    Scores come from the first, or from all the groups.
    """

    parts: list[RowDistribution]
    weights: Array
    factors: list[Any]
    groups: list[Any] | None = None
    notes: tuple[Note, ...] = ()


def preprocessing_for(result: xr.DataTree | Analysed, data: Data | None) -> xr.Dataset:
    """Return how the result reads rows, from the result itself or else from its data."""
    if isinstance(result, xr.DataTree):
        _require_one_distribution(result, data)
        if "preprocessing" in result.children:
            return result["preprocessing"].to_dataset()
    sample = None if isinstance(result, xr.DataTree) else result.sample
    if sample is None and data is None:
        raise DataError(
            "This result does not record the means and scales of its features. Pass the rows that "
            "it was fitted to as data=."
        )
    if not isinstance(result, xr.DataTree):
        sample = sample or result.fit.fitted_sample(data)
        return preprocessing_of(sample, standardize=result.fit.standardize)
    sample, features = as_sample(data), result["posterior"].dataset["feature"].values.tolist()
    if features != list(range(sample.n_features)):
        sample = sample.select(features)
    standardize, kind = bool(result.attrs["standardize"]), result.attrs["model"]
    return preprocessing_of(sample, standardize=standardize, copula=kind == "copula")


def _require_one_distribution(posterior: xr.DataTree, data: Data | None) -> None:
    """Refuse draws whose rows have no one distribution, or are not in the units of `data`."""
    kind, groups = posterior.attrs.get("model"), set(posterior.children)
    if kind is None and "preprocessing" not in groups:
        raise DataError(
            "These draws do not say in which units they are. Sample the model with "
            "sample_posterior, or pass aligned_posterior(draws) and the fitted rows as data=."
        )
    if kind in ("custom", "confirmatory") and not groups & {"row_distribution", "pattern"}:
        raise DataError(
            "A new row has no single distribution with a variance: the model has several tables, a "
            "mean for each row, or nu of 2 or less. Call pm.sample_posterior_predictive."
        )
    if kind == "custom" and data is not None:
        rows: Any = as_sample(data).rows
        tables = posterior["observed_data"].to_dataset().values()
        alike = (it for it in tables if it.shape == np.shape(rows))
        if not any(np.allclose(each, rows, equal_nan=True) for each in alike):
            raise DataError(
                "data are not the rows that the model observed. Leave out data=, and pass the new "
                "rows centred and scaled as those were."
            )


def posterior_mixture(posterior: xr.DataTree, preprocessing: xr.Dataset) -> Mixture:
    """Return some draws of each group's distribution."""
    if "row_distribution" in posterior.children:
        stored = posterior["row_distribution"].to_dataset()
        distribution = RowDistribution(*(stored[name].values for name in RowDistribution._fields))
        return Mixture([distribution], np.ones(1), stored["factor"].values.tolist())
    variables = thinned(posterior["posterior"].to_dataset())
    factors = variables["factor"].values.tolist() if "factor" in variables.coords else []
    if "pattern" in posterior.children:
        parts = RowDistribution.of(variables)
    else:
        has_mean = "constant_data" in posterior and "mean_spread" in posterior["constant_data"]
        parts = [RowDistribution.exploratory(variables, preprocessing if has_mean else None)]
    if np.isinf(parts[0].df[0]):
        parts = [it._replace(df=np.full(len(it.df), preprocessing.attrs["df"])) for it in parts]
    if len(parts) == 1:
        return Mixture(parts, np.ones(1), factors)
    sizes = posterior["groups"].to_dataset()["n_obs"].values
    return Mixture(parts, sizes / sizes.sum(), factors, variables["group"].values.tolist())


def with_uncertain_mean(distribution: RowDistribution, n_obs: float) -> RowDistribution:
    """Allow for the error of a mean that is held at the sample's, with the covariance Σ/N."""
    ratio = 1 if distribution.mean.any() else 1 + 1 / n_obs
    return distribution.times(np.sqrt(ratio))


def analysis_mixture(
    analysis: Analysed, data: Data | None, df: float, rng: np.random.Generator
) -> Mixture:
    """Return the distribution at the analysis's own k, and at each other plausible one."""
    fit, rank = analysis.fit, analysis.rank
    sample = analysis.sample or fit.fitted_sample(data)
    chances = rank.probability.to_series()[list(rank.credible_set(CREDIBLE_MASS))].nlargest(MOST_KS)
    chances = chances.groupby(np.minimum(chances.index, largest_k(sample))).sum()
    chances /= chances.sum()
    others = [int(k) for k in chances.index if k != fit.k]
    fits = [untested_fit(sample, k, standardize=fit.standardize) for k in others]
    listed = ", ".join(f"{k} ({chance:.2f})" for k, chance in chances.items())
    text = f"Filled values and densities are averaged over k = {listed}. Scores are at k = {fit.k}."
    return Mixture(
        [_distribution_around(each, df, rng) for each in (fit, *fits)],
        chances.reindex([fit.k, *others], fill_value=0).to_numpy(),
        list(fit.factors),
        notes=(Note(Kind.OTHER, text),),
    )


def _distribution_around(fit: FactorFit, df: float, rng: np.random.Generator) -> RowDistribution:
    """Draw each feature's regression on the factors, as if those were known.

    With n degrees of freedom, u = û n / χ²(n − k) and λ ~ N(λ̂, u/n). A uniqueness near zero
    counts as a standard error above it, which is √(2/n) of what the other features leave open.
    """
    (p, k), n, count = fit.loadings.shape, fit.dof, PREDICTION_DRAWS
    root = np.linalg.cholesky(fit.factor_correlation.values)
    common = fit.loadings.values @ root
    noise = np.maximum(fit.uniquenesses.values, TINY_SHARE * fit.communalities.values)
    noise = np.maximum(noise, np.sqrt(2 / n) / precisions(np.ones((1, p)), common, noise)[0])
    noise = noise * n / rng.chisquare(max(n - k, 3), (count, p))
    errors = rng.standard_normal((count, p, k)) * np.sqrt(noise / n)[:, :, None]
    return RowDistribution(
        (common + errors) @ np.linalg.inv(root),
        noise,
        np.full(count, df),
        np.broadcast_to(root, (count, k, k)),
        np.zeros((count, p)),
        np.zeros((count, k)),
    )
