"""`save` and `load`."""

import io
import json
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import xarray as xr

from spikefactor.errors import DataError
from spikefactor.storage.atomic import FilePath, replacing
from spikefactor.storage.contents import Groups, put_together, take_apart
from spikefactor.storage.migration import FORMAT_VERSION

VERSION_ATTRIBUTE = "spikefactor_format_version"
CONTENTS_ATTRIBUTE = "spikefactor_contents"


def save(result: Any, path: FilePath) -> None:
    """Write a result as netCDF, which xarray and ArviZ also open by themselves.

    Parameters
    ----------
    result
        Any result of this package, a `Sample`, or an xarray DataTree, Dataset or DataArray.
    path
        The file. If the write fails or is interrupted, a file that was there stays whole.

    Examples
    --------
    >>> import spikefactor as sf
    >>> fit = sf.fit_factors(sf.datasets.harman(), 4)
    >>> save(fit, "fit.nc")
    """
    groups, contents = take_apart(result)
    groups["/"].attrs |= {
        "created_by": f"spikefactor {version('spikefactor')}",
        VERSION_ATTRIBUTE: FORMAT_VERSION,
        CONTENTS_ATTRIBUTE: json.dumps(contents, separators=(",", ":"), allow_nan=False),
    }
    with replacing(path) as scratch:
        # HDF5 crashes the process when a write to disk fails, so it only writes to memory.
        content = io.BytesIO()
        xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
        scratch.write_bytes(content.getvalue())


def load(path: FilePath) -> Any:
    """Return the result that `save` wrote. Nothing in the file is run, and it is not left open.

    Examples
    --------
    >>> import spikefactor as sf
    >>> sf.save(sf.fit_factors(sf.datasets.harman(), 4), "fit.nc")
    >>> load("fit.nc").k
    4
    """
    groups = _read(path)
    attrs = groups["/"].attrs
    if not isinstance(found := attrs.get(VERSION_ATTRIBUTE), Integral):
        raise DataError(
            f"{path} is netCDF, but spikefactor's save did not write it. "
            "Open it with xarray.open_datatree."
        )
    if int(found) > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade spikefactor to a newer release."
        )
    if any(name.endswith("/log_likelihood") for name in groups):
        from spikefactor.posterior.rows.arviz_backend import let_arviz_read_rows

        let_arviz_read_rows()
    try:
        return put_together(json.loads(attrs[CONTENTS_ATTRIBUTE]), groups, int(found))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} was changed after it was saved, or a newer release wrote it ({error!r}). "
            "Open it with xarray.open_datatree, or upgrade spikefactor."
        ) from error


def _read(path: FilePath) -> Groups:
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"There is no file {path}. Check the path.")
    try:
        with xr.open_datatree(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as tree:
            return {node.path: node.to_dataset(inherit=False).load() for node in tree.subtree}
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise DataError(
            f"{path} is damaged, or is not a saved result. Pass a file that save wrote, or read "
            "data with read_data."
        ) from error
