"""Find columns by name or by pattern."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from spikefactor.errors import DataError, list_names

type Names = str | int | re.Pattern[str] | Iterable[str | int | re.Pattern[str]]


class ColumnError(DataError):
    """A refusal that leaving out some `columns` would settle, and that others may be joined to."""

    def __init__(self, cause: str, columns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self.cause, self.columns = cause, list(columns)
        remedy = f" To do without all such columns, pass exclude={self.columns}."
        super().__init__(cause + remedy * bool(self.columns))


def as_list(wanted: Names) -> list[str | re.Pattern[str]]:
    """Return one name or pattern, or several, as a list."""
    entries = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    return [entry if isinstance(entry, re.Pattern) else str(entry) for entry in entries]


def find(wanted: Names, names: Sequence[str]) -> list[int]:
    """Return the positions of the wanted columns, in the order asked for and each once.

    An entry is a name, a shell pattern such as "Q*", a range such as "A1:O5", or a compiled
    regular expression. One that matches nothing is refused.
    """
    positions = {name: position for position, name in enumerate(names)}
    found: list[int] = []
    for entry in as_list(wanted):
        matches = _matches(entry, positions)
        if not matches:
            text = entry if isinstance(entry, str) else entry.pattern
            close = get_close_matches(text, names)
            hint = f"Did you mean {list_names(close)}? " if close else ""
            raise DataError(f"No column matches {text!r}. {hint}Choose from: {list_names(names)}.")
        found += matches
    return list(dict.fromkeys(found))


def _matches(entry: str | re.Pattern[str], positions: dict[str, int]) -> list[int]:
    if isinstance(entry, re.Pattern):
        return [position for name, position in positions.items() if entry.search(name)]
    if entry in positions:
        return [positions[entry]]
    first, colon, last = entry.partition(":")
    if colon and first in positions and last in positions:
        return list(range(positions[first], positions[last] + 1))
    return [position for name, position in positions.items() if fnmatch.fnmatchcase(name, entry)]


def require_distinct(names: Sequence[str]) -> None:
    """Refuse a name that two columns share."""
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"More than one column is named {list_names(repeated)}. Rename them.")
