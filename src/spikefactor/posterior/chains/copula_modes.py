"""The modes of a copula model: where its Gibbs chains start, and the mass that each one holds.

The optima are sought in a Gaussian model of the normal scores. That cannot weigh them, since coarse
features correlate less than their latent ones, and a mode that explains those would seem too low.
"""

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import ndtr, ndtri
from scipy.stats import norm, qmc

from spikefactor.factor.scores.ordinal_likelihood import FAR, SMALLEST_PROBABILITY, filtered_factors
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
FEW_POINTS, MANY_POINTS = 16, 64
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
    each feature's loadings, slopes and log noise take up. Its information is the sum of the
    squared gradients of the rows, which is far steadier than the draws' covariance.
    """
    variances = stacked(variables["noise"]).astype(float)
    sds, scales = np.sqrt(variances / draws.uniquenesses)[..., None], datum(model, "loading_scales")
    loadings, noise = draws._replace(loadings=draws.loadings * sds, uniquenesses=variances).centre()
    root: Array = np.eye(loadings.shape[1])
    blocks = [(loadings, scales)]
    if "factor_correlation" in variables:
        steady = with_steady_signs(variables)
        loadings = (stacked(steady["loadings"]) * sds).mean(axis=0)
        root = np.linalg.cholesky(stacked(steady["factor_correlation"]).mean(axis=0))
        blocks = [(each[each != 0, None], scales[each != 0]) for each in loadings.T]
    prior = sum(matrix_t(np.array(it, float, order="C"), own, LOADING_DF)[0] for it, own in blocks)
    rates = datum(model, "noise_rate") * noise
    prior += np.sum(datum(model, "noise_shape") * np.log(noise) - rates)

    design, weights = datum(model, "design"), datum(model, "row_weights")
    means = design @ stacked(variables["raw_slopes"]).mean(axis=0).T
    bounds = latent_bounds(datum(model, "observed_levels").astype(int), datum(model, "cutpoints"))
    lower, upper = (each.clip(-FAR, FAR) - means for each in bounds)
    count = MANY_POINTS if len(variances) >= MANY_POINTS else FEW_POINTS
    rows, by_loadings, by_mean, by_noise = _row_terms(lower, upper, loadings @ root, noise, count)

    by_loadings = by_loadings @ root.T * (loadings != 0)
    gradients = np.dstack([by_loadings, by_mean[..., None] * design[:, None], by_noise])
    information = (gradients.transpose(1, 2, 0) * weights) @ gradients.swapaxes(0, 1)
    curvatures = np.column_stack([np.outer(scales**-2, np.ones(gradients.shape[2] - 1)), rates])
    information += curvatures[..., None] * np.eye(gradients.shape[2])
    return float(weights @ rows + prior - np.linalg.slogdet(information).logabsdet.sum() / 2)


def _row_terms(
    lower: Array, upper: Array, loadings: Array, noise: Array, count: int
) -> tuple[Array, ...]:
    """Return each row's log P(lower < Λf + e < upper), and its gradients by Λ, the mean and log u.

    f is integrated out by importance sampling, at `count` Sobol points that each row shifts at
    random. The filter's normal is only the proposal, since it is biased for binary items.
    """
    rough, means, covariances = filtered_factors(lower, upper, loadings, noise)
    roots, sds = WIDENING * np.linalg.cholesky(covariances), np.sqrt(noise)
    shifts, total = np.random.default_rng(DEFAULT_SEED).random(means.shape), np.zeros(len(means))
    sums = np.zeros((*lower.shape, (k := means.shape[1]) + 2))
    for point in qmc.Sobol(k, scramble=False).random(count):
        white = ndtri((point + shifts) % 1)
        scores = means + np.matvec(roots, white)
        low, high = ((each - scores @ loadings.T) / sds for each in (lower, upper))
        # A cell in the upper tail is mirrored, since Φ rounds to one there.
        masses = ndtr(np.minimum(high, -low)) - ndtr(np.minimum(low, -high))
        masses = masses.clip(SMALLEST_PROBABILITY)
        ratios = np.exp(np.log(masses).sum(axis=1) + (white**2 - scores**2).sum(axis=1) / 2 - rough)
        at_low, at_high = (ratios[:, None] * norm.pdf(each) / masses for each in (low, high))
        by_mean, by_noise = (at_low - at_high) / sds, (low * at_low - high * at_high) / 2
        sums += np.dstack([by_mean[..., None] * scores[:, None], by_mean, by_noise])
        total += ratios
    sums /= (total := total.clip(np.finfo(float).tiny))[:, None, None]
    rows = rough + np.log(total / count) + np.linalg.slogdet(roots).logabsdet
    return rows, sums[..., :k], sums[..., k], sums[..., k + 1]
