"""The factor model, the spiked model, and the parameters that exploratory models share."""

import math
from typing import Any, NamedTuple

import pymc as pm
import pytensor
import pytensor.tensor as pt

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.factor.estimators.ml import SMALLEST_UNIQUENESS
from spikefactor.factor.fitting import untested_fit
from spikefactor.factor.key import Key
from spikefactor.factor.labels import PATTERN, factor_names
from spikefactor.models.confirmatory.design import TOLERANCE, design_of
from spikefactor.models.confirmatory.graph import confirmatory_model
from spikefactor.models.gibbs.factor_draws import gibbs_sampler, thinned_gibbs_sampler
from spikefactor.models.observation import LIKELIHOODS, observe, residual_shrinkage
from spikefactor.models.priors import (
    EXCESS_DF_RATE,
    GAMMA_SHAPE,
    MatrixT,
    Priors,
    default_excess_df,
    default_priors,
    prior_variances,
)
from spikefactor.models.settings import Settings, dimension, dimensions, open_model, write_settings
from spikefactor.models.starts import Start, collinear_features, likeliest_starts
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.rank.posterior.probability import rank_posterior
from spikefactor.sample import Data, Sample, as_sample, scale_of, with_estimator
from spikefactor.sample.preprocessing import preprocessing_of
from spikefactor.suitability import require

DEFAULT_PRIORS = Priors()
# Factors are called surplus when k lies above the credible set of this mass.
SURPLUS_CERTAINTY = 0.95
BOUNDED = (
    "The factors can reproduce these collinear features exactly, so the likelihood has no maximum: "
    "{}. As in an ML fit, each uniqueness is kept above a millionth of its feature's variance. "
    "Leave out one of each set that adds up, or the factors will describe those sums."
)


class Parameters(NamedTuple):
    """A model's loadings and uniquenesses on the covariance scale, and a Student-t's ν."""

    loadings: Any
    uniquenesses: Any
    df: Any


def factor(
    data: Data,
    k: int | None = None,
    *,
    pattern: Key | None = None,
    cross_loadings: float = 0.0,
    groups: Any = None,
    invariance: str | None = None,
    tolerance: float = TOLERANCE,
    standardize: bool = True,
    likelihood: str = "gaussian",
    priors: Priors = DEFAULT_PRIORS,
) -> pm.Model:
    """Return the factor model Σ = ΛΛᵀ + Ψ², with the variables `loadings` and `uniquenesses`.

    Parameters
    ----------
    data, k
        The sample and the number of factors.
    pattern
        In place of k, a dict from each factor's name to its items, which makes the model
        confirmatory. Items are names, patterns or ranges, and a minus marks a reversed one.
    cross_loadings
        The prior sd of the standardised loadings outside the pattern. Zero fixes them at zero.
    groups, invariance
        A label for each row, or a column's name, and what the groups share: "configural", "metric",
        "scalar" (the default) or "approximate". They need a pattern.
    tolerance
        Under approximate invariance, the prior sd of a standardised difference between two groups.
    standardize
        Whether the parameters describe each feature divided by its standard deviation.
    likelihood
        "gaussian", or "student", which also infers the degrees of freedom `df`.
    priors
        Changes to the default priors.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> model = factor(holzinger_swineford(), 4)
    >>> [each.name for each in model.basic_RVs]
    ['raw_loadings', 'noise', 'rows']
    """
    if pattern is not None:
        design = design_of(
            data,
            pattern,
            k,
            cross_loadings=cross_loadings,
            groups=groups,
            invariance=invariance,
            tolerance=tolerance,
            standardize=standardize,
            likelihood=likelihood,
            priors=priors,
        )
        return confirmatory_model(design, priors)
    if k is None:
        raise DataError("Give the number of factors k, or each factor's items as pattern=.")
    if cross_loadings or groups is not None or invariance or tolerance != TOLERANCE:
        raise DataError("Cross-loadings and groups need each factor's items. Pass pattern=.")
    return _elliptical("factor", as_sample(data), k, standardize, likelihood, priors)


def spiked(
    data: Data,
    k: int,
    *,
    standardize: bool = True,
    likelihood: str = "gaussian",
    priors: Priors = DEFAULT_PRIORS,
) -> pm.Model:
    """Return the spiked model Σ = WWᵀ + σ²I, for k ≤ p − 1.

    It has the variables `loadings`, `noise_variance` and `spikes`, the k largest eigenvalues of Σ.
    The options are those of `factor`.

    Examples
    --------
    >>> from spikefactor.datasets import holzinger_swineford
    >>> [each.name for each in spiked(holzinger_swineford(), 4).deterministics]
    ['loadings', 'noise_variance', 'spikes']
    """
    return _elliptical("spiked", as_sample(data), k, standardize, likelihood, priors)


