"""A general factor beside the group factors: Schmid and Leiman's (1957) transformation."""

from typing import NamedTuple

import numpy as np

from spikefactor.errors import DataError
from spikefactor.factor.estimators.ml import solve_ml
from spikefactor.factor.estimators.solution import initial_shares
from spikefactor.factor.rotation.alignment import align
from spikefactor.factor.rotation.rotations import Rotated, rotate_loadings
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import matrix_root

# On the loss. It leaves the loadings within about 1e-4 of the optimum.
TOLERANCE = 1e-9


class Hierarchy(NamedTuple):
    """The features' loadings on a general factor and on group factors, all uncorrelated.

    `second_order` has the fitted factors' loadings γ on the general one. It is empty where the
    general factor is itself one of those fitted.
    """

    general: Array
    groups: Array
    second_order: Array

    @property
    def is_fitted(self) -> bool:
        """Whether the general factor is the fit's own first factor."""
        return not self.second_order.size

    @property
    def explained_common_variance(self) -> float:
        """The general factor's share of all squared loadings (Ten Berge and Sočan 2004)."""
        general = self.general @ self.general
        return float(general / (general + np.vdot(self.groups, self.groups)))


def schmid_leiman(rotated: Rotated, *, is_bifactor: bool) -> Hierarchy:
    """Return the general loadings Λγ and the group loadings Λ diag(1 − γ²)^½, where Φ ≈ γγᵀ.

    One factor, or a bifactor rotation's first, is general as it stands. Uncorrelated factors are
    first rotated by oblimin.
    """
    loadings, k = rotated.loadings, rotated.loadings.shape[1]
    if k == 0:
        raise DataError("A fit with no factor has no general factor. Fit at least one.")
    if k == 1 or is_bifactor:
        return Hierarchy(loadings[:, 0], loadings[:, 1:], np.empty(0))
    if not np.triu(rotated.factor_correlation, 1).any():
        oblique = rotate_loadings(loadings, "oblimin")
        order = align(oblique.loadings, loadings)
        rotated = Rotated(order.columns(oblique.loadings), order.square(oblique.factor_correlation))
    second_order = one_factor(matrix_root(rotated.factor_correlation))
    second_order *= np.copysign(1, (rotated.loadings @ second_order).sum())
    groups = rotated.loadings * np.sqrt((1 - second_order**2).clip(0))
    return Hierarchy(rotated.loadings @ second_order, groups, second_order)


def one_factor(root: Array) -> Array:
    """Return the ML loadings of one factor of the correlations RᵀR. A pair gets equal ones."""
    if root.shape[1] == 2:
        correlation = root[:, 0] @ root[:, 1]
        return np.sqrt(abs(correlation)) * np.array([1, np.copysign(1, correlation)])
    return solve_ml(root, 1, initial_shares(root, 1), TOLERANCE).loadings[:, 0]
