"""The integral of a density, by bridge sampling (Meng and Wong 1996)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import brentq
from scipy.special import expit

from spikefactor.numerics.arrays import Array

# The proposal's covariance needs at least this many draws for each parameter.
DRAWS_PER_PARAMETER = 4


class Evidence(NamedTuple):
    """The logarithm of the marginal likelihood, and its Monte Carlo standard error."""

    log_evidence: float
    error: float


def bridge(
    log_density: Callable[[Array], float], points: Array, rng: np.random.Generator
) -> Evidence:
    """Estimate log ∫ q from chains of draws of q.

    The first half of each chain fits a normal proposal g. With r = log q − log g on the other
    half and on as many draws of g, the optimal bridge solves
    mean_g σ(r − log Z) = mean_q σ(log Z − r), where σ is the logistic function. q is first
    averaged with its mirror image about the mean, which keeps Z and removes its skew (Meng and
    Schilling 2002). The error is Frühwirth-Schnatter's (2004).
    """
    chains, length, size = points.shape
    fitted, held = (each.reshape(-1, size) for each in np.split(points, [length // 2], axis=1))
    mean, root = fitted.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(fitted.T)))
    constant = np.log(root.diagonal()).sum() + size * math.log(2 * math.pi) / 2 - math.log(2)

    def log_ratios(white: Array) -> Array:
        sides = [[log_density(mean + sign * gap) for gap in white @ root.T] for sign in (1, -1)]
        mirrored = np.logaddexp(*np.nan_to_num(sides, nan=-np.inf, neginf=-np.inf))
        return mirrored + constant + (white**2).sum(axis=1) / 2

    at_draws = log_ratios(np.linalg.solve(root, (held - mean).T).T)
    at_proposals = log_ratios(rng.standard_normal(held.shape))

    def imbalance(log_z: float) -> float:
        return expit(at_proposals - log_z).mean() - expit(log_z - at_draws).mean()

    finite = np.concatenate([at_draws, at_proposals[np.isfinite(at_proposals)]])
    log_z = brentq(imbalance, finite.min() - math.log(len(finite)), finite.max() + 1)
    of_proposals, of_draws = expit(at_proposals - log_z), expit(log_z - at_draws)
    effective = array_stats.ess(of_draws.reshape(chains, -1), method="mean")
    variance = (of_proposals.var() / len(held) + of_draws.var() / effective) / of_draws.mean() ** 2
    return Evidence(float(log_z), math.sqrt(variance))
