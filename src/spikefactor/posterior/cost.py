"""What a run of the sampler will cost, from the model's size alone.

The estimate never reads a clock, so what `analyze` skips is the same on every machine.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.pytensorf import constant_fold

from spikefactor.models.distributions import factor_variables, structure_of
from spikefactor.models.kernels.internals import with_data_fixed
from spikefactor.models.kernels.ops import known_value
from spikefactor.models.settings import datum, read_settings
from spikefactor.numerics.woodbury import distinct_patterns

# Seconds for a gradient on one current core: a fixed part, and a part for each multiplication.
CALL_SECONDS = 25e-6
PRODUCT_SECONDS = 1e-10
# A product with few columns is limited by memory, and costs as if it had this many more.
STREAMING_COLUMNS = 4
# The sampler's own work on each parameter, and an eigendecomposition's on m³, in multiplications.
PARAMETER_PRODUCTS = 250
EIGEN_PRODUCTS = 5
# A pattern's inverse costs this many for each of its k³ steps, which BLAS does not take.
PATTERN_PRODUCTS = 5
# NUTS takes about this many gradients a draw, times the fourth root of the number of parameters.
GRADIENTS_PER_DRAW = 3.5
# Beyond this many parameters, the products with a square matrix that whiten the posterior cost more
# than they save. For one chain they are limited by memory, and take this long for each entry.
MOST_WHITENED, WHITENING_SECONDS = 2000, 5e-10
# nutpie's call of a gradient through Python.
CALLBACK_SECONDS = 25e-6
# NUTS doubles a path at most this often: as in PyMC, or less for a built-in model. Its coordinates
# are well scaled, and longer paths would not mend what still slows it.
DEEPEST, DEEPEST_BUILT_IN = 10, 7


class Effort(NamedTuple):
    """How long the chains run, how carefully they step, and how often NUTS may double a path."""

    draws: int = 1000
    tune: int = 300
    chains: int = 4
    target_accept: float = 0.8
    maxdepth: int = DEEPEST

    @property
    def lengths(self) -> dict[str, int]:
        """What a model's own sampler takes of these."""
        return {"chains": self.chains, "draws": self.draws, "tune": self.tune}


class Size(NamedTuple):
    """A model's likelihood, p, k, the rows that it reads, their missing patterns and groups."""

    likelihood: str
    p: int
    k: int
    rows: int
    patterns: int = 1
    groups: int = 1

    @property
    def parameters(self) -> int:
        """The number of loadings and uniquenesses."""
        return self.groups * self.p * (self.k + 1)

    def gradient_seconds(self) -> float:
        """Estimate the time of one gradient."""
        likelihood, p, k, rows, patterns, groups = self
        streamed = 2 * rows * p * (k + STREAMING_COLUMNS)
        by_rows = streamed + 2 * patterns * k**2 * (p + PATTERN_PRODUCTS * k)
        by_rows += PARAMETER_PRODUCTS * rows
        by_transport = rows**2 * (3 * p + EIGEN_PRODUCTS * rows)
        products = by_transport if likelihood == "bures" else by_rows
        products += PARAMETER_PRODUCTS * self.parameters
        return groups * CALL_SECONDS + PRODUCT_SECONDS * products

    def step_seconds(self) -> float:
        """Estimate the time of one step of a built-in model's chain."""
        whitening = WHITENING_SECONDS * self.parameters**2 * (self.parameters <= MOST_WHITENED)
        return self.gradient_seconds() + CALLBACK_SECONDS + whitening

    def seconds(self, effort: Effort, *, by_surrogate: bool = False) -> float:
        """Estimate the processor time of a run. A surrogate reads the rows once for each draw."""
        if by_surrogate:
            checks = effort.chains * (effort.tune + effort.draws) * self.gradient_seconds() / 2
            return checks + self._replace(rows=self.p + 1, patterns=1).seconds(effort)
        # A leapfrog step's error grows with its square, and sets the share that is rejected.
        care = ((1 - Effort().target_accept) / (1 - effort.target_accept)) ** 0.5
        gradients = GRADIENTS_PER_DRAW * self.parameters**0.25 * care
        return effort.chains * (effort.tune + effort.draws) * gradients * self.gradient_seconds()


def size_of(model: pm.Model) -> Size:
    """Read a model's size."""
    settings = read_settings(model)
    if settings.exploratory or settings.design:
        p, k = len(model.coords["feature"]), len(model.coords["factor"])
    else:
        shape = structure_of(factor_variables(model)[0])[0].shape
        p, k = map(int, constant_fold(with_data_fixed(list(shape))))
    if "root" in settings.names:
        return Size(settings.likelihood, p, k, len(datum(model, "root")))
    tables = [model.rvs_to_values[it] for it in factor_variables(model) if it in model.observed_RVs]
    if not tables or tables[0].ndim != 2:
        return Size(settings.likelihood, p, k, p)
    pattern_of = distinct_patterns(np.isnan(known_value(tables[0])))[1]
    groups = settings.design.members() if settings.design else [slice(None)]
    counts = np.concatenate([np.unique_counts(pattern_of[each]).counts for each in groups])
    read = counts.clip(max=p + 1) if settings.likelihood == "gaussian" else counts
    return Size(settings.likelihood, p, k, int(read.sum()), len(counts), len(groups))
