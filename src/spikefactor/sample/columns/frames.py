"""Any table in memory as a DataFrame, and its columns as numbers."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import MOST_NAMES_LISTED, DataError, list_names
from spikefactor.memory import require_memory
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.column_names import ColumnError, find, require_distinct
from spikefactor.sample.lazy.sparse import OWN_COPY, dense_frame, is_annotated, is_sparse

type Codes = float | str | Iterable[float | str]
type Missing = Codes | Mapping[str, Codes]
# Each missing code, with the names of the columns in which it applies.
type Declared = Mapping[float | str, frozenset[str]]
# Groups of columns, each with the numbers that its words became, or NaN for its missing codes.
type Codebook = tuple[tuple[tuple[str, ...], Mapping[Any, float]], ...]

NUMERIC_KINDS = "biuf"
# How pandas, R, SAS, Stata, SQL and spreadsheets write a missing value, in lower case.
MISSING_WORDS = frozenset(
    {"", ".", "-", "–", "—", "--", "?", "na", "n/a", "n.a.", "nan", "<na>", "null"}
    | {
        "#n/a",
        "#null!",
        "#div/0!",
        "#value!",
        "#num!",
        "#ref!",
        "#name?",
        "#spill!",
        "#calc!",
        "\\n",
    }
)
# Python's missing value among numbers, and the lowest answer on a scale of words that has it.
NONE = "none"
# A column with at least this share of numbers is a feature with stray text, not a text column.
MOSTLY = 0.5
# A code matches the value that it became when it was stored in single precision.
CODE_TOLERANCE = 1e-7
# Squares of values outside this range of sizes overflow or vanish in double precision.
SMALLEST, LARGEST = 1e-140, 1e140
# The rows and their centred copy.
COPIES = 2


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas or Polars frame, an Arrow table, a DataArray or an array as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_sparse(data) or is_annotated(data):
        return dense_frame(data)
    if isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        return pd.DataFrame(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if not hasattr(data, "to_pandas"):
        data = np.asarray(data, dtype=None if isinstance(data, np.ndarray) else object)
        if data.dtype.names:
            return pd.DataFrame(data)
    if getattr(data, "ndim", 2) != 2:
        raise DataError(
            f"The data must be a table of rows and columns, but their shape is {data.shape}. "
            "Pass a DataFrame or a 2-D array, or read a file with read_data."
        )
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data, copy=False)
    return pd.DataFrame(data.to_pandas())


def is_lazy(data: Any) -> bool:
    """Whether the data are a Dask collection, a DataArray that wraps one, or a folder."""
    if isinstance(data, Path):
        return data.is_dir()
    return hasattr(type(data.data if isinstance(data, xr.DataArray) else data), "to_delayed")


def column_names(frame: pd.DataFrame) -> tuple[str, ...]:
    """Return the columns' names as distinct texts."""
    names = tuple(map(str, frame.columns.tolist()))
    require_distinct(names)
    return names


def text_columns(frame: pd.DataFrame) -> list[int]:
    """Return the positions of the columns that hold text, categories or other objects."""
    return [j for j, each in enumerate(frame.dtypes.to_numpy()) if each.kind == "O"]


def loose_numbers(frame: pd.DataFrame) -> Array:
    """Return the cells that are numbers, whatever their columns hold, and NaN for all others."""
    values, numeric = np.full(frame.shape, np.nan), numeric_columns(frame)
    values[:, numeric] = frame.iloc[:, numeric].to_numpy(float)
    for j in text_columns(frame):
        values[:, j] = pd.to_numeric(frame.iloc[:, j].map(str).to_numpy(), errors="coerce")
    return values.clip(-LARGEST, LARGEST)


def texts_of(frame: pd.DataFrame, positions: list[int]) -> dict[int, pd.Series]:
    """Return the filled cells of these columns as text, unless they are lists or the like."""
    columns = {j: frame.iloc[:, j] for j in positions}
    return {j: each.dropna().astype("str") for j, each in columns.items() if not is_nested(each)}


