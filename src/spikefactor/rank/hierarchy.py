"""How the factors of one solution descend from those of a smaller one (Goldberg 2006).

Factors of two solutions are linked by the correlations of their scores, which follow from the
covariance alone (Waller 2007).
"""

from typing import NamedTuple

import numpy as np

from spikefactor.factor import FactorFit
from spikefactor.factor.scores.score_weights import score_weights
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import unit_columns

# A factor whose scores correlate less than this with every earlier one shares under a quarter of
# its variance with any of them, and is called new.
LEAST_LINK = 0.5
# A factor is kept by its descendants if they predict its scores with this multiple correlation.
KEPT = 0.9
# A factor is named by this many features, those with the largest loadings.
MARKERS = 3
# More changes than these make no readable sentence, and are only counted.
MOST_CHANGES_NAMED = 4


class Level(NamedTuple):
    """A solution's factors, each with its markers and with scores Z whose ZᵀZ are correlations."""

    factors: tuple[str, ...]
    markers: list[list[str]]
    scores: Array

    @classmethod
    def of(cls, fit: FactorFit) -> "Level":
        """Take the regression scores of the rows of the covariance's root."""
        root = fit.root.values
        scores = unit_columns(root @ score_weights(root, fit.rotated, fit.uniquenesses.values))
        largest = np.argsort(-np.abs(fit.loadings.values), axis=0, kind="stable")[:MARKERS]
        return cls(fit.factors, [[fit.features[j] for j in each] for each in largest.T], scores)

    def named(self, factor: int) -> str:
        """Return a factor's name, with its markers."""
        return f"{self.factors[factor]} ({', '.join(self.markers[factor])})"


class Descent(NamedTuple):
    """Two levels, the correlations `links[later, earlier]`, and each later factor's parent.

    A factor that is new has the parent −1.
    """

    earlier: Level
    later: Level
    links: Array
    parents: np.ndarray

    @classmethod
    def between(cls, earlier: Level, later: Level) -> "Descent":
        """Give each earlier factor its own closest heir, and each other its closest parent."""
        from scipy.optimize import linear_sum_assignment

        links = later.scores.T @ earlier.scores
        sizes, parents = np.abs(links), np.full(len(links), -1)
        if links.size:
            parents = sizes.argmax(axis=1)
            heirs, matched = linear_sum_assignment(sizes, maximize=True)
            is_close = sizes[heirs, matched] >= LEAST_LINK
            parents[heirs[is_close]] = matched[is_close]
            parents[sizes.max(axis=1) < LEAST_LINK] = -1
        return cls(earlier, later, links, parents)

    def children(self, parent: int) -> np.ndarray:
        """Return the later factors that descend from this one, or for −1 the new ones."""
        return np.flatnonzero(self.parents == parent)

    @property
    def splitting(self) -> list[int]:
        """The earlier factors with more than one child."""
        return [j for j in range(len(self.earlier.factors)) if len(self.children(j)) > 1]

    @property
    def rearranged(self) -> list[int]:
        """The earlier factors that their children do not keep."""

        def multiple_correlation(parent: int) -> float:
            children = self.later.scores[:, self.children(parent)]
            slopes = np.linalg.lstsq(children, self.earlier.scores[:, parent])[0]
            return float(np.linalg.norm(children @ slopes))

        return [j for j in range(len(self.earlier.factors)) if multiple_correlation(j) < KEPT]

    def change(self, *, markers: bool) -> str:
        """Say which factors split, which are new, and which are not kept."""
        splitting, new, rearranged = self.splitting, self.children(-1), self.rearranged
        if len(splitting) + len(new) + len(rearranged) > MOST_CHANGES_NAMED:
            return (
                f"{len(splitting)} split, {len(new)} new and {len(rearranged)} rearranged factors"
            )
        before, after = (
            each.named if markers else each.factors.__getitem__
            for each in (self.earlier, self.later)
        )
        changes = [
            f"{before(parent)} splits into {' and '.join(map(after, self.children(parent)))}"
            for parent in splitting
        ]
        changes += [f"{after(child)} is new" for child in new]
        changes += [f"the earlier {before(parent)} is rearranged" for parent in rearranged]
        return "; ".join(changes)
