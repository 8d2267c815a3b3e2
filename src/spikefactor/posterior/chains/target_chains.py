"""Draw chains from a target: where they start, in which coordinates they move, and by what rule."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from spikefactor.numerics.arrays import Array
from spikefactor.posterior.chains.hamiltonian import hamiltonian_chains
from spikefactor.posterior.chains.surrogate import Surrogate
from spikefactor.posterior.chains.whitening import (
    MOST_WHITENED,
    MOST_WHITENED_FOR_NUTS,
    Whitening,
    from_curvature,
)
from spikefactor.posterior.cost import Effort
from spikefactor.posterior.targets.graph_target import GraphTarget
from spikefactor.posterior.targets.target import Target

# Chains start this many standard deviations from a mode, or this far where those are unknown.
SPREAD, UNSCALED_SPREAD = 2.0, 0.1
# A density without a mode is first explored by these chains.
PILOT = Effort(draws=32, tune=150)


def draw_chains(
    target: Target,
    start: Array | None,
    effort: Effort,
    rng: np.random.Generator,
    *,
    is_slow: bool,
    progress: bool,
    surrogate: Surrogate | None = None,
) -> tuple[Array, xr.Dataset]:
    """Return points over chains and draws, and their statistics.

    The posterior is whitened at the mode near `start`. If that makes it nearly normal, it is
    sampled by paths of fixed length, and otherwise by NUTS. Threads take turns at the interpreter,
    so the chains run in parallel only if the gradient `is_slow` or needs no Python.

    The paths follow a `surrogate` if there is one. If its error is negligible, so may NUTS.
    """
    if surrogate and surrogate.is_close:
        drawn = draw_chains(surrogate, surrogate.centre, effort, rng, is_slow=False, progress=False)
        if surrogate.stands_in_at(drawn[0]):
            return drawn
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
    if target.size <= MOST_WHITENED:
        guide, exact = (surrogate, surrogate.exact_values) if surrogate else (target, None)
        whitening = from_curvature(guide, surrogate.centre if surrogate else target.climb(start))
        if suits := whitening.suits(target):
            with ThreadPoolExecutor(cores) as pool:
                mapping = pool.map if is_slow else map
                found = _by_paths(guide, whitening, effort, rng, mapping, exact)
            if found:
                return found
        if target.size <= MOST_WHITENED_FOR_NUTS and (suits or target.is_scaled):
            return nuts(whitening, _around(0 * start, SPREAD), effort)
    around = _around(start, SPREAD if target.is_scaled else UNSCALED_SPREAD)
    return nuts(Whitening(), around, effort)


def _around(middle: Array, spread: float) -> Callable[[int], Array]:
    return lambda seed: np.random.default_rng(seed).uniform(middle - spread, middle + spread)


def _among(points: Array) -> Callable[[int], Array]:
    return lambda seed: points[seed % len(points)].copy()


def _by_paths(
    target: Target,
    whitening: Whitening,
    effort: Effort,
    rng: np.random.Generator,
    mapping: Any,
    exact: Callable[..., Array] | None,
) -> tuple[Array, xr.Dataset] | None:
    def whitened(white: Array) -> tuple[Array, Array]:
        values, gradients = target.stacked(whitening(white), mapping)
        return values, gradients @ whitening.root.T

    judge = exact and (lambda white: exact(whitening(white), mapping))
    found = hamiltonian_chains(whitened, target.size, effort, rng, judge)
    return found and (whitening(found[0]), found[1])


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

    running = nutpie.sample(
        target.for_nutpie(*whitening, start),
        blocking=False,
        save_warmup=False,
        **effort._asdict(),
        **options,
        seed=int(rng.integers(2**63)),
    )
    try:
        trace = running.wait()
    except KeyboardInterrupt:
        running.cancel()
        raise
    found = trace["sample_stats"].to_dataset()
    kept = [name for name, it in found.items() if it.ndim == 2 and it.dtype != "O"]
    return whitening(trace["posterior"]["point"].values), found[kept]
