"""The noise Ψ of the model Σ = Ψ(I + U diag(h) Uᵀ)Ψ: whitening by it, and its scoring step.

Each kind of noise turns log Ψ² into an m x m whitened matrix W, whose eigenvalues have mean one
under pure noise. For p ≤ n that is Ψ⁻¹SΨ⁻¹. For p > n the rows and the features change places: W
holds the whitened rows' inner products, and has p degrees of freedom. Either way m is the rank, so
columns that are dependent by design and rows that repeat are counted within it.
"""

from typing import NamedTuple

import numpy as np

from spikefactor.numerics.arrays import DEFAULT_SEED, Array
from spikefactor.numerics.linalg.gram import column_squares, scaled_gram
from spikefactor.numerics.linalg.spectra import largest_identified_k
from spikefactor.rank.posterior.spikes import Spikes

# An eigenvalue this small, where the mean is one, is rounding.
ZERO = 1e-12
# Data whose median eigenvalue is below the first figure have no noise that arithmetic can resolve.
# They are given the second as a share of each variance.
NOISELESS, LEAST_NOISE = 1e-9, 1e-7
# Past this order a spike takes so little of any one feature's variance that the Hessian of log Ψ²
# is as good as diagonal. Only the leading share of W's eigenvectors is then found, which bounds m.
LARGE, LEADING_SHARE = 500, 0.2
# A large W is only rescaled, and not decomposed again, for a step that is even to within this.
SHORT_STEP = 0.02
# Single precision is enough for a large W whose first eigenvalue is at most this times its last.
WELL_CONDITIONED = 1e4
# Newton's step moves no log variance further than this.
LONGEST_STEP = 1.5
# A dimension needs this many rows, since one that one or two rows hold is none.
ROWS_EACH = 3


class Whitened(NamedTuple):
    """The falling eigenvalues and the leading eigenvectors of W at one value of log Ψ².

    `log_volume` is log|Ψ²| within W's range, up to a constant.
    """

    log_noise: Array
    log_volume: float
    values: Array
    vectors: Array


class Scoring(NamedTuple):
    """Near a point, the log evidence is ν/2 (gᵀd − ½ dᵀHd) for a change d in log Ψ².

    `slope` is g, `move` is H⁻¹g and `log_det` is log|H|, each with a row for each ν.
    """

    slope: Array
    move: Array
    log_det: Array


