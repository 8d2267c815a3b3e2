"""A factor structure ΛΛᵀ + Ψ for incomplete or heavy-tailed rows, with no p x p matrix.

It stands in for the full covariance where the rows cannot support one. EM regresses each column
on the factors over the rows that observe it (Rubin and Thayer 1982), and factors are added for as
long as the residuals have an eigenvalue that noise cannot explain.
"""

import math
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.spectra import largest_identified_k, principal_axes
from spikefactor.numerics.random_matrix import noise_edge
from spikefactor.numerics.student_t import Tails
from spikefactor.numerics.woodbury import ObservedRows

# Cost grows with the square of the rank, and factors past these barely help to predict a cell.
MOST_FACTORS = 24
ROWS_PER_FACTOR = 4
# The structure only guides the estimate, so EM stops when no log-variance moves by more than this.
TOLERANCE = 1e-2
MOST_STEPS = 50
# Each column's regression is steadied by one imaginary row, with zero loadings and this variance.
PRIOR_VARIANCE = 0.5
# Missing values make a strong factor leak into false ones until it is fitted. So a round adds only
# the eigenvalues that pass the noise's edge by this share of the largest one's excess.
SHARE_OF_LARGEST = 0.5
# A Gaussian row's squared distance is chi-square, and rarely this many deviations above its mean.
ORDINARY_DEVIATIONS = 3
# The rows' leverages and the sum of their weights depend on each other, and settle in these steps.
LEVERAGE_STEPS = 4
# Past this leverage a row holds a factor, alone or with a near copy. Its small residual then earns
# it no more than the usual weight.
OWN_FACTOR = 0.4
# Past this many rows and columns, a few passes of subspace iteration cost less than a Gram matrix.
LARGEST_DECOMPOSED, PASSES = 500, 3


class Structure(NamedTuple):
    """A mean, the p x k loadings Λ, the diagonal of Ψ, and the Student-t degrees of freedom."""

    mean: Array
    loadings: Array
    noise: Array
    df: float


class Factors(NamedTuple):
    """Each row's expected factors, their covariance, its squared distance and its weight."""

    scores: Array
    spread: Array
    distances: Array
    row_weights: Array


