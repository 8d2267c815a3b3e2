"""Hamiltonian Monte Carlo for a density close to a standard normal, with all chains in step.

Under a standard normal, the position and the momentum rotate into each other, and forget their
start after a quarter of a turn. So a path needs none of the search that NUTS makes. Each step makes
that rotation exactly, and adds only what the gradient has beyond the normal's (Shahbaba, Lan,
Johnson and Neal 2014), so that one or two steps are often enough.

Steps that suit the bulk fail in a narrow tail. A path that fails badly is therefore tried again in
shorter steps. That stays exact if the long steps fail on the way back too: the retry is accepted
with the chance e^−ΔH (1 − α′)/(1 − α), where α and α′ are the long steps' chances each way (delayed
rejection: Modi, Barnett and Carpenter 2024).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from spikefactor.numerics.arrays import Array
from spikefactor.posterior.cost import GRADIENTS_PER_DRAW, Effort

type Density = Callable[[Array], tuple[Array, Array]]
# Each chain's position, momentum, log-density and gradient.
type State = tuple[Array, Array, Array, Array]

# A path's length in time is drawn between these, so that no direction returns to its start.
SHORTEST, LONGEST = 1.3, 2.4
# A density is left to NUTS if its paths need more steps on average, retries included, than both
# this and NUTS usually does, or if some coordinate or its size correlates more than this from one
# draw to the next.
MOST_STEPS, STICKY = 14, 0.7
# After this many draws, a correlation above this already settles that.
EARLY, STUCK = 100, 0.85
# Chains that start far out get the steps of this many more paths, down to this short, to settle.
SETTLING, SHORTEST_STEP = 40, 0.05
# Only a step and a centre are tuned, and they settle within this many paths.
LONGEST_TUNING = 150
# A rejection here loses a whole path, which it does not in NUTS. So this share of them is allowed.
REJECTIONS = 0.5
# A path with less than this chance is tried again, in this many times the steps.
FAILED, FINER = 0.3, 5
# An error in the energy beyond this is a divergence, as in Stan.
DIVERGENT = 1000.0
STATISTICS = "logp", "energy", "acceptance_rate", "n_steps", "step_size", "diverging"


@np.errstate(all="ignore")
def hamiltonian_chains(
    density: Density, size: int, effort: Effort, rng: np.random.Generator
) -> tuple[Array, xr.Dataset] | None:
    """Return points and ArviZ's `sample_stats`, or None if the density is too far from normal.

    The chains start more widely spread than the density is. While tuning, the step follows the
    acceptance rate, and the normal's centre the mean of z + ∇log p(z), which is that of z.
    """
    point = rng.uniform(-2, 2, (effort.chains, size))
    value, gradient = density(point)
    wanted = 1 - REJECTIONS * (1 - effort.target_accept)
    longest_step, centre, records, steps = 0.5, np.zeros(size), [], 0.0
    most_steps = max(MOST_STEPS, GRADIENTS_PER_DRAW * size**0.25)
    tune = min(effort.tune, LONGEST_TUNING)
    for iteration in range(tune + effort.draws):
        duration = rng.uniform(SHORTEST, LONGEST)
        count = int(duration / longest_step) + 1
        path = partial(_path, density, centre, duration)
        start = point, rng.standard_normal(point.shape), value, gradient
        end, ratio = path(count, start)
        chance = np.exp(np.minimum(ratio, 0))
        is_taken = rng.random(effort.chains) < chance
        if len(again := np.flatnonzero(~is_taken & (chance < FAILED))):
            finer, ratio[again] = path(FINER * count, tuple(each[again] for each in start))
            back = np.exp(path(count, finer)[1])
            odds = np.exp(ratio[again]) * (back < FAILED) * (1 - back) / (1 - chance[again])
            is_taken[again] = rng.random(len(again)) < odds
            for each, retried in zip(end, finer, strict=True):
                each[again] = retried
        steps += count * (1 + (FINER + 1) * len(again) / effort.chains)
        if steps > most_steps * (iteration + SETTLING):
            return None
        point, gradient = np.where(is_taken[:, None], end[::3], start[::3])
        value = np.where(is_taken, end[2], value)
        if iteration < tune:
            gain = (iteration + 10) ** -0.6
            longest_step *= math.exp(2 * gain * (chance.mean() - wanted))
            longest_step = min(max(longest_step, SHORTEST_STEP), LONGEST)
            centre = centre + gain * (np.mean(point + gradient, axis=0) - centre)
        elif ratio.min() < -DIVERGENT:
            return None
        else:
            records.append((point, value, _energy(start), chance, count, duration / count, False))
            if len(records) == EARLY and _stickiness([it[0] for it in records], centre) > STUCK:
                return None
    points, *columns = map(np.array, zip(*records, strict=True))
    if _stickiness(points, centre) > STICKY:
        return None
    shape = effort.chains, effort.draws
    statistics = {
        name: (("chain", "draw"), np.broadcast_to(each.T, shape).copy())
        for name, each in zip(STATISTICS, columns, strict=True)
    }
    coords = {"chain": range(effort.chains), "draw": range(effort.draws)}
    return points.swapaxes(0, 1), xr.Dataset(statistics, coords)


def _path(
    density: Density, centre: Array, duration: float, count: int, start: tuple[Array, ...]
) -> tuple[State, Array]:
    """Return the path's end, facing back, and the energy that it has lost."""
    (point, momentum, value, gradient), step = start, duration / count
    offset, cosine, sine = point - centre, math.cos(step), math.sin(step)
    for _ in range(count):
        momentum = momentum + step / 2 * (gradient + offset)
        offset, momentum = cosine * offset + sine * momentum, cosine * momentum - sine * offset
        value, gradient = density(centre + offset)
        momentum += step / 2 * (gradient + offset)
    end = centre + offset, -momentum, value, gradient
    return end, np.fmax(_energy(start) - _energy(end), -np.inf)


def _energy(state: tuple[Array, ...]) -> Array:
    return np.vecdot(state[1], state[1]) / 2 - state[2]


def _stickiness(draws: ArrayLike, centre: Array) -> float:
    """Return the largest correlation from one draw to the next, of a coordinate or of its size."""
    offsets = np.asarray(draws) - centre
    ratios = (
        np.mean(np.diff(each, axis=0) ** 2, axis=(0, 1)) / each.var(axis=(0, 1))
        for each in (offsets, np.abs(offsets))
    )
    return float(1 - min(map(np.min, ratios)) / 2)
