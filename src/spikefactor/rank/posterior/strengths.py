"""The prior on the spikes' strengths h, which learns from the spikes that are there.

With u = log(h / floor) > 0, the spikes share one Gumbel distribution, cut at zero, whose place and
width are unknown. So a faint spike is plausible among faint ones, and suspect among strong ones.
"""

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.rank.posterior.spikes import TAIL, Spikes

# Its mode, from below the floor to 150 times it, with an exponential prior of this rate.
PLACES = np.arange(-0.5, 5.1, 0.25)
PLACE_RATE = 0.5
# Its rate, with equal chances: spikes of all sizes, or spikes of much the same size.
RATES = np.array([1.0, 3.0])


def place_chances() -> Array:
    """Return the prior probability of each of `PLACES`."""
    weights = np.exp(-PLACE_RATE * PLACES)
    return weights / weights.sum()


def log_pooling(spikes: Spikes, floor: Array) -> Array:
    """Return the log Bayes factor of this prior against the Pareto distribution behind `spikes`."""
    rate, place = RATES[:, None, None, None, None], PLACES[:, None, None, None]
    size = np.log(spikes.strength / floor[:, None, None])
    score = rate * (size - place)
    density = rate * np.exp(-score - np.exp(-score)) / -np.expm1(-np.exp(rate * place))
    ratio = np.vecdot(density, spikes.mass * np.exp(TAIL * size) / TAIL)
    each = np.log(ratio + np.finfo(float).tiny).sum(axis=-1)
    weighted = each + np.log(place_chances()[:, None] / len(RATES))
    return np.logaddexp.reduce(weighted, axis=(0, 1))
