"""From a path to a `Sample`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.notes import Kind, Note
from spikefactor.reading.file_table import file_table
from spikefactor.reading.layout.row_buffer import without_rows
from spikefactor.reading.layout.transposing import refuse_genes_in_rows, transposed
from spikefactor.reading.sample_sheet import with_sample_sheet
from spikefactor.reading.sheet import (
    ROLES,
    FilePath,
    HeaderLines,
    Request,
    Sheet,
    Tables,
    names_in,
    refuse_unless_rows,
)
from spikefactor.sample.columns.column_names import Names, find
from spikefactor.sample.columns.frames import Missing, column_names, declare
from spikefactor.sample.columns.keying import reflection, reverse_key
from spikefactor.sample.core import Sample
from spikefactor.sample.derived import noting_first
from spikefactor.sample.screening.identifiers import find_label
from spikefactor.sample.screening.metadata import named_metadata
from spikefactor.sample.screening.summary_rows import rows_without_data

# The options that are passed on, with their defaults.
ROW_OPTIONS = Sample.from_rows.__kwdefaults__ or {}
FILE_OPTIONS = frozenset(Request._fields) - ROW_OPTIONS.keys()


def read_data(
    path: FilePath,
    *,
    columns: Names | None = None,
    missing: Missing | None = None,
    n_obs: int | None = None,
    repair: bool = False,
    transpose: bool | None = None,
    header: HeaderLines = "auto",
    table: Tables | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    covariates_file: FilePath | None = None,
    **options: Any,
) -> Sample:
    r"""Read rows, or a correlation or covariance matrix, from a file.

    Parameters
    ----------
    path
        Delimited text, an Excel, Parquet, Feather, SPSS, Stata, NumPy, GCT, GEO or .h5ad file, any
        of them compressed, or a folder of Parquet files, which is summarised without being loaded.
    columns, missing
        The features to analyse and the codes that mean a missing value, as in `Sample.from_rows`.
    n_obs
        The number of observations behind a matrix. Giving it says that the file holds one.
    repair
        Whether to mend a matrix that is not positive definite, as in `Sample.from_covariance`.
    transpose
        Whether the features are in the file's rows, which by default they are only in GCT and GEO
        files. `covariates` then names lines.
    header
        True if the table's first line names the columns, and False or None if no line does. Or
        that line's number, counted from 0, or a list of it and the lines of codes below it.
    table
        Which of several stacked tables to read, by position or by title. A list pools them.
    sheet
        A workbook's sheet, by name or position. By default the largest that is not hidden.
    separator, decimal, encoding
        How a text file is written. By default they are found from it.
    covariates_file
        A second file with a row for each observation, such as a sample sheet, matched by the rows'
        ids. `covariates`, `clusters` and `weights` may name its columns. By default all its other
        columns are covariates.
    **options
        Any other option of `Sample.from_rows`. With no `index`, an id or date column labels the
        rows. A matrix takes `exclude` and `reverse`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "scores.csv")
    ...     _ = path.write_text("id;a;b\n1;2,5;1\n2;3,5;4\n3;1,0;2\n4;4,0;3\n")
    ...     sample = read_data(path)
    >>> sample.features, sample.n_obs
    (('a', 'b'), 4)
    """
    layout = (transpose, header, table, sheet, separator, decimal, encoding)
    request = Request(n_obs, repair, *layout, covariates_file)
    return _read(path, request, options | {"columns": columns, "missing": missing})[0]


def read_grouped(path: FilePath, groups: str, **keywords: Any) -> tuple[Sample, pd.Series]:
    """Return what `read_data` does, and a column that is no feature, with a label for each row.

    The column `groups` may be one of the file's, of its annotations or of `covariates_file`.
    """
    of_file = {name: keywords.pop(name) for name in FILE_OPTIONS & keywords.keys()}
    sample, labels = _read(path, Request(**of_file, groups=groups), keywords)
    if labels is None or not labels.index.is_unique:
        raise DataError("Groups need a file of rows, each with a label of its own or with none.")
    return sample, labels.loc[sample.index]


def _read(
    path: FilePath, request: Request, options: dict[str, Any]
) -> tuple[Sample, pd.Series | None]:
    """Return the sample, and the file's column of groups if one is asked for."""
    _check_arguments(path, request, options)
    path = Path(path).expanduser()
    named = names_in(request.groups, *map(options.get, ("columns", *ROLES)))
    labels = names_in(request.groups, options.get("index"), options.get("clusters"))
    screen = options.get("screen", True)
    request = request._replace(screen=screen, named=named, label_columns=labels)
    request = request._replace(has_columns=options.get("columns") is not None)
    if path.is_dir():
        refuse_unless_rows(request, "A folder")
        return Sample.from_rows(path, **options), None
    found = file_table(path, request)
    if request.n_obs is not None:
        sample = _matrix_sample(found.frame, request.n_obs, request.repair, options)
        return noting_first(sample, found.notes), None
    found = _oriented(found, request, options)
    if request.covariates_file is not None:
        found, options["covariates"] = with_sample_sheet(found, request, options)
    frame, groups = _split_off_groups(found.frame, request.groups, options)
    options["labels"] = {**found.labels, **(options.get("labels") or {})}
    return noting_first(Sample.from_rows(frame, **options), found.notes), groups


