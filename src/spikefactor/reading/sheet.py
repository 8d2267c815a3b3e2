"""What the readers are asked for, and what they hand on."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.columns.column_names import as_list

# The cells of one line of text, or of one row of a workbook.
type Record = list[str]
type FilePath = str | os.PathLike[str]
type HeaderLines = bool | int | Sequence[int] | str | None
type Tables = int | str | Sequence[int | str]

# The options of `Sample.from_rows` that give a column another role than that of a feature.
ROLES = ("weights", "covariates", "clusters")


class Request(NamedTuple):
    """The options of `read_data` that are not those of `Sample.from_rows`.

    `named` holds the columns that options name, and `label_columns` those of them that label rows,
    clusters or groups. A file that `holds_text` needs no numbers in a row. If the call
    `has_columns`, it chose the features itself.
    """

    n_obs: int | None = None
    repair: bool = False
    transpose: bool | None = None
    header: HeaderLines = "auto"
    table: Tables | None = None
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    covariates_file: FilePath | None = None
    groups: str | None = None
    screen: bool = True
    named: Sequence[object] = ()
    label_columns: Sequence[object] = ()
    holds_text: bool = False
    has_columns: bool = False


class Sheet(NamedTuple):
    """A file's table, with the labels of its columns and notes on how it was read.

    `lines` describe the observations, where those are the file's columns. Some formats say so
    themselves, and have `features_in_rows`.
    """

    frame: pd.DataFrame
    labels: dict[str, str]
    notes: list[Note]
    lines: Mapping[str, Record] = {}
    features_in_rows: bool = False


def names_in(*uses: object) -> list[Any]:
    """List what options name, passing over those that hold values of their own."""
    return [name for use in uses if isinstance(use, str | list | tuple) for name in as_list(use)]


def refuse_layout(request: Request, what: str) -> None:
    """Refuse options about the layout, where the format leaves no doubt of it."""
    if request.sheet is not None:
        raise DataError(f"{what} is no workbook, and has no sheets. Leave out the sheet.")
    if request.table is not None or request.header != "auto":
        raise DataError(f"{what} has one table and its own names. Leave out header= and table=.")


def refuse_unless_rows(request: Request, what: str) -> None:
    """Refuse all options about the layout, where the rows can only be observations."""
    refuse_layout(request, what)
    if request.transpose or request.n_obs is not None:
        raise DataError(f"{what} is read as rows of data. Leave out n_obs and transpose.")


def distinct_names(names: Iterable[object]) -> tuple[list[str], list[Note]]:
    """Make repeated names distinct, so that Q1 and Q1 become Q1 and Q1.1, and say so."""
    distinct = list(map(str, names))
    taken, renamed = set(distinct), []
    if len(taken) == len(distinct):
        return distinct, []
    repeats: Counter[str] = Counter()
    for position, name in enumerate(distinct):
        if name in repeats and name:
            while (new := f"{name}.{repeats[name]}") in taken:
                repeats[name] += 1
            distinct[position] = new
            renamed.append(new)
        repeats[name] += 1
    text = f"Numbered the names that repeat: {list_names(renamed)}."
    return distinct, [Note(Kind.LAYOUT, text, renamed)] if renamed else []
