"""A change of coordinates that makes the posterior close to a standard normal."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import diags_array

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.posterior.targets.target import NO_BLOCKS, Target

# No direction counts as more than ten times wider than its coordinates are, each taken alone.
FLATTEST = 0.01
# At this many draws of the normal, the log-density may fall this many times as far as its own.
TRIAL_POINTS, STEEPEST = 15, 3.0
# A step that is small beside any standard deviation, and large beside rounding.
NUDGE = 1e-5
# The search for the mode is repeated, at most this often, until it ends within this many sds.
ROUNDS, OFF_MODE = 4, 0.5
# A diagonal comes from this many pairs of steps. A smaller curvature may be their noise.
PROBES, FLATTEST_PROBED = 50, 0.3
# Up to this many vectors are multiplied singly, which spares BLAS a packed copy of the matrix.
FEW_VECTORS = 4
# A matrix with more entries than this does not stay in the processor's cache.
CACHED_ENTRIES = 100_000


def times(vectors: Array, matrix: Any) -> Array:
    """Return `vectors @ matrix`, computed in the matrix's precision."""
    are_few = isinstance(matrix, np.ndarray) and vectors.size <= FEW_VECTORS * len(matrix)
    vectors = vectors.astype(matrix.dtype, copy=False)
    return np.asarray(np.vecmat(vectors, matrix) if are_few else vectors @ matrix, float)


def lighter(matrix: Any) -> Any:
    """Round a large matrix to single precision, since reading it is most of a product's cost.

    The products are then off by about a millionth of a standard deviation.
    """
    return matrix.astype(np.float32) if matrix.size > CACHED_ENTRIES else matrix


class Whitening(NamedTuple):
    """The map z ↦ centre + z · root. With no root it leaves z as it is.

    It `is_whole` unless some direction was too flat to be given its full width. With a target's
    `blocks`, `root` has only the rows of the `shared` coordinates, and each block has its `own`.
    """

    centre: Array = np.zeros(0)
    root: Any = np.eye(0)
    is_whole: bool = True
    shared: np.ndarray | slice = slice(None)
    blocks: np.ndarray = NO_BLOCKS
    own: Array = np.zeros((0, 0, 0))

    def __call__(self, white: Array) -> Array:
        """Map one point or a stack of them."""
        return self.centre + self._offsets(white) if self.root.size else white

    def _offsets(self, white: Array) -> Array:
        offsets = times(white[..., self.shared], self.root)
        if self.blocks.size:
            offsets[..., self.blocks] += np.vecmat(white[..., self.blocks], self.own)
        return offsets

    def by_white(self, gradients: Array) -> Array:
        """Turn one gradient by the point, or a stack of them, into that by z."""
        if not self.blocks.size:
            return times(gradients, self.root.T) if self.root.size else gradients
        result = np.empty(gradients.shape)
        result[..., self.shared] = times(gradients, self.root.T)
        result[..., self.blocks] = np.matvec(self.own, gradients[..., self.blocks])
        return result

    def after(self, inner: Self) -> Self:
        """Return the map that applies `inner` first."""
        root, own = self._offsets(inner.root), inner.own @ self.own
        return inner._replace(centre=self(inner.centre), root=root, own=own)

    def suits(self, target: Target) -> bool:
        """Say whether the density falls about as a normal one does, and has no curved ridge."""
        white = np.random.default_rng(DEFAULT_SEED).standard_normal((TRIAL_POINTS, target.size))
        falls = target(self.centre)[0] - target.stacked(self(white))[0]
        return bool(np.median(falls) < STEEPEST * target.size / 2)


class Whitened(Target):
    """A target as a density of z."""

    def __init__(self, target: Target, whitening: Whitening) -> None:
        self._target, self._whitening, self.size = target, whitening, target.size

    @np.errstate(all="ignore")
    def __call__(self, point: Array) -> tuple[float, Array]:
        """Return the log-density, but for the Jacobian, and its gradient."""
        value, gradient = self._target(self._whitening(point))
        return value, self._whitening.by_white(gradient)

    def stacked(self, points: Array, mapping: Callable[..., Any] = map) -> tuple[Array, Array]:
        """Return the same at each row."""
        values, gradients = self._target.stacked(self._whitening(points), mapping)
        return values, self._whitening.by_white(gradients)

    def variables(self, points: Array) -> dict[str, Array]:
        """Return the model's variables at each row."""
        return self._target.variables(self._whitening(points))


