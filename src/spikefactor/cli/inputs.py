"""From the flags that describe a file to its `Sample`."""

import csv
import json
import re
import tomllib
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spikefactor.errors import DataError
from spikefactor.notes import Kind, Note
from spikefactor.reading import read_data
from spikefactor.sample import Sample, noting_first
from spikefactor.sample.columns.column_names import as_list
from spikefactor.sample.columns.frames import Missing

NAME_LISTS = ("columns", "exclude", "reverse", "covariates", "answers", "header")
KEY_FILES: dict[str, Callable[[str], Any]] = {".json": json.loads, ".toml": tomllib.loads}


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that were set, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def read_sample(options: Namespace) -> Sample:
    """Read the file, or with none the embedded data."""
    if options.file is None:
        if given(options, *options.reading):
            raise DataError("The options for reading need a FILE. Name it first, and check it.")
        from spikefactor.datasets import holzinger_swineford

        note = "These are the embedded data: Holzinger and Swineford's (1939) mental tests."
        return noting_first(Sample.from_rows(holzinger_swineford()), [Note(Kind.OTHER, note)])
    return read_data(options.file, **reading_keywords(options))


def reading_keywords(options: Namespace) -> dict[str, Any]:
    """Return the keywords of `read_data` that the flags set."""
    keywords = given(options, *options.reading)
    for name in keywords.keys() & NAME_LISTS:
        keywords[name] = [each for text in keywords[name] for each in _split(text)]
    if "header" in keywords:
        keywords["header"] = [int(n) if n.isdecimal() else n for n in keywords["header"]]
    if "table" in keywords and re.fullmatch(r"[\d,]+", numbers := ",".join(keywords["table"])):
        keywords["table"] = _split(numbers)
    if (key := getattr(options, "key", None)) and "columns" not in keywords:
        entries = (each for items in key.values() for each in as_list(items))
        keywords["columns"] = [str(entry).removeprefix("-") for entry in entries]
    if "missing" in keywords:
        keywords["missing"] = _missing(keywords["missing"])
    if keywords.get("separator") == r"\t":
        keywords["separator"] = "\t"
    return keywords


def read_key(texts: list[str]) -> dict[str, Any]:
    """Read SCALE=ITEMS entries, and files that map each scale to a list of its items."""
    key: dict[str, Any] = {}
    for text in texts:
        if (parse := KEY_FILES.get(Path(text).suffix.lower())) and "=" not in text:
            try:
                key |= parse(Path(text).expanduser().read_text(encoding="utf-8-sig"))
            except (TypeError, ValueError) as error:
                raise DataError(f"Cannot read the key {text}: {error}. Correct it.") from error
            continue
        scale, _, items = text.partition("=")
        if not (scale and items):
            raise DataError(
                f"Give --key as SCALE=ITEM,ITEM or a .toml or .json file, not {text!r}."
            )
        key.setdefault(scale, []).extend(_split(items))
    return key


def _split(text: str) -> list[str]:
    """Split at commas, except within double quotes."""
    return [each for each in next(csv.reader([text], skipinitialspace=True)) if each]


def _missing(texts: list[str]) -> Missing:
    """Read CODES for all columns, and PATTERN=CODES for some."""
    codes: dict[str, list[float | str]] = {}
    for text in texts:
        columns, _, listed = text.rpartition("=")
        codes.setdefault(columns or "*", []).extend(_split(listed))
    return codes["*"] if list(codes) == ["*"] else codes
