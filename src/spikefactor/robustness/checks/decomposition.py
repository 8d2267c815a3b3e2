"""A table split into factors and noise, by a fit that is quick enough for every replicate."""

from functools import cached_property

import numpy as np

from spikefactor.factor.estimators.minres import ReducedCovariance, solve_minres
from spikefactor.factor.estimators.solution import initial_shares
from spikefactor.factor.rotation.rotations import ROTATIONS, Rotated, rotate_loadings
from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import unit_columns
from spikefactor.numerics.linalg.roots import as_correlation, matrix_root

# This tolerance on the loss leaves errors below 0.01 in the loadings.
TOLERANCE = 1e-5
# Missing values are predicted from the scores, and the scores from them, this many times.
FILLING_STEPS = 3
# Axes beyond the k-th, in which structure that the model lacks can show.
EXTRA_AXES = 3
# A uniqueness near zero would magnify its feature's residuals without bound. It is held at this
# share of the median one, and above rounding.
SMALLEST_SHARE_OF_MEDIAN, SMALLEST_UNIQUENESS = 0.4, 1e-6
# Correcting for more unreliability than this would magnify chance.
LEAST_RELIABILITY = 0.5
# Among many features the very largest value is one to pass over, and one more for each so many.
FEATURES_PER_PLACE = 20
FEATURES_NAMED = 6
# Keeps a divisor off zero.
TINY = 1e-12
ROTATION = ROTATIONS["oblimin"].with_settings({"restarts": 2})


