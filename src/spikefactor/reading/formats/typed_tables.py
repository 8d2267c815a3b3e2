"""Files that hold typed arrays: Parquet, Feather, NumPy and AnnData."""

import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.memory import require_memory
from spikefactor.reading.sheet import Request, Sheet, distinct_names, refuse_unless_rows
from spikefactor.reading.unpacking import unpack
from spikefactor.sample.columns.frames import COPIES, as_frame


def read_parquet(content: bytes, request: Request) -> Sheet:
    """Read one Parquet file, if its table fits in memory, however well it is compressed."""
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(io.BytesIO(content))
    size = file.metadata
    what = f"A table of {size.num_rows:,} rows and {size.num_columns:,} columns"
    remedy = "Put the file in a folder, and read the folder."
    require_memory((COPIES + 1) * size.num_rows * size.num_columns, what, remedy)
    return Sheet(file.read().to_pandas(), {}, [])


def read_feather(content: bytes, request: Request) -> Sheet:
    """Read a Feather file."""
    return Sheet(pd.read_feather(io.BytesIO(content)), {}, [])


def read_numpy(content: bytes, request: Request) -> Sheet:
    """Read the one array or sparse matrix of a .npy or .npz file. Nothing is unpickled."""
    stored = np.load(io.BytesIO(content), allow_pickle=False)
    if not isinstance(stored, np.ndarray) and {"format", "shape"} <= set(stored):
        from scipy.sparse import load_npz

        stored = load_npz(io.BytesIO(content))
    elif not isinstance(stored, np.ndarray):
        if len(stored) != 1:
            raise DataError(f"The file holds the arrays {list_names(stored)}. Save one by itself.")
        (stored,) = stored.values()
    return Sheet(as_frame(stored), {}, [])


def read_h5ad(path: Path, request: Request) -> Sheet:
    """Read the matrix X of an AnnData file, and those annotations of its rows that are named."""
    import anndata

    refuse_unless_rows(request, "An .h5ad file")
    # anndata warns of repeated names and of old layouts, and neither is the user's concern here.
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        if path.suffix.lower() != ".h5ad":
            content, path = unpack(path)[0], Path(folder, "unpacked.h5ad")
            path.write_bytes(content)
        stored = anndata.read_h5ad(path)
        if stored.X is None:
            raise DataError(
                "The .h5ad file has no matrix X. Set X to one of its layers, and save it."
            )
        names, notes = distinct_names(stored.var_names)
        stored.var_names = pd.Index(names)
    named = [str(name) for name in stored.obs if name in request.named and name not in names]
    return Sheet(as_frame(stored).assign(**{name: stored.obs[name] for name in named}), {}, notes)
