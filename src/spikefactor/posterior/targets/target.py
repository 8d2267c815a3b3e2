"""What the samplers need of a log-posterior, and the search for its mode."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from spikefactor.models.kernels.densities import row_terms, row_values
from spikefactor.models.kernels.statistics import Statistics
from spikefactor.numerics.arrays import Array

# The search for a mode ends after this many steps, or on a slope this slight.
SEARCH_STEPS, LEVEL = 500, 0.01
# A pattern of missing values costs a gradient as much as the first number of rows. Complete rows
# save enough to matter where they cost the second number of times less, and the third in rows.
ROWS_PER_PATTERN, SAVING, ROWS_SAVED = 4, 4, 300
NO_BLOCKS = np.zeros((0, 0), int)


class Target(ABC):
    """The log-density of a point of `size` numbers. If it `is_scaled`, they have about these `sds`.

    A built-in model reads the `statistics` of each group's rows through `terms`, and `has_tails`
    if those are Student-t. Each row of `blocks` lists coordinates that only one group's terms have.
    """

    size: int
    is_scaled, has_tails = True, False
    sds: Array | float = 1.0
    blocks: np.ndarray = NO_BLOCKS
    statistics: tuple[Statistics, ...] = ()
    terms: Callable[..., Any] = staticmethod(row_terms)

    @abstractmethod
    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density and its gradient."""

    @abstractmethod
    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's variables at each row of `points`."""

    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the log-density and its gradient at each row, perhaps by a pool's `map`."""
        values, gradients = zip(*mapping(self, points), strict=True)
        return np.array(values), np.array(gradients)

    def completed(self) -> Self | None:
        """Return the model of complete Gaussian rows that are like its own, if far cheaper."""
        cost = sum(len(it.values) + ROWS_PER_PATTERN * len(it.patterns) for it in self.statistics)
        if cost <= sum(SAVING * (it.values.shape[1] + 1) + ROWS_SAVED for it in self.statistics):
            return None
        other = copy(self)
        other.statistics = tuple(each.completed() for each in self.statistics)
        return other

    def without_gradient(self) -> Self:
        """Return a quicker copy, of which only the value is right."""
        other = copy(self)
        other.terms = row_values
        return other

    def climb(self, start: Array) -> Array:
        """Return the point that a search for a mode reaches."""

        def loss(point: Array) -> tuple[float, Array]:
            value, gradient = self(point)
            return min(-value, np.finfo(np.float32).max.item()), -gradient

        options = {"maxiter": SEARCH_STEPS, "ftol": 0, "gtol": LEVEL}
        return minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
