"""Draws of a Gaussian `models.factor` with many features or many patterns of missing values.

Many features determine the scores almost exactly, and given those each feature is a conjugate
regression. So successive Gibbs draws are nearly independent, and each costs about one gradient.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from spikefactor.models.distributions import parameters_of
from spikefactor.models.gibbs.chains import initial_state, prior_of, run_chains
from spikefactor.models.gibbs.conjugate import (
    Prior,
    Products,
    State,
    conjugate_steps,
    orthogonal_loadings,
)
from spikefactor.models.gibbs.latent import MOST_FEATURES_REDUCED, LatentChain, sweep_seconds
from spikefactor.models.gibbs.latent_cells import Cells
from spikefactor.models.gibbs.truncated_normal import single
from spikefactor.models.gibbs.unshrinking import unshrunk
from spikefactor.models.observation import observed_rows, reads_rows
from spikefactor.models.own_samplers import sampler_of
from spikefactor.models.settings import OwnSampler, datum, read_settings
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.roots import short_root
from spikefactor.numerics.woodbury import distinct_patterns
from spikefactor.sample import Sample, has_missing_values, table_of

# The data are kept in single precision, unless a uniqueness is below this share of its variance.
SMALLEST_SINGLE_SHARE = 1e-3
# Each pattern of missing values adds about pk² multiplications to a gradient, and none to a sweep.
# From this many in all, sweeps give more effective draws in a second.
COSTLY_PATTERNS = 1_000_000
# A step's time on one current core: a fixed part, and one for each multiplication.
STEP_SECONDS, PRODUCT_SECONDS = 50e-6, 60e-12
# The same for small matrices, when many steps are taken in one call, with a part for each factor.
SMALL_STEP_SECONDS, FACTOR_SECONDS, SMALL_PRODUCT_SECONDS = 4e-6, 1.5e-6, 1.2e-9
# NUTS does as well if n steps take longer than this. Of those, this many are kept as draws.
LONGEST_CROSSING_SECONDS, DRAWS_PER_CROSSING, FEWEST_STEPS = 0.025, 8, 10
# With more features, as in spectra, a few of them can pin the scores, and the steps then stall.
MOST_THINNED = 40


def gibbs_sampler(sample: Sample, k: int) -> OwnSampler | None:
    """Return the Gibbs sampler, or None where gradients are so cheap that they do better."""
    p, patterns = sample.n_features, 0
    if has_missing_values(sample) and reads_rows(sample, "gaussian"):
        patterns = len(distinct_patterns(np.isnan(table_of(sample).values))[0])
    if p <= MOST_FEATURES_REDUCED and patterns * p * k**2 < COSTLY_PATTERNS:
        return None
    if patterns:
        seconds = sweep_seconds(sample.n_obs, p, k)
    else:
        seconds = STEP_SECONDS + PRODUCT_SECONDS * min(sample.n_obs, p) * p * k
    return sampler_of(_draw, seconds, p * k)


def thinned_gibbs_sampler(sample: Sample, k: int) -> OwnSampler | None:
    """Return the sampler for a small posterior that is far from normal, if it will beat NUTS.

    Where a uniqueness is barely identified or almost zero, the posterior lies along a curved ridge,
    on which NUTS crawls or diverges. Gibbs steps follow any curve, and cross it in about n steps.
    """
    p = sample.n_features
    step = SMALL_STEP_SECONDS + k * (FACTOR_SECONDS + SMALL_PRODUCT_SECONDS * p * p)
    is_slow = p > MOST_THINNED or step * sample.dof > LONGEST_CROSSING_SECONDS
    if is_slow or has_missing_values(sample):
        return None
    steps = max(round(sample.dof / DRAWS_PER_CROSSING), FEWEST_STEPS)
    return sampler_of(partial(_draw, steps=steps), steps * step, p * k)


def _draw(model: pm.Model, start: Start, *, steps: int = 1, **run: Any) -> dict[str, Array]:
    """Take `steps` for each draw. With one, there are many features, and they are `unshrunk`."""
    prior, data = prior_of(model), _data(model, start)
    standardize = read_settings(model).standardize

    def chain(rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        state = initial_state(start, prior, rng)
        if isinstance(data, Cells):
            yield from _with_missing_values(model, data, prior, state, rng)
        else:
            while True:
                products = conjugate_steps(state, prior, data, steps, rng)
                given = state, prior, *products, data.coverage
                shown = unshrunk(*given, standardize=standardize) if steps == 1 else {}
                yield _variables(state) | shown

    variables = run_chains(chain, **run)
    same = {"loadings": "raw_loadings", "uniquenesses": "noise"}
    return variables | {name: variables[it] for name, it in same.items() if it in variables}


def _data(model: pm.Model, start: Start) -> Products | Cells:
    """Return the observed rows or covariance, about the location and in the model's units."""
    if "root" in model.named_vars:
        patterns, shares = parameters_of(model["covariance_root"])[4:6]
        dof, coverage = datum(model, "dof"), shares.data @ patterns.data
        root = datum(model, "root") * np.sqrt(dof)
    else:
        rows, weights = observed_rows(model)
        rows = (rows - datum(model, "location")) / datum(model, "scale")
        if np.isnan(rows).any():
            bounds = (np.where(np.isnan(rows), it, rows) for it in (-np.inf, np.inf, 0))
            lower, upper, filled = (np.ascontiguousarray(it.T, single) for it in bounds)
            design = np.ones((int("mean" in model.named_vars), len(rows)))
            return Cells(lower, upper, filled, weights, design)
        rows *= np.sqrt(weights)[:, None]
        root = short_root(rows)
        dof, coverage = float(weights.sum()), np.ones(rows.shape[1])
    precision = single if start.noise_shares.min() > SMALLEST_SINGLE_SHARE else float
    return Products(np.asfortranarray(root, precision), column_squares(root), dof, coverage)


def _with_missing_values(
    model: pm.Model, cells: Cells, prior: Prior, state: State, rng: np.random.Generator
) -> Iterator[dict[str, Array]]:
    """Draw the missing values too, and the mean if it is a parameter, as if its prior were flat."""
    latent = LatentChain(cells, prior, state, rng)
    location, scale = datum(model, "location"), datum(model, "scale")
    standardize = read_settings(model).standardize
    while True:
        latent.sweep()
        mean = {"mean": location + scale * latent.slopes[:, 0]} if latent.slopes.size else {}
        yield _variables(state) | mean | latent.unshrunk(standardize=standardize)


def _variables(state: State) -> dict[str, Array]:
    loadings = {"raw_loadings": orthogonal_loadings(state)} if state.loadings.size else {}
    return loadings | {"noise": state.noise}
