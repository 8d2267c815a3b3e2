"""MDFA's estimate as a function of random weights, with its bias taken out.

Each draw minimises the exact Bures–Wasserstein loss of its own covariance, from every optimum that
pilot draws led to. So the draws are skewed where the loss is, pile up at a zero uniqueness, and
divide between modes.

k factors fit some of the noise, so the estimated uniquenesses are too small, and a refit makes them
so twice over. If the pilot draws leave the share r of the estimate's total uniqueness, each draw's
uniquenesses are divided by r². A common multiple keeps zeros at zero, and the total is about the
same in every mode, where a shift by the draws' mean would move the modes.
"""

from functools import partial

import numpy as np

from spikefactor.factor.estimators.mdfa import fit_mdfa
from spikefactor.factor.estimators.mdfa_stack import refit_mdfa
from spikefactor.factor.estimators.restarts import DISTINCT, RESTART_BUDGET, SCREENING_TOLERANCE
from spikefactor.factor.estimators.solution import Solution, initial_shares, refit_each
from spikefactor.factor.rotation.alignment import procrustes
from spikefactor.models.bootstrap.reweighting import MOST_FEATURES, Reweighting
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import column_squares

# Pilot draws times features. The total uniqueness is then known to a twentieth of a standard error
# of one uniqueness. Few pilot draws are needed with many features, but never fewer than this.
PILOT_UNIQUENESSES, FEWEST_PILOTS = 3200, 8
# Nor do they take longer than this. Where refits are slow, the draws are fewer too.
PILOT_SECONDS = 1.0
# This many pilot draws are fitted afresh, which finds a mode of weight 0.15 with chance 0.95. Many
# features seldom leave a second mode, and get fewer.
SEARCHES, FEWEST_SEARCHES = 18, 3
# Every draw is refitted from each optimum, so only the best few are kept.
MOST_OPTIMA = 4
# The loss is minimised to this share of its sampling noise, 1/n for each feature.
TOLERANCE = 3e-4
# Entries of the covariance roots that are held at a time, 32 MB.
ENTRIES_AT_ONCE = 4_000_000
# A refit's time on one current core: a fixed part, and one for its eigendecompositions.
CALL_SECONDS, PRODUCT_SECONDS = 150e-6, 2.5e-9
# The fixed part of each step that is taken for one covariance alone, as near a zero uniqueness.
STEP_SECONDS = 500e-6


def refit_seconds(rank: int, p: int) -> float:
    """Estimate the time of one refit to a covariance of p features."""
    return CALL_SECONDS + PRODUCT_SECONDS * rank**2 * (rank + p)


class Refit:
    """The map from a `Reweighting`'s random numbers to loadings and uniquenesses."""

    def __init__(
        self,
        root: Array,
        estimate: Solution,
        reweighting: Reweighting,
        dof: float,
        *,
        standardize: bool,
    ) -> None:
        self.reweighting, self.optima, self.inflation = reweighting, [estimate], 1.0
        self._standardize, self._tolerance = standardize, TOLERANCE * reweighting.step**2 / dof
        self.at_once = max(ENTRIES_AT_ONCE // root.size, 1)
        p, k = estimate.loadings.shape
        rng = np.random.default_rng(DEFAULT_SEED)
        count = min(max(RESTART_BUDGET // p, FEWEST_SEARCHES), SEARCHES)
        roots = self._roots(*self.random(rng, count))
        if k and reweighting.step == 1:
            self.optima = _optima(root, estimate, roots, self._tolerance)
        # An optimum that leads no replicate to a better fit than the estimate does is dropped.
        fits = self._fits(roots)
        gains = [np.max(fits[0].loss - each.loss) for each in fits]
        kept = [0, *np.flatnonzero(np.array(gains) > p * self._tolerance)]
        self.optima = [self.optima[at] for at in kept]
        self.seconds = sum(
            refit_seconds(*root.shape) + STEP_SECONDS * float(np.mean(fits[at].steps))
            for at in kept
        )
        count = min(PILOT_UNIQUENESSES // p, round(PILOT_SECONDS / self.seconds))
        pilot = self(*self.random(rng, max(count, FEWEST_PILOTS)))
        left = _unique_share(*pilot) / _unique_share(*estimate[:2])
        # The estimate's own bias is at least that of k regressions, which small steps cannot show.
        self.inflation = max(1 / left, dof / max(dof - k, 1)) / left

    def random(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw the weights and the normal numbers for some draws."""
        shapes, normals = self.reweighting[:2]
        weights = rng.standard_gamma(shapes, (count, len(shapes))) / shapes
        return weights, rng.standard_normal((count, normals))

    def __call__(self, weights: Array, normals: Array) -> tuple[Array, Array]:
        """Return stacks of loadings, rotated towards the estimate's, and of uniquenesses."""
        estimate, fits = self.optima[0], self._fits(self._roots(weights, normals))
        best = np.argmin([fit.loss for fit in fits], axis=0), np.arange(len(weights))
        loadings = np.array([fit.loadings for fit in fits])[best]
        uniquenesses = np.array([fit.uniquenesses for fit in fits])[best]
        loadings = loadings @ procrustes(loadings, estimate.loadings)
        loadings = estimate.loadings + (loadings - estimate.loadings) / self.reweighting.step
        uniquenesses = (
            estimate.uniquenesses + (uniquenesses - estimate.uniquenesses) / self.reweighting.step
        )
        return loadings, self.inflation * uniquenesses.clip(0)

    def one(self, weights: Array, normals: Array) -> tuple[Array, Array]:
        """Return a single draw, as the model's graph does."""
        loadings, uniquenesses = self(weights[None], normals[None])
        return loadings[0], uniquenesses[0]

    def _fits(self, roots: Array) -> list[Solution]:
        """Refit a stack of roots from each optimum."""
        if roots.shape[1] == roots.shape[2] <= MOST_FEATURES:
            refit = partial(refit_mdfa, roots.mT @ roots)
        else:
            refit = partial(refit_each, fit_mdfa, roots)
        return [refit(start, self._tolerance) for start in self.optima]

    def _roots(self, weights: Array, normals: Array) -> Array:
        roots = self.reweighting.roots(weights, normals)
        return roots / np.linalg.norm(roots, axis=1, keepdims=True) if self._standardize else roots


def _optima(root: Array, estimate: Solution, replicates: Array, tolerance: float) -> list[Solution]:
    """Return the estimate and the loss's other local optima, to which the replicates' own lead."""
    k, variances, optima = estimate.loadings.shape[1], column_squares(root), [estimate]
    for replicate in replicates:
        own = fit_mdfa(replicate, k, start=initial_shares(replicate, k), tolerance=tolerance)
        found = fit_mdfa(root, k, start=own, tolerance=SCREENING_TOLERANCE)
        changes = np.abs([found.uniquenesses - each.uniquenesses for each in optima])
        if (changes > DISTINCT * variances).any(axis=1).all():
            optima.append(found)
    return [estimate, *sorted(optima[1:], key=lambda each: each.loss)][:MOST_OPTIMA]


def _unique_share(loadings: Array, uniquenesses: Array) -> float:
    return float(np.mean(uniquenesses / (uniquenesses + np.vecdot(loadings, loadings))))