class Noise:
    """One noise variance for all features, given a root R of RᵀR with n degrees of freedom.

    `padding` is further noise, as a share of each variance. Axes beyond `rank` are rounding.

    Attributes
    ----------
    size, dof
        The order m of W, and its degrees of freedom if the model holds exactly.
    start
        W as if there were no factor.
    """

    def __init__(
        self, root: Array, n: float, padding: Array | float = 0.0, rank: int | None = None
    ) -> None:
        self.p, self.n = root.shape[1], n
        self.is_wide = self.p > n
        self.dof: float = max(self.p, n)
        order = round(n) if self.is_wide else self.p
        self._hold(root, padding, min(order, rank or order))
        self._most = max(round(n + 1) // ROWS_EACH, 1)
        if np.count_nonzero(self.start.values > NOISELESS) < order / 2:
            self._most = int(np.count_nonzero(self.start.values > LEAST_NOISE))
            self._hold(_dithered(root, order) if self.is_wide else root, LEAST_NOISE, order)

    def _hold(self, root: Array, padding: Array | float, order: int) -> None:
        self.root, self.variances = root, column_squares(root)
        self._covariance = None if self.is_wide else root.T @ root
        if self._covariance is not None:
            self.variances *= 1 + padding
            np.fill_diagonal(self._covariance, self.variances)
        self.size: int = min(len(root), order) if self.is_wide else order
        self.start = self.whiten(np.log(self._pooled(self.variances)))
        if (rank := np.count_nonzero(self.start.values > ZERO)) < self.size:
            self.size = int(rank)
            self.start = self.whiten(self.start.log_noise)

    @property
    def unit(self) -> float:
        """What turns W's eigenvalues into variances of the whitened features."""
        return self.p / self.size if self.is_wide else 1.0

    @property
    def is_large(self) -> bool:
        """Whether W is so large that it should be decomposed as seldom as possible."""
        return self.size > LARGE

    @property
    def largest_k(self) -> int:
        """The most spikes that can be told from the noise."""
        return min(self.start.vectors.shape[1] - 1, self._most)

    @property
    def spent(self) -> int:
        """How many of W's degrees of freedom the noise takes."""
        return 1

    def _pooled(self, variances: Array) -> Array:
        return np.full(self.p, variances.mean())

    def whiten(self, log_noise: Array, *, rough: bool = False) -> Whitened:
        """Decompose W. If `rough`, a wide one is formed in single precision."""
        scale = np.exp(-log_noise / 2)
        if self._covariance is None:
            matrix = scaled_gram(self.root, scale * np.sqrt(self.size / self.p), rough=rough)
        else:
            matrix = self._covariance * scale
            matrix *= scale[:, None]
        if self.is_large and (self.is_wide or self.size == self.p):
            values, vectors = _leading_eigh(matrix, int(LEADING_SHARE * self.size))
        else:
            values, vectors = np.linalg.eigh(matrix)
        kept = slice(None, -self.size - 1, -1)
        values = values[kept].clip(ZERO)
        volume = self.size * log_noise.mean() if self.is_wide else -np.log(values).sum()
        return Whitened(log_noise, float(volume), values, np.ascontiguousarray(vectors[:, kept]))

    def moved(self, whitened: Whitened, step: Array) -> Whitened:
        """Return W after a step in log Ψ²."""
        if not self.is_large or step.std() > SHORT_STEP:
            rough = self.is_large and whitened.values[0] < WELL_CONDITIONED * whitened.values[-1]
            return self.whiten(whitened.log_noise + step, rough=rough)
        log_noise, log_volume, values, vectors = whitened
        even = float(step.mean())
        return Whitened(
            log_noise + even, log_volume + self.size * even, values * np.exp(-even), vectors
        )

    def directions(self, whitened: Whitened, count: int) -> Array:
        """Return the first columns of U, which are unit vectors over the whitened features."""
        axes = whitened.vectors[:, :count]
        if not self.is_wide:
            return axes
        axes = (axes.T @ self.root * np.exp(-whitened.log_noise / 2)).T
        return axes / np.linalg.norm(axes, axis=0)

    def scoring(self, whitened: Whitened, spikes: Spikes, dofs: Array) -> Scoring:
        """Return the step towards the variance that the spikes leave."""
        slope = (_left(spikes) @ whitened.values - self.size)[:, None]
        curvature = self.size - _freedom(spikes, self.size, dofs).sum(axis=1)
        return Scoring(slope, _log_step(slope / curvature[:, None]), np.log(curvature))


class UnequalNoise(Noise):
    """A noise variance for each feature."""

    _latest: tuple[Whitened, Array] | None = None

    @property
    def largest_k(self) -> int:
        """The most factors that are identified."""
        return min(super().largest_k, largest_identified_k(self.p if self.is_wide else self.size))

    @property
    def spent(self) -> int:
        """How many of W's degrees of freedom the noise takes."""
        return 1 if self.is_wide else self.p

    def _pooled(self, variances: Array) -> Array:
        return variances

    def _along(self, whitened: Whitened, k: int) -> Array:
        """Return each feature's variance along the first k axes of a wide W.

        Only the latest result is kept, with spare axes, since the search goes on to nearby k.
        """
        if self._latest is None or self._latest[0] is not whitened or len(self._latest[1]) < k:
            self._latest = whitened, np.square(whitened.vectors[:, : k + k // 4].T @ self.root)
        return self._latest[1][:k]

    def scoring(self, whitened: Whitened, spikes: Spikes, dofs: Array) -> Scoring:
        """Return the step towards the variances that the spikes leave.

        For p ≤ n the Hessian is P∘P, where P projects off the spikes as far as they are free to
        follow Ψ. The ridge is the curvature of U's Occam factor, which keeps a variance off zero.
        """
        left, freedom = _left(spikes), _freedom(spikes, self.size, dofs)
        k = freedom.shape[1]
        leading = whitened.vectors[:, :k]
        if self.is_wide:
            unexplained = _unexplained(whitened, left, self._along(whitened, k), self.variances)
            move = np.log(unexplained) - whitened.log_noise
            return Scoring(move * (self.size / self.p), move, np.zeros(len(dofs)))
        in_range: Array
        if whitened.vectors.shape[1] < self.size:
            in_range, whole = np.ones(self.p), self.variances * np.exp(-whitened.log_noise)
            slope = _unexplained(whitened, left, (leading**2 * whitened.values[:k]).T, whole) - 1
        else:
            squares = whitened.vectors**2
            in_range = squares.sum(axis=1)
            slope = (left * whitened.values) @ squares.T - in_range
        off_diagonal = in_range - freedom @ leading.T**2
        ridge = (1 - off_diagonal).clip(0) * self.p / dofs[:, None]
        if self.is_large:
            curvature = off_diagonal**2 + ridge
            return Scoring(slope, _log_step(slope / curvature), np.log(curvature).sum(axis=1))
        span = np.eye(self.p) if self.size == self.p else whitened.vectors @ whitened.vectors.T
        hessian = np.square(span - (leading * freedom[:, None]) @ leading.T)
        pinned = _pinned(spikes, whitened.values[:k], dofs) - (1 - freedom) ** 2
        hessian += np.square((leading * np.sqrt(pinned.clip(0))[:, None]) @ leading.T)
        hessian[:, range(self.p), range(self.p)] += ridge
        move = np.linalg.solve(hessian, slope[..., None])[..., 0].clip(-LONGEST_STEP, LONGEST_STEP)
        return Scoring(slope, move, np.linalg.slogdet(hessian).logabsdet)


def _left(spikes: Spikes) -> Array:
    """Return the share of each eigenvalue that the spikes leave to the noise."""
    return (1 - spikes.absorbed).clip(0)


def _unexplained(whitened: Whitened, left: Array, along: Array, whole: Array) -> Array:
    """Return what the spikes leave of each `whole` variance, given its parts `along` their axes.

    Of the rest, they leave the same share in every feature.
    """
    k = len(along)
    in_bulk = left[:, k:] @ whitened.values[k:] / whitened.values[k:].sum()
    return left[:, :k] @ along + np.outer(in_bulk, (whole - along.sum(axis=0)).clip(ZERO * whole))


def _freedom(spikes: Spikes, size: int, dofs: Array) -> Array:
    """Return 1 − c/h² for each ν and spike: the share of its direction that the data determine."""
    return 1 - size / dofs[:, None] / spikes.typical**2


def _pinned(spikes: Spikes, values: Array, dofs: Array) -> Array:
    """Return how far the floor keeps each strength from following its eigenvalue ℓ, from 0 to 1.

    The curvature in log ℓ is 1 − ν/2 ℓ² var(1/(1 + h)), which vanishes if h is free.
    """
    left = values[:, None] / (1 + spikes.strength)
    variance = np.vecdot(spikes.mass, (left - np.vecdot(spikes.mass, left)[..., None]) ** 2)
    return 1 - dofs[:, None] / 2 * variance


def _log_step(relative: Array) -> Array:
    """Return the change in a log variance that changes the variance by this share."""
    return np.log((1 + relative).clip(LEAST_NOISE))


def _leading_eigh(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return all the rising eigenvalues and the last `count` vectors, and destroy the matrix.

    Both come from one reduction to a tridiagonal matrix, which is most of the work.
    """
    from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

    size = len(matrix)
    work = int(lapack.dsytrd_lwork(size, lower=True)[0])
    packed, *bands, scales, _ = lapack.dsytrd(matrix.T, lower=True, lwork=work, overwrite_a=True)
    wanted = (size - count, size - 1)
    vectors = eigh_tridiagonal(*bands, select="i", select_range=wanted, lapack_driver="stemr")[1]
    vectors = vectors.copy()  # A view would keep a square workspace alive.
    vectors[1:] = lapack.dormqr("L", "N", packed[1:, :-1], scales, vectors[1:], work)[0]
    return eigvalsh_tridiagonal(*bands, lapack_driver="sterf"), vectors


def _dithered(root: Array, rows: int) -> Array:
    """Return a wide root of at least this many rows, with `LEAST_NOISE` added."""
    noise = np.random.default_rng(DEFAULT_SEED).standard_normal((rows, root.shape[1]))
    noise *= np.sqrt(LEAST_NOISE * column_squares(root) / rows)
    basis = np.linalg.eigh(root @ root.T).eigenvectors[:, ::-1][:, :rows]
    noise[: basis.shape[1]] += basis.T @ root
    return noise
