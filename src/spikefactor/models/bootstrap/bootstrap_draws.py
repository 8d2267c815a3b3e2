"""Draws of `models.semiparametric`, as it was built or with what a user added to it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.graph import Variable, ancestors, graph_replace

from spikefactor.errors import DataError, list_names
from spikefactor.models.bootstrap.refitting import Refit
from spikefactor.models.settings import is_unchanged
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.threads import blas_threads_for

RANDOM_INPUTS = ("raw_weights", "raw_normals")
# Below this share of accepted proposals, the additions say more than the draws can follow.
LEAST_ACCEPTANCE = 0.01


def bootstrap_draws(
    refit: Refit,
    model: pm.Model,
    _start: None,
    *,
    chains: int,
    draws: int,
    tune: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Return independent draws, or a chain over them if the model was changed, with no tuning."""
    if fixed := {"loadings", "uniquenesses"} & {each.name for each in model.data_vars}:
        raise DataError(
            f"The bootstrap refits {list_names(sorted(fixed))} at each draw, so pm.do cannot fix "
            "them. Give tau a number, or use models.factor."
        )
    total = chains * draws
    counts = np.diff([*range(0, total, min(refit.at_once, draws)), total])
    with blas_threads_for(0), ThreadPoolExecutor(min(chains, os.cpu_count() or 1)) as pool:
        generators = rng.spawn(len(counts))
        parts = list(pool.map(lambda *given: refit(*refit.random(*given)), generators, counts))
    loadings, uniquenesses = map(np.concatenate, zip(*parts, strict=True))
    variables = {"loadings": loadings, "uniquenesses": uniquenesses}
    if not is_unchanged(model):
        variables, log_weights = _with_additions(model, refit, loadings, uniquenesses, rng)
        places = _metropolis(log_weights.reshape(chains, draws), rng)
        variables = {name: each[places] for name, each in variables.items()}
    return variables


def _with_additions(
    model: pm.Model, refit: Refit, loadings: Array, uniquenesses: Array, rng: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """Draw the added variables from their priors, and sum the added terms of the log-density."""
    named = [each for each in model.unobserved_RVs if each.name not in RANDOM_INPUTS]
    terms = [pm.logp(each, model.rvs_to_values[each]) for each in model.observed_RVs]
    outputs = [*named, sum((each.sum() for each in [*terms, *model.potentials]), pt.zeros(()))]
    inputs = [pt.matrix(), pt.vector()]
    refitted: dict[Variable, Variable] = {
        each: inputs[each.owner.outputs.index(each)]
        for each in ancestors(outputs)
        if each.owner and getattr(each.owner.op, "function", None) == refit.one
    }
    outputs = graph_replace(outputs, refitted, strict=False)
    updates = collect_default_updates(outputs)
    reseed_rngs(list(updates), int(rng.integers(2**31)))
    function = pytensor.function(
        inputs, outputs, updates=updates, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    *values, log_weights = map(np.array, zip(*map(function, loadings, uniquenesses), strict=True))
    return {each.name: value for each, value in zip(named, values, strict=True)}, log_weights


def _metropolis(log_weights: Array, rng: np.random.Generator) -> np.ndarray:
    """Return the flat place at which each chain stands after each independent proposal."""
    flat, places = log_weights.ravel(), np.arange(log_weights.size).reshape(log_weights.shape)
    # Each chain starts at a draw by weight, and so needs no warm-up.
    places[:, 0] += np.argmax(log_weights + rng.gumbel(size=places.shape), axis=1)
    for before, now in zip(places.T, places.T[1:], strict=False):
        rejected = ~(flat[now] + rng.standard_exponential(len(now)) > flat[before])
        now[rejected] = before[rejected]
    if np.mean(np.diff(places) != 0) < LEAST_ACCEPTANCE:
        raise DataError(
            "What was added to the semiparametric model rules out nearly all of its draws. Give "
            "tau a number, which makes it a likelihood that NUTS samples, or use models.factor."
        )
    return places.ravel()