class FactorEM:
    """EM for one table of roughly standardised rows, with NaN if missing."""

    def __init__(self, rows: Array, weights: Array) -> None:
        self._rows = ObservedRows(rows)
        patterns = self._rows.patterns
        self.seen = None if patterns.all() else patterns[self._rows.pattern_of]
        self.values, self.weights = self._rows.values, weights
        self.tails = Tails(self._rows.sizes, weights)
        self.column_counts = self._over_rows(weights[:, None])[:, 0]

    def _over_rows(self, terms: Array) -> Array:
        """Sum an N x q array over each column's observed rows, in one row if all are complete."""
        return terms.sum(axis=0, keepdims=True) if self.seen is None else self.seen.T @ terms

    def expect(self, structure: Structure) -> Factors:
        """Return the factors' distribution given each row, by Woodbury's identity."""
        mean, loadings, noise, _ = structure
        scores, spread, distances = self._rows.given(loadings, noise, mean)
        spread = spread if self.seen is None else spread[self._rows.pattern_of]
        distances = self.tails.plausible(distances.clip(0))
        if math.isfinite(structure.df):
            distances = self._out_of_sample(distances, scores, structure.df)
        return Factors(scores, spread, distances, self.tails.row_weights(distances, structure.df))

    def _out_of_sample(self, distances: Array, scores: Array, df: float) -> Array:
        """Undo each row's effect on its own fit, and scale the distances to a mean weight of one.

        A row with leverage h keeps 1 − h of its noise, and gets a weight w that is too large by
        1/(1 − h) = 1 + w(1 + fᵀf)/Σw(1 − h). With many columns either bias would pass for heavy
        tails, and the first feeds on itself until the row has a factor of its own.
        """
        shares = self.weights * self.tails.row_weights(distances, df)
        reach, inflation = shares * (1 + np.vecdot(scores, scores)), np.ones(len(shares))
        for _ in range(LEVERAGE_STEPS):
            inflation = 1 + reach / np.sum(shares / inflation)
        distances = distances * inflation
        if (is_alone := inflation > 1 / (1 - OWN_FACTOR)).any():
            least = np.median(distances / self.tails.counts.clip(1)) * self.tails.counts
            distances = np.where(is_alone, distances.clip(least), distances)
        return distances * np.mean(self.weights * self.tails.row_weights(distances, df))

    def maximise(self, factors: Factors, df: float) -> Structure:
        """Regress each column on the factors, then rescale them to mean 0 and covariance I."""
        n_rows, k = factors.scores.shape
        weights = self.weights * factors.row_weights
        terms = np.column_stack([np.ones(n_rows), factors.scores])
        moments = (terms * weights[:, None])[:, :, None] * terms[:, None, :]
        moments[:, 1:, 1:] += self.weights[:, None, None] * factors.spread
        grams = self._over_rows(moments.reshape(n_rows, -1)).reshape(-1, k + 1, k + 1)
        grams[:, 1:, 1:] += np.eye(k)
        products = self.values.T @ (terms * weights[:, None])
        if self.seen is None:
            slopes = products @ np.linalg.inv(grams[0])
        else:
            slopes = np.linalg.solve(grams, products[:, :, None])[:, :, 0]
        # Dividing by the mean row weight speeds the scale's convergence (Kent, Tyler and Vardi).
        residual = (weights @ self._rows.squares - np.vecdot(slopes, products)) / weights.mean()
        noise = (residual + PRIOR_VARIANCE) / ((self.column_counts - k - 1).clip(0) + 1)
        overall = moments.sum(axis=0) / weights.sum()
        centre = overall[0, 1:]
        rescale = np.linalg.cholesky(overall[1:, 1:] - np.outer(centre, centre))
        df = self.tails.better_df(factors.distances, df)
        return Structure(slopes @ overall[0], slopes[:, 1:] @ rescale, noise, df)

    def converge(self, structure: Structure) -> tuple[Structure, Factors]:
        """Run EM at the given rank."""
        for _ in range(MOST_STEPS):
            last, structure = structure, self.maximise(self.expect(structure), structure.df)
            change = np.sqrt(np.mean(np.log(structure.noise / last.noise) ** 2))
            if change < TOLERANCE and abs(1 / structure.df - 1 / last.df) < TOLERANCE / 10:
                break
        return structure, self.expect(structure)

    def residuals(self, structure: Structure, factors: Factors) -> Array:
        """Return the observed values less their fitted part, with zeros where they are missing."""
        residuals = fitted(structure, factors)
        np.subtract(self.values, residuals, out=residuals)
        if self.seen is not None:
            residuals *= self.seen
        return residuals

    def new_loadings(self, structure: Structure, factors: Factors, room: int) -> Array:
        """Return loadings for the residuals' eigenvalues that lie beyond the edge of noise.

        With columns of unit length, noise stays below (1 + r)², where r is the largest expected
        length of a row (Bandeira and van Handel 2016). Unusually large rows are first cut down,
        so that a few of them make no factor.
        """
        whitened = self.residuals(structure, factors)
        whitened /= np.sqrt(structure.noise * self.column_counts)
        expected = (self._rows.patterns / self.column_counts).sum(axis=1)
        ordinary = self.tails.counts + ORDINARY_DEVIATIONS * np.sqrt(2 * self.tails.counts)
        shares = np.minimum(factors.row_weights, ordinary / factors.distances.clip(1))
        whitened *= np.sqrt(self.weights * shares)[:, None]
        values, axes = _leading_axes(whitened, room)
        edge = noise_edge(expected.max() * np.mean(self.weights**2))
        excess = values[:room] - edge
        kept = excess > (0 if self.seen is None else max(0, SHARE_OF_LARGEST * excess[0]))
        return axes[:, kept] * np.sqrt(np.outer(structure.noise, 1 - 1 / values[:room][kept]))

    def fit(self, df: float) -> tuple[Structure, Factors]:
        """Grow the structure from no factor. An infinite `df` stays so; any other is a start."""
        n_rows, p = self.values.shape
        largest = largest_rank(n_rows, p)
        structure = Structure(np.zeros(p), np.zeros((p, 0)), np.ones(p), df)
        factors = self.expect(structure)
        while (room := largest - structure.loadings.shape[1]) > 0:
            added = self.new_loadings(structure, factors, room)
            if not added.size:
                break
            loadings = np.column_stack([structure.loadings, added])
            structure, factors = self.converge(structure._replace(loadings=loadings))
        return (structure, factors) if structure.loadings.size else self.converge(structure)

    def expected_root(self, structure: Structure, factors: Factors) -> tuple[Array, Array]:
        """Return the mean, and N rows whose products stand in for those of the complete rows.

        A missing value takes its fitted one. A column's residuals are stretched to make up for
        those that are missing, which keeps its variance and adds no correlation.
        """
        rows = self.residuals(structure, factors)
        rows *= np.sqrt(self.weights.sum() / self.column_counts)
        rows += fitted(structure, factors)
        return weighted_root(rows, self.weights * factors.row_weights)

    def expected_scatter(self, structure: Structure, factors: Factors) -> tuple[Array, Array]:
        """Return the mean, and the complete rows' expected p x p scatter given those observed."""
        weights = self.weights * factors.row_weights
        rows = fitted(structure, factors) + self.residuals(structure, factors)
        mean, root = weighted_root(rows, weights)
        scatter = root.T @ root
        if self.seen is not None:
            unseen = (1 - self.seen) * np.sqrt(self.weights / weights.sum())[:, None]
            scatter += np.diag(column_squares(unseen) * structure.noise)
            # What the factors' uncertainty adds is small, so single precision serves.
            spreads, loadings, unseen = (
                each.astype(np.float32)
                for each in (np.linalg.cholesky(factors.spread), structure.loadings, unseen)
            )
            for direction in spreads.transpose(2, 0, 1):
                uncertain = direction @ loadings.T
                uncertain *= unseen
                scatter += uncertain.T @ uncertain
        return mean, scatter


def _leading_axes(root: Array, count: int) -> tuple[Array, Array]:
    """Return `principal_axes`, or for a large root the same within a nearly leading subspace.

    That understates only eigenvalues near those of noise (Halko, Martinsson and Tropp 2011).
    """
    if min(root.shape) <= LARGEST_DECOMPOSED:
        return principal_axes(root, count)
    projected = np.random.default_rng(DEFAULT_SEED).standard_normal((MOST_FACTORS, root.shape[1]))
    for _ in range(PASSES):
        projected = np.linalg.qr(root @ projected.T).Q.T @ root
    return principal_axes(projected, count)


def largest_rank(n_rows: int, p: int) -> int:
    """Return the most factors that a structure may have."""
    return min(MOST_FACTORS, largest_identified_k(p), n_rows // ROWS_PER_FACTOR)


def fitted(structure: Structure, factors: Factors) -> Array:
    """Return μ + Λf for each row."""
    values = factors.scores @ structure.loadings.T
    values += structure.mean
    return values


def weighted_root(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean, and the rows turned in place into a root of their scatter."""
    shares = weights / weights.sum()
    mean = shares @ rows
    rows -= mean
    rows *= np.sqrt(shares)[:, None]
    return mean, rows
