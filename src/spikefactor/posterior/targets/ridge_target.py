"""A confirmatory model with small cross-loadings, in coordinates that straighten its ridge.

With every loading free, the likelihood sees only CCᵀ, where C = ΛR and RRᵀ is the factors'
correlation. It is level wherever R changes or C rotates, and only the prior decides there. In a
large sample that ridge is thin, and in Λ it is curved, so a sampler must take tiny steps.

Here R and the rotation are coordinates of their own. Let C₀ be near the mode, with the left inverse
W. A free matrix M has WM = L + U, with L lower triangular and U above the diagonal. Then

    C = (M − C₀U) Q        Q = (I − A/2)⁻¹(I + A/2)        A = U − Uᵀ

so that WC = LQ, and the likelihood depends on neither U nor R. From M to Λ the Jacobian is
Π Lᵢᵢ^(k − i) for that decomposition, |I − A/2|^(1 − k) for Cayley's Q, and |R|^−p.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from spikefactor.models.confirmatory.design import Design
from spikefactor.models.starts import NEGLIGIBLE
from spikefactor.numerics.arrays import Array
from spikefactor.posterior.targets.confirmatory_target import ConfirmatoryTarget

# The ridge matters once a cross-loading's prior sd is this many of its standard errors.
THIN = 2.0
# The coordinates fail where L is singular, so each Lᵢᵢ must be this many sds from zero.
SETTLED = 10.0


def confirmatory_target(design: Design, model: pm.Model) -> ConfirmatoryTarget:
    """Return the model's density, in the coordinates that suit it."""
    plain, precision = ConfirmatoryTarget(design, model), min(it.dof for it in design.parts) ** 0.5
    has_ridge = len(design.crossed[0]) and not design.level.equal_loadings
    if not has_ridge or design.cross_loadings * precision < THIN:
        return plain
    mode = (plain.completed() or plain).climb(plain.modes()[0][0])
    straight = RidgeTarget(design, model, mode)
    weakest = np.linalg.svdvals(straight.reference / design.sds[:, None]).min()
    return straight if min(weakest, weakest**2) * precision > SETTLED else plain


class RidgeTarget(ConfirmatoryTarget):
    """The same posterior with M in the place of the loadings, and its origin at `mode`.

    `reference` is C₀ for each group. Factors with two or three items can add a ridge in the
    uniquenesses, on which NUTS is slower here than in the plain coordinates.
    """

    def __init__(self, design: Design, model: pm.Model, mode: Array) -> None:
        super().__init__(design, model)
        places, (p, k) = self._split(np.arange(self.size)), design.directions.shape
        self._cells = np.empty((self._count, p, k), int)
        self._cells[:, *self._listed] = places["raw_loadings"]
        self._cells[:, *self._crossed] = places["raw_cross_loadings"]
        self._y, self._centre = places["y"], self._origin + self._steps * mode
        self.reference = self._centre[self._cells] @ self._roots(self._centre[self._y])
        self._centre[self._cells], self._left = self.reference, np.linalg.pinv(self.reference)
        self._powers = np.arange(k)[::-1]

    def modes(self, margin: float = NEGLIGIBLE) -> list[tuple[Array, Array]]:
        """Return the origin alone, since every loading is free."""
        return [(np.zeros(self.size), np.zeros(len(self.design.sds)))]

    def _bent(self, points: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """Return the plain points, the log Jacobians, and the map of a plain gradient to ours."""
        values, (p, k) = self._centre + self._steps * points, self.design.directions.shape
        free, y, identity = values[:, self._cells], values[:, self._y], np.eye(k)
        inner, roots = self._left @ free, self._roots(y)
        upper, sizes = np.triu(inner, 1), inner.diagonal(axis1=-2, axis2=-1)
        half = identity - (upper - upper.mT) / 2
        inverse, undo = np.linalg.inv(half), np.linalg.inv(roots)
        unturned, turn = free - self.reference @ upper, 2 * inverse - identity
        values[:, self._cells] = loadings = unturned @ (turn @ undo)
        diagonal = roots.diagonal(axis1=-2, axis2=-1)
        jacobians = np.log(sizes.clip(np.finfo(float).tiny)) @ self._powers
        jacobians -= (k - 1) * np.linalg.slogdet(half)[1] + p * np.log(diagonal).sum(axis=-1)
        jacobians[(sizes <= 0).any(axis=-1)] = -np.inf

        def back(gradients: Array) -> Array:
            gradients = gradients / self._steps
            by_common = gradients[:, self._cells] @ undo.mT
            by_unturned = by_common @ turn.mT
            by_skew = inverse.mT @ (unturned.mT @ by_common @ inverse.mT + (k - 1) / 2 * identity)
            by_inner = np.triu(by_skew - by_skew.mT - self.reference.mT @ by_unturned, 1)
            by_inner += identity * (self._powers / sizes)[..., None]
            gradients[:, self._cells] = by_unturned + self._left.mT @ by_inner
            gradients[:, self._y] += self._by_y(-loadings.mT @ by_common, roots, y, -p)
            return gradients * self._steps

        return (values - self._origin) / self._steps, jacobians.sum(axis=-1), back

    @np.errstate(all="ignore")
    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the log-density and its gradient at each row of `points`."""
        try:
            plain, jacobians, back = self._bent(points)
        except np.linalg.LinAlgError:
            # A path that has run away overflows, and leaves R singular.
            return np.full(len(points), -np.inf), np.zeros(points.shape)
        density, gradients = super().stacked(plain, mapping)
        return density + jacobians, back(gradients)

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the graph's variables at each row of `points`."""
        return super().variables(self._bent(points)[0])
