"""An estimate from rows that never gather: Dask collections and folders of Parquet files."""

from collections.abc import Iterable
from functools import partial, reduce
from itertools import batched
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.moments import Moments
from spikefactor.sample.columns.frames import Declared, as_numbers, blank_codes, column_names
from spikefactor.sample.preparation import case_weights
from spikefactor.sample.screening.identifiers import LONG_RUN

# Entries in a block of rows: 4 MB, so that its passes run in the processor's cache.
BLOCK_ENTRIES = 500_000
# Rows that are fetched to tell features from ids and text.
HEAD_ROWS = 1000
# Summaries that one task merges.
FAN_IN = 8


class Summary(NamedTuple):
    """What one pass keeps of a block of rows. `tally` counts rows seen, rows kept, Σw and Σw²."""

    moments: Moments
    low: Array
    high: Array
    tally: Array

    def merge(self, other: "Summary") -> "Summary":
        """Return the summary of both blocks."""
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Summary(self.moments.merge(other.moments), low, high, self.tally + other.tally)


class Plan(NamedTuple):
    """What every block needs to know to summarise itself."""

    features: tuple[str, ...]
    weights: str | None
    missing: Declared
    listwise: bool

    @property
    def columns(self) -> list[str]:
        """The columns to read: the features, then the weights."""
        return [*self.features] if self.weights is None else [*self.features, self.weights]


def partitions(data: Any) -> tuple[pd.DataFrame, list[Any], list[str]]:
    """Return a Dask collection's first rows, its partitions as delayed frames, and no keys."""
    if getattr(data, "ndim", None) != 2:
        raise DataError("The Dask collection must be a table: a DataFrame or a 2-D array.")
    names = None
    if isinstance(data, xr.DataArray):
        names, data = data.get_index(data.dims[1]), data.data
    if hasattr(data, "chunks"):
        data = data if data.numblocks[1] == 1 else data.rechunk({1: -1})
        blocks = data.to_delayed().ravel()
    else:
        blocks = data.to_delayed()
    frames = [dask.delayed(pd.DataFrame)(block, columns=names, copy=False) for block in blocks]
    heads = []
    for frame in frames:
        heads.append(frame.head(HEAD_ROWS).compute())
        if sum(map(len, heads)) >= LONG_RUN:
            break
    return pd.concat(heads), frames, []


def summarise(parts: list[Any], plan: Plan) -> Summary:
    """Merge the partitions' summaries in a fixed tree, so that any workers give the same result."""
    tasks = [dask.delayed(partial(_of_partition, plan))(part) for part in parts]
    while len(tasks) > 1:
        tasks = [dask.delayed(_merged)(group) for group in batched(tasks, FAN_IN)]
    try:
        return tasks[0].compute()
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read the rows: {error}. Write the damaged file again.") from error


def _merged(summaries: Iterable[Summary]) -> Summary:
    return reduce(Summary.merge, summaries)


def _of_partition(plan: Plan, part: Any) -> Summary:
    """Summarise a frame, or a part of a Parquet file."""
    step = max(BLOCK_ENTRIES // len(plan.features), len(plan.features))
    if not isinstance(part, pd.DataFrame):
        blocks = part.batches(plan.columns, step)
    else:
        positions = pd.Index(column_names(part)).get_indexer(plan.columns)
        blocks = (part.iloc[at : at + step, positions] for at in range(0, max(len(part), 1), step))
    return _merged(_of_block(plan, _numbers(plan, block)) for block in blocks)


def _numbers(plan: Plan, block: pd.DataFrame | pa.RecordBatch) -> Array:
    if isinstance(block, pa.RecordBatch):
        if all(
            pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in block.schema.types
        ):
            return np.array([column.to_numpy(zero_copy_only=False) for column in block], float).T
        block = block.to_pandas(ignore_metadata=True)
    values, texts = as_numbers(block, plan.missing)
    if texts:
        names = list_names(plan.columns[position] for position in texts)
        raise DataError(f"{names}: numbers at first, but text later. Correct it, or use exclude=.")
    return values


def _of_block(plan: Plan, values: Array) -> Summary:
    n_seen, weights = len(values), None
    if plan.weights is not None:
        values, weights = values[:, :-1], case_weights(pd.DataFrame(values[:, -1]))
    blank_codes(values, plan.missing, plan.features)
    low = values.min(axis=0, initial=np.inf)
    if weights is not None or np.isnan(low).any():
        absent = np.isnan(values)
        kept = ~(absent.any(axis=1) if plan.listwise else absent.all(axis=1))
        if weights is not None:
            kept &= weights > 0
            weights = weights[kept]
        values = values[kept]
        low = np.fmin.reduce(values, initial=np.inf)
    high = np.fmax.reduce(values, initial=-np.inf)
    sums = [len(values)] * 2 if weights is None else [weights.sum(), weights @ weights]
    # Infinities are refused by name once the pass is over.
    with np.errstate(invalid="ignore", over="ignore"):
        moments = Moments.of(values, weights)
    return Summary(moments, low, high, np.array([n_seen, len(values), *sums], float))
