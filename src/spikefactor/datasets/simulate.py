"""Rows drawn from a spiked or a factor model, with the truth behind them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spikefactor.arguments import whole_number
from spikefactor.errors import DataError, look_up
from spikefactor.numerics.arrays import Array, Seed
from spikefactor.numerics.random_matrix import wishart_root
from spikefactor.parallel import generator
from spikefactor.sample import Sample

# A gamma variable of this shape has skewness 2 and excess kurtosis 6.
SKEWED_SHAPE = 1.0
# From this many rows per feature, drawing the covariance is much cheaper than drawing the rows.
MANY_ROWS_PER_FEATURE = 8

# Each draws independent values with mean zero and variance one.
DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "skewed": lambda rng, size: (
        (rng.gamma(SKEWED_SHAPE, size=size) - SKEWED_SHAPE) / np.sqrt(SKEWED_SHAPE)
    ),
    "uniform": lambda rng, size: rng.uniform(-np.sqrt(3), np.sqrt(3), size),
}


@dataclass(frozen=True, eq=False)
class Truth:
    """The population Σ = ΛΦΛᵀ + Ψ², apart from any minor factors and outliers."""

    loadings: Array
    factor_correlation: Array
    uniquenesses: Array

    @property
    def k(self) -> int:
        """The number of factors."""
        return self.loadings.shape[1]

    @property
    def variances(self) -> Array:
        """The diagonal of the covariance."""
        return np.vecdot(self.loadings @ self.factor_correlation, self.loadings) + self.uniquenesses

    @property
    def covariance(self) -> Array:
        """The p x p covariance."""
        common = self.loadings @ self.factor_correlation @ self.loadings.T
        return common + np.diag(self.uniquenesses)


class GaussianDraw(NamedTuple):
    """Gaussian rows, held as the root R of their sample covariance and a seed for the rest."""

    n_obs: int
    root: Array
    mean: Array
    seed: int

    def rows(self) -> Array:
        """Return mean + √n QR. Given R, Q is uniform among the frames orthogonal to 1."""
        noise = np.random.default_rng(self.seed).standard_normal((self.n_obs, len(self.mean)))
        noise -= noise.mean(axis=0)
        noise_root = np.linalg.cholesky(noise.T @ noise / (self.n_obs - 1), upper=True)
        return noise @ np.linalg.solve(noise_root, self.root) + self.mean


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated rows and the population that they came from. It unpacks as `rows, truth`.

    Many Gaussian rows are drawn only when `rows` is read, so that a method that needs just their
    covariance costs the same at any N.
    """

    source: pd.DataFrame | Array | GaussianDraw
    truth: Truth

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The N x p table."""
        if isinstance(self.source, pd.DataFrame):
            return self.source
        values = self.source.rows() if isinstance(self.source, GaussianDraw) else self.source
        return pd.DataFrame(values, columns=_feature_names(values.shape[1]))

    def sample(self, *, with_rows: bool = True) -> Sample:
        """Return the rows' `Sample`. With `with_rows=False` it may hold only their covariance."""
        if with_rows or not isinstance(self.source, GaussianDraw):
            return self._sample_of_rows
        n_obs, root, mean, _ = self.source
        return Sample.from_root(root, mean=mean, features=_feature_names(len(mean)), n_obs=n_obs)

    @cached_property
    def _sample_of_rows(self) -> Sample:
        return Sample.from_rows(self.rows, screen=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.rows, self.truth))


@cache
def _feature_names(n_features: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, n_features + 1))


def simulate_spiked(
    n_obs: int,
    n_features: int,
    spikes: ArrayLike,
    *,
    noise_variance: float = 1.0,
    distribution: str = "normal",
    df: float | None = None,
    random_seed: Seed = None,
) -> Simulation:
    """Draw rows whose covariance has the eigenvalues `spikes`, and then `noise_variance`.

    The spikes' directions are uniform. `distribution` and `df` are as in `simulate_factor`.

    Examples
    --------
    >>> rows, truth = simulate_spiked(200, 10, [5, 3], random_seed=1)
    >>> rows.shape, truth.k
    ((200, 10), 2)
    """
    excess = np.atleast_1d(np.asarray(spikes, float)) - noise_variance
    if (excess <= 0).any() or len(excess) >= n_features:
        raise DataError("Give fewer spikes than features, each larger than noise_variance.")
    rng = generator(random_seed)
    directions = np.linalg.qr(rng.standard_normal((n_features, len(excess)))).Q
    return simulate_factor(
        n_obs,
        directions * np.sqrt(excess),
        uniquenesses=noise_variance,
        distribution=distribution,
        df=df,
        random_seed=rng,
    )


