"""A scoring key: the items that belong to each scale or factor."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from spikefactor.errors import DataError
from spikefactor.sample.column_names import Names, as_list, find

type Key = Mapping[str, Names]


def key_signs(key: Key, features: Sequence[str]) -> pd.DataFrame:
    """Return a row for each feature and a column for each scale: 1, −1 if reversed, or else 0.

    Items are names, patterns or ranges, as in `columns=`. A leading minus reverses them, unless a
    column has that very name. A later entry overrides an earlier one, as in `["E*", "-E2"]`.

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

    def is_reversed(item: object) -> bool:
        return isinstance(item, str) and item[:1] == "-" and item not in features

    signs = np.zeros((len(features), len(key)), int)
    for column, (scale, items) in zip(signs.T, key.items(), strict=True):
        for are_reversed, run in groupby(as_list(items), is_reversed):
            names = [str(item)[1:] if are_reversed else item for item in run]
            column[find(names, features)] = -1 if are_reversed else 1
        if not column.any():
            raise DataError(f"{scale} has no items. List them, or leave it out.")
    return pd.DataFrame(
        signs, pd.Index(features, name="feature"), pd.Index(list(map(str, key)), name="factor")
    )
