"""Choose the influence function that belongs to a sample's estimate, and sum it by cluster."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.limit_influence import limit_influence
from spikefactor.numerics.covariance.row_influence import (
    FEWEST_IN_BLOCK,
    Influence,
    Products,
    gaussian_influence,
    likelihood_influence,
    moment_influence,
    row_blocks,
)
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.table import Table

# The likelihood's information has p⁴/4 entries. Past this p, its limit for many features stands in.
MOST_FEATURES_FOR_INFORMATION = 40
# So many p x p matrices share each pass over the weights of a linear function.
FEWEST_MATRICES = 16


class UnitInfluence:
    """The influence on the covariance of each independent unit: a row, or a cluster of rows.

    The sampling variance of a linear function of the covariance is the sum of the squares of that
    function of the units. Without a table the units are stand-ins from Gaussian theory.

    Parameters
    ----------
    scale
        A fixed number that each feature is divided by.

    Attributes
    ----------
    count
        The number of units.
    products
        The rows' influences as outer products, where they have that form.
    """

    def __init__(self, estimate: Estimate, table: Table | None, dof: float, scale: Array) -> None:
        self._units = np.outer(1 / scale, 1 / scale)
        self._clusters = None if table is None else table.clusters
        if table is None:
            self._rows, self.count = gaussian_influence(estimate.root)
            self._factors = np.full(self.count, 1 / math.sqrt(dof))
        else:
            self._rows, self.count = _row_influence(estimate, table), len(table.values)
            self._factors = table.case_weights / self.count
        if self._clusters is not None:
            self.count = int(self._clusters.max()) + 1
            self._factors = self._factors * math.sqrt(self.count / (self.count - 1))
        self.products = None
        if isinstance(rows := self._rows, Products):
            self.products = Products(rows.values / scale, rows.multiples, rows.centre * self._units)

    @property
    def row_factors(self) -> Array | None:
        """What each row's influence is multiplied by, or None if the units are clusters."""
        return self._factors if self._clusters is None else None

    def matrices(self) -> Iterator[Array]:
        """Yield the units' p x p influences, in blocks."""
        return self.row_sums(self._matrices, self._units.size, 1)

    def variances(self, gradients: Array) -> Array:
        """Return the sampling variance of Σ_ij G_ij S_ij, for each of a stack of matrices G."""
        products, flat = self.products, gradients.reshape(len(gradients), -1)

        def of_rows(rows: np.ndarray) -> Array:
            if products is None:
                return self._matrices(rows).reshape(len(rows), -1) @ flat.T
            values = products.values[rows]
            centres = np.outer(products.multiples[rows], flat @ products.centre.ravel())
            return np.vecdot(values @ gradients, values).T - centres

        blocks = self.row_sums(
            of_rows, self._units.size, 1 if products is None else FEWEST_IN_BLOCK
        )
        return np.sum([column_squares(block) for block in blocks], axis=0)

    def sums(self, linear: Callable[[Array], Array], width: int) -> Iterator[Array]:
        """Yield a linear function of the units' influences, whose values have `width` entries."""

        def of_rows(rows: np.ndarray) -> Array:
            parts = row_blocks(len(rows), self._units.size, FEWEST_MATRICES)
            return np.concatenate([linear(self._matrices(rows[part])) for part in parts])

        return self.row_sums(of_rows, width)

    def row_sums(
        self, of_rows: Callable[[np.ndarray], Array], width: int, fewest: int = FEWEST_IN_BLOCK
    ) -> Iterator[Array]:
        """Weigh a function of rows, which are given by position, and yield its sums over units."""
        clusters = self._clusters
        order = np.arange(len(self._factors)) if clusters is None else clusters.argsort(stable=True)
        carried: Array | float = 0.0
        for block in row_blocks(len(order), width, fewest):
            values = of_rows(rows := order[block])
            values *= self._factors[rows].reshape(-1, *[1] * (values.ndim - 1))
            if clusters is not None:
                values = np.add.reduceat(
                    values, np.flatnonzero(np.diff(clusters[rows], prepend=-1))
                )
                values[0] += carried
                goes_on = (
                    block.stop < len(order) and clusters[order[block.stop]] == clusters[rows[-1]]
                )
                values, carried = (values[:-1], values[-1]) if goes_on else (values, 0.0)
            if len(values):
                yield values

    def _matrices(self, rows: np.ndarray) -> Array:
        matrices = self._rows(rows)
        matrices *= self._units
        return matrices


def _row_influence(estimate: Estimate, table: Table) -> Influence:
    if estimate.latent is not None and table.is_wide:
        scores = estimate.latent.scores(table.values) - estimate.mean
        return moment_influence(scores / estimate.efficiency, table.case_weights)
    if estimate.latent is not None:
        from spikefactor.sample.influence.ordinal_influence import latent_influence

        return latent_influence(table, estimate.latent)
    centred, weights, df = table.values - estimate.mean, table.case_weights, estimate.df or math.inf
    covariance = estimate.root.T @ estimate.root
    if estimate.is_iterated and len(covariance) <= MOST_FEATURES_FOR_INFORMATION:
        return likelihood_influence(centred, weights, covariance, df)
    if estimate.is_iterated or estimate.structure is not None:
        row_weights = (
            np.ones(len(centred)) if estimate.row_weights is None else estimate.row_weights
        )
        return limit_influence(
            centred, weights, covariance, df, row_weights, is_full=estimate.is_iterated
        )
    return moment_influence(centred, weights)
