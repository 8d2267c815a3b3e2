"""A folder of Parquet files as one table, cut into parts that tasks can read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from spikefactor.errors import DataError
from spikefactor.sample.lazy.streaming import HEAD_ROWS
from spikefactor.sample.screening.identifiers import LONG_RUN

SUFFIXES = (".parquet", ".pq", ".parq")
# A folder named site=A.
KEY = re.compile(r"/([^/=]+)=[^/]*(?=/)")
# Row groups of one file are read by one task until they hold this many rows.
TASK_ROWS = 250_000
# Reading through a small buffer keeps a large row group from being loaded whole.
BUFFER_BYTES = 2**18
# A wider look at a folder takes this many first rows, from each of so many parts.
GLANCE_ROWS, GLANCED_PARTS = 4000, 10


@dataclass(frozen=True)
class Part:
    """Some row groups of one file, and the values that its path gives to partition columns."""

    path: str
    groups: list[int]
    keys: dict[str, object]
    schema: pa.Schema

    def batches(self, columns: list[str], n_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield these columns of the folder's table, with nulls where this file lacks one.

        A dataset's own scanner decodes ahead of its reader, and took nearly thrice the memory.
        """
        schema = pa.schema(map(self.schema.field, columns), self.schema.metadata)
        with pq.ParquetFile(self.path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            stored = set(file.schema_arrow.names)
            wanted = [name for name in columns if name in stored]
            for batch in file.iter_batches(n_rows, self.groups, wanted, use_threads=False):
                arrays = [
                    batch[name] if name in stored else pa.repeat(self.keys.get(name), len(batch))
                    for name in columns
                ]
                yield pa.record_batch(arrays, names=columns).cast(schema, safe=False)


def parquet_partitions(folder: Path) -> tuple[pd.DataFrame, list[Part], list[str]]:
    """Return the first rows, the parts, and the columns that come from names such as `site=A`.

    pyarrow passes over files and folders whose names start with "." or "_".
    """
    base = folder.resolve().as_posix()
    try:
        listed = ds.dataset(base, pa.schema([])).files
        names = sorted(name for name in listed if name.lower().endswith(SUFFIXES))
        # Hive gives its files no suffix.
        names = names or sorted(name for name in listed if not Path(name).suffix)
        # pyarrow would guess a partition's type from the paths, and refuse any other in a file.
        keys = dict.fromkeys(key for name in names for key in KEY.findall(name[len(base) :]))
        texts = pa.schema(dict.fromkeys(keys, pa.string()))
        whole = ds.dataset(
            names, texts, partitioning=ds.HivePartitioning(texts), partition_base_dir=base
        )
        files = [file for file in whole.get_fragments() if file.metadata.num_rows]
        if not files:
            raise DataError(f"The folder {folder} holds no rows in .parquet files. Name one file.")
        layouts = {file.physical_schema.remove_metadata(): file.path for file in files[::-1]}
        schema = _unified([files[0].physical_schema, *layouts], texts)
        parts = [part for file in files for part in _parts(file, schema)]
        head = _head(parts, set(layouts.values()))
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {folder}: {error} Write it again, or remove it.") from error
    return head, parts, [name for name in schema.names if name in keys]


def _unified(layouts: list[pa.Schema], partitions: pa.Schema) -> pa.Schema:
    """Give each column a type that holds it in all files: text if no other does.

    The `partitions` keep their type only if no file stores them.
    """
    fields = defaultdict(list)
    for field in chain(*layouts):
        fields[field.name].append(pa.schema([field]))
    unified = []
    for name, versions in fields.items():
        try:
            unified += pa.unify_schemas(versions, promote_options="permissive")
        except pa.ArrowException:
            unified.append(pa.field(name, pa.string()))
    unified += [field for field in partitions if field.name not in fields]
    return pa.schema(unified, layouts[0].metadata)


def _parts(file: ds.ParquetFileFragment, schema: pa.Schema) -> Iterator[Part]:
    keys = ds.get_partition_keys(file.partition_expression)
    sizes = [group.num_rows for group in file.row_groups]
    tasks = (np.cumsum(sizes) - sizes) // TASK_ROWS
    for task in np.unique(tasks[np.flatnonzero(sizes)]):
        yield Part(file.path, np.flatnonzero(tasks == task).tolist(), keys, schema)


def _head(parts: list[Part], examples: set[str]) -> pd.DataFrame:
    """Join enough first rows to recognise an id, and some from each file with other columns."""
    batches: list[pa.RecordBatch] = []
    for part in parts:
        if part.path in examples or sum(map(len, batches)) < LONG_RUN:
            batches.append(next(part.batches(part.schema.names, HEAD_ROWS)))
            examples.discard(part.path)
    return _frame(batches, parts[0].schema)


def glance(parts: list[Part]) -> pd.DataFrame:
    """Return the first rows of several parts, which show what changes from one to the next."""
    schema, some = parts[0].schema, parts[:: 1 + (len(parts) - 1) // GLANCED_PARTS]
    return _frame([next(part.batches(schema.names, GLANCE_ROWS)) for part in some], schema)


def _frame(batches: list[pa.RecordBatch], schema: pa.Schema) -> pd.DataFrame:
    # The first file's pandas types may not hold the others' values, so only its index is heeded.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    frame = pa.Table.from_batches(batches).to_pandas(ignore_metadata=True)
    return frame.drop(columns=[name for name in index if isinstance(name, str)])
