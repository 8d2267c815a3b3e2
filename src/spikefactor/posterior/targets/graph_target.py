"""Any model on the factor distributions as a compiled density, and the modes that it has."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace

from spikefactor.factor.estimators.ml import fit_ml
from spikefactor.models.distributions import FactorNormalRV
from spikefactor.models.kernels.axes import coordinate_count, log_volume, unfold
from spikefactor.models.kernels.internals import NativeDensity, with_data_fixed
from spikefactor.models.kernels.ops import UNCOMPILED, unfolded
from spikefactor.models.starts import DISTINCT, NEGLIGIBLE, Start, likeliest_starts
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.spectra import largest_identified_k
from spikefactor.posterior.targets.model_graph import ModelGraph, Variables
from spikefactor.posterior.targets.symmetry import Symmetry
from spikefactor.posterior.targets.target import Target

# Modes are sought from this many starts.
SEARCHES = 8
# A search that ends on a steeper slope than this has run into a funnel, and found no mode.
FLAT = 0.1
# Optima whose log-densities are this close are the same but for the factors' signs and order.
EQUAL = 0.01
# Short chains are in different modes if their means are this many standard deviations apart.
APART = 3.0


class GraphTarget(Target):
    """The density of a model's unconstrained values, laid end to end.

    Each variable in `starts` is a matrix that the model leaves free to rotate. It is replaced by
    its coordinates in that start's axes, which fixes the rotation.
    """

    is_scaled = False

    def __init__(self, graph: ModelGraph, starts: dict[str, Start]) -> None:
        self.graph, self._axes = graph, {name: start.axes() for name, start in starts.items()}
        inputs, first = list(graph.model.value_vars), graph.start(0)
        self._shapes = {each.name: first[each.name].shape for each in inputs}
        density = graph.model.logp()
        for at, value in enumerate(inputs):
            if axes := self._axes.get(value.name):
                inputs[at] = pt.dvector()
                loadings, log_jacobian = unfolded(inputs[at], *axes[:-1], np.float64(axes.step))
                density = graph_replace(density, {value: value.type.filter_variable(loadings)})
                density += log_jacobian
                self._shapes[value.name] = (coordinate_count(*first[value.name].shape),)
        density = rewrite_pregrad(with_data_fixed([density])[0])
        gradients: Any = pt.grad(density, inputs, disconnected_inputs="ignore")
        self.density = NativeDensity(inputs, list(self._shapes.values()), [density, *gradients])
        self.size = self.density.size
        # It depends on the data. In the graph it may be fused into code, which is then not reused.
        self._log_volume = sum(map(log_volume, self._axes.values()))

    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""
        value, gradient = self.density(point)
        return value + self._log_volume, gradient

    def random_start(self, seed: int) -> Array:
        """Return PyMC's start, with its jitter."""
        values, rng = self.graph.start(seed), np.random.default_rng(seed)
        values |= {name: rng.uniform(-1, 1, self._shapes[name]) for name in self._axes}
        return np.concatenate([np.ravel(values[name]) for name in self._shapes], dtype=float)

    def variables(self, points: Array) -> Variables:
        """Return the model's free variables at each row of `points`."""
        ends, values = np.cumsum([math.prod(each) for each in self._shapes.values()]), {}
        parts = np.split(points, ends[:-1], axis=1)
        for (name, shape), part in zip(self._shapes.items(), parts, strict=True):
            values[name] = part.reshape(len(points), *shape)
            if axes := self._axes.get(name):
                values[name] = np.array([unfold(each.copy(), *axes)[0] for each in part])
        return self.graph.constrained(values)

    def modes(self, rng: np.random.Generator) -> list[Array]:
        """Return the distinct optima that may hold mass, the highest first.

        Of optima that differ only in the factors' signs, the most positive one stands for all.
        """
        starts = [self.random_start(seed) for seed in rng.integers(2**31, size=SEARCHES)]
        # Positive starts tend to end in the conventional signs.
        starts[::2] = np.abs(starts[::2])
        ends = np.array([self.climb(start) for start in (starts[:2] if self._axes else starts)])
        heights, slopes = self.stacked(ends)
        heights[~(np.abs(slopes).max(axis=1) < FLAT)] = -np.inf
        if not (is_high := heights > heights.max() - NEGLIGIBLE).any():
            return []
        ends, heights = ends[is_high], heights[is_high]
        shares, positive = self._labels(ends)
        kept: list[int] = []
        for at in np.argsort(-heights - EQUAL * positive):
            if all(np.abs(shares[at] - shares[other]).max() > DISTINCT for other in kept):
                kept.append(at)
        return list(ends[kept])

    def _labels(self, points: Array) -> tuple[Array, np.ndarray]:
        """Return each point's standardised uniquenesses, and its number of positive factors."""
        free, structure = self.variables(points), self.graph.structures[0]
        [loadings] = self.graph.evaluate([structure.loadings], free)
        shares = self.graph.draws(structure, free).standardized().uniquenesses
        return shares, (loadings.sum(axis=1) > 0).sum(axis=1)

    def in_one_labelling(self, chains: Array) -> Array:
        """Return the most positive chain's points, or all if the chains' covariances differ."""
        flat = chains.reshape(-1, self.size)
        shares, positive = (it.reshape(*chains.shape[:2], -1) for it in self._labels(flat))
        apart = np.ptp(shares.mean(axis=1), axis=0) > DISTINCT + APART * shares.std(axis=1).max(0)
        return flat if apart.any() else chains[positive.mean(axis=(1, 2)).argmax()]


def free_matrix(symmetry: Symmetry, free: Variables, shape: tuple[int, ...]) -> str | None:
    """Return the free variable that stands for the loadings of a structure that may rotate."""
    names = [name for name, axes in symmetry.axes.items() if axes == (1,)] * symmetry.rotates
    fitting = (it for it in names if free[it].shape[1:] == shape and it not in symmetry.unsigned)
    return next(fitting, None)


def starts_from_rows(graph: ModelGraph, symmetry: Symmetry, ratio: Array) -> list[Start]:
    """Return the optima of the observed rows' likelihood, with each feature times its `ratio`."""
    variable, k = symmetry.structure.variable, len(symmetry.flips)
    if variable not in graph.model.observed_RVs or k > largest_identified_k(len(ratio)):
        return []
    root = graph.model.rvs_to_values[variable].eval(mode=UNCOMPILED) * ratio
    if not isinstance(variable.owner.op, FactorNormalRV):
        dof = float(variable.owner.op.dist_params(variable.owner)[3].eval(mode=UNCOMPILED))
    elif root.ndim == 2 and (counts := np.isfinite(root).sum(axis=0)).min() > k + 1:
        dof, root = len(root) - 1, np.nan_to_num(root - np.nanmean(root, axis=0)) / np.sqrt(counts)
    else:
        return []
    if not root.any(axis=0).all():
        return []
    root = np.linalg.qr(root, mode="r")
    return likeliest_starts(root, Start(*fit_ml(root, k)[:2], dof))
