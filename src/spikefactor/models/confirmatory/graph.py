"""The confirmatory model x = ν + Λf + e as a PyMC graph, for one group or several.

A factor whose `raw_loadings` point against the pattern is reflected, with its correlations and its
mean. That leaves the likelihood as it is, and no chain can show the other sign.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from spikefactor.factor.labels import BETWEEN_FACTORS, PATTERN
from spikefactor.models.confirmatory.design import LKJ_ETA, NOISE_SHAPE, Design
from spikefactor.models.distributions import mend_transform_names
from spikefactor.models.observation import observe
from spikefactor.models.priors import Priors, default_excess_df
from spikefactor.models.settings import Settings, dimensions, open_model, write_settings
from spikefactor.sample.preprocessing import preprocessing_of


def confirmatory_model(design: Design, priors: Priors) -> pm.Model:
    """Return the model of a design."""
    by_group = ("group",) * (design.invariance is not None)
    with open_model(design.coords()) as model:
        raw = {
            name: pm.Normal(name, mean, sd, dims=dimensions(*dims))
            for name, (mean, sd, dims) in design.normal_priors().items()
        }
        noise_prior = priors.noise or partial(pm.Gamma, alpha=NOISE_SHAPE, beta=design.noise_rate)
        noise = noise_prior("noise", dims=dimensions(*by_group, "feature"))
        df = None
        if design.likelihood == "student":
            excess = (priors.excess_df or default_excess_df)("excess_df", dims=None)
            df = pm.Deterministic("df", excess + 2)
        loadings, noise, mean, phi = (_groups if by_group else _one_group)(design, raw, noise)
        observe(
            design.sample,
            loadings,
            noise,
            location=design.sample.mean,
            scale=design.scale,
            factor_correlation=phi,
            df=df,
            mean=mean,
            groups=None if design.membership is None else design.membership.codes.astype(int),
            weights=design.row_weights(),
        )
    settings = Settings(
        "confirmatory",
        design.likelihood,
        design.standardize,
        design.notes,
        exploratory=False,
        has_default_priors=df is None and not priors.replaces,
        preprocessing=preprocessing_of(design.sample, standardize=design.standardize),
        design=design,
    )
    write_settings(model, settings)
    return model


def _one_group(design: Design, raw: dict[str, Any], noise: Any) -> tuple[Any, ...]:
    def named(name: str, value: Any, *dims: str) -> Any:
        return pm.Deterministic(name, value, dims=dimensions(*dims))

    loadings, signs = _loadings(design, raw), _reflections(design, raw)
    correlation = _correlation("raw_correlation", design)
    correlation = named(
        "factor_correlation", correlation * pt.outer(signs, signs), *BETWEEN_FACTORS
    )
    sd = pt.ones(len(design.scale))
    if design.standardize:
        variances = ((loadings @ correlation) * loadings).sum(axis=1) + noise
        sd = named("raw_sd", pt.sqrt(variances), "feature")
    # The rows depend on the standardised variables, so that `pm.do` can set those.
    loadings = named("loadings", loadings / sd[:, None], *PATTERN) * sd[:, None]
    noise = named("uniquenesses", noise / sd**2, "feature") * sd**2
    return loadings, noise, raw.get("raw_intercepts", 0), correlation


def _groups(design: Design, raw: dict[str, Any], noise: Any) -> tuple[Any, ...]:
    count, (p, k) = len(design.parts), design.directions.shape

    def named(name: str, value: Any, *dims: str) -> Any:
        sizes = [p if dim == "feature" else k for dim in dims]
        value = pt.broadcast_to(value, (count, *sizes))
        return pm.Deterministic(name, value, dims=dimensions("group", *dims))

    def after_zero(name: str) -> Any:
        return pt.concatenate([pt.zeros((1, k)), raw.get(name, pt.zeros((count - 1, k)))])

    loadings = named("loadings", _loadings(design, raw), *PATTERN)
    noise = named("uniquenesses", noise, "feature")
    intercepts = raw["raw_intercepts"] + raw.get("raw_intercept_shifts", 0)
    intercepts = named("intercepts", intercepts, "feature")
    signs = _reflections(design, raw)
    means = named("factor_mean", after_zero("raw_factor_mean") * signs, "factor")
    sds = named("factor_sd", pt.exp(after_zero("raw_log_factor_sd")), "factor")
    correlations = pt.stack([_correlation(f"raw_correlation_{g}", design) for g in range(count)])
    correlations *= signs[..., None, :] * signs[..., None]
    correlations = named("factor_correlation", correlations, *BETWEEN_FACTORS)
    mean = intercepts + (loadings * means[:, None]).sum(axis=-1)
    return loadings * sds[:, None], noise, mean, correlations


def _reflections(design: Design, raw: dict[str, Any]) -> Any:
    """Return 1 or −1 for each factor, or for each factor of each group."""
    pointing = design.directions[design.listed] / design.sds[design.listed[0]]
    factors = np.eye(len(design.signs.columns))[design.listed[1]]
    return pt.sign((raw["raw_loadings"] * pointing) @ factors)


def _loadings(design: Design, raw: dict[str, Any]) -> Any:
    """Place the free loadings in a matrix of zeros, or in one for each group."""
    listed = raw["raw_loadings"] + raw.get("raw_loading_shifts", 0)
    loadings = pt.zeros((*listed.shape[:-1], *design.directions.shape))
    loadings = loadings[..., *design.listed].set(listed)
    if "raw_cross_loadings" in raw:
        loadings = loadings[..., *design.crossed].set(raw["raw_cross_loadings"])
    return loadings * _reflections(design, raw)[..., None, :]


def _correlation(name: str, design: Design) -> Any:
    free, identity = design.correlated, pt.constant(np.eye(len(design.signs.columns)))
    if len(free) == 1:
        return identity
    root = pm.LKJCorr(name, n=len(free), eta=LKJ_ETA)
    mend_transform_names()
    return identity[free[:, None], free].set(root @ root.T)
