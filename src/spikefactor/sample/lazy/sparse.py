"""SciPy's sparse matrices and AnnData objects as DataFrames."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError
from spikefactor.memory import require_memory

# Marks a frame that nobody else holds, so that its values need no second copy.
OWN_COPY = "spikefactor.own_copy"


def is_annotated(data: Any) -> bool:
    """Whether the data are an AnnData object. If nobody has imported its library, they are not."""
    return "anndata" in sys.modules and isinstance(data, sys.modules["anndata"].AnnData)


def is_sparse(data: Any) -> bool:
    """Whether the data are a sparse matrix or array of SciPy's."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def dense_frame(data: Any) -> pd.DataFrame:
    """Return a sparse matrix, or an AnnData object's `X` under its names, as a DataFrame."""
    matrix, index, columns = data, None, None
    if is_annotated(data):
        matrix = (data.to_memory() if data.isbacked else data).X
        index, columns = data.obs_names, data.var_names
    if matrix is None:
        raise DataError("The AnnData object has no X. Pass a layer, as data.to_df(layer).")
    if not is_sparse(matrix):
        return pd.DataFrame(np.asarray(matrix), index, columns, copy=False)
    frame = pd.DataFrame(_dense(matrix), index, columns, copy=False)
    frame.attrs[OWN_COPY] = True
    return frame


def _dense(matrix: Any) -> np.ndarray:
    if matrix.ndim != 2:
        raise DataError("The sparse array must be a table of rows and columns.")
    n_rows, p = matrix.shape
    require_memory(n_rows * p, f"A table of {n_rows:,} rows and {p:,} columns", "Select fewer.")
    return matrix.astype(np.result_type(matrix.dtype, float), copy=False).toarray()


def annotation(data: Any, given: Any) -> Any:
    """Return the columns of an AnnData object's `obs` that an option names, or else the option."""
    names = [given] if isinstance(given, str) else given
    if not (is_annotated(data) and isinstance(names, list | tuple)):
        return given
    is_named = all(isinstance(name, str) and name in data.obs for name in names)
    return data.obs[list(names)] if is_named else given
