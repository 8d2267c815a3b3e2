"""A correlation or covariance matrix that was passed as rows."""

import numpy as np

from spikefactor.errors import DataError
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.frames import LARGEST

# A printed matrix is symmetric to this share of its entries' range.
ASYMMETRY = 0.005


def is_square_matrix(values: Array) -> bool:
    """Whether values are correlations, or are symmetric or a triangle with variances in it."""
    diagonal = values.diagonal()
    if not len(values) == values.shape[1] > 1 or not (diagonal > 0).all():
        return False
    values = values.clip(-LARGEST, LARGEST)
    finite = values[~np.isnan(values)]
    correlations = (diagonal == 1).all() and np.abs(finite).max() == 1 and (finite % 1).any()
    tolerance = ASYMMETRY * min(np.ptp(finite), diagonal.max())
    return bool(correlations or (tolerance and not (np.abs(values - values.T) > tolerance).any()))


def refuse_square_matrix(values: Array) -> None:
    """Refuse such values as rows."""
    if is_square_matrix(values):
        raise DataError(
            f"This is a {len(values)} x {len(values)} correlation or covariance matrix, not rows "
            "of data. Say how many observations it came from: "
            "Sample.from_covariance(matrix, n_obs=...), or read_data(path, n_obs=...)."
        )
