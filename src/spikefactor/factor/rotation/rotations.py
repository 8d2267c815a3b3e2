"""The table of rotations, and their use on a loading matrix or a stack of them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefactor.errors import look_up
from spikefactor.factor.rotation import criteria
from spikefactor.factor.rotation.alignment import (
    align,
    conventional_order,
    procrustes,
    target_order,
)
from spikefactor.factor.rotation.optimizer import NewtonStep, descend, unit_variance
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.parallel import generator

# A stack is rotated in parts of about this many loadings, which stay in the processor's cache.
ENTRIES_AT_ONCE = 100_000
# But this many searches share the optimiser's fixed costs, however large their matrices.
FEWEST_AT_ONCE = 64
# Of searches whose criteria agree to this share the first is taken, so that rounding has no say.
TIE = 1e-11
# From this many loadings the restarts, which only have to be ranked, run in single precision.
LARGE = 4000
PARAMETERS = ("gamma", "delta", "power")
SETTINGS = ("oblique", "normalize", "restarts", *PARAMETERS)


class Rotation(NamedTuple):
    """A criterion and its settings.

    Attributes
    ----------
    criterion
        Builds the objective for a stack of unrotated loadings.
    oblique
        Whether the criterion is minimised over correlated factors.
    normalize
        Kaiser's normalisation: rows have length one while they are rotated.
    restarts
        Random starts, tried beside the unrotated axes.
    gamma, delta, target
        The parameters of the oblimin family, of geomin and of target rotation.
    power
        If given, a promax step with this power follows.
    general
        How many leading factors are general: left out of the criterion and of the sorting.
    """

    criterion: Callable[[Array, "Rotation"], criteria.Objective]
    oblique: bool
    normalize: bool = False
    restarts: int = 7
    gamma: float | None = None
    delta: float | None = None
    target: Array | None = None
    power: float | None = None
    general: int = 0

    def settings(self) -> dict[str, Any]:
        """Return what a user may change, with its present value."""
        values = {name: getattr(self, name) for name in SETTINGS}
        return {name: value for name, value in values.items() if value is not None}

    def with_settings(self, settings: Mapping[str, Any]) -> "Rotation":
        """Return the rotation with these changes. A target may be labelled."""
        changed = self._replace(**settings)
        return (
            changed
            if changed.target is None
            else changed._replace(target=np.asarray(changed.target))
        )

    def describe(self) -> str:
        """State the settings that decide the result."""
        parameters = {name: getattr(self, name) for name in PARAMETERS}
        return ", ".join(
            [
                "oblique" if self.oblique or self.power else "orthogonal",
                "Kaiser normalisation" if self.normalize else "no normalisation",
                *(f"{name} {value:g}" for name, value in parameters.items() if value is not None),
            ]
        )


def _quartic(stack: Array, rotation: Rotation) -> criteria.Objective:
    pairs = 1 - np.eye(stack.shape[-1])
    pairs[: rotation.general] = pairs[:, : rotation.general] = 0
    return criteria.quartic(stack, pairs, rotation.gamma or 0)


def _geomin(stack: Array, rotation: Rotation) -> criteria.Objective:
    assert rotation.delta is not None
    return criteria.geomin(stack, rotation.delta)


def _target(stack: Array, rotation: Rotation) -> criteria.Objective:
    assert rotation.target is not None
    return criteria.distance_to(stack, rotation.target)


# Geomin and the bifactor criterion have many local minima, and get more restarts.
ROTATIONS = {
    "varimax": Rotation(_quartic, oblique=False, normalize=True, gamma=1.0),
    "quartimax": Rotation(_quartic, oblique=False),
    "promax": Rotation(_quartic, oblique=False, normalize=True, gamma=1.0, power=4.0),
    "oblimin": Rotation(_quartic, oblique=True, gamma=0.0),
    "geomin": Rotation(_geomin, oblique=True, delta=0.01, restarts=50),
    "bifactor": Rotation(_quartic, oblique=False, general=1, restarts=50),
    "target": Rotation(_target, oblique=True, restarts=20),
}


class Rotated(NamedTuple):
    """Patterns Λ and factor correlations Φ, with ΛΦΛᵀ = AAᵀ."""

    loadings: Array
    factor_correlation: Array
    converged: NDArray[np.bool_] | bool = True

    def orthogonal(self) -> Array:
        """Return loadings on uncorrelated factors with the same common covariance."""
        return self.loadings @ np.linalg.cholesky(self.factor_correlation)


def rotate_loadings(
    loadings: Array,
    rotation: str | Rotation | None,
    *,
    near: Rotated | None = None,
    step: NewtonStep | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> Rotated:
    """Rotate loadings on uncorrelated factors, with shape (p, k) or (..., p, k).

    Each matrix gets the best optimum among seeded restarts, in the conventional sign and order.
    With `near`, a single rotated solution, each gets instead the optimum reached from the point
    closest to it, in its sign and order. That is the fast way for draws and replicates.
    Matrices that differ only slightly from `near` can take its `newton_step` in place of a search.
    `rotation=None` keeps the axes as they are given, and only settles sign and order.
    """
    if isinstance(rotation, str):
        rotation = look_up(ROTATIONS, rotation, "rotation")
    *batch, p, k = loadings.shape
    stack = loadings.reshape(math.prod(batch), p, k)
    transforms: Array = np.eye(k)[None].repeat(len(stack), axis=0)
    converged = np.ones(len(stack), bool)
    correlation: Array = transforms.copy()
    # A large stack may be in single precision. It stays so, and is matched by k x k products.
    precision = np.result_type(stack.dtype, np.float32)
    products = None if near is None else (near.loadings.T.astype(precision) @ stack).astype(float)
    if rotation is not None and k > 1:
        starts = None if near is None or products is None else _closest(products, near, rotation)
        searches = max(ENTRIES_AT_ONCE // (p * k), FEWEST_AT_ONCE)
        size = max(searches // (1 if near else 1 + rotation.restarts), 1)
        for first in range(0, len(stack), size):
            part = slice(first, first + size)
            own = None if starts is None else starts[part]
            transforms[part], converged[part] = _optimize(
                stack[part], rotation, own, step, random_seed
            )
        if rotation.oblique or rotation.power:
            transforms, correlation = unit_variance(transforms)
            correlation = (correlation + correlation.mT) / 2
            correlation[:, range(k), range(k)] = 1
    if products is not None:
        order = align(products @ transforms, np.eye(products.shape[1]))
    elif rotation is not None and rotation.target is not None:
        order = target_order(stack @ transforms, rotation.target)
    else:
        general = rotation.general if rotation else 0
        order = conventional_order(stack @ transforms, correlation, fixed=general)
    return Rotated(
        (stack @ order.columns(transforms).astype(precision)).reshape(loadings.shape),
        order.square(correlation).reshape(*batch, k, k) + 0.0,
        converged.reshape(batch),
    )


def newton_step(rotated: Rotated, rotation: Rotation | None) -> NewtonStep | None:
    """Return the step that follows this solution through a slight change in its loadings."""
    stack = rotated.orthogonal()[None]
    if rotation is None or stack.shape[2] < 2:
        return None
    start = _closest(rotated.loadings.T @ stack, rotated, rotation)
    working, rotation = _normalized(stack, rotation)
    return NewtonStep(rotation.criterion(working, rotation), start, oblique=rotation.oblique)


def _closest(products: Array, near: Rotated, rotation: Rotation) -> Array:
    """Return the B that bring each A closest to `near`, whose pattern Λ gives the products ΛᵀA."""
    root = np.linalg.cholesky(near.factor_correlation)
    root = root if rotation.oblique else np.eye(len(root))
    return procrustes(products, root) @ np.linalg.inv(root)


def _normalized(stack: Array, rotation: Rotation) -> tuple[Array, Rotation]:
    """Apply Kaiser's normalisation, if the rotation has it, to the loadings and to any target."""
    if not rotation.normalize:
        return stack, rotation
    lengths = np.linalg.norm(stack, axis=2, keepdims=True).clip(np.finfo(float).tiny)
    target = None if rotation.target is None else rotation.target / lengths
    return stack / lengths, rotation._replace(target=target)