def _elliptical(
    kind: str, sample: Sample, k: int, standardize: bool, likelihood: str, priors: Priors
) -> pm.Model:
    """Build a Gaussian or a Student-t model, which is sampled from the maximum-likelihood fit."""
    look_up(LIKELIHOODS, likelihood, "likelihood")
    guide, scale = sample, scale_of(sample, standardize=standardize)
    if has_tails := likelihood == "student":
        require("student_t", sample)
        guide = with_estimator(sample, "student")
    variances, starts, collinear = _starts(kind, guide, k, standardize, scale, has_tails)
    scale = scale * residual_shrinkage(sample, likelihood)
    least, variances = SMALLEST_UNIQUENESS * variances, prior_variances(priors, variances)
    is_conjugate = kind == "factor" and not (priors.replaces or has_tails)
    sampler, notes = gibbs_sampler(sample, k) if is_conjugate else None, surplus_notes(sample, k)

    with open_model(exploratory_coords(sample, k)) as model:
        offset: Any = 0.0
        # Gibbs steps keep every residual above rounding, and so need no bound.
        if collinear and not sampler:
            offset = pm.Data("noise_offset", least, dims=dimension("feature"))
            names = [sample.features[j] for j in collinear]
            notes.append(Note(Kind.DEPENDENT_COLUMNS, BOUNDED.format(list_names(names)), names))
        loadings, noise, df = add_parameters(kind, priors, variances, sample.dof, has_tails, offset)
        observe(sample, loadings, noise, location=guide.mean, scale=scale, df=df)

    settings = Settings(
        kind,
        likelihood,
        bool(standardize),
        (*sample.notes, *notes),
        sampler=sampler,
        fallback=thinned_gibbs_sampler(sample, k) if is_conjugate and not collinear else None,
        starts=starts,
        has_default_priors=not priors.replaces,
        preprocessing=preprocessing_of(sample, standardize=standardize, location=guide.mean),
    )
    write_settings(model, settings)
    return model


def _starts(
    kind: str, guide: Sample, k: int, standardize: bool, scale: Array, has_tails: bool
) -> tuple[Array, tuple[Start, ...], list[int]]:
    """Return the variances and the optima in the model's units, and any `collinear_features`."""
    method = "ppca" if kind == "spiked" else "ml"
    fit = untested_fit(guide, k, method, standardize)
    ratio, excess_df = fit.scale.values / scale, 0.0
    if has_tails and guide.df is not None:
        ratio *= math.sqrt(1 - 2 / guide.df)
        excess_df = min(guide.df - 2, GAMMA_SHAPE / EXCESS_DF_RATE)
    loadings, noise = ratio[:, None] * fit.solution.loadings, ratio**2 * fit.solution.uniquenesses
    first = Start(loadings, noise, guide.dof, excess_df)
    variances = ratio**2 * (fit.communalities + fit.uniquenesses).values
    if kind != "factor":
        return variances, (first,), []
    starts = likeliest_starts(root := ratio * fit.root.values, first)
    return variances, tuple(starts), collinear_features(root, starts)


def exploratory_coords(sample: Sample, k: int) -> dict[str, Any]:
    """Return the labels of the features and the factors."""
    return {"feature": sample.features, "factor": factor_names(k)}


def reported(name: str, value: Any, dims: tuple[str, ...] | str | None = None) -> Any:
    """Add a `pm.Deterministic` that `sample_posterior` reports rotated or standardised.

    PyMC's predictions take a deterministic from the posterior if nothing behind it has changed.
    It counts a shared variable that it does not know as changed, and so computes this one afresh.
    """
    return pm.Deterministic(name, value * pytensor.shared(1.0), dims=dims)


def add_parameters(
    kind: str, priors: Priors, variances: Array, dof: float, has_tails: bool, offset: Any = 0.0
) -> Parameters:
    """Add the priors and the named quantities of an exploratory model."""
    model, default = pm.modelcontext(None), default_priors(kind, priors, variances, dof)
    feature, by_factor = pattern = dimensions(*PATTERN)
    p, k = len(variances), len(model.coords[by_factor])
    if k and priors.loadings:
        raw = priors.loadings("raw_loadings", dims=pattern)
    else:
        scales = pm.Data("loading_scales", default.loading_scales, dims=feature)
        raw = MatrixT("raw_loadings", scales, k, dims=pattern) if k else pt.zeros((p, 0))
    noise_dims = None if kind == "spiked" else feature
    if priors.noise:
        noise = priors.noise("noise", dims=noise_dims)
    else:
        shape = pm.Data("noise_shape", default.noise_shape)
        rate = pm.Data("noise_rate", default.noise_rate, dims=noise_dims)
        noise = pm.Gamma("noise", shape, rate, dims=noise_dims)
    df, inflation = None, 1.0
    if has_tails:
        df = pm.Deterministic(
            "df", 2 + (priors.excess_df or default_excess_df)("excess_df", dims=None)
        )
        inflation = df / (df - 2)
    loadings = reported("loadings", raw * inflation**0.5, pattern) if k else raw
    if kind != "spiked":
        return Parameters(
            loadings, reported("uniquenesses", (noise + offset) * inflation, feature), df
        )
    noise = reported("noise_variance", noise * inflation)
    model.add_coord(dimension("spike"), range(1, k + 1))
    if k:
        spikes = pt.linalg.svd(loadings, compute_uv=False) ** 2 + noise
        pm.Deterministic("spikes", spikes, dims=dimension("spike"))
    return Parameters(loadings, pt.full((p,), noise), df)


def surplus_notes(sample: Sample, k: int) -> list[Note]:
    """Name the weakest factors if there are more than the data can plausibly have."""
    rank = rank_posterior(sample)
    if k <= max(rank.credible_set(SURPLUS_CERTAINTY, detectable=True)):
        return []
    surplus = factor_names(k)[rank.k_detectable :]
    text = (
        f"The data support k = {rank.k_detectable}, so the weakest factors are surplus: "
        f"{list_names(surplus)}. A rotation may spread the real factors over them, so read the "
        "loadings with care. The uniquenesses and the covariance remain valid."
    )
    return [Note(Kind.SURPLUS, text, surplus)]
