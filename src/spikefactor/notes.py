"""Notes: what was done to the data, and what is doubtful about a result."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import Any, Self


class Kind(StrEnum):
    """What a note is about. Saved files hold these values, so none may change."""

    # The data, as they were read and prepared.
    LAYOUT = auto()
    METADATA = auto()
    COLUMNS_LEFT_OUT = auto()
    ROWS_LEFT_OUT = auto()
    MISSING_CODES = auto()
    MISSING_VALUES = auto()
    RECODED = auto()
    TRANSFORMED = auto()
    WEIGHTS = auto()
    COVARIATES = auto()
    ESTIMATOR = auto()
    REPAIRED = auto()
    SHRUNK = auto()
    DOMINANT_ROW = auto()
    CLUSTERS = auto()
    DEPENDENT_COLUMNS = auto()
    NEVER_TOGETHER = auto()
    LONE_ROWS = auto()
    # The decisions of `Sample.prepared`, beside TRANSFORMED.
    STRAY_ROWS = auto()
    BAD_PRICES = auto()
    PERSISTENCE = auto()
    HEAVY_TAILS = auto()
    LATENT = auto()
    # A result.
    UNCOUNTED_ROWS = auto()
    ASSUMPTION = auto()
    HEYWOOD = auto()
    SURPLUS = auto()
    NOT_CONVERGED = auto()
    ROTATION_NOT_CONVERGED = auto()
    SAMPLING = auto()
    SEVERAL_MODES = auto()
    NOT_ROTATED = auto()
    NOT_COMPUTED = auto()
    OTHER = auto()


class Note(str):
    """One line of text, with what it is about as data.

    Attributes
    ----------
    kind
        What happened. Test this, since the wording may change.
    names
        All the features, rows or factors concerned, of which the text may list only the first.
    """

    kind: Kind
    names: tuple[str, ...]

    def __new__(cls, kind: Kind, text: str, names: Iterable[object] = ()) -> Self:
        """Join the text's lines, since a user's label may hold a line break."""
        note = super().__new__(cls, " ".join(text.splitlines()))
        note.kind, note.names = kind, tuple(map(str, names))
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return Note, (self.kind, str(self), self.names)


def notes_as_attrs(notes: Iterable[Note]) -> dict[str, str]:
    """Return notes as two attributes of an xarray object, which netCDF can hold."""
    notes = list(notes)
    return {"notes": "\n".join(notes), "note_kinds": " ".join(note.kind for note in notes)}


def notes_in_attrs(attrs: Mapping[Any, Any]) -> tuple[Note, ...]:
    """Undo `notes_as_attrs`, apart from the names. A line that a user added has no kind."""
    kinds = map(Kind, attrs.get("note_kinds", "").split())
    return tuple(
        Note(next(kinds, Kind.OTHER), line) for line in attrs.get("notes", "").splitlines()
    )
