"""Draws of `models.copula`, from the data and priors that its graph holds."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pymc as pm
from scipy.special import ndtri

from spikefactor.models.confirmatory.identification import correlated_factors
from spikefactor.models.gibbs.chains import initial_state, prior_of, run_chains
from spikefactor.models.gibbs.conjugate import State, orthogonal_loadings
from spikefactor.models.gibbs.latent import LatentChain, sweep_seconds
from spikefactor.models.gibbs.latent_cells import Cells
from spikefactor.models.gibbs.truncated_normal import single
from spikefactor.models.margins import latent_bounds, mean_between
from spikefactor.models.own_samplers import sampler_of
from spikefactor.models.settings import OwnSampler, datum
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import Array

# A draw takes no more sweeps than this, and no more than one if they would last this many seconds.
MOST_SWEEPS, SECONDS_PER_DRAW = 8, 0.005
# With this share of its values at one end, a feature gains from being rescaled.
LEAST_FLOOR = 0.4


def copula_sampler(scores: Array, k: int, directions: Array | None) -> OwnSampler:
    """Return the Gibbs sampler of a model, whose pattern has the signs `directions` if it has one.

    Where a feature's normal `scores` hold the share ρ of its latent variance, the chain's memory
    lasts about 1/ρ² sweeps. So that many make one draw.
    """
    n, p = scores.shape
    seconds = sweep_seconds(n, p, k)
    wanted = min(float(scores.var(axis=0).min()) ** -2, MOST_SWEEPS, SECONDS_PER_DRAW / seconds)
    sweeps = max(round(wanted), 1)
    return sampler_of(partial(_draw, directions=directions, sweeps=sweeps), sweeps * seconds, p * k)


def _draw(
    model: pm.Model,
    start: Start,
    *,
    directions: Array | None,
    sweeps: int,
    chains: int,
    draws: int,
    tune: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    cells, origins = _cells(model)
    prior = prior_of(model, None if directions is None else directions != 0)
    correlated = np.zeros(0, int) if directions is None else correlated_factors(directions)

    def chain(rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        latent = LatentChain(cells, prior, initial_state(start, prior, rng), rng)
        while True:
            for _ in range(sweeps):
                latent.sweep()
            slopes = latent.slopes.copy()
            slopes[:, 0] += origins
            named = _variables(latent.state, directions, correlated) | {"raw_slopes": slopes}
            yield named | latent.unshrunk(standardize=True)

    return run_chains(chain, chains, draws, tune, rng)


def _cells(model: pm.Model) -> tuple[Cells, Array]:
    """Return the cells about each feature's origin, the cutpoint of its fuller end, and those."""
    levels, cutpoints = datum(model, "observed_levels").astype(int), datum(model, "cutpoints")
    lower, upper = latent_bounds(levels, cutpoints)
    first, last = cutpoints[:, 1], np.where(cutpoints < np.inf, cutpoints, -np.inf).max(axis=1)
    origins, weights = np.where(first > -last, first, last), datum(model, "row_weights")
    low, high, middle = (
        np.array((it - origins).T, single, order="C")
        for it in (lower, upper, mean_between(lower, upper))
    )
    floored = np.flatnonzero(np.maximum(first, -last) > ndtri(LEAST_FLOOR))
    is_pinned = np.any([np.isfinite(it) & (it != 0) for it in (low[floored], high[floored])], 0)
    pinned = (is_pinned * weights).astype(single)
    return Cells(low, high, middle, weights, datum(model, "design").T, floored, pinned), origins


def _variables(state: State, directions: Array | None, correlated: np.ndarray) -> dict[str, Array]:
    """Return the graph's free variables, and the parameters of latent features of variance one."""
    raw, loadings = state.loadings.T, orthogonal_loadings(state)
    variances = state.noise + np.vecdot(loadings, loadings)
    named = {"noise": state.noise, "uniquenesses": state.noise / variances}
    if not raw.size:
        return named
    if directions is None:
        return named | {
            "loadings": loadings / np.sqrt(variances)[:, None],
            "raw_loadings": loadings,
        }
    covariance = np.linalg.inv(state.precision)
    lengths = np.copysign(np.sqrt(covariance.diagonal()), np.vecdot(raw.T, directions.T))
    return named | {
        "loadings": raw * lengths / np.sqrt(variances)[:, None],
        "factor_correlation": covariance / np.outer(lengths, lengths),
        "free_loadings": raw[directions != 0],
        "raw_precision": state.precision[np.ix_(correlated, correlated)],
        "raw_group_precisions": np.delete(state.precision.diagonal(), correlated),
    }
