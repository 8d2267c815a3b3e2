"""The Gaussian copula factor model (Hoff 2007; Murray, Dunson, Carin and Lucas 2013).

Each feature is an unknown increasing function of a latent one, z_j = μ_j + λ_jᵀf + e_j, so a cell
says only that z lies between two cutpoints. These are the normal quantiles of the feature's
empirical distribution. Each z_j keeps a free mean and variance, which moves and stretches all of
its cutpoints at once: that is how their uncertainty enters, and how values that are missing at
random are allowed for.
"""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, list_names
from spikefactor.factor.estimators.ml import fit_ml
from spikefactor.factor.fitting import require_identified
from spikefactor.factor.key import Key, key_signs
from spikefactor.factor.labels import BETWEEN_FACTORS, PATTERN, factor_names
from spikefactor.models.confirmatory.design import item_directions
from spikefactor.models.exploratory import reported, surplus_notes
from spikefactor.models.gibbs.copula_draws import copula_sampler
from spikefactor.models.margins import (
    MISSING,
    latent_bounds,
    mean_between,
    ordinal_levels,
)
from spikefactor.models.observation import row_labels
from spikefactor.models.priors import GAMMA_SHAPE, LOADING_DF, NOISE_SHARE, MatrixT, loading_scale
from spikefactor.models.settings import Settings, datum, write_settings
from spikefactor.models.starts import START_LOADING, Start, likeliest_starts
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.linalg.roots import short_root
from spikefactor.sample import Data, Sample, as_sample, pivots_of, table_of
from spikefactor.sample.preprocessing import preprocessing_of
from spikefactor.sample.table import FEWEST_ROWS
from spikefactor.suitability import require

# The prior sd of the latent means and slopes. It is so wide that Gibbs steps take it as flat.
SLOPE_SD = 10.0
# Stands for an infinite cutpoint, whose gradient would be undefined.
FAR = 1e3
# The correlations of a factor with one feature are not identified, nor a lone factor with two.
FEWEST_FEATURES, FEWEST_FEATURES_ALONE = 2, 3


def copula(data: Data, k: int | None = None, *, pattern: Key | None = None) -> pm.Model:
    """Return the factor model with unknown margins, which reads only each feature's ranks.

    The features may be any mix of binary, ordinal, count and continuous ones, with missing values.
    `loadings`, `factor_correlation` and `uniquenesses` describe latent features of variance one.

    Parameters
    ----------
    data
        The rows.
    k
        The number of factors of an exploratory model.
    pattern
        Instead of k, each factor's name with its features. All other loadings are zero.

    Examples
    --------
    >>> from spikefactor import datasets, sample_posterior
    >>> tests = datasets.holzinger_swineford().iloc[:, 4:9]
    >>> posterior = sample_posterior(copula(tests, 1))["posterior"]
    >>> posterior["loadings"].mean().round(1).item()
    0.8
    """
    sample, signs = as_sample(data), None
    require("copula", sample)
    if pattern is not None:
        signs = key_signs(pattern, sample.features, pivots_of(sample))
        sample, signs = _named_features(sample, signs, k)
        factors = list(signs.columns)
    elif k is None:
        raise DataError("Give the number of factors k, or a pattern.")
    else:
        require_identified(sample, whole_number("k", k, 0))
        factors = factor_names(k)
    table = table_of(sample)
    levels, cutpoints = ordinal_levels(table.values, table.weights)
    weights = table.case_weights * sample.n_weighted / table.case_weights.sum()
    design = np.ones((sample.n_obs, 1))
    design = design if table.design is None else np.hstack([design, table.design])
    scores = mean_between(*latent_bounds(levels, cutpoints))
    ranked = _as_sample(unit_columns(scores), sample)
    directions = None if signs is None else item_directions(signs.to_numpy(), [ranked])

    coords = {"obs": row_labels(sample), "feature": sample.features, "factor": factors}
    with pm.Model(coords=coords) as model:
        pm.Data("row_weights", weights, dims="obs")
        pm.Data("design", design)
        pm.Data("cutpoints", cutpoints)
        pm.Data("observed_levels", levels, dims=("obs", "feature"))
        _add_variables(model, directions, is_weighted=not np.allclose(weights, 1))
    notes = (*sample.notes, *(() if pattern else surplus_notes(ranked, len(factors))))
    sampler = copula_sampler(scores, len(factors), directions)
    reading = preprocessing_of(sample, standardize=True, copula=True)
    starts = _starts(scores, weights, len(factors), directions)
    settings = Settings("copula", "ranks", True, notes, sampler=sampler, starts=starts)
    write_settings(model, settings._replace(preprocessing=reading))
    return model


def _starts(scores: Array, weights: Array, k: int, directions: Array | None) -> tuple[Start, ...]:
    """Return the optima of the normal scores' likelihood, or a pattern's rough values."""
    if directions is not None and k > 1:
        noise = np.full(len(directions), 1 - START_LOADING**2)
        return (Start(START_LOADING * directions, noise, float(weights.sum())),)
    root = short_root(unit_columns(scores * np.sqrt(weights)[:, None]))
    first = Start(*fit_ml(root, k)[:2], float(weights.sum()))
    return tuple(likeliest_starts(root, first))


