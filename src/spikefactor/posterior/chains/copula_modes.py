"""The modes of a copula model: where its Gibbs chains start, and the mass that each one holds.

The optima are sought in a Gaussian model of the normal scores. That cannot weigh them, since coarse
features correlate less than their latent ones, and a mode that explains those would seem too low.
"""

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from spikefactor.factor.rotation.alignment import procrustes
from spikefactor.factor.scores.ordinal_likelihood import FAR, filtered_factors
from spikefactor.models.confirmatory.design import Design
from spikefactor.models.confirmatory.graph import confirmatory_model
from spikefactor.models.kernels.densities import matrix_t
from spikefactor.models.margins import latent_bounds
from spikefactor.models.priors import LOADING_DF, Priors
from spikefactor.models.settings import datum
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.confirmatory.factor_signs import with_steady_signs
from spikefactor.posterior.draws import Draws, stacked
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget

# Each row's factors are integrated out at this many points, or at few for the few draws of a pilot.
FEW_POINTS, MANY_POINTS = 16, 128
# The proposal is this much wider than the factors' posterior, to cover its longer tail.
WIDENING = 1.2


def pattern_starts(design: Design) -> list[Start]:
    """Return every optimum that the Gaussian model of the normal scores is found to have."""
    with pm.Model(model=None):
        target = ConfirmatoryTarget(design, confirmatory_model(design, Priors()))
    named = target.variables(np.array([mode for mode, _ in target.modes(margin=np.inf)]))
    pairs = zip(named["loadings"], named["uniquenesses"], strict=True)
    return [Start(loadings, noise, design.sample.dof) for loadings, noise in pairs]


def copula_mass(model: pm.Model, variables: xr.Dataset, draws: Draws) -> float:
    """Return the log mass of the mode that some draws are in, up to a constant (Laplace).

    That is the likelihood of the ranks and the prior at the draws' centre, times the volume that
    each feature's loadings, log noise and slopes take up.
    """
    noise, slopes = stacked(variables["noise"]).astype(float), stacked(variables["raw_slopes"])
    sds = np.sqrt(noise / draws.uniquenesses)[..., None]
    common = draws.loadings * sds
    centre, unique = draws._replace(loadings=common, uniquenesses=noise).centre()
    means = datum(model, "design") @ slopes.mean(axis=0).T
    bounds = latent_bounds(datum(model, "observed_levels").astype(int), datum(model, "cutpoints"))
    lower, upper = (each.clip(-FAR, FAR) - means for each in bounds)
    count = MANY_POINTS if len(noise) >= MANY_POINTS else FEW_POINTS
    height = datum(model, "row_weights") @ _log_probabilities(lower, upper, centre, unique, count)

    scales = datum(model, "loading_scales")
    height += np.sum(datum(model, "noise_shape") * np.log(unique))
    height -= datum(model, "noise_rate") @ unique
    if "factor_correlation" in variables:
        loadings = stacked(with_steady_signs(variables)["loadings"]) * sds
        for column in loadings.mean(axis=0).T:
            height += matrix_t(column[column != 0, None], scales[column != 0], LOADING_DF)[0]
    else:
        loadings = common @ procrustes(common, centre)
        height += matrix_t(np.ascontiguousarray(centre), scales, LOADING_DF)[0]
    return float(height + _log_volume(np.dstack([loadings, np.log(noise), slopes])))


def _log_probabilities(
    lower: Array, upper: Array, loadings: Array, noise: Array, count: int
) -> Array:
    """Return each row's log P(lower < Λf + e < upper), by importance sampling of f.

    The filter's normal is the proposal, since its own probabilities are biased for binary items.
    Each row has `count` Sobol points, shifted at random.
    """
    _, means, covariances = filtered_factors(lower, upper, loadings, noise)
    roots, rng = WIDENING * np.linalg.cholesky(covariances), np.random.default_rng(DEFAULT_SEED)
    shifts, total, sds = rng.random(means.shape), np.full(len(means), -np.inf), np.sqrt(noise)
    for point in qmc.Sobol(means.shape[1], scramble=False).random(count):
        white = ndtri((point + shifts) % 1)
        scores = means + np.matvec(roots, white)
        low, high = ((each - scores @ loadings.T) / sds for each in (lower, upper))
        # A cell in the upper tail is mirrored, since Φ rounds to one there.
        masses = ndtr(np.minimum(high, -low)) - ndtr(np.minimum(low, -high))
        cells = np.log(masses.clip(np.finfo(float).tiny)).sum(axis=1)
        total = np.logaddexp(total, cells + (white**2 - scores**2).sum(axis=1) / 2)
    return total + np.linalg.slogdet(roots).logabsdet - np.log(count)


def _log_volume(values: Array) -> float:
    """Add up half the log-determinant of each feature's covariance, but for its fixed zeros."""
    gaps = (values - values.mean(axis=0)).swapaxes(0, 1)
    fixed = np.eye(values.shape[-1]) * ~gaps.any(axis=1, keepdims=True)
    return float(np.linalg.slogdet(gaps.mT @ gaps / len(values) + fixed).logabsdet.sum() / 2)