def at_mode(target: Target, start: Array) -> Whitening:
    """Find the mode near `start`, and whiten there.

    Where uniquenesses are almost zero, the scales span too many orders for one search and one
    Hessian. Both are then repeated in the coordinates that the last round gave.
    """
    whitening = from_curvature(target, target.climb(start), target.blocks)
    for _ in range(ROUNDS):
        white, origin = Whitened(target, whitening), np.zeros(target.size)
        if np.linalg.norm(white(origin)[1]) < OFF_MODE and whitening.is_whole:
            break
        whitening = whitening.after(from_curvature(white, white.climb(origin), target.blocks))
    return whitening


def by_coordinates(target: Target, start: Array) -> Whitening:
    """Only scale each of the coordinates, which are too many for a matrix.

    With random signs s, the mean of s ∘ Hs is the Hessian's diagonal (Hutchinson 1990). In so many
    dimensions the mode can lie far from the mass, so the centre takes half-steps along the mean
    gradient instead.
    """
    rng, centre, widths = np.random.default_rng(DEFAULT_SEED), start, np.full(target.size, NUDGE)
    for later in range(ROUNDS):
        steps = widths * rng.choice([-1, 1], (PROBES, target.size))
        below, above = (target.stacked(centre + sign * steps)[1] for sign in (-1, 1))
        widths = np.mean((below - above) / (2 * steps), axis=0).clip(FLATTEST_PROBED) ** -0.5
        centre = centre + bool(later) * widths**2 * (below + above).mean(axis=0) / 4
    return Whitening(centre, diags_array(widths))


def from_curvature(target: Target, mode: Array, blocks: np.ndarray = NO_BLOCKS) -> Whitening:
    """Whiten by the Hessian at the mode, from differences of the gradient.

    They are taken over a standard deviation, to span the bulk and not just the peak. `blocks` meet
    only through the shared coordinates, so one step probes them all. Each is whitened given the
    shared ones, and those by their Schur complement.
    """
    shared, own_places = np.setdiff1d(np.arange(len(mode)), blocks), np.arange(blocks.shape[1])
    probes = np.zeros(((count := len(shared)) + len(own_places), len(mode)))
    probes[np.arange(count), shared] = probes[count + own_places, blocks] = 1

    def differences(widths: Array) -> Array:
        below, above = (target.stacked(mode + it * widths * probes)[1] for it in (-0.5, 0.5))
        return below - above

    widths = target.sds * np.ones(len(mode))
    if not target.is_scaled:
        widths = np.abs(differences(NUDGE * widths).diagonal() / (NUDGE * widths)).clip(1) ** -0.5
    changes = differences(widths)
    hessian = changes[:count] / widths[shared, None]
    if not blocks.size:
        return Whitening(mode, *_inverse_root(hessian))
    own, are_whole = _inverse_root(changes[count:, blocks].swapaxes(0, 1) / widths[blocks, None])
    through = np.matvec(own, hessian[:, blocks])
    top, is_whole = _inverse_root(
        hessian[:, shared] - np.tensordot(through, through, ((1, 2),) * 2)
    )
    root = probes[:count]
    root[:, blocks] = -np.vecmat(through, own)
    return Whitening(mode, top @ root, is_whole and are_whole, shared, blocks, own)


def _inverse_root(hessians: Array) -> tuple[Array, bool]:
    """Return R with RᵀR = H⁻¹ for one matrix or a stack, and whether none was too flat."""
    units = np.sqrt(np.abs(hessians.diagonal(axis1=-2, axis2=-1)))[..., None, :]
    units[units == 0] = 1
    values, vectors = np.linalg.eigh((hessians + hessians.mT) / (2 * units * units.mT))
    roots = vectors / np.sqrt(np.abs(values).clip(FLATTEST))[..., None, :] @ vectors.mT / units
    return roots, bool(np.abs(values).min() > FLATTEST)
