"""The Bayes factor of k spikes against none, for a whitened covariance W with ν degrees of freedom.

Under Σ = I + U diag(h) Uᵀ, with U uniform and θ = h/(1 + h), the Bayes factor is

    ∫ Π_j π(h_j) (1 + h_j)^(−ν/2) E_U exp(ν/2 Σ_j θ_j u_jᵀ W u_j) dh,

which depends on W through its m eigenvalues ℓ alone. The spikes are taken in falling order, each
on the sphere that the earlier eigenvectors leave. Turning spike j towards eigenvector i costs
ν(θ_j − θ_i)(ℓ_j − ℓ_i)/2, with θ_i = 0 in the bulk, since a later spike takes its place.

That cost couples the strengths. Spike j is integrated with each later θ_i at its mode, and the
slope in θ_i then enters spike i's own integral. Without it every spike would be drawn towards the
weaker ones alone, and dozens of similar spikes would pass for misfit.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array

# π(h) is Pareto with this index, from a floor that is a multiple of the detection limit.
TAIL = 0.5
# log(1 + h) has a posterior sd near √(2/ν). The rule spans this many on each side of the mode.
SPAN = 5.5
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)
# The saddlepoint's equation is nearly linear in the form used, and its error enters squared.
NEWTON_STEPS = 3
# The logistic distribution with this slope is within 0.01 of the normal.
PROBIT = 1.7


class Spikes(NamedTuple):
    """The evidence for k spikes, with one leading axis over the values of ν.

    Attributes
    ----------
    log_factor
        The log Bayes factor, apart from `log_orderings`.
    absorbed
        2/ν times its derivative in each eigenvalue: the share of it that the spikes explain.
    strength, mass
        Each spike's nodes h, and their posterior probabilities.
    """

    log_factor: Array
    absorbed: Array
    strength: Array
    mass: Array

    @property
    def typical(self) -> Array:
        """Each spike's posterior geometric mean."""
        return np.exp(np.vecdot(self.mass, np.log(self.strength)))

    @property
    def spread(self) -> Array:
        """The posterior sd of each log h."""
        return np.sqrt(np.vecdot(self.mass, np.log(self.strength / self.typical[..., None]) ** 2))

    def at(self, index: int | np.intp) -> "Spikes":
        """Return the spikes for one value of ν."""
        return Spikes(*(part[index] for part in self))

    def log_orderings(self) -> Array:
        """Return the log of k! times the chance that the strengths fall in order.

        The chance is Plackett and Luce's, from each pair's odds, and is 1/k! for k ties.
        """
        centre, variance = np.log(self.typical), self.spread**2 + np.finfo(float).eps
        lead = centre[:, :, None] - centre[:, None]
        scores = lead / np.sqrt(variance[:, :, None] + variance[:, None])
        odds = np.triu(np.exp(-PROBIT * scores.clip(0)))
        return lgamma(centre.shape[1] + 1) - np.log(odds.sum(axis=2)).sum(axis=1)


def weigh_spikes(values: Array, k: int, dof: Array, times: float) -> Spikes:
    """Integrate k spikes out, each at least `times` the detection limit √(m/ν).

    Arrays run over ν, the spikes, each spike's nodes and the eigenvalues, in that order.
    """
    m, nu, own = len(values), dof[:, None, None], values[:k, None]
    floor = times * np.sqrt(m / nu)
    mode = np.maximum(strength_behind(own, (m - np.arange(k))[:, None] / nu), floor)
    strength, width = _nodes(mode, floor, nu)
    theta = strength / (1 + strength)
    others = np.zeros((len(dof), 1, 1, m))
    others[:, 0, 0, :k] = (mode / (1 + mode))[..., 0]
    lead = theta[..., None] - others
    contrast = np.abs(lead)
    drop = np.where(np.tri(k, m, dtype=bool), np.inf, own - values)
    drop[range(k), range(k)] = 0
    log_sphere, shares = _bingham((contrast + np.finfo(float).tiny) * (nu * drop)[:, :, None])

    log_prior = np.log(TAIL / strength) - TAIL * np.log(strength / floor)
    # θℓ = ℓ − ℓ/(1 + h). Its first term is added last, since a large one would cost all the digits.
    log_fit = -nu / 2 * (own / (1 + strength) + np.log1p(strength))
    log_mass = log_fit + log_sphere + log_prior + np.log(width)
    # The slope of spike j's log sphere in a later θ_i is ν/2 (ℓ_j − ℓ_i) E[u_i² sign(θ_j − θ_i)].
    alone = np.exp(log_mass - np.logaddexp.reduce(log_mass, axis=2, keepdims=True))
    signed = np.vecmat(alone, np.copysign(shares[..., :k], lead[..., :k]))
    slopes = (nu / 2 * np.triu(own - own.T) * signed).sum(axis=1)
    log_mass += slopes[..., None] * (theta - mode / (1 + mode))
    log_single = np.logaddexp.reduce(log_mass, axis=2)
    mass = np.exp(log_mass - log_single[..., None])
    passed_on = np.vecmat(mass, np.multiply(shares, contrast, out=shares))
    absorbed = passed_on.sum(axis=1)
    absorbed[:, :k] += np.vecdot(mass, theta) - passed_on.sum(axis=2)
    return Spikes(log_single.sum(axis=1) + dof / 2 * own.sum(), absorbed, strength, mass)


def strength_behind(value: Array, ratio: Array | float) -> Array:
    """Solve ℓ = (1 + h)(1 + c/h) for h. Inside the bulk, return no more than the limit √c."""
    half = ((value - 1 - ratio) / 2).clip(0)
    return half + np.sqrt((half**2 - ratio).clip(0))


def _nodes(mode: Array, floor: Array, nu: Array) -> tuple[Array, Array]:
    """Return Gauss–Legendre nodes h around each spike's mode, and their weights dh."""
    centre, reach = np.log1p(mode), SPAN * np.sqrt(2 / nu)
    low = np.maximum(centre - reach, np.log1p(floor))
    half = (centre + reach - low) / 2
    strength = np.expm1(low + half * (1 + NODES))
    return strength, half * WEIGHTS * (1 + strength)


def _bingham(costs: Array) -> tuple[Array, Array]:
    """Return log E exp(−½ Σ_i b_i u_i²) over the unit sphere, and the tilted means of u_i².

    The smallest cost b is zero, and an infinite one leaves its axis out. The means are
    r_i = 1/(y + b_i), with y such that they sum to one. This is the saddlepoint of Kume and Wood
    (2005) with its second-order term. Unlike Laplace's method, it holds on ties and at the edge.
    """
    is_out = np.isinf(costs[0, :, :1])
    size = np.count_nonzero(~is_out, axis=2)
    pole, means, ones = np.ones(costs.shape[:3]), np.empty_like(costs), np.ones(costs.shape[3])
    for step in range(NEWTON_STEPS + 1):
        np.reciprocal(np.add(costs, pole[..., None], out=means), out=means)
        total, second = means @ ones, np.vecdot(means, means)
        if step < NEWTON_STEPS:
            pole += total * (total - 1) / second
    squares = np.square(means, out=costs)
    third, fourth = np.vecdot(squares, means), np.vecdot(squares, squares)
    volume = np.log(np.add(means, is_out, out=costs), out=costs) @ ones + (size - 1) * np.log(size)
    skew = 1.5 * fourth / second**2 - 5 / 3 * third**2 / second**3 + 1 / (6 * size)
    return (pole - size + volume - np.log(second)) / 2 + skew, means
