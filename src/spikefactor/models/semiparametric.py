"""The semiparametric model: a posterior for MDFA's parameters, whatever the rows' distribution."""

import math
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from spikefactor.errors import DataError
from spikefactor.factor import FactorFit, fit_factors
from spikefactor.factor.labels import PATTERN
from spikefactor.models.bootstrap.bootstrap_draws import bootstrap_draws
from spikefactor.models.bootstrap.refitting import Refit
from spikefactor.models.bootstrap.reweighting import reweighting_of
from spikefactor.models.exploratory import (
    DEFAULT_PRIORS,
    add_parameters,
    exploratory_coords,
    reported,
    surplus_notes,
)
from spikefactor.models.kernels.ops import Kernel, log_density
from spikefactor.models.own_samplers import sampler_of
from spikefactor.models.priors import Priors, default_priors
from spikefactor.models.settings import Settings, dimension, open_model, write_settings
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.bures import transport
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample import Data, Sample, as_sample, scale_of
from spikefactor.sample.preprocessing import preprocessing_of


def semiparametric(
    data: Data,
    k: int,
    *,
    standardize: bool = True,
    tau: float | None = None,
    priors: Priors = DEFAULT_PRIORS,
) -> pm.Model:
    """Return the model of MDFA's `loadings` and `uniquenesses`, which estimate diag(S − ΛΛᵀ).

    By default it is a Bayesian bootstrap: each draw gives the rows random weights, and minimises
    the Bures–Wasserstein loss d²(S, ΛΛᵀ + Ψ²) of their weighted covariance.

    Parameters
    ----------
    data, k
        The sample and the number of factors.
    standardize
        Whether the parameters describe each feature divided by its standard deviation.
    tau
        A number selects the likelihood exp(−n d² / 2τ²) instead. No τ gives intervals that cover.
    priors
        Changes to the priors. The bootstrap has none, and is reweighted by a prior on the `noise`.

    Examples
    --------
    >>> from spikefactor import datasets, sample_posterior
    >>> model = semiparametric(datasets.holzinger_swineford().iloc[:, 4:9], 1)
    >>> sample_posterior(model, draws=100)["posterior"]["loadings"].mean().round(1).item()
    0.8
    """
    if tau is not None and not (isinstance(tau, Real) and 0 < tau < math.inf):
        raise DataError(f"tau is {tau!r}. Give a positive number, or None for the bootstrap.")
    sample = as_sample(data)
    fit = fit_factors(sample, k, rotation=None, standardize=standardize)
    with open_model(exploratory_coords(sample, k)) as model:
        pm.Data("location", sample.mean, dims=dimension("feature"))
        pm.Data("scale", scale_of(sample, standardize=standardize), dims=dimension("feature"))
        if tau is None:
            settings = _add_bootstrap(sample, fit, priors)
        else:
            settings = _add_likelihood(sample, fit, priors, tau)
    notes = (*sample.notes, *settings.notes, *surplus_notes(sample, k))
    settings = settings._replace(
        notes=notes, preprocessing=preprocessing_of(sample, standardize=standardize)
    )
    write_settings(model, settings)
    if tau is None and priors.noise:
        with model:
            # Added last, it counts as a change to the model, by which the draws are weighted.
            pm.Potential("noise_prior", _noise_log_density(priors, sample, model["uniquenesses"]))
    return model


def _variances(fit: FactorFit) -> Array:
    return (fit.communalities + fit.uniquenesses).values


def _add_bootstrap(sample: Sample, fit: FactorFit, priors: Priors) -> Settings:
    """Add the random weights, and MDFA's estimate as a function of them."""
    default_priors("semiparametric", priors, _variances(fit), sample.dof)
    if priors.loadings:
        raise DataError(
            "The bootstrap has no prior on the loadings to replace. Give tau a number, or add a "
            "pm.Potential on model['loadings']."
        )
    root, standardize = fit.root.values, bool(fit.standardize)
    with blas_threads_for(root.size):
        reweighting = reweighting_of(sample, fit.solution, standardize=standardize)
        refit = Refit(root, fit.solution, reweighting, sample.dof, standardize=standardize)
    weights = pm.Gamma("raw_weights", reweighting.shapes, reweighting.shapes)
    normals = (
        pm.Normal("raw_normals", shape=reweighting.normals) if reweighting.normals else np.zeros(0)
    )
    loadings, uniquenesses = Kernel(refit.one, [2, 1]).apply(weights, normals)
    shape, pattern = fit.loadings.shape, tuple(map(dimension, PATTERN))
    if fit.k:
        reported("loadings", pt.specify_shape(loadings, shape), pattern)
    reported("uniquenesses", pt.specify_shape(uniquenesses, shape[:1]), pattern[0])
    sampler = sampler_of(partial(bootstrap_draws, refit), refit.seconds, fit.loadings.size)
    sampler = sampler._replace(takes_changes=True)
    return Settings("semiparametric", "bootstrap", standardize, reweighting.notes, sampler=sampler)


def _noise_log_density(priors: Priors, sample: Sample, uniquenesses: Any) -> Any:
    assert priors.noise is not None
    with pm.Model(coords={"feature": sample.features}, model=None) as scratch:
        noise = priors.noise("noise", dims="feature")
    if scratch.free_RVs != [noise]:
        raise DataError(
            "The bootstrap takes one distribution as the noise's prior. Give tau a number."
        )
    return pm.logp(noise, uniquenesses).sum()


def _add_likelihood(sample: Sample, fit: FactorFit, priors: Priors, tau: float) -> Settings:
    """Add the priors and the profile likelihood, whose mode is MDFA's Λ and Ψ²."""
    loadings, uniquenesses, psi2 = fit.solution[:3]
    offset = pm.Data("noise_offset", uniquenesses - psi2, dims=dimension("feature"))
    common, unique, _ = add_parameters(
        "semiparametric", priors, _variances(fit), sample.dof, False, offset
    )
    constants = pm.Data("root", fit.root.values), pm.Data("precision", sample.dof / (2 * tau**2))
    pm.Potential("likelihood", log_density(bures, [common, unique - offset], *constants))
    return Settings(
        "semiparametric",
        "bures",
        bool(fit.standardize),
        starts=(Start(loadings, psi2, sample.dof, coupled=False),),
        has_default_priors=not priors.replaces,
        potential=(bures, ("root", "precision")),
    )


def bures(
    loadings: Array, psi2: Array, root: Array, precision: float
) -> tuple[float, Array, Array]:
    """Return −precision · d²(S, ΛΛᵀ + Ψ²) and its gradient, where the precision is n / 2τ²."""
    try:
        found = transport(root, loadings, psi2)
    except np.linalg.LinAlgError:
        return -np.inf, loadings, psi2
    by_loadings, by_psi2 = found.gradient(loadings)
    return -precision * found.loss, -precision * by_loadings, -precision * by_psi2