def _as_sample(scores: Array, sample: Sample) -> Sample:
    """Return the covariance of the normal scores, which depends on the ranks alone."""
    n_obs = max(round(sample.n_weighted), FEWEST_ROWS)
    mean = np.zeros(sample.n_features)
    return Sample.from_root(short_root(scores), mean=mean, features=sample.features, n_obs=n_obs)


def _named_features(
    sample: Sample, signs: pd.DataFrame, k: int | None
) -> tuple[Sample, pd.DataFrame]:
    """Keep the features that a pattern names, and refuse a pattern that identifies too little."""
    if k not in (None, signs.shape[1]):
        raise DataError(f"k is {k!r} and the pattern has {signs.shape[1]} factors. Leave out k.")
    fewest = FEWEST_FEATURES if signs.shape[1] > 1 else FEWEST_FEATURES_ALONE
    if len(short := signs.columns[signs.abs().sum() < fewest]):
        raise DataError(
            f"These factors are not identified: {list_names(short)}. Give each at least {fewest} "
            "features."
        )
    named = signs.any(axis=1)
    return (sample if named.all() else sample.drop(list(signs.index[~named]))), signs[named]


def _add_variables(model: pm.Model, directions: Array | None, *, is_weighted: bool) -> None:
    """Write the model of `gibbs.conjugate`, with a score for each row and ordered-probit cells."""
    p, k = len(model.coords["feature"]), len(model.coords["factor"])
    scales = pm.Data("loading_scales", np.full(p, loading_scale(p)), dims="feature")
    shape = pm.Data("noise_shape", GAMMA_SHAPE)
    rate = pm.Data("noise_rate", np.full(p, GAMMA_SHAPE / NOISE_SHARE), dims="feature")
    noise = pm.Gamma("noise", shape, rate, dims="feature")
    design, cutpoints = model["design"], model["cutpoints"]
    slopes = pm.Normal("raw_slopes", 0, SLOPE_SD, shape=(p, datum(model, "design").shape[1]))
    means, variances = design @ slopes.T, noise
    if k:
        if directions is None:
            loadings = shown = MatrixT("raw_loadings", scales, k, dims=PATTERN)
        else:
            loadings, shown = _patterned_loadings(model, scales, directions)
        means += pm.Normal("raw_scores", dims=("obs", "factor")) @ loadings.T
        variances = noise + (loadings**2).sum(axis=1)
        reported("loadings", shown / pt.sqrt(variances)[:, None], PATTERN)
    reported("uniquenesses", noise / variances, ("feature",))
    pm.CustomDist(
        "levels",
        means,
        pt.sqrt(noise),
        cutpoints,
        logp=_refuse_weights if is_weighted else _log_probability,
        random=_draw_levels,
        signature="(p),(p),(p,c)->(p)",
        dtype="int64",
        observed=model["observed_levels"],
        dims=("obs", "feature"),
    )


def _patterned_loadings(model: pm.Model, scales: Any, directions: Array) -> tuple[Any, Any]:
    """Add the factors' correlations. Return the loadings on uncorrelated factors, and on those."""
    free, k = np.nonzero(directions), directions.shape[1]
    raw = pt.zeros(directions.shape)[free].set(pm.Normal("free_loadings", 0, scales[free[0]]))
    precision = pm.Wishart("raw_precision", int(LOADING_DF) + k - 1, scale_chol=np.eye(k))
    root = pt.transpose(pt.linalg.inv(pt.linalg.cholesky(precision)))
    lengths = pt.sqrt((root**2).sum(axis=1)) * pt.where((raw * directions).sum(axis=0) < 0, -1, 1)
    model.add_coord("factor_bis", model.coords["factor"])
    reported("factor_correlation", root @ root.T / pt.outer(lengths, lengths), BETWEEN_FACTORS)
    return raw @ root, raw * lengths


def _log_probability(levels: Any, means: Any, deviations: Any, cutpoints: Any) -> Any:
    """Return each row's log-probability given its scores."""
    cutpoints = cutpoints.reshape(tuple(cutpoints.shape)[-2:]).clip(-FAR, FAR)
    columns, known = pt.arange(cutpoints.shape[0]), pt.maximum(levels, 0)
    cells = log_diff_normal_cdf(
        means, deviations, cutpoints[columns, known + 1], cutpoints[columns, known]
    )
    return pt.where(pt.eq(levels, MISSING), 0, cells).sum(axis=-1)


def _refuse_weights(levels: Any, means: Any, deviations: Any, cutpoints: Any) -> Any:
    raise DataError(
        "With case weights or clusters the copula model has no log-density that PyMC could sample. "
        "Call sample_posterior on the model as it was built."
    )


def _draw_levels(
    means: Array, deviations: Array, cutpoints: Array, rng: np.random.Generator, size: Any
) -> np.ndarray:
    latent = rng.normal(means, deviations, size and (*size, means.shape[-1]))
    tables = cutpoints.reshape(cutpoints.shape[-2:])
    return np.stack([np.searchsorted(own, latent[..., j]) - 1 for j, own in enumerate(tables)], -1)
