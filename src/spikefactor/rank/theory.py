"""The chance that AIC or BIC picks the true k of a spiked population, and planning with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spikefactor.arguments import proportion, whole_number
from spikefactor.errors import DataError, look_up
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.random_matrix import (
    EDGE_KEPT,
    STACK_ENTRIES,
    spiked_corner,
    spiked_spectra,
)
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.rank.rules.aic_bic import Shape, relative_criterion

CRITERIA = dict.fromkeys(("aic", "bic"))
FEWEST_ROWS = 3
# Population eigenvalues this close to the smallest, relative to it, are the noise.
SAME_EIGENVALUE = 1e-8
# The cost grows with the cube of the spikes' number, and is minutes for this many.
MOST_SPIKES = 100
# The draws times the squared size of their matrix meet a budget, within these bounds. The chance
# then has a standard error of at most 0.008, and of 0.001 for the smallest problems.
DRAW_BUDGET = 4_000_000
FEWEST_DRAWS, MOST_DRAWS = 4000, 200_000
# A search stops drawing once a chance is this many standard errors from its goal.
CLEAR = 4.0
# Past this many times the noise's edge, a spike's size makes no difference but costs digits.
OVERWHELMING = 1e6
# At this many rows a feature, the criterion differs from its limit by less than the draws can see.
LIMITING_ROWS_PER_FEATURE = 10**7
# The search for N starts at this share of the N at the threshold, and gives up at this multiple.
SEARCH_RANGE = (0.25, 64)
SEARCH_STEP = 1.4
# A search ends at this relative width, or this many standard deviations of one draw from its goal.
# Either is about the chance's own error.
SEARCH_TOLERANCE = 0.01
# Each interpolation cuts at least this share off the interval.
LEAST_CUT = 0.2


class Aim(NamedTuple):
    """The chance that a search compares with, and the standard error that would do."""

    goal: float = math.nan
    error: float = 0.0


NO_AIM = Aim()


def selection_probability(
    eigenvalues: ArrayLike,
    *,
    n_obs: int | None = None,
    method: str = "aic",
    regime: str = "finite_sample",
) -> float:
    """Return the chance that AIC or BIC picks the true k from Gaussian rows.

    Parameters
    ----------
    eigenvalues
        All p eigenvalues of the population. The smallest is the noise variance, and k counts
        those above it.
    n_obs
        The number of rows. Only the large-sample regime does without it.
    method
        "aic" or "bic".
    regime
        "large_sample" is the limit for fixed p. "high_dimensional" is the limit for fixed p/n,
        which is 0 or 1. "finite_sample" is the chance at this N and p, to about 0.01.

    Examples
    --------
    >>> selection_probability([4, 2] + [1] * 10, method="bic", regime="large_sample")
    1.0
    """
    look_up(CRITERIA, method, "criterion")
    chance = look_up(REGIMES, regime, "regime")
    spikes, p = _population(eigenvalues)
    return chance(spikes, p, 0 if regime == "large_sample" else _dof(n_obs), method)


def smallest_detectable_spike(
    n_obs: int, n_features: int, *, method: str = "aic", probability: float | None = None
) -> float:
    """Return the smallest population eigenvalue that AIC or BIC finds, in units of the noise.

    By default this is the threshold of the high-dimensional regime, at which the chance is near
    one half. With a `probability`, it is the single spike that is found with that chance at this
    N and p.

    Examples
    --------
    >>> round(smallest_detectable_spike(201, 100), 2)
    2.24
    """
    look_up(CRITERIA, method, "criterion")
    dof = _dof(n_obs)
    threshold = _threshold(whole_number("n_features", n_features, 2), dof, method)
    if probability is None:
        return threshold
    excess = _search(
        lambda excess, aim: _finite_sample(np.array([1 + excess]), n_features, dof, method, aim),
        probability,
        threshold - 1,
    )
    return 1 + excess


def required_n_obs(eigenvalues: ArrayLike, *, method: str = "aic", probability: float = 0.8) -> int:
    """Return the number of rows from which AIC or BIC picks the true k with this chance.

    AIC's chance does not go on rising with N. It tends to the large-sample value, near 0.82.

    Examples
    --------
    >>> required_n_obs([4, 1, 1, 1], method="bic") < 100
    True
    """
    look_up(CRITERIA, method, "criterion")
    spikes, p = _population(eigenvalues)
    if not len(spikes):
        raise DataError("The eigenvalues are all equal, so there is nothing to find. Add a spike.")
    fewest = len(spikes) + FEWEST_ROWS
    dof = float(fewest)
    while spikes[-1] <= _threshold(p, math.ceil(dof), method):
        dof *= SEARCH_STEP

    def chance(dof: float, aim: Aim) -> float:
        return _finite_sample(spikes, p, max(math.ceil(dof), fewest), method, aim)

    return max(math.ceil(_search(chance, probability, dof)), fewest) + 1


def _large_sample(spikes: Array, p: int, _: int, method: str) -> float:
    """Return 1 for BIC, and for AIC the chance that it adds nothing to p − k features of noise.

    That is the chance that j = 0 minimises ½ Σ_{i>j} (z_i − z̄_j)² − (m − j − 1)(m − j + 2), for
    the eigenvalues z of an m x m GOE matrix, which is what a Wishart matrix tends to.
    """
    m = p - len(spikes)
    if method == "bic" or m == 1:
        return 1.0
    return _finite_sample(np.array([]), m, LIMITING_ROWS_PER_FEATURE * m, method)


def _high_dimensional(spikes: Array, p: int, dof: int, method: str) -> float:
    return float((spikes > _threshold(p, dof, method)).all())


def _finite_sample(spikes: Array, p: int, dof: int, method: str, aim: Aim = NO_AIM) -> float:
    """Average the criterion's success over draws of the top eigenvalues and the trace.

    A normal ℓ_k would not do: AIC decides just above the noise's edge, where ℓ_k is not
    normal, and spikes of similar size repel each other. The draws end once the chance is known as
    well as the budget would know one of a half, or as well as a search needs it.
    """
    k, size = len(spikes), min(dof, p)
    if k > MOST_SPIKES:
        raise DataError(
            f"{k:,} eigenvalues lie above the smallest, and at most {MOST_SPIKES} can be spikes. "
            "If they are a sample's, replace those of the noise by their mean."
        )
    shape = Shape.of(dof + 1, dof, p, size)
    if k > shape.largest_k:
        return 0.0
    spikes = spikes.clip(max=OVERWHELMING * (1 + p / dof))
    corner = spiked_corner(spikes, size)
    top = shape.largest_k if corner == size else min(k + EDGE_KEPT, shape.largest_k)
    stack = STACK_ENTRIES // max(corner**2, size) + 1
    draws = min(max(DRAW_BUDGET // corner**2, FEWEST_DRAWS), MOST_DRAWS)
    rng = np.random.default_rng(DEFAULT_SEED)
    (goal, error), right, done = aim, 0, 0
    with blas_threads_for(corner**2):
        while True:
            values = spiked_spectra(spikes, dof, p, rng, stack).clip(np.finfo(float).tiny)
            criterion = relative_criterion(values, shape.rows, shape.penalty(method))
            right += int(np.count_nonzero(criterion[:, : top + 1].argmin(axis=1) == k))
            done += stack
            # Two more of each outcome keep a run of one from passing for certainty.
            chance = (right + 2) / (done + 4)
            is_known = chance * (1 - chance) / done <= max(0.25 / draws, error**2)
            if is_known or abs(right - goal * done) > CLEAR * math.sqrt(goal * (1 - goal) * done):
                return right / done


REGIMES = {
    "large_sample": _large_sample,
    "high_dimensional": _high_dimensional,
    "finite_sample": _finite_sample,
}


def _threshold(p: int, dof: int, method: str) -> float:
    """Return the λ whose sample eigenvalue ψ = λ + cλ/(λ − 1) just pays the penalty, for c = p/n.

    That is ψ − 1 − log ψ = penalty c for c < 1, and the same with ψ/c and 1/c otherwise (Bai,
    Choi and Fujikoshi 2018). It is never below the detection limit 1 + √c.
    """
    from scipy.special import lambertw

    c = p / dof
    penalty = Shape.of(dof + 1, dof, p, min(dof, p)).penalty(method)
    psi = -lambertw(-math.exp(-1 - penalty * min(c, 1 / c)), -1, tol=1e-14).real * max(c, 1)
    middle = max((psi + 1 - c) / 2, 1 + math.sqrt(c))
    return float(middle + math.sqrt(max(middle**2 - 2 * middle + 1 - c, 0)))


def _search(chance: Callable[[float, Aim], float], probability: float, guess: float) -> float:
    """Find where a chance first reaches the probability: step up, and then interpolate."""
    probability = proportion("probability", probability)
    low, high, tried = 0.0, SEARCH_RANGE[0] * guess, {0.0: 0.0}
    while tried.setdefault(high, chance(high, Aim(probability))) < probability:
        low, high = high, high * SEARCH_STEP
        if high > SEARCH_RANGE[1] * guess:
            best = chance(max(tried, key=tried.__getitem__), NO_AIM)
            raise DataError(
                f"The chance gets no higher than about {best:.2f}, because the criterion also "
                f'overestimates. Ask for a lower probability, or use method="bic" in place of AIC.'
            )
    close = SEARCH_TOLERANCE * math.sqrt(probability * (1 - probability))
    while high - low > SEARCH_TOLERANCE * max(high, SEARCH_RANGE[0] * guess):
        slope = (tried[high] - tried[low]) / (high - low)
        cut = LEAST_CUT * (high - low)
        middle = min(max(low + (probability - tried[low]) / slope, low + cut), high - cut)
        # Where the chance rises steeply, a rough one places the answer well within the tolerance.
        tried[middle] = chance(middle, Aim(probability, slope * middle * SEARCH_TOLERANCE / CLEAR))
        if abs(tried[middle] - probability) < close:
            return middle
        low, high = (middle, high) if tried[middle] < probability else (low, middle)
    return high


def _population(eigenvalues: ArrayLike) -> tuple[Array, int]:
    """Return the spikes in units of the noise variance, falling, and p."""
    values = np.asarray(eigenvalues, float)
    if values.ndim != 1 or len(values) < 2 or not (np.isfinite(values) & (values > 0)).all():
        raise DataError(
            "Give all p eigenvalues of the population, at least two, as a list of positive "
            "numbers such as [5, 3] + [1] * 18."
        )
    values = np.sort(values)[::-1] / values.min()
    return values[values > 1 + SAME_EIGENVALUE], len(values)


def _dof(n_obs: int | None) -> int:
    return whole_number("n_obs", n_obs, FEWEST_ROWS) - 1