def simulate_factor(
    n_obs: int,
    loadings: ArrayLike,
    *,
    factor_correlation: ArrayLike = 0.0,
    uniquenesses: ArrayLike | None = None,
    minor_loadings: ArrayLike | None = None,
    distribution: str = "normal",
    df: float | None = None,
    outlier_share: float = 0.0,
    outlier_scale: float = 6.0,
    random_seed: Seed = None,
) -> Simulation:
    """Draw rows x = Λf + Ψe from a factor model.

    Parameters
    ----------
    n_obs
        The number of rows.
    loadings
        The p x k pattern Λ. `simple_structure` builds a common one.
    factor_correlation
        The matrix Φ, or one correlation for every pair of factors.
    uniquenesses
        The diagonal of Ψ². By default, what brings every variance to one.
    minor_loadings
        Loadings on further, uncorrelated factors that the truth does not count.
    distribution
        The distribution of each factor and each error: "normal", "skewed" or "uniform".
    df
        If given, each row is rescaled so that normal rows become multivariate Student-t rows
        with these degrees of freedom and the same covariance.
    outlier_share, outlier_scale
        This share of the rows is replaced by noise, at this many standard deviations.
    random_seed
        With no seed, every call draws afresh.

    Examples
    --------
    >>> simulate_factor(200, simple_structure(6, 2), factor_correlation=0.3).rows.shape
    (200, 6)
    """
    draw = look_up(DISTRIBUTIONS, distribution, "distribution")
    n_obs = whole_number("n_obs", n_obs, 1)
    rng = generator(random_seed)
    pattern = np.asarray(loadings, float)
    if pattern.ndim != 2:
        raise DataError("Give loadings as a matrix, with a row for each feature.")
    p, k = pattern.shape
    phi = np.full((k, k), factor_correlation, float)
    np.fill_diagonal(phi, 1)
    common = pattern @ _factor_root(phi) if np.any(factor_correlation) else pattern
    if minor_loadings is not None:
        common = np.hstack([common, np.asarray(minor_loadings, float)])
    explained = (common**2).sum(axis=1)
    unique = 1 - explained if uniquenesses is None else np.full(p, uniquenesses, float)
    if (unique < 0).any():
        raise DataError("A uniqueness is negative. Lower the loadings, or pass uniquenesses.")
    truth = Truth(pattern, phi, unique)
    is_gaussian = distribution == "normal" and df is None and not outlier_share
    if is_gaussian and unique.all() and n_obs >= MANY_ROWS_PER_FEATURE * p:
        return Simulation(_draw_gaussian(n_obs, common @ common.T + np.diag(unique), rng), truth)

    rows = draw(rng, (n_obs, common.shape[1])) @ common.T + draw(rng, (n_obs, p)) * np.sqrt(unique)
    if df is not None:
        if df <= 2:
            raise DataError("Student-t rows have a covariance only for df > 2. Raise df.")
        rows *= np.sqrt((df - 2) / rng.chisquare(df, (n_obs, 1)))
    outliers = rng.choice(n_obs, round(outlier_share * n_obs), replace=False)
    spread = outlier_scale * np.sqrt(explained + unique)
    rows[outliers] = spread * rng.standard_normal((len(outliers), p))
    return Simulation(rows, truth)


def _factor_root(correlation: Array) -> Array:
    try:
        return np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError as error:
        raise DataError("factor_correlation is not positive definite. Lower it.") from error


def _draw_gaussian(n_obs: int, covariance: Array, rng: np.random.Generator) -> GaussianDraw:
    population = np.linalg.cholesky(covariance, upper=True)
    root = wishart_root(n_obs - 1, len(covariance), rng)[0] @ population
    mean = rng.standard_normal(len(covariance)) @ population / np.sqrt(n_obs)
    return GaussianDraw(n_obs, root, mean, int(rng.integers(2**63)))


def simple_structure(n_features: int, k: int, loading: ArrayLike = 0.6) -> Array:
    """Return a pattern in which each of k runs of features loads on one factor.

    Examples
    --------
    >>> simple_structure(4, 2).tolist()
    [[0.6, 0.0], [0.6, 0.0], [0.0, 0.6], [0.0, 0.6]]
    """
    pattern = np.zeros((n_features, k))
    if k:
        features = np.arange(n_features)
        pattern[features, features * k // n_features] = loading
    return pattern
