"""The log-posterior of a Gaussian confirmatory model as it was built, with no graph to compile.

The likelihood is the kernel behind `FactorNormal`. A correlation matrix is CCᵀ, where row i of C
is (yᵢ, 1) divided by its length sᵢ, and LKJ(η) has the density Π sᵢ^−(k + 2η − 1) in the y,
for the k factors that may correlate. The coordinates are asinh y, which for two factors is Fisher's
z, and is nearly normal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from spikefactor.models.confirmatory.design import LKJ_ETA, NOISE_SHAPE, Design
from spikefactor.models.distributions import UNCORRELATED
from spikefactor.models.kernels.axes import START, positives
from spikefactor.models.observation import kernel_data
from spikefactor.models.priors import NOISE_SHARE
from spikefactor.models.starts import DISTINCT, NEGLIGIBLE, rival_loadings
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.targets.target import Target
from spikefactor.sample import root_of


class Parameters(NamedTuple):
    """Each group's parameters over any chains and draws, and the reflections yet to be made."""

    loadings: Array
    roots: Array
    intercepts: Array
    factor_mean: Array
    factor_sd: Array
    reflections: Array


class ConfirmatoryTarget(Target):
    """A function of one flat point, in which each coordinate has a posterior sd near one."""

    def __init__(self, design: Design, model: pm.Model) -> None:
        self.design, self._priors = design, design.normal_priors()
        self._count, (p, k) = len(design.parts), design.directions.shape
        sizes = {dim: len(labels) for dim, labels in design.coords().items()}
        self._shapes = {name: [sizes[dim] for dim in it[2]] for name, it in self._priors.items()}
        means, sds = (
            np.concatenate(
                [
                    np.broadcast_to(it[at], self._shapes[name]).ravel()
                    for name, it in self._priors.items()
                ]
            )
            for at in (0, 1)
        )
        self._mean, self._precision = means, sds**-2.0
        self._correlated = design.correlated
        self._below: Any = self._correlated[np.array(np.tril_indices(len(self._correlated), -1))]
        self._shapes |= {"noise": [self._count, p], "y": [self._count, len(self._below[0])]}
        ends = np.cumsum([0, *(np.prod(shape) for shape in self._shapes.values())])
        self._spans = {name: slice(*ends[at : at + 2]) for at, name in enumerate(self._shapes)}
        self._listed, self._crossed = design.listed, design.crossed
        units = NOISE_SHARE * design.sds**2 / START**2
        self._gammas = units, np.full(p, NOISE_SHAPE), design.noise_rate
        pointing = design.directions[self._listed] / design.sds[self._listed[0]]
        self._pointing = pointing[:, None] * np.eye(k)[self._listed[1]]
        self.statistics = tuple(kernel_data(model, members) for members in design.members())

        self.size, error = int(ends[-1]), (design.sample.dof / self._count) ** -0.5
        self._origin, self._steps = np.zeros(self.size), np.full(self.size, error)
        self._origin[: len(means)], self._steps[: len(means)] = means, error * sds
        self._origin[self._spans["noise"]], self._steps[self._spans["noise"]] = START, START * error
        for name, span in self._spans.items():
            # A small prior sd is the posterior's too, unless the data are more precise.
            if name == "raw_cross_loadings":
                self._steps[span] /= np.hypot(design.cross_loadings, error)
            elif name in ("raw_loading_shifts", "raw_intercept_shifts"):
                self._steps[span] /= np.hypot(design.tolerance, error)
        if self._count > 1:
            # The first group has no factor means or sds, so it counts with what the others share.
            places = self._split(np.arange(self.size)).values()
            self.blocks = np.hstack([it[1 - self._count :] for it in places if it.ndim == 2])

    def modes(self, margin: float = NEGLIGIBLE) -> list[tuple[Array, Array]]:
        """Return a start in each mode within `margin` of the highest, with the noise's shares."""
        design, found = self.design, list[tuple[Array, Array]]()
        root = root_of(design.sample, standardize=True)
        rivals = rival_loadings(root, design.directions, design.sample.dof, margin)
        starts = np.zeros((len(rivals) + 1, self.size))
        if not rivals:
            return [(starts[0], np.zeros(len(design.sds)))]
        values = self._origin + starts
        for loadings, listed in zip(rivals, self._split(values)["raw_loadings"], strict=False):
            listed[...] = (loadings * design.sds[:, None])[self._listed]
        quick = self.completed() or self
        optima = np.array([quick.climb(each) for each in (values - self._origin) / self._steps])
        heights, raw = quick.stacked(optima)[0], self._split(self._origin + self._steps * optima)
        shares = self._noise(raw)[0][:, 0] / design.sds**2
        for at in np.argsort(-heights):
            is_new = all(np.abs(shares[at] - other).max() > DISTINCT for _, other in found)
            if is_new and heights[at] > heights.max() - margin:
                found.append((optima[at], shares[at]))
        return found

    def _split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        lead = values.shape[:-1]
        return {
            name: values[..., span].reshape(*lead, *self._shapes[name])
            for name, span in self._spans.items()
        }

    def _noise(self, raw: dict[str, Array]) -> list[Array]:
        found = positives(raw["noise"].ravel(), *self._gammas)
        return [each.reshape(raw["noise"].shape) for each in found]

    def _roots(self, y: Array) -> Array:
        k = self.design.directions.shape[1]
        roots = np.zeros((*y.shape[:-1], k, k)) + np.eye(k)
        roots[..., *self._below] = np.sinh(y)
        return roots / np.sqrt(np.vecdot(roots, roots))[..., None]

    def _by_y(self, by_roots: Array, roots: Array, y: Array, power: float) -> Array:
        """Carry a gradient by the roots back to y, with that of `power` times log |roots|."""
        by_rows = by_roots - (np.vecdot(by_roots, roots) + power)[..., None] * roots
        diagonal = roots.diagonal(axis1=-2, axis2=-1)
        return (by_rows * diagonal[..., None])[..., *self._below] * np.cosh(y)

    def _parameters(self, raw: dict[str, Array], noise: Array) -> Parameters:
        lead, (p, k) = noise.shape[:-1], self.design.directions.shape

        def by_group(name: str) -> Array:
            return raw[name] if raw[name].ndim == noise.ndim else raw[name][..., None, :]

        listed = by_group("raw_loadings")
        reflections = np.sign(listed @ self._pointing)
        loadings, roots = np.zeros((*lead, p, k)), self._roots(raw["y"])
        loadings[..., *self._listed] = listed + raw.get("raw_loading_shifts", 0)
        if "raw_cross_loadings" in raw:
            loadings[..., *self._crossed] = by_group("raw_cross_loadings")
        intercepts, (means, log_sds) = np.zeros(noise.shape), np.zeros((2, *lead, k))
        if "raw_intercepts" in raw:
            intercepts += by_group("raw_intercepts") + raw.get("raw_intercept_shifts", 0)
            means[..., 1:, :] = raw.get("raw_factor_mean", 0)
            log_sds[..., 1:, :] = raw.get("raw_log_factor_sd", 0)
        return Parameters(loadings, roots, intercepts, means, np.exp(log_sds), reflections)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density at one point, up to a constant, and its gradient."""
        values, gradients = self.stacked(point[None])
        return float(values[0]), gradients[0]

    @np.errstate(all="ignore")
    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the same for each row of `points`, at little more than the cost of one."""
        values = self._origin + self._steps * points
        raw = self._split(values)
        noise, slopes, gammas, by_gammas = self._noise(raw)
        loadings, roots, intercepts, means, sds, _ = self._parameters(raw, noise)
        scaled = sds[..., None] * roots
        mu = intercepts + np.matvec(loadings, means)
        density, by_common, by_noise, by_mu = self._likelihood(
            loadings @ scaled, noise, mu, mapping
        )

        by_loadings = by_common @ scaled.mT + by_mu[..., None] * means[..., None, :]
        by_scaled = loadings.mT @ by_common
        along, listed = np.vecdot(by_scaled, scaled), by_loadings[..., *self._listed]
        diagonal = roots.diagonal(axis1=-2, axis2=-1)
        power = len(self._correlated) + 2 * LKJ_ETA - 1
        by_roots, y = by_scaled * sds[..., None], raw["y"]
        by_group = {
            "raw_loadings": listed,
            "raw_loading_shifts": listed,
            "raw_cross_loadings": by_loadings[..., *self._crossed],
            "raw_intercepts": by_mu,
            "raw_intercept_shifts": by_mu,
            "raw_log_factor_sd": along[:, 1:],
            "raw_factor_mean": np.vecmat(by_mu, loadings)[:, 1:],
            "noise": by_noise * slopes + by_gammas,
            "y": self._by_y(by_roots, roots, y, power) + np.tanh(y),
        }
        gradients = np.empty(points.shape)
        for name, span in self._spans.items():
            part = by_group[name] if len(self._shapes[name]) == 2 else by_group[name].sum(axis=1)
            gradients[:, span] = part.reshape(len(points), span.stop - span.start)
        departures = values[:, : len(self._mean)] - self._mean
        gradients[:, : len(self._mean)] -= departures * self._precision
        density += gammas.sum(axis=(1, 2)) + np.log(np.cosh(y)).sum(axis=(1, 2))
        density += power * np.log(diagonal).sum(axis=(1, 2)) - departures**2 @ self._precision / 2
        return density, gradients * self._steps

    def _likelihood(
        self, common: Array, noise: Array, mu: Array, mapping: Callable[..., Any]
    ) -> tuple[Array, ...]:
        """Return each point's log-likelihood, and its gradients by each group's arguments."""
        density, by_common = np.zeros(len(common)), np.empty(common.shape)
        by_noise, by_mu = np.zeros((2, *noise.shape))

        def fill(at: int) -> None:
            for g, statistics in enumerate(self.statistics):
                parameters = common[at, g], noise[at, g], mu[at, g : g + 1], UNCORRELATED, np.inf
                terms, by_common[at, g], by_noise[at, g], by_mu[at, g], _, _ = self.terms(
                    *parameters, *statistics
                )
                density[at] += terms.sum()

        list(mapping(fill, range(len(common))))
        return density, by_common, by_noise, by_mu

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the graph's variables at each row of `points`."""
        raw = self._split(self._origin + self._steps * points)
        noise = self._noise(raw)[0]
        loadings, roots, intercepts, means, sds, signs = self._parameters(raw, noise)
        loadings, means = loadings * signs[..., None, :], means * signs
        correlation = roots @ roots.mT * signs[..., None, :] * signs[..., None]
        named = {"loadings": loadings, "uniquenesses": noise, "factor_correlation": correlation}
        named |= {"noise": noise}
        roots = roots[..., self._correlated[:, None], self._correlated]
        if self.design.invariance:
            named |= {"intercepts": intercepts, "factor_mean": means, "factor_sd": sds}
            named |= {f"raw_correlation_{g}": roots[:, g] for g in range(self._count)}
        else:
            if self.design.standardize:
                named["raw_sd"] = sd = np.sqrt(np.vecdot(loadings @ correlation, loadings) + noise)
                named |= {"loadings": loadings / sd[..., None], "uniquenesses": noise / sd**2}
            named = {name: it[:, 0] for name, it in (named | {"raw_correlation": roots}).items()}
        return named | {name: raw[name] for name in self._priors}
