"""The Bures–Wasserstein geometry of covariances, and the MDFA loss that it defines.

d²(A, B) = tr A + tr B − 2 tr (A^½ B A^½)^½. MDFA minimises d²(S, ΛΛᵀ + Ψ²) (Terada).
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spikefactor.errors import DataError
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares, scaled_gram

# Asymmetry or a negative eigenvalue this small, relative to the largest entry, is rounding.
ROUNDING = 1e-8
# A squared distance below this share of the traces has lost too many digits to them.
NEAR_ZERO = 1e-3
# Past this ratio of singular values, squaring them in a Gram matrix costs too many digits.
LARGEST_GRAM_CONDITION = 1e4
# A rough loss has fewer digits to lose.
ROUGH_GRAM_CONDITION = 1e5
EPSILON = np.finfo(float).eps


def bures_distance(a: ArrayLike, b: ArrayLike) -> float:
    """Return the Bures–Wasserstein distance between two covariance matrices, not its square.

    Near zero, where the formula with traces cancels, it is computed as min ‖A^½ − B^½Q‖ over
    orthogonal Q, which keeps its digits. Rows and columns are matched by position.

    Examples
    --------
    >>> bures_distance([[4.0]], [[9.0]])
    1.0
    """
    root_a, root_b = _square_root(a, "a"), _square_root(b, "b")
    if root_a.shape != root_b.shape:
        raise DataError(
            f"a has {len(root_a)} rows and b has {len(root_b)}. Give covariances of one size."
        )
    product, traces = root_b.T @ root_a, np.vdot(root_a, root_a) + np.vdot(root_b, root_b)
    used = product[product.any(axis=1)][:, product.any(axis=0)]
    if (square := traces - 2 * np.linalg.svdvals(used).sum()) > NEAR_ZERO * traces:
        return float(np.sqrt(square))
    left, _, right = np.linalg.svd(product)
    return float(np.linalg.norm(root_a - root_b @ left @ right))


def gelbrich_distance(mean_a: ArrayLike, a: ArrayLike, mean_b: ArrayLike, b: ArrayLike) -> float:
    """Return (‖μ_a − μ_b‖² + d²(A, B))^½, for two means and covariances.

    This is the 2-Wasserstein distance between two elliptical distributions with one generator, and
    a lower bound on it for any two distributions (Gelbrich 1990).

    Examples
    --------
    >>> gelbrich_distance([0], [[1]], [3], [[25]])
    5.0
    """
    between_covariances = bures_distance(a, b)
    first, second = _finite(mean_a, "mean_a"), _finite(mean_b, "mean_b")
    if not first.shape == second.shape == np.shape(a)[:1]:
        raise DataError("A mean does not fit its covariance. Give one value for each feature.")
    return float(np.hypot(np.linalg.norm(first - second), between_covariances))


def _finite(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers. Give numbers only.") from error
    if not np.isfinite(array).all():
        raise DataError(f"{name} has missing or infinite entries. Give finite numbers only.")
    return array


def _square_root(matrix: ArrayLike, name: str) -> Array:
    array = _finite(matrix, name)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise DataError(f"{name} has shape {array.shape}. Give a square covariance matrix.")
    allowance = ROUNDING * np.abs(array).max()
    if np.abs(array - array.T).max() > allowance:
        raise DataError(f"{name} is not symmetric. Give a covariance matrix.")
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(array)
        if (root.diagonal() ** 2 > allowance).all():
            return root
    values, vectors = np.linalg.eigh(array)
    if values[0] < -allowance:
        raise DataError(
            f"{name} is indefinite: it has the eigenvalue {values[0]:.3g}. "
            "Give a positive semidefinite matrix."
        )
    # The root of an eigenvalue that is only rounding would keep half the digits.
    values[values < EPSILON * values[-1]] = 0
    return vectors * np.sqrt(values)


class Transport(NamedTuple):
    """The optimal map T = Rᵀ(RΣRᵀ)^(−½)R from Σ to S = RᵀR, held as T = EᵀE.

    Attributes
    ----------
    loss
        d²(S, Σ), whose derivative in Σ is I − T.
    basis
        E, with one row for each dimension of S. It makes EΣEᵀ = diag(s) and S = Eᵀ diag(s) E.
    singular_values
        s, the roots of the eigenvalues of RΣRᵀ.
    projected, moved
        EΛ and TΛ.
    """

    loss: float
    basis: Array
    singular_values: Array
    projected: Array
    moved: Array

    def gradient(self, loadings: Array) -> tuple[Array, Array]:
        """Return the loss's derivatives in Λ and in Ψ²: 2(Λ − TΛ) and 1 − diag T."""
        return 2 * (loadings - self.moved), 1 - self.diagonal()

    def diagonal(self) -> Array:
        """Return diag T."""
        return column_squares(self.basis).astype(float, copy=False)


def transport(
    root: Array,
    loadings: Array,
    psi2: Array,
    *,
    rank: int | None = None,
    single: Array | None = None,
    rough: bool = False,
) -> Transport:
    """Return the MDFA loss and map at Σ = ΛΛᵀ + diag(psi2), with no p x p matrix for a wide R.

    `rank`, the rank of R, saves a singular value decomposition where R has dependent rows. With
    `single`, a copy of R in single precision, the basis and diag T have that precision. With
    `rough` the loss has it too.
    """
    common = root @ loadings
    psi = np.sqrt(psi2)
    source = single if rough and single is not None else root
    values, vectors = np.linalg.eigh(
        common @ common.T + scaled_gram(source, psi.astype(source.dtype, copy=False))
    )
    condition = (ROUGH_GRAM_CONDITION if rough else LARGEST_GRAM_CONDITION) ** 2
    if rank is None and len(root) < root.shape[1]:
        # Centring and covariates leave a wide root some eigenvalues that are only rounding.
        positive = values[values > EPSILON * len(root) ** 0.5 * values[-1]]
        rank = len(positive) if positive[0] * condition > values[-1] else None
    values, vectors = values[::-1][:rank], vectors[:, ::-1][:, :rank]
    if values[-1] * condition > values[0]:
        singular = np.sqrt(values)
    else:
        triangle = np.linalg.qr(np.hstack([common, root * psi]).T, mode="r")
        vectors, singular, _ = np.linalg.svd(triangle.T, full_matrices=False)
        kept = np.flatnonzero(singular[:rank] > len(root) * EPSILON * singular[0])
        vectors, singular = vectors[:, kept], singular[kept]
    vectors = vectors / np.sqrt(singular)
    entries, mixing = root.ravel("K"), vectors.T
    traces = entries @ entries + np.vdot(loadings, loadings) + psi2.sum()
    basis = mixing @ root if single is None else mixing.astype(single.dtype) @ single
    projected = mixing @ common
    moved = (projected.T @ mixing @ root).T
    return Transport(float(traces - 2 * singular.sum()), basis, singular, projected, moved)
