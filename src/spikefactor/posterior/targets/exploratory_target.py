"""The log-posterior of an exploratory model as it was built, with no graph to compile."""

import math
from copy import copy
from typing import Any, Self

import numpy as np
import pymc as pm

from spikefactor.models.kernels.axes import (
    START,
    coordinate_count,
    log_volume,
    positives,
    pull_back,
    unfold,
)
from spikefactor.models.kernels.densities import matrix_t
from spikefactor.models.observation import kernel_data
from spikefactor.models.priors import EXCESS_DF_RATE, GAMMA_SHAPE, LOADING_DF
from spikefactor.models.settings import datum, read_settings
from spikefactor.models.starts import Start
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.student_t import row_weights
from spikefactor.numerics.woodbury import ObservedRows
from spikefactor.posterior.targets.target import Target


class _Mean:
    """The mean as A z, where AAᵀ is about its posterior covariance, with its normal prior."""

    def __init__(self, start: Start, spread: Array) -> None:
        self._units, self.spread = start.axes().noise_scale / math.sqrt(start.dof), spread
        whitened = start.loadings / start.axes().noise_scale[:, None]
        self._directions, lengths, _ = np.linalg.svd(whitened, full_matrices=False)
        self._stretches = np.hypot(1, lengths) - 1
        self.constant = np.log(self._units / spread).sum() + np.log1p(self._stretches).sum()
        self.constant -= len(spread) * math.log(2 * math.pi) / 2

    def _stretch(self, vector: Array) -> Array:
        return vector + (vector @ self._directions * self._stretches) @ self._directions.T

    def __call__(self, point: Array) -> Array:
        return self._units * self._stretch(point)

    def pull_back(self, gradient: Array) -> Array:
        return self._stretch(self._units * gradient)


class ExploratoryTarget(Target):
    """The density of a point: the loadings' coordinates, the noise, any ν − 2, and any mean."""

    def __init__(self, model: pm.Model, start: Start) -> None:
        settings = read_settings(model)
        self._kind, self._heavy = settings.kind, settings.likelihood == "student"
        self._data = data = {each.name: datum(model, each.name) for each in model.data_vars}
        self._offset = data.get("noise_offset", 0.0)
        self._shape = p, k = start.loadings.shape
        self._axes, self._no_mean, self._no_correlation = start.axes(), np.zeros((0, p)), np.eye(0)
        potential: tuple[Any, tuple[str, ...]] = settings.potential or (None, ())
        self._kernel, names = potential
        self._arguments, self._start = tuple(data[name] for name in names), start
        self.statistics, self.has_tails = () if names else (kernel_data(model),), self._heavy
        self._mean = _Mean(start, data["mean_spread"] / data["scale"]) if "mean" in model else None
        self._constant = log_volume(self._axes) + (self._mean.constant if self._mean else 0)

        # A uniqueness estimated at zero starts a standard error above it.
        variances = start.noise + (start.loadings**2).sum(axis=1)
        noise = np.maximum(start.noise, self._axes.step * variances)
        noise = noise.mean(keepdims=True) if self._kind == "spiked" else noise
        shapes = np.array([data["noise_shape"]] * len(noise) + [GAMMA_SHAPE] * self._heavy)
        rates = np.append(data["noise_rate"], [EXCESS_DF_RATE] * self._heavy)
        starts = np.append(noise, [start.excess_df] * self._heavy)
        self._gammas, self._noise_count = (starts / START**2, shapes, rates), len(noise)
        self._split = coordinate_count(p, k)
        self._end = self._split + len(starts)
        self.size = self._end + (p if self._mean else 0)
        self.origin = np.zeros(self.size)
        self.origin[self._split : self._end] = START

    # A wild step may overflow. The sampler rejects it by its value.
    @np.errstate(all="ignore")
    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""
        coordinates, count = point[: self._split], self._noise_count
        loadings, log_jacobian = unfold(coordinates, *self._axes)
        prior, by_prior = matrix_t(loadings, self._data["loading_scales"], LOADING_DF)
        values, slopes, gammas, by_rest = positives(point[self._split : self._end], *self._gammas)
        noise = values[:count] if count > 1 else values[:1].repeat(self._shape[0])
        df = values[-1] + 2 if self._heavy else math.inf
        value, by_loadings, by_noise, by_df, *by_mean = self._likelihood(loadings, noise, df, point)
        if count == 1 or self._heavy:
            by_noise = np.append(by_noise if count > 1 else by_noise.sum(), [by_df] * self._heavy)
        by_coordinates = pull_back(by_loadings + by_prior, 1.0, coordinates, *self._axes)
        total = value + prior + log_jacobian + self._constant + gammas.sum()
        return total, np.concatenate((by_coordinates, by_rest + slopes * by_noise, *by_mean))

    def _likelihood(
        self, loadings: Array, noise: Array, df: float, point: Array
    ) -> tuple[Any, ...]:
        """Return the value and the gradients by Λ, u and ν. A mean adds its prior and gradient."""
        if self._kernel:
            return *self._kernel(loadings, noise, *self._arguments), 0.0
        mean = self._mean(point[self._end :])[None] if self._mean else self._no_mean
        noise, df = noise + self._offset, df if self.has_tails else math.inf
        terms, by_loadings, by_noise, by_mean, _, by_df = self.terms(
            loadings, noise, mean, self._no_correlation, df, *self.statistics[0]
        )
        if self._mean is None:
            return terms.sum(), by_loadings, by_noise, by_df
        by_prior = -mean[0] / self._mean.spread**2
        by_point = self._mean.pull_back(by_mean[0] + by_prior)
        return terms.sum() + mean[0] @ by_prior / 2, by_loadings, by_noise, by_df, by_point

    def completed(self) -> Self | None:
        """Give each Student-t row its weight at the start, as a step of EM does."""
        if not self.has_tails:
            return super().completed()
        [rows], start, other = self.statistics, self._start, copy(self)
        seen = ObservedRows(np.where(rows.patterns[rows.pattern_of], rows.values, np.nan))
        distances = seen.given(start.loadings, self._axes.noise_scale**2)[2]
        weights = rows.weights * row_weights(distances, seen.sizes, start.excess_df + 2)
        other.statistics, other.has_tails = (rows._replace(weights=weights),), False
        return other.completed()

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's free and derived variables at each row of `points`."""
        loadings = np.empty((len(points), *self._shape))
        values = np.empty((len(points), self._end - self._split))
        for at, point in enumerate(points):
            loadings[at] = unfold(point[: self._split], *self._axes)[0]
            values[at] = positives(point[self._split : self._end], *self._gammas)[0]
        noise = values[:, : self._noise_count]
        named = {"raw_loadings": loadings, "noise": noise}
        noise = noise + self._offset
        if self._mean:
            shifts = self._data["scale"] * self._mean(points[:, self._end :])
            named["mean"] = self._data["location"] + shifts
        if self._heavy:
            named |= {"excess_df": values[:, -1], "df": values[:, -1] + 2}
            inflation = 1 + 2 / values[:, -1:]
            loadings, noise = loadings * np.sqrt(inflation)[..., None], noise * inflation
        if self._kind != "spiked":
            return named | {"loadings": loadings, "uniquenesses": noise}
        named |= {"noise": named["noise"][:, 0], "noise_variance": noise[:, 0]}
        return named | {"loadings": loadings, "spikes": np.linalg.svdvals(loadings) ** 2 + noise}
