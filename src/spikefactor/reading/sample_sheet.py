"""Columns from a second file, such as a sample sheet, matched to the rows by their ids."""

from pathlib import Path
from typing import Any

import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.reading.file_table import file_table
from spikefactor.reading.sheet import ROLES, Request, Sheet, names_in
from spikefactor.sample.columns.column_names import find
from spikefactor.sample.columns.frames import MOSTLY, column_names
from spikefactor.sample.screening.identifiers import find_label


def with_sample_sheet(table: Sheet, request: Request, options: dict[str, Any]) -> tuple[Sheet, Any]:
    """Return the table with the second file's columns that have a role, and the covariates."""
    path = Path(request.covariates_file or "").expanduser()
    asked = Request(screen=False, label_columns=request.label_columns, holds_text=True)
    sheet = file_table(path, asked).frame.dropna(how="all")
    sheet = sheet.reset_index(drop=sheet.index.name is None and sheet.index.dtype.kind == "i")
    sheet = sheet.set_axis(column_names(sheet), axis=1)
    sheet, text = _matched(table.frame, sheet, options.get("index"), path.name)

    covariates, own = options.get("covariates"), column_names(table.frame)
    roles = names_in(request.groups, *map(options.get, ROLES))
    if covariates is None:
        covariates = [name for name in sheet if name and name not in roles] or None
    everything = list(dict.fromkeys([*own, *sheet]))
    wanted = {everything[j] for j in find([*roles, *names_in(covariates)], everything)}
    added = [name for name in sheet if name in wanted]
    if shared := [name for name in added if name in own]:
        raise DataError(f"Both files have a column {list_names(shared)}. Rename it in one.")
    notes = [*table.notes, Note(Kind.COVARIATES, text, added)]
    return table._replace(frame=table.frame.assign(**sheet[added]), notes=notes), covariates


def _matched(
    frame: pd.DataFrame, sheet: pd.DataFrame, index: str | None, file: str
) -> tuple[pd.DataFrame, str]:
    """Return the sheet's row for each of the frame's, less the ids, and how they were matched."""
    ids, label = _ids_of(frame, sheet, index), find_label(sheet, ())
    found = {} if ids is None else {name: ids.isin(_as_keys(sheet[name])).mean() for name in sheet}
    if ids is None or (label is None and max(found.values()) < MOSTLY):
        if len(sheet) != len(frame):
            raise DataError(
                f"{file} has {len(sheet):,} rows for {len(frame):,} observations, and no ids to "
                "match them by. Give both files a column of ids with the same name."
            )
        text = f"Matched the rows of {file} by their order, since one of the files has no ids."
        return sheet.drop(columns=[] if label is None else label).set_axis(frame.index), text
    best = [name for name in found if found[name] == max(found.values())]
    key = ids.name if ids.name in best else best[0]
    if key != ids.name and found[key] == 1 and len({tuple(_as_keys(sheet[n])) for n in best}) > 1:
        raise DataError(
            f"The rows' ids fit the columns {list_names(map(repr, best))} of {file} alike. Give "
            "the right one the name that the ids have in the data."
        )
    keys = _as_keys(sheet[key])
    is_once = ids.isin(keys.drop_duplicates(keep=False))
    if not is_once.all():
        raise DataError(
            f"No column of {file} has each row's id exactly once. The nearest, {key}, lacks or "
            f"repeats: {list_names(ids[~is_once])}. Correct the ids."
        )
    rows = sheet[keys.isin(ids)].set_axis(keys[keys.isin(ids)]).loc[ids]
    return rows.drop(columns=key).set_axis(frame.index), f"Matched the rows of {file} by {key!r}."


def _ids_of(frame: pd.DataFrame, sheet: pd.DataFrame, index: str | None) -> pd.Index | None:
    """Return the rows' labels, or else a column that tells the sheet's rows apart by that name."""
    names = column_names(frame)
    if index is not None:
        return _as_keys(frame.iloc[:, find(index, names)[0]])
    if not isinstance(frame.index, pd.RangeIndex):
        return _as_keys(frame.index.to_series())
    shared = [name for name in sheet if name in names and sheet[name].is_unique]
    return _as_keys(frame.iloc[:, names.index(shared[0])]) if shared else None


def _as_keys(column: pd.Series) -> pd.Index:
    """Spell ids alike, so that 007 in a header matches 7 in a column of numbers."""
    return pd.Index(
        column.astype("str").str.strip().str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True)
    )
