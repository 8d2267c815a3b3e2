"""Start Gibbs chains, and run each on a thread of its own."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock

import numpy as np
import pymc as pm

from spikefactor.models.confirmatory.identification import correlated_factors
from spikefactor.models.gibbs.conjugate import Prior, State
from spikefactor.models.priors import LOADING_DF
from spikefactor.models.settings import datum
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.threads import blas_threads_for

# Chains start this many standard errors apart, so that R-hat can tell whether they have met.
DISPERSION = 2.0
# From this many loadings on, draws are kept in single precision, whose error is far below theirs.
MANY_LOADINGS = 5000

# From a chain's generator to an endless run of draws of the model's variables.
type Chain = Callable[[np.random.Generator], Iterator[dict[str, Array]]]


def initial_state(start: Start, prior: Prior, rng: np.random.Generator) -> State:
    """Return a random state near a start."""
    p, k = start.loadings.shape
    error = DISPERSION / math.sqrt(start.dof)
    noise = np.maximum(start.noise, error * np.median(start.noise))
    loadings = start.loadings.T + error * np.sqrt(noise) * rng.standard_normal((k, p))
    noise *= np.exp(error * rng.standard_normal(p))
    return State(np.ascontiguousarray(loadings * (prior.precisions > 0)), np.eye(k), noise)


def prior_of(model: pm.Model, free: np.ndarray | None = None) -> Prior:
    """Read a model's default priors. `free` marks the p x k loadings that are not fixed at zero."""
    scales, k = datum(model, "loading_scales"), len(model.coords["factor"])
    precisions = np.tile(scales**-2, (k, 1)) * (1 if free is None else free.T)
    rate = np.full(len(scales), datum(model, "noise_rate"))
    correlated, blocks = np.arange(k) if free is None else correlated_factors(free), np.eye(k)
    blocks[np.ix_(correlated, correlated)] = 1
    dof = LOADING_DF + len(correlated) - 1
    return Prior(precisions, free is None, dof, datum(model, "noise_shape"), rate, blocks)


def run_chains(
    chain: Chain, chains: int, draws: int, tune: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Return each variable's draws, chain after chain. They do not depend on the cores."""
    variables: dict[str, Array] = {}
    allocating, stopped = Lock(), Event()

    def run(number: int, own: np.random.Generator) -> None:
        for place, draw in zip(range(-tune, draws), chain(own), strict=False):
            if stopped.is_set():
                return
            is_large = max(each.size for each in draw.values()) >= MANY_LOADINGS
            for name, value in draw.items() if place >= 0 else ():
                with allocating:
                    if name not in variables:
                        variables[name] = _room_for(value, chains * draws, is_large)
                variables[name][number * draws + place] = value

    with blas_threads_for(0), ThreadPoolExecutor(min(chains, os.cpu_count() or 1)) as pool:
        try:
            list(pool.map(run, range(chains), rng.spawn(chains)))
        finally:
            # Ctrl-C reaches only this thread.
            stopped.set()
    return variables


def _room_for(value: Array, count: int, is_large: bool) -> Array:
    """Return an empty stack. A matrix is stored by columns, along which its features lie."""
    room = np.empty((count, *value.shape[::-1]), np.float32 if is_large else float)
    return room.mT if value.ndim == 2 else room