class Decomposition:
    """The k-factor fit of a correlation matrix, and the scores and residuals of its rows.

    `rows` are standardised, with NaN for a missing value. Everything is computed on first use.
    """

    def __init__(self, correlation: Array, k: int, rows: Array | None = None) -> None:
        self.correlation, self.k, self._rows = correlation, k, rows
        self._fits: dict[int, Array] = {0: np.zeros((len(correlation), 0))}

    @classmethod
    def of_rows(cls, values: Array, k: int, weights: Array | None) -> "Decomposition":
        """Standardise the rows, and correlate each pair of features where both were seen."""
        seen = ~np.isnan(values)
        counts = seen.sum(axis=0).clip(1)
        rows = np.where(seen, values, 0)
        rows = unit_columns((rows - rows.sum(axis=0) / counts) * seen) * np.sqrt(counts)
        root = 1.0 if weights is None else np.sqrt(weights)[:, None]
        weighted = rows * root
        products = weighted.T @ weighted
        if not seen.all():
            shares = seen * root
            products /= (shares.T @ shares).clip(1)
        correlation = as_correlation(products)[0].clip(-1, 1)
        np.fill_diagonal(correlation, 1)
        return cls(correlation, k, np.where(seen, rows, np.nan))

    def of_features(self, kept: np.ndarray) -> "Decomposition":
        """Return the decomposition of some features' correlations."""
        return Decomposition(self.correlation[np.ix_(kept, kept)], self.k)

    def fit(self, k: int) -> Array:
        """Return the loadings of k factors, by least squares from one start."""
        if k not in self._fits:
            root = matrix_root(self.correlation)
            reduced, start = ReducedCovariance(root, k), initial_shares(root, k)
            self._fits[k] = solve_minres(reduced, start, TOLERANCE).loadings
        return self._fits[k]

    def rotated(self, k: int) -> Rotated:
        """Return `fit(k)` after an oblimin rotation."""
        return rotate_loadings(self.fit(k), ROTATION)

    def noise(self, k: int) -> Array:
        """Return the uniquenesses of `fit(k)`, held away from zero."""
        left = 1 - np.vecdot(self.fit(k), self.fit(k))
        return left.clip(max(SMALLEST_SHARE_OF_MEDIAN * np.median(left), SMALLEST_UNIQUENESS))

    def leftover(self, k: int) -> Array:
        """Return the correlations between the features' noise that `fit(k)` leaves."""
        sd = np.sqrt(self.noise(k))
        left = (self.correlation - self.fit(k) @ self.fit(k).T) / sd / sd[:, None]
        np.fill_diagonal(left, 0)
        return left.clip(-1, 1)

    @cached_property
    def axes(self) -> tuple[Array, Array]:
        """The leading eigenpairs of the correlations, in units of the noise."""
        sd = np.sqrt(self.noise(self.k))
        values, vectors = np.linalg.eigh(self.correlation / sd / sd[:, None])
        kept = slice(-1, -1 - self.k - EXTRA_AXES, -1)
        return values[kept], vectors[:, kept]

    @property
    def reliability(self) -> Array:
        """The share of each axis's scores that is not noise."""
        return (1 - 1 / self.axes[0].clip(1)).clip(LEAST_RELIABILITY)

    @cached_property
    def seen(self) -> np.ndarray:
        """Which values are not missing."""
        assert self._rows is not None
        return ~np.isnan(self._rows)

    @cached_property
    def scaled(self) -> Array:
        """The rows in units of the noise, with the model's prediction for each missing value."""
        assert self._rows is not None
        rows = np.where(self.seen, self._rows, 0) / np.sqrt(self.noise(self.k))
        vectors = self.axes[1][:, : self.k]
        for _ in range(0 if self.seen.all() else FILLING_STEPS):
            predicted = (rows @ vectors * self.reliability[: self.k]) @ vectors.T
            rows = np.where(self.seen, rows, predicted)
        return rows

    @cached_property
    def scores(self) -> Array:
        """The rows' scores on `axes`, with mean zero and variance one."""
        scores = self.scaled @ self.axes[1]
        scores -= scores.mean(axis=0)
        return scores / scores.std(axis=0).clip(np.finfo(float).eps)

    @property
    def factor_scores(self) -> Array:
        """The scores on the model's k axes, in units of their noise."""
        return (self.scores * np.sqrt(self.axes[0].clip(1)))[:, : self.k]

    @cached_property
    def residuals(self) -> Array:
        """What k factors leave of `scaled`, and zero for a missing value."""
        vectors = self.axes[1][:, : self.k]
        return (self.scaled - self.scaled @ vectors @ vectors.T) * self.seen

    @cached_property
    def distances(self) -> Array:
        """Each row's squared Mahalanobis distance under the model."""
        values, vectors = (each[..., : self.k] for each in self.axes)
        common = (self.scaled @ vectors) ** 2 @ (1 / values.clip(1))
        return common + np.vecdot(self.residuals, self.residuals)

    def with_independent_factors(self) -> "Decomposition":
        """Shuffle each rotated factor's scores apart, which keeps their skew and correlations."""
        pattern = self.rotated(self.k).loadings / np.sqrt(self.noise(self.k))[:, None]
        scores = self.scaled @ np.linalg.pinv(pattern).T
        left, sizes, right = np.linalg.svd(scores, full_matrices=False)
        shuffled = np.random.default_rng(DEFAULT_SEED).permuted(left @ right, axis=0)
        change = shuffled @ (right.T * sizes) @ right - scores
        return Decomposition.of_rows(self.scaled + change @ pattern.T, self.k, None)

    def leading_features(self, direction: Array, count: int = FEATURES_NAMED) -> np.ndarray:
        """Return the features that weigh most in a direction among the scores."""
        values, vectors = (each[..., : len(direction)] for each in self.axes)
        weights = vectors @ (np.sqrt(values.clip(0)) * direction) * np.sqrt(self.noise(self.k))
        return largest(np.abs(weights), count)


def largest(sizes: Array, count: int = FEATURES_NAMED) -> np.ndarray:
    """Return the positions of the largest sizes, less those under half of the very largest."""
    order = np.argsort(-sizes, kind="stable")[:count]
    return order[sizes[order] >= sizes[order[0]] / 2]
