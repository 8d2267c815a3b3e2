"""The Gibbs sweep for latent Gaussian rows of which each cell is known only by an interval.

An ordinal answer has the interval of its category, a missing value the whole line, and an observed
value a single point. A sweep draws the parameters given the latent rows Z, with the scores
integrated out; then the intercepts and the covariates' slopes, under a flat prior; then the scores;
then Z; and then the scale of each feature that has a floor.

With case weights w, Z is drawn as without them and its cross-products are weighted. If Σw = Σw²,
those vary as the cross-products of Σw rows would, so the draws have the spread of that many rows.
"""

import numpy as np

from spikefactor.models.gibbs.conjugate import (
    Prior,
    Products,
    State,
    conjugate_steps,
    orthogonal_loadings,
    score_distribution,
)
from spikefactor.models.gibbs.latent_cells import Cells, rescale
from spikefactor.models.gibbs.truncated_normal import single, slice_step
from spikefactor.models.gibbs.unshrinking import unshrunk
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import matrix_root

# Up to this many features, the p x p cross-products are worth forming, and steps on them are so
# cheap that several follow. With more, the features determine the scores and one step is enough.
MOST_FEATURES_REDUCED = 100
REDUCED_STEPS = 10
# This share of the diagonal keeps cross-products in single precision positive definite.
RIDGE = 1e-6
# A value in a tail needs two slice steps to forget where it was.
SLICE_STEPS = 2
# A sweep's time on one current core: a fixed part, and one for each cell and for each factor in it.
SWEEP_SECONDS, CELL_SECONDS, PRODUCT_SECONDS = 200e-6, 3e-9, 0.3e-9


def sweep_seconds(n: int, p: int, k: int) -> float:
    """Estimate the time of a sweep over n rows and p features, with k factors."""
    return SWEEP_SECONDS + n * p * (CELL_SECONDS + k * PRODUCT_SECONDS)


class LatentChain:
    """One chain, whose `state` and `slopes` on the design are a draw after each `sweep`."""

    def __init__(self, cells: Cells, prior: Prior, state: State, rng: np.random.Generator) -> None:
        self.cells, self.prior, self.state, self.rng = cells, prior, state, rng
        design, weights = cells.design, cells.weights
        self.values, self.slopes = cells.start.copy(), np.zeros((len(cells.start), len(design)))
        self._dof = float(weights.sum()) - len(design)
        inverse = np.linalg.inv((design * weights) @ design.T)
        self._projection = (inverse @ design * weights).T.astype(single)
        self._slope_spread = np.linalg.cholesky(inverse).T
        self._roots = np.sqrt(weights).astype(single)
        # The scores, with the design below them.
        self._terms = np.vstack([np.zeros((len(state.loadings), len(weights))), design]).astype(
            single
        )
        self._work = np.empty_like(self.values)

    def sweep(self) -> None:
        """Draw the parameters, and then the latent values."""
        self._draw_parameters()
        self._draw_values()

    def unshrunk(self, *, standardize: bool) -> dict[str, Array]:
        """Return what to report in place of the draw: nothing with few features or a pattern."""
        p = len(self.values)
        if p <= MOST_FEATURES_REDUCED or not self.prior.is_exploratory:
            return {}
        return unshrunk(
            self.state, self.prior, self._gram, self._cross, np.ones(p), standardize=standardize
        )

    def _draw_parameters(self) -> None:
        state, rng, centred = self.state, self.rng, self._work
        k, p = state.loadings.shape
        slopes, dof = self.values @ self._projection, self._dof
        np.subtract(self.values, np.dot(slopes, self._terms[k:], out=centred), out=centred)
        centred *= self._roots
        if p <= min(MOST_FEATURES_REDUCED, dof):
            gram = (centred @ centred.T).astype(float)
            gram.flat[:: p + 1] *= 1 + RIDGE
            root, steps = matrix_root(gram), REDUCED_STEPS
        else:
            root, steps = centred.T, 1
        squares = np.vecdot(root.T, root.T).astype(float)
        products = Products(np.asfortranarray(root, single), squares, dof, np.ones(p))
        self._gram, self._cross = conjugate_steps(state, self.prior, products, steps, rng)
        white = rng.standard_normal((k + p, slopes.shape[1])) @ self._slope_spread
        self.slopes = slopes + orthogonal_loadings(state) @ white[:k]
        self.slopes += np.sqrt(state.noise)[:, None] * white[k:]

    def _draw_values(self) -> None:
        state, rng, means = self.state, self.rng, self._work
        k, n = len(state.loadings), len(self._roots)
        weights, spread = score_distribution(state)
        scores = np.matmul(weights.astype(single), self.values, out=self._terms[:k])
        scores += spread.T.astype(single) @ rng.standard_normal((k, n), single)
        # The scores were drawn from uncentred values, which the slopes make up for.
        slopes = self.slopes - state.loadings.T @ (weights @ self.slopes)
        np.dot(np.hstack([state.loadings.T, slopes]).astype(single), self._terms, out=means)
        for seed in rng.integers(2**64, size=SLICE_STEPS, dtype=np.uint64):
            slice_step(self.values, means, state.noise, self.cells.lower, self.cells.upper, seed)
        scales = rescale(state, self.prior, self.cells, self.values, means, rng)
        self.slopes *= scales[:, None]
        self._cross *= scales
