"""Draw chains from a target: where they start, in which coordinates they move, and by what rule."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from spikefactor.models.kernels.internals import python_model
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.chains.hamiltonian import hamiltonian_chains
from spikefactor.posterior.chains.whitening import (
    Whitened,
    Whitening,
    at_mode,
    by_coordinates,
    lighter,
)
from spikefactor.posterior.cost import MOST_WHITENED, Effort
from spikefactor.posterior.targets.graph_target import GraphTarget
from spikefactor.posterior.targets.target import Target

# Chains start this many standard deviations from a mode, or this far where those are unknown.
SPREAD, UNSCALED_SPREAD = 2.0, 0.1
# A density without a mode is first explored by these chains.
PILOT = Effort(draws=32, tune=150)


class FarFromNormalError(Exception):
    """The posterior is left to the caller's own fallback."""


def draw_chains(
    target: Target,
    start: Array | None,
    effort: Effort,
    rng: np.random.Generator,
    *,
    is_slow: bool,
    progress: bool,
    has_fallback: bool = False,
) -> tuple[Array, xr.Dataset]:
    """Return points over chains and draws, and their statistics.

    The posterior is whitened at the mode near `start`. If that makes it nearly normal, it is
    sampled by paths of fixed length, and otherwise by NUTS, unless the caller `has_fallback`.
    Threads take turns at the interpreter, so the chains run in parallel only if the gradient
    `is_slow` or needs no Python.
    """
    cores = min(effort.chains, os.cpu_count() or 1)
    nuts = partial(
        _nuts,
        target,
        rng=rng,
        cores=cores if is_slow or isinstance(target, GraphTarget) else 1,
        progress_bar=progress,
    )
    if start is None:
        assert isinstance(target, GraphTarget)
        scattered = np.abs([target.random_start(seed) for seed in range(PILOT.draws)])
        pilot, _ = nuts(Whitening(), _among(scattered), PILOT, progress_bar=False)
        return nuts(Whitening(), _among(target.in_one_labelling(pilot)), effort)
    count, width = target.blocks.shape
    entries = target.size * (target.size - count * width) + count * width**2
    if (is_small := entries <= MOST_WHITENED**2) or target.is_scaled:
        whitening = (at_mode if is_small else by_coordinates)(target, start)
        if suits := whitening.suits(target):
            with ThreadPoolExecutor(cores) as pool:
                mapping = pool.map if is_slow else map
                white = Whitened(target, whitening._replace(root=lighter(whitening.root)))
                density = partial(white.stacked, mapping=mapping)
                if found := hamiltonian_chains(density, target.size, effort, rng):
                    return np.stack([whitening(chain) for chain in found[0]]), found[1]
        if has_fallback:
            raise FarFromNormalError
        if is_small and (suits or target.is_scaled):
            return nuts(whitening, _around(0 * start, SPREAD), effort)
    around = _around(start, SPREAD if target.is_scaled else UNSCALED_SPREAD)
    return nuts(Whitening(), around, effort)


def _around(middle: Array, spread: float) -> Callable[[int], Array]:
    return lambda seed: np.random.default_rng(seed).uniform(middle - spread, middle + spread)


def _among(points: Array) -> Callable[[int], Array]:
    return lambda seed: points[seed % len(points)].copy()


def _nuts(
    target: Target,
    whitening: Whitening,
    start: Callable[[int], Array],
    effort: Effort,
    rng: np.random.Generator,
    **options: Any,
) -> tuple[Array, xr.Dataset]:
    """Return nutpie's points and statistics.

    It is waited for here, since its own wait answers Ctrl-C with the draws that it has so far.
    """
    import nutpie

    if isinstance(target, GraphTarget):
        model = target.density.for_nutpie(whitening.centre, whitening.root, start)
    else:
        model = python_model(Whitened(target, whitening), target.size, start)
    running = nutpie.sample(
        model,
        blocking=False,
        save_warmup=False,
        **effort._asdict(),
        **options,
        seed=int(rng.integers(2**63)),
    )
    try:
        trace = running.wait()
    except BaseException:
        running.cancel()
        raise
    found = trace["sample_stats"].to_dataset()
    kept = [name for name, it in found.items() if it.ndim == 2 and it.dtype != "O"]
    return whitening(trace["posterior"]["point"].values), found[kept]
