"""The reliability of sums of items: Cronbach's alpha and McDonald's omega.

A sum is a column of `keys`, with 1 or −1 for each of its m items and 0 for the others. V is its
variance, and s_j² an item's.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spikefactor.factor.scores.answers import Answers
from spikefactor.factor.scores.schmid_leiman import Hierarchy
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.gram import column_squares

# A total is read as one score if the general factor has this share of its variance (Reise,
# Bonifay and Haviland 2013), and every other factor has a salient loading on that one.
GENERAL_SHARE, SALIENT = 0.5, 0.3
# Beside a general factor, group loadings are small. This is the cut-off of psych's omega.
SALIENT_IN_GROUP = 0.2


def alpha(root: Array, keys: Array) -> Array:
    """Return m/(m − 1) (1 − Σ s_j² / V), where RᵀR is the items' covariance (Cronbach 1951)."""
    items = np.abs(keys).sum(axis=0)
    own = column_squares(root) @ np.abs(keys) / _variances(root, keys)
    return (1 - own) * items / (items - 1).clip(1)


def omega(answers: Answers, keys: Array, communalities: Array) -> Array:
    """Return 1 − Σ s_j² (1 − r_j) / V, where r_j is the share of item j that is true score.

    With h² the communality of its latent variable, r = Σ_n a_n² h²ⁿ, as in Green and Yang's (2009)
    categorical omega. For a continuous item r = h², and this is McDonald's (1999) omega.
    """
    true_shares = np.vecdot(answers.series**2, _powers(communalities, answers))
    errors = column_squares(answers.root) * (1 - true_shares)
    return 1 - errors @ np.abs(keys) / _variances(answers.root, keys)


def general_share(answers: Answers, keys: Array, general: Array) -> Array:
    """Return Σ_n (Σ_j key_j s_j a_jn g_jⁿ)² / V, the share that one factor's loadings g explain."""
    deviations = np.sqrt(column_squares(answers.root))
    terms = deviations[:, None] * answers.series * _powers(general, answers)
    return column_squares(terms.T @ keys) / _variances(answers.root, keys)


def _powers(values: Array, answers: Answers) -> Array:
    return values[:, None] ** np.arange(1, answers.series.shape[1] + 1)


def _variances(root: Array, keys: Array) -> Array:
    """Return V, or NaN for a sum of fewer than two items, which has no internal consistency."""
    variances = column_squares(root @ keys)
    return np.where((np.abs(keys).sum(axis=0) > 1) & (variances > 0), variances, np.nan)


def reliability_table(
    pattern: pd.DataFrame,
    communalities: Array,
    hierarchy: Hierarchy | None,
    versions: dict[str, Answers],
) -> pd.DataFrame:
    """Return a row for the items that load most on each factor, and for their total if it is one.

    The loadings and communalities are standardised. Each of `versions` gives columns with its name
    as their prefix.
    """
    keys = _keys(pattern, hierarchy)
    signs = keys.to_numpy()
    columns = {
        "items": np.count_nonzero(signs, axis=0),
        "reversed": (signs < 0).sum(axis=0),
        "reversed_items": [_listed(keys.index[each < 0]) for each in signs.T],
    }
    for prefix, answers in versions.items():
        total = omega(answers, signs, communalities)
        general = general_share(answers, signs, hierarchy.general) if hierarchy else np.nan
        # The general factor is part of the true score. Only misfit could put it above the whole.
        found = alpha(answers.root, signs), total, np.minimum(general, total)
        names = (f"{prefix}{name}" for name in ("alpha", "omega", "omega_hierarchical"))
        columns |= dict(zip(names, found, strict=True))
    table = pd.DataFrame(columns, index=pd.Index(keys.columns, name="scale"))
    if hierarchy is None or hierarchy.is_fitted:
        return table
    share = table[f"{next(iter(versions))}omega_hierarchical"].iloc[0]
    is_one_score = share >= GENERAL_SHARE and (np.abs(hierarchy.second_order) >= SALIENT).all()
    return table if is_one_score else table.iloc[1:]


def _keys(pattern: pd.DataFrame, hierarchy: Hierarchy | None) -> pd.DataFrame:
    """Give each item to the factor that it loads on most.

    A general factor keeps every item, and sets its direction in its group's sum too.
    """
    loadings = pattern.to_numpy()
    keys, first = np.where(loadings < 0, -1, 1), int(bool(hierarchy and hierarchy.is_fitted))
    if loadings.shape[1] > first:
        sizes = np.abs(loadings[:, first:])
        keys[:, first:] *= sizes.argmax(axis=1)[:, None] == np.arange(sizes.shape[1])
        if first:
            # An item with no group of its own is in the total alone.
            keys[:, 1:] = np.abs(keys[:, 1:]) * keys[:, :1] * (sizes >= SALIENT_IN_GROUP)
    table = pd.DataFrame(keys, pattern.index, pattern.columns)
    if hierarchy:
        table.insert(0, "total", np.where(hierarchy.general < 0, -1, 1), allow_duplicates=True)
    return table


def _listed(names: Sequence[str] | pd.Index) -> str:
    return ", ".join(names)