def _optimize(
    stack: Array,
    rotation: Rotation,
    starts: Array | None,
    step: NewtonStep | None,
    random_seed: Seed,
) -> tuple[Array, NDArray[np.bool_]]:
    """Return the matrices B that take each A of the stack to its rotated pattern AB."""
    count, _, k = stack.shape
    working, rotation = _normalized(stack, rotation)
    objective = rotation.criterion(working, rotation)
    places = np.arange(count)
    # Draws in single precision cannot reach the full tolerance, and have no need of it.
    rough = starts is not None and stack.dtype == np.float32
    if starts is None:
        starts = _starts(stack, rotation.restarts, random_seed)
        tried = descend(
            _in_single_precision(working, rotation) if stack[0].size > LARGE else objective,
            places.repeat(starts.shape[1]),
            starts.reshape(-1, k, k),
            oblique=rotation.oblique,
            rough=True,
        )
        values = tried.values.reshape(count, -1)
        least = values.min(axis=1, keepdims=True)
        best = (values <= least + TIE * np.abs(least)).argmax(axis=1)
        starts = tried.transforms.reshape(starts.shape)[places, best]
    if step is None:
        transforms, _, converged = descend(
            objective, places, starts, oblique=rotation.oblique, rough=rough
        )
    else:
        transforms, converged = step(objective, starts), np.ones(count, bool)
    if rotation.power:
        transforms = transforms @ _promax(stack @ transforms, rotation.power)
    return transforms, converged


def _in_single_precision(stack: Array, rotation: Rotation) -> criteria.Objective:
    objective = rotation.criterion(stack.astype(np.float32), rotation)

    def rounded(places: NDArray[np.intp], transforms: Array) -> Any:
        return [each.astype(float) for each in objective(places, transforms.astype(np.float32))]

    return rounded


def _starts(stack: Array, restarts: int, random_seed: Seed) -> Array:
    """Return the principal axes and random rotations of them, as (count, 1 + restarts, k, k).

    The axes' signs come from sums that are even in each row, so that the starts, and with them
    the optimum found, do not change when features are permuted or negated.
    """
    k = stack.shape[2]
    axes = np.linalg.eigh(stack.mT @ stack).eigenvectors[..., ::-1]
    principal = stack @ axes
    first = principal[..., :1]
    axes = axes * np.where((first * first * first).mT @ principal < 0, -1, 1)
    draws = generator(random_seed).standard_normal((1 + restarts, k, k))
    draws[0] = np.eye(k)
    return axes[:, None] @ np.linalg.qr(draws).Q


def _promax(pattern: Array, power: float) -> Array:
    """Regress the powered loadings on the loadings (Hendrickson and White 1964)."""
    return np.linalg.pinv(pattern) @ (pattern * np.abs(pattern) ** (power - 1))
