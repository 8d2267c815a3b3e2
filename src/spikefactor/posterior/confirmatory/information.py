"""The score and the Fisher information of many parameters, with no matrix of all of them.

Fifty groups of a hundred items have some 20,000 parameters that might be freed. A score test needs
only the diagonal of their information, and the columns of those that are free.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import Array


class Information(NamedTuple):
    """Each parameter's score and information, and the matrix's columns at any places."""

    score: Array
    diagonal: Array
    columns: Callable[[np.ndarray], Array]

    def given(
        self, free: np.ndarray, precisions: Array | float = 0.0, pulls: Array | float = 0.0
    ) -> "Information":
        """Return what is left once some are free, under a prior of this curvature and slope."""
        across = self.columns(free)
        slopes = np.linalg.solve(across[free] + precisions * np.eye(len(free)), across.T).T
        return Information(
            self.score - slopes @ (self.score[free] + pulls),
            self.diagonal - np.vecdot(slopes, across),
            lambda at: self.columns(at) - slopes @ across[at].T,
        )


def summed(parts: list[Information], places: list[np.ndarray], size: int) -> Information:
    """Add up the groups' shares, each of which is about the parameters at its sorted places."""

    def columns(at: np.ndarray) -> Array:
        total = np.zeros((size, len(at)))
        for part, own in zip(parts, places, strict=True):
            is_own = np.isin(at, own)
            total[np.ix_(own, is_own)] += part.columns(own.searchsorted(at[is_own]))
        return total

    scores, diagonals, _ = zip(*parts, strict=True)
    score, diagonal = (
        np.bincount(np.hstack(places), np.hstack(each), size) for each in (scores, diagonals)
    )
    return Information(score, diagonal, columns)