def is_nested(column: pd.Series) -> bool:
    """Whether a column holds lists, records or bytes, which are neither numbers nor text."""
    cells = column.dropna().head(1) if column.dtype.kind in "OV" else ()
    return any(isinstance(cell, bytes) or not pd.api.types.is_scalar(cell) for cell in cells)


def numeric_columns(frame: pd.DataFrame) -> list[bool]:
    """Return a mask of the columns whose type is one of numbers."""
    return [each.kind in NUMERIC_KINDS for each in frame.dtypes.to_numpy()]


def is_numeric_array(data: Any) -> bool:
    """Whether the data are an array of numbers, which is quicker to tell than of a frame."""
    return isinstance(data, np.ndarray) and data.dtype.kind in NUMERIC_KINDS


def as_numbers(
    frame: pd.DataFrame, declared: Declared | None = None, *, is_numeric: bool = False
) -> tuple[Array, list[int]]:
    """Return a copy of the values with NaN where missing, and the positions of the text columns.

    A caller who knows that the frame `is_numeric` saves a look at its types.
    """
    what = f"A table of {len(frame):,} rows and {frame.shape[1]:,} columns"
    require_memory(COPIES * frame.size, what, "Pass it as a Dask array or as Parquet files.")
    if is_numeric or all(numeric := numeric_columns(frame)):
        values = frame.to_numpy(float, copy=bool(declared) or OWN_COPY not in frame.attrs)
        values.flags.writeable = True
        return values, []
    values = np.full(frame.shape, np.nan, order="F")
    values[:, numeric] = frame.iloc[:, numeric].to_numpy(float)
    names, texts, strays = column_names(frame), [], {}
    for position in np.flatnonzero(np.logical_not(numeric)).tolist():
        numbers, words = _parse(frame.iloc[:, position], codes_of(names[position], declared or {}))
        if words is not None:
            strays[names[position]] = words
        elif numbers is None:
            texts.append(position)
        else:
            values[:, position] = numbers
    if strays:
        _refuse_stray_text(strays)
    return values, texts


def _parse(column: pd.Series, declared: list[float | str]) -> tuple[Array | None, pd.Series | None]:
    """Return a column's numbers, or else the words among them. Text and dates have neither."""
    if column.dtype.kind == "c":
        raise DataError(f"Column {column.name} holds complex numbers. Pass their real parts.")
    if column.dtype.kind in "mM" or is_nested(column):
        return None, None
    # Each different entry is read once. A missing cell has the position −1, and is given the last.
    rows, entries = pd.factorize(column)
    text = pd.Series([*entries.astype("str"), ""], dtype="str").str.strip()
    spelt = text.str.normalize("NFKC").str.lower().replace({"true": "1", "false": "0"})
    numbers = pd.to_numeric(spelt, errors="coerce").to_numpy(float)
    blank, is_word = missing_words(declared), np.isnan(numbers)
    is_none, blank = (spelt == NONE).to_numpy() & (NONE not in blank), blank | {NONE}
    is_word[is_word] = [plain_words(entry) not in blank for entry in text[is_word]]
    stray, is_filled = is_word[rows], (is_word | ~np.isnan(numbers))[rows]
    if not stray.any():
        return numbers[rows], None
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return np.where(is_filled | is_none[rows], column.cat.codes + 1, np.nan), None
    if stray.sum() > MOSTLY * is_filled.sum():
        return None, None
    return None, text.iloc[rows[stray]].set_axis(column.index[stray])


def plain_words(entry: object) -> str:
    """Spell an entry without regard to case, spacing and a final full stop."""
    text = unicodedata.normalize("NFKC", str(entry)).replace("_", " ").replace("’", "'")
    return " ".join(text.casefold().split()).rstrip(".")


def missing_words(codes: Iterable[float | str]) -> set[str]:
    """Return the plain spellings of all that means a missing value, given a column's own codes."""
    return {plain_words(code).removesuffix(".0") for code in (*MISSING_WORDS, *codes)}