def _check_arguments(path: object, request: Request, options: dict[str, Any]) -> None:
    if not isinstance(path, str | os.PathLike):
        raise DataError("read_data takes a file's path. Give a table to Sample.from_rows.")
    for name in options:
        look_up(ROW_OPTIONS, name, "option")
    if request.decimal not in (None, ".", ","):
        raise DataError(f'The decimal mark must be "." or ",", not {request.decimal!r}.')
    if request.repair and request.n_obs is None:
        raise DataError("repair=True mends a matrix. Add n_obs, or leave it out for rows of data.")
    if request.covariates_file is not None and (request.n_obs is not None or Path(path).is_dir()):
        raise DataError("A matrix or a folder takes no covariates. Leave out covariates_file=.")


def _split_off_groups(
    frame: pd.DataFrame, name: str | None, options: dict[str, Any]
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Take the column of groups out of the table, unless it has another role there too."""
    if name is None:
        return frame, None
    names = column_names(frame)
    groups = frame.iloc[:, find(name, names)[0]]
    if options.get("index") is not None:
        groups = groups.set_axis(frame.iloc[:, find(options["index"], names)[0]])
    has_role = name in names_in(*map(options.get, (*ROLES, "exclude")))
    return frame if has_role else frame.drop(columns=groups.name), groups


def _oriented(table: Sheet, request: Request, options: dict[str, Any]) -> Sheet:
    """Return the table without its totals, and with a labelled row for each observation."""
    has_labels = not isinstance(table.frame.index, pd.RangeIndex)
    if request.screen and not table.features_in_rows:
        missing = options.get("missing")
        lists = missing.values() if isinstance(missing, Mapping) else [missing]
        codes = [code for each in lists for code in declare(each, ())]
        summaries, notes = rows_without_data(table.frame, codes, request.named)
        if notes:
            frame = without_rows(table.frame, summaries)
            frame = frame if has_labels else frame.reset_index(drop=True)
            table = table._replace(frame=frame, notes=table.notes + notes)
    if request.transpose is None and table.features_in_rows:
        text = "Took the file's rows for the features, as its format has them."
        table = table._replace(notes=[*table.notes, Note(Kind.LAYOUT, text)])
    elif not request.transpose:
        is_wanted = request.screen and not has_labels and options.get("index") is None
        table = _labelled(table, request.named) if is_wanted else table
        if request.screen and request.transpose is None and not request.has_columns:
            refuse_genes_in_rows(table.frame)
        return table
    return transposed(table, options.get("missing"), request.named)


def _labelled(table: Sheet, named: Sequence[object]) -> Sheet:
    """Label the rows by an id or date column, unless one of the options names it."""
    frame, names = table.frame, column_names(table.frame)
    filled = frame.dropna(how="all")
    name = find_label(filled, named_metadata(frame, names, table.labels))
    if name is None or name in named:
        return table
    key = frame.columns[names.index(name)]
    is_whole = filled[key].dtype.kind == "f" and filled[key].mod(1).eq(0).all()
    labels = filled[key].astype("int64") if is_whole else filled[key]
    text = f"The rows are labelled by {name or 'the unnamed column'}."
    notes = [*table.notes, Note(Kind.LAYOUT, text, [name])]
    if empty := len(frame) - len(filled):
        notes.append(Note(Kind.ROWS_LEFT_OUT, f"Left out {empty:,} empty rows."))
    index = pd.Index(labels).rename(name or None)
    return Sheet(filled.drop(columns=key).set_axis(index), table.labels, notes)


def _matrix_sample(
    frame: pd.DataFrame, n_obs: int, repair: bool, options: dict[str, Any]
) -> Sample:
    columns, exclude, reverse = (
        options.pop(name, None) for name in ("columns", "exclude", "reverse")
    )
    sample = Sample.from_covariance(frame, n_obs=n_obs, repair=repair)
    if refused := [
        name for name, value in options.items() if value is not None and value != ROW_OPTIONS[name]
    ]:
        raise DataError(f"A matrix has no rows to apply {list_names(refused)} to. Leave it out.")
    if reverse is not None:
        pivots, notes = reverse_key(reverse, sample.features, (sample.mean, sample.mean))
        _, signs = reflection(sample.features, pivots)
        flipped = Sample.from_covariance(sample.covariance * np.outer(signs, signs), n_obs=n_obs)
        sample = replace(flipped, notes=(*sample.notes, *notes))
    sample = sample if columns is None else sample.select(columns)
    return sample if exclude is None else sample.drop(exclude)
