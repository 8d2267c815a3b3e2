"""A scoring key: the items that belong to each scale or factor."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress, groupby

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.columns.column_names import Names, as_list, find

type Key = Mapping[str, Names]


def key_signs(
    key: Key, features: Sequence[str], reversed_items: Collection[str] = ()
) -> pd.DataFrame:
    """Return a row for each feature and a column for each scale: 1, −1 if reversed, or else 0.

    Items are names, patterns or ranges, as in `columns=`. A leading minus reverses them, unless a
    column has that very name. A full name overrides a pattern or a range, as in `["E*", "-E2"]`.
    A minus is refused on the `reversed_items`, which the sample has reversed already.

    Examples
    --------
    >>> key_signs({"calm": ["q*", "-q2"]}, ["q1", "q2", "age"])["calm"].tolist()
    [1, -1, 0]
    """
    if not (isinstance(key, Mapping) and key):
        raise DataError(
            "Give a dict from each scale's or factor's name to its items, such as "
            '{"verbal": ["x1", "x2", "-x3"]}.'
        )

    known = set(features)

    def precedence(item: object) -> tuple[bool, bool]:
        is_reversed = isinstance(item, str) and item[:1] == "-" and item not in known
        return str(item)[is_reversed:] in known, is_reversed

    signs = np.zeros((len(features), len(key)), int)
    for column, (scale, items) in zip(signs.T, key.items(), strict=True):
        for (_, are_reversed), run in groupby(sorted(as_list(items), key=precedence), precedence):
            names = [str(item)[1:] if are_reversed else item for item in run]
            column[find(names, features)] = -1 if are_reversed else 1
        if not column.any():
            raise DataError(f"{scale} has no items. List them, or leave it out.")
    if twice := [
        name for name in compress(features, signs.min(axis=1) < 0) if name in reversed_items
    ]:
        raise DataError(
            f"The sample has already reversed {list_names(twice)}, and the key would reverse them "
            "back. Leave out either reverse= or the key's minus signs."
        )
    return pd.DataFrame(
        signs, pd.Index(features, name="feature"), pd.Index(list(map(str, key)), name="factor")
    )


def without_left_out(key: Key, notes: Sequence[Note]) -> Key:
    """Return a key without the items that a sample's notes say were left out."""
    gone = {name for note in notes if note.kind is Kind.COLUMNS_LEFT_OUT for name in note.names}
    return {
        scale: [item for item in as_list(items) if str(item).removeprefix("-") not in gone]
        for scale, items in key.items()
    }
