"""From an estimate to the numbers that a fit reports: rotated, and aligned with the fit itself."""

from typing import NamedTuple

import numpy as np

from spikefactor.factor.estimators.registry import Estimator
from spikefactor.factor.estimators.solution import ZERO_UNIQUENESS, Solution
from spikefactor.factor.rotation.optimizer import NewtonStep
from spikefactor.factor.rotation.rotations import Rotated, Rotation, rotate_loadings
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares

# The largest entry of a central difference's step, relative to its feature's spread.
DIFFERENCE_STEP = 1e-6


class Reported(NamedTuple):
    """A fit without its labels, which is all that standard errors need of it.

    With a `step`, its values are right to first order only.
    """

    estimator: Estimator
    standardize: bool
    solution: Solution
    rotated: Rotated
    rule: Rotation | None
    step: NewtonStep | None = None

    def values(self, loadings: Array, uniquenesses: Array) -> Array:
        """Rotate and align a stack of estimates, and list each one's Λ, Φ and uniquenesses."""
        if self.rule is None:
            loadings = self.estimator.unrotated(loadings, uniquenesses)
        rotated = rotate_loadings(loadings, self.rule, near=self.rotated, step=self.step)
        parts = rotated.loadings, rotated.factor_correlation, uniquenesses
        return np.hstack([part.reshape(len(loadings), -1) for part in parts])

    def changes(self, of_loadings: Array, of_uniquenesses: Array) -> Array:
        """Return the first-order change in `values`, for a stack of changes in the estimate.

        Central differences through the rotation serve every criterion and normalisation alike.
        """
        loadings, uniquenesses = self.solution[:2]
        variances = column_squares(loadings.T) + uniquenesses
        sizes = np.maximum(
            np.abs(of_loadings / np.sqrt(variances)[:, None]).max(axis=(1, 2), initial=0),
            np.abs(of_uniquenesses / np.maximum(uniquenesses, ZERO_UNIQUENESS * variances)).max(1),
        )
        steps = DIFFERENCE_STEP / np.where(sizes > 0, sizes, 1)[:, None]
        ahead, behind = (
            self.values(
                loadings + step[..., None] * of_loadings, uniquenesses + step * of_uniquenesses
            )
            for step in (steps, -steps)
        )
        return (ahead - behind) / (2 * steps)
