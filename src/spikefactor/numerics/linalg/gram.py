"""Parts of a root's Gram matrices, formed with no copy of the root."""

import numpy as np

from spikefactor.numerics.arrays import Array

# Columns are scaled in blocks of about this many entries, which stay in the processor's cache.
ENTRIES_AT_ONCE = 100_000
# Forming a Gram matrix takes about as long as applying its root to this many vectors for each row.
VECTORS_PER_ROW = 1 / 6
# Finding leading eigenpairs takes at least about this many products with a block of vectors.
FEWEST_PRODUCTS = 6


def column_squares(matrix: Array) -> Array:
    """Return the diagonal of MᵀM."""
    return np.einsum("ij,ij->j", matrix, matrix)


def unit_columns(matrix: Array) -> Array:
    """Return the matrix with each column at length one, or zero as it was."""
    return matrix / np.sqrt(column_squares(matrix)).clip(np.finfo(float).tiny)


def residual_squares(root: Array, loadings: Array) -> Array:
    """Return each column's sum of squares in RᵀR − ΛΛᵀ, off the diagonal, with no p x p matrix.

    With A = [R; Λᵀ] and J = diag(I, −I) that matrix is AᵀJA, so column j has aⱼᵀ J AAᵀ J aⱼ.
    """
    stacked, signed = np.vstack([root, loadings.T]), np.vstack([root, -loadings.T])
    squares = np.vecdot(signed.T, signed.T @ (stacked @ stacked.T))
    return squares - np.vecdot(signed.T, stacked.T) ** 2


def scaled_gram(root: Array, scales: Array, *, rough: bool = False) -> Array:
    """Return R diag(scales)² Rᵀ, with no copy of R and no work for a scale of zero.

    If `rough`, a large matrix is multiplied in single precision, which takes half the time.
    """
    rows = len(root)
    if root.shape[1] <= (width := max(ENTRIES_AT_ONCE // rows, rows)):
        block: Array = root * scales
        return block @ block.T
    gram, used = np.zeros((rows, rows)), np.flatnonzero(scales)
    for first in range(0, len(used), width):
        columns = used[first : first + width]
        if len(used) == len(scales):
            block = root[:, first : first + width] * scales[columns]
        else:
            block = root[:, columns]
            block *= scales[columns]
        block = block.astype(np.float32) if rough else block
        gram += block @ block.T
    return gram


class LazyGram:
    """R diag(scales)² Rᵀ, which multiplies through R until forming it would have been cheaper."""

    def __init__(self, root: Array, scales: Array) -> None:
        self._root, self._scales = root, scales
        self._budget = VECTORS_PER_ROW * len(root)
        self.matrix: Array | None = None

    def __len__(self) -> int:
        return len(self._root)

    def formed(self) -> Array:
        """Return the matrix itself."""
        if self.matrix is None:
            self.matrix = scaled_gram(self._root, self._scales)
        return self.matrix

    def __matmul__(self, block: Array) -> Array:
        self._budget -= block.shape[1]
        if self._budget < 0 or FEWEST_PRODUCTS * block.shape[1] > VECTORS_PER_ROW * len(self):
            return self.formed() @ block
        return self._root @ (block.T @ self._root * self._scales**2).T


def triangle_positions(size: int) -> np.ndarray:
    """Return where each entry of a symmetric matrix lies in `np.tril_indices(size)`."""
    first, second = np.tril_indices(size)
    positions = np.zeros((size, size), np.intp)
    positions[first, second] = positions[second, first] = range(len(first))
    return positions
