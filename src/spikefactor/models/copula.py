"""The Gaussian copula factor model (Hoff 2007; Murray, Dunson, Carin and Lucas 2013).

Each feature is an unknown increasing function of a latent one, z_j = μ_j + λ_jᵀf + e_j, so a cell
says only that z lies between two cutpoints. These are the normal quantiles of the feature's
empirical distribution. Each z_j keeps a free mean and variance, which moves and stretches all of
its cutpoints at once: that is how their uncertainty enters, and how values that are missing at
random are allowed for.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError
from spikefactor.factor.estimators.ml import fit_ml
from spikefactor.factor.fitting import require_identified
from spikefactor.factor.key import Key
from spikefactor.factor.labels import BETWEEN_FACTORS, PATTERN, factor_names
from spikefactor.models.confirmatory.design import latent_design
from spikefactor.models.confirmatory.identification import correlated_factors
from spikefactor.models.confirmatory.items import pattern_sample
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
from spikefactor.models.settings import Settings, datum, require_no_open_model, write_settings
from spikefactor.models.starts import Start, likeliest_starts
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.linalg.roots import short_root
from spikefactor.sample import Data, Sample, as_sample, table_of
from spikefactor.sample.preprocessing import preprocessing_of
from spikefactor.sample.table import FEWEST_ROWS
from spikefactor.suitability import require

# The prior sd of the latent means and slopes. It is so wide that Gibbs steps take it as flat.
SLOPE_SD = 10.0
# Stands for an infinite cutpoint, whose gradient would be undefined.
FAR = 1e3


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
    require_no_open_model("models.copula")
    if pattern is not None:
        sample, signs, notes = pattern_sample(data, pattern, k)
        factors = list(signs.columns)
    elif k is None:
        raise DataError("Give the number of factors k, or a pattern.")
    else:
        sample, signs, notes = as_sample(data), None, []
        require_identified(sample, whole_number("k", k, 0))
        factors = factor_names(k)
    require("copula", sample)
    table = table_of(sample)
    levels, cutpoints = ordinal_levels(table.values, table.weights)
    weights = table.case_weights * sample.n_weighted / table.case_weights.sum()
    design = np.ones((sample.n_obs, 1))
    design = design if table.design is None else np.hstack([design, table.design])
    scores = mean_between(*latent_bounds(levels, cutpoints))
    root = short_root(unit_columns(scores * np.sqrt(weights)[:, None]))
    ranked, latent, starts = _as_sample(root, sample), None, list[Start]()
    if signs is None:
        notes += surplus_notes(ranked, len(factors))
        first = Start(*fit_ml(root, len(factors))[:2], float(weights.sum()))
        # The normal scores' likelihood cannot tell which optima matter to that of the ranks.
        starts = likeliest_starts(root, first, margin=np.inf)
    else:
        latent = latent_design(ranked, signs)
        notes += latent.notes
    directions = None if latent is None else latent.directions

    coords = {"obs": row_labels(sample), "feature": sample.features, "factor": factors}
    with pm.Model(coords=coords) as model:
        pm.Data("row_weights", weights, dims="obs")
        pm.Data("design", design)
        pm.Data("cutpoints", cutpoints)
        pm.Data("observed_levels", levels, dims=("obs", "feature"))
        _add_variables(model, directions, is_weighted=not np.allclose(weights, 1))
    settings = Settings(
        "copula",
        "ranks",
        True,
        (*sample.notes, *notes),
        sampler=copula_sampler(scores, len(factors), directions),
        starts=tuple(starts),
        preprocessing=preprocessing_of(sample, standardize=True, copula=True),
        latent_design=latent,
    )
    write_settings(model, settings)
    return model


def _as_sample(root: Array, sample: Sample) -> Sample:
    """Return the sample of the normal scores' correlations, which depend on the ranks alone."""
    n_obs = max(round(sample.n_weighted), FEWEST_ROWS)
    mean = np.zeros(sample.n_features)
    return Sample.from_root(root, mean=mean, features=sample.features, n_obs=n_obs)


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
    count = len(correlated := correlated_factors(directions))
    dof, others = int(LOADING_DF) + count - 1, np.delete(np.arange(k), correlated)
    precision = pt.zeros((k, k))[correlated[:, None], correlated].set(
        pm.Wishart("raw_precision", dof, scale_chol=np.eye(count))
    )
    if len(others):
        own = pm.ChiSquared("raw_group_precisions", dof, shape=len(others))
        precision = precision[others, others].set(own)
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
