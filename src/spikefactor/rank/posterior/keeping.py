"""The second stage: the joint distribution of the count k worth keeping and the detectable count m.

There are three readings of the m dimensions, and P(k) is their mixture:

clean
    The model holds and all m are worth keeping.
scales
    The features form k scales, and further dimensions are facets, wording and pairs of items.
axes
    The dimensions fade out, and those are kept whose held-out gain passes a threshold.

The fitted numbers are in `Coefficients`, and benchmarks/rank_fit.py refits them. The priors of the
first stage and the constants within the measures were set by trial, and are not refitted.
"""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.rank.posterior.level_measures import Measures

# A probability this small is rounding.
ROUNDING = 1e-12


class Coefficients(NamedTuple):
    """The fitted numbers. docs/choosing-k.md shows where each enters."""

    # The score of k scales, for each unit of each measure. `SCORED` names these.
    discrimination: float = 29.0
    facets: float = -5.01
    modularity: float = 5.83
    imbalance: float = -1.74
    pairs: float = -1.49
    gain: float = 0.09
    # The power of P(m ≥ k) in their weight. Real scales may differ by too little to be detected.
    detection: float = 0.07
    # What they gain if k dimensions are all that there are, and leave no misfit. Items are read as
    # scales even when they are clean, so the first stage's word on that has to count here too.
    exact_fit: float = 0.99
    # The threshold on the log gain has a logistic distribution with this centre and this steepness.
    threshold: float = -2.94
    steepness: float = 3.82
    # The log odds of the scales against the clean reading, and what each sign adds to them.
    scales: float = -9.4
    scales_items: float = 14.9
    scales_misfit: float = 12.1
    scales_faintness: float = 3.9
    scales_narrowness: float = 10.1
    scales_score: float = 0.79
    # The same for the axes.
    axes: float = -7.86
    axes_fading: float = 2.63
    axes_tails: float = 3.41


FITTED = Coefficients()
SCORED = ("discrimination", "facets", "modularity", "imbalance", "pairs", "gain")


def marginals(
    measures: Measures, by: Coefficients = FITTED, *, minor_odds: float = 1.0
) -> tuple[Array, Array]:
    """Return P(k) and P(m) from zero, under the default prior.

    `minor_odds` multiplies the odds that there are minor dimensions.
    """
    detectable = measures.detectable
    scales, detectable_by_scales = _as_scales(measures, by)
    clean_share, scales_share, axes_share = reading_shares(measures, by, minor_odds)
    kept = clean_share * detectable + scales_share * scales + axes_share * _as_axes(measures, by)
    detectable = detectable + scales_share * (detectable_by_scales - detectable)
    nothing = np.asarray(measures.nothing)[..., None]
    return (
        np.concatenate([nothing, (1 - nothing) * kept], axis=-1),
        np.concatenate([nothing, (1 - nothing) * detectable], axis=-1),
    )


def joint_distribution(
    measures: Measures, allowed: np.ndarray, *, minor_odds: float
) -> tuple[Array, Array]:
    """Return what the second stage adds to the log evidence of each m, and P(k | m) by rows.

    The distribution has the `marginals`, and walks down from m, stopping at k with a chance that
    depends on k alone. So a prior that favours larger m raises the odds of every larger k against
    every smaller one, and cannot lower the most probable k. It never stops at a k that is not
    `allowed`, nor at zero unless m is zero.
    """
    size, tiny = len(allowed), np.finfo(float).tiny
    if not len(measures.detectable):
        return np.zeros(size), np.eye(size)
    kept, detectable = marginals(measures, minor_odds=minor_odds)
    before = np.r_[measures.nothing, (1 - measures.nothing) * measures.detectable]
    lift = np.log(detectable + tiny) - np.log(before + tiny)
    reached = _at_least(detectable) - _at_least(kept) + kept
    stops = np.where(reached > ROUNDING, kept / reached.clip(ROUNDING), 0)
    stops[: kept.argmax()][reached[: kept.argmax()] <= ROUNDING] = 1
    stops[1] = 1
    stops = np.pad(stops, (0, size - len(stops))).clip(ROUNDING, 1 - ROUNDING)
    log_weights = np.where(allowed, np.log(stops) - np.log1p(-stops).cumsum(), -np.inf)
    log_weights[0] = -np.inf
    log_totals = np.logaddexp.accumulate(log_weights).clip(np.finfo(float).min)
    keeping = np.exp(np.where(np.tri(size), log_weights, -np.inf) - log_totals[:, None])
    keeping[0, 0] = 1
    return np.pad(lift, (0, size - len(lift)), "edge"), keeping


def _scores(measures: Measures, by: Coefficients) -> Array:
    """Return how much each count looks like scales. Counts beyond the search score −∞."""
    values = measures.structure._asdict() | {"gain": measures.gain}
    scores = sum(getattr(by, name) * values[name] for name in SCORED)
    return np.where(_at_least(measures.detectable) > 0, scores, -np.inf)


def _as_scales(measures: Measures, by: Coefficients) -> tuple[Array, Array]:
    """Return P(k) by the weights of k scales, and P(m) if m given k is the first stage's m ≥ k."""
    reach = _at_least(measures.detectable).clip(np.finfo(float).tiny)
    scores = _scores(measures, by) * np.asarray(measures.sureness)[..., None]
    scores += by.detection * np.log(reach) + by.exact_fit * measures.detectable * measures.exact
    kept = np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))
    return kept, measures.detectable * (kept / reach).cumsum(axis=-1)


def _as_axes(measures: Measures, by: Coefficients) -> Array:
    """Return P(k) for the lesser of m and the number of axes that pass, given that one does."""
    passes = (1 + np.tanh(by.steepness * (measures.gain - by.threshold) / 2)) / 2 + ROUNDING
    at_least = passes * _at_least(measures.detectable)
    return -np.diff(at_least, append=0) / at_least[..., :1]


def reading_shares(measures: Measures, by: Coefficients, minor_odds: float = 1.0) -> Array:
    """Return the probabilities of the clean, scales and axes readings."""
    detectable = measures.detectable
    misfit = 1 - np.vecdot(detectable, measures.exact)
    for_scales = (
        by.scales
        + by.scales_items * measures.are_items
        + by.scales_misfit * misfit
        + by.scales_faintness * np.vecdot(detectable, measures.faintness)
        + by.scales_narrowness * np.vecdot(detectable, measures.structure.narrowness)
        + by.scales_score * _scores(measures, by).max(axis=-1)
    )
    # Dimensions fade out if they span many sizes and end in misfit or near the detection limit.
    ends_low = misfit + np.vecdot(detectable, np.exp(measures.faintness))
    fading = ends_low * np.vecdot(detectable, measures.spread)
    for_axes = by.axes + by.axes_fading * fading + by.axes_tails * measures.has_tails
    clean = np.full_like(misfit, -np.log(minor_odds))
    log_odds = np.array([clean, np.where(measures.may_be_scales, for_scales, -np.inf), for_axes])
    return np.exp(log_odds - np.logaddexp.reduce(log_odds))[..., None]


def _at_least(chances: Array) -> Array:
    """Return the probability of each count or a larger one."""
    return np.cumsum(chances[..., ::-1], axis=-1)[..., ::-1]
