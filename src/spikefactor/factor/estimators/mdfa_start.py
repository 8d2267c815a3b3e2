"""Where MDFA's descent begins. Each step that a closer start saves is an eigendecomposition."""

import numpy as np

from spikefactor.factor.estimators.mdfa_step import SPARE_FEATURES
from spikefactor.factor.estimators.ml import solve_ml
from spikefactor.factor.estimators.solution import Solution
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares

# A start from maximum likelihood needs no finer tolerance than this, for each feature.
ROUGH_TOLERANCE = 1e-4
# A uniqueness starts at no less than this share of the variance, so that Σ has full rank.
SMALLEST_START = 0.01
# Where Ψ² must stay positive, it starts at no less than this share of the uniqueness.
SMALLEST_PSI2 = 0.25
# For Gaussian noise and p/n from 3 to 40, this leaves the start about as near as the exact
# large-sample equation does, and up to ten times nearer in the loss than 0 would.
ROWS_PER_VARIANCE = 0.6


def mdfa_start(root: Array, k: int, shares: Array) -> Solution:
    """Take the likelihood's loadings at these uniquenesses, and the Ψ² that suits what they leave.

    At MDFA's optimum the uniquenesses are diag(TΨ²T), which exceeds Ψ² by more as p/n grows.
    """
    rows, p = root.shape
    variances, rough = column_squares(root), solve_ml(root, k, shares, np.inf)
    if not rough.loadings.any(axis=0).all():
        # The uniquenesses were too large to leave room for k factors, and an empty one stays empty.
        rough = solve_ml(root, k, shares, ROUGH_TOLERANCE * p)
    left = np.maximum(variances - column_squares(rough.loadings.T), SMALLEST_START * variances)
    psi2 = _wide_psi2(left, rows) if rows < p else _tall_psi2(root, rough.loadings, left)
    return rough._replace(uniquenesses=left, psi2=psi2)


def _tall_psi2(root: Array, loadings: Array, uniquenesses: Array) -> Array:
    """Solve u = diag(TΨ²T) with T to first order: T_ij = residual_ij / (u_i + u_j) for i ≠ j."""
    moved = root.T @ root
    moved -= loadings @ loadings.T
    moved /= uniquenesses + uniquenesses[:, None]
    np.fill_diagonal(moved, 1)
    moved *= moved
    return uniquenesses * (uniquenesses / (moved @ uniquenesses)).clip(SMALLEST_PSI2)


def _wide_psi2(uniquenesses: Array, rows: int) -> Array:
    """Solve diag T = 1 as if the features' residuals pointed in unrelated directions.

    The others then add about μI to RΣRᵀ, with nμ = Σ ψ²_j u_j, and T_jj = u_j / √(μ + ψ²_j u_j).
    So w_j = ψ²_j u_j is the excess of u²_j over the level μ, or zero. What they add has eigenvalues
    with the relative variance v = nΣw²/(Σw)², which raises each T_jj as more rows would.
    """
    squares = np.sort(uniquenesses**2)[::-1]
    sums, counts = squares.cumsum(), np.arange(1, len(squares) + 1)
    excess = (squares - (sums / (rows + counts)).max()).clip(0)
    variance = rows * (excess @ excess) / excess.sum() ** 2
    level = (sums / (rows * (1 + ROWS_PER_VARIANCE * variance) + counts)).max()
    psi2 = (uniquenesses - level / uniquenesses).clip(0)
    # Σ must reach every direction of S.
    needed = uniquenesses**2 >= squares[: SPARE_FEATURES * rows][-1]
    return np.maximum(psi2, needed * SMALLEST_PSI2 * uniquenesses * rows / len(squares))