def with_words_coded(frame: pd.DataFrame, codebook: Codebook) -> pd.DataFrame:
    """Put numbers in the place of the words that the codebook has, and leave all else as it is."""
    frame, names = frame.copy(deep=False), column_names(frame)
    for position in text_columns(frame):
        codings = [coding for columns, coding in codebook if names[position] in columns]
        coding = {word: n for each in codings for word, n in each.items() if not np.isnan(n)}
        if coding:
            rows, entries = pd.factorize(frame.iloc[:, position])
            cells = [str(coding.get(plain_words(entry), entry)) for entry in entries]
            frame.isetitem(position, pd.Categorical([*cells, ""])[rows])
    return frame


def _refuse_stray_text(strays: dict[str, pd.Series]) -> None:
    name, first = next(iter(strays.items()))
    words = list(dict.fromkeys(word for each in strays.values() for word in each))
    others = f" So do {list_names([*strays][1:])}." * (len(strays) > 1)
    raise ColumnError(
        f"Column {name} holds numbers, but row {first.index[0]} has the text {first.iloc[0]!r}."
        f"{others} Correct it. If it is an answer, list all answers in order with answers=. If it "
        f"is none, declare it as missing with missing={words[:MOST_NAMES_LISTED]}.",
        strays,
    )


def declare(missing: Missing | None, names: Sequence[str]) -> Declared:
    """Return the missing codes with every name and pattern resolved among these columns."""
    declared: dict[float | str, frozenset[str]] = {}
    if missing is None:
        return declared
    for wanted, codes in missing.items() if isinstance(missing, Mapping) else [("", missing)]:
        columns = [names[j] for j in find(wanted, names)] if isinstance(missing, Mapping) else names
        for code in (
            codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
        ):
            declared[code] = declared.get(code, frozenset()).union(columns)
    return declared


def codes_of(name: str, declared: Declared) -> list[float | str]:
    """Return the missing codes of one column."""
    return [code for code, columns in declared.items() if name in columns]


def blank_codes(values: Array, declared: Declared, names: Sequence[str]) -> list[Note]:
    """Turn the declared numeric codes into missing values, in place, and return a note for each."""
    notes = []
    for given, columns in declared.items():
        code = pd.to_numeric(given, errors="coerce")
        low, high = sorted([code * (1 - CODE_TOLERANCE), code * (1 + CODE_TOLERANCE)])
        found = (values >= low) & (values <= high) & [name in columns for name in names]
        if found.any():
            values[found] = np.nan
            text = f"Read the code {code:g} as a missing value in {found.sum():,} cells."
            notes.append(Note(Kind.MISSING_CODES, text))
    return notes


def match_columns(data: Any, features: Sequence[str], codebook: Codebook = ()) -> pd.DataFrame:
    """Return these features of any number of new rows, as floats, under the rows' own labels.

    Columns are matched by name. A table without names must have exactly these, in order. Worded
    answers and missing codes are read as in the sample that the `codebook` comes from.
    """
    frame = as_frame(data)
    positions = pd.Index(column_names(frame)).get_indexer(features)
    if (positions >= 0).all():
        frame = frame.iloc[:, positions]
    elif not (isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(features)):
        absent = list_names(np.array(features)[positions < 0])
        raise DataError(f"The new rows lack the columns {absent}. Add them, even if empty.")
    declared = {
        code: frozenset(columns)
        for columns, coding in codebook
        for code, number in coding.items()
        if np.isnan(number)
    }
    if codebook:
        frame = with_words_coded(frame.set_axis(list(features), axis=1), codebook)
    values, unusable = as_numbers(frame, declared)
    blank_codes(values, declared, features)
    unusable += np.flatnonzero(np.isinf(values).any(axis=0)).tolist()
    if unusable:
        names = list_names(features[position] for position in unusable)
        raise DataError(f"The new rows hold text or infinities in {names}. Pass numbers.")
    return pd.DataFrame(values, index=frame.index, columns=list(features), copy=False)
