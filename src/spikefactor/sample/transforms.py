"""Changes to the values that come before any estimate, and that new rows undergo too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.table import Table

# Each transform, with the words for what it leaves.
TRANSFORMS = {
    "none": "values",
    "differences": "changes from each row to the next",
    "returns": "changes in the logarithm from each row to the next",
    "counts": "log(1 + count), with each row's counts scaled to a common depth",
}
# Above this autocorrelation, a series' changes vary less than its levels.
SMOOTH = 0.5
# A feature with at least this count in every row is a reference for the rows' depth. References
# are used if they are this share of the features, as in bulk sequencing and not in single cells.
REFERENCE_COUNT, REFERENCE_SHARE = 5, 0.2
COUNTS_REASON = "The values are raw counts, whose largest differences are those of depth."
WALKS_REASON = "The levels are random walks, whose correlations are spurious."
OVERRIDE = 'Pass transform="none" to analyse the rows as they are.'


class Transform(NamedTuple):
    """One of `TRANSFORMS`, the features that it changes, and whether it changes the covariates.

    Each row of counts is scaled to the total `depth`. Totals are swayed by the few largest
    features, which shifts all others alike and adds a dimension. So where there is a `profile`,
    the geometric mean of each reference feature and otherwise zero, a row is instead divided by
    its median ratio to that (Anders and Huber 2010).
    """

    name: str
    features: tuple[str, ...]
    with_covariates: bool = False
    depth: float = 0.0
    profile: Sequence[float] = ()

    @classmethod
    def learn(cls, name: str, table: Table, features: tuple[str, ...]) -> Self:
        """Return the transform of these features. Covariates that are levels are differenced."""
        look_up(TRANSFORMS, name, "transform")
        if name == "counts":
            totals = _totals(table)
            depth = float(np.median(totals[totals > 0])) if totals.any() else 1
            return cls(name, features, depth=depth, profile=_profile(table))
        if name == "returns" and (keyed := [each for each in features if each in table.pivots]):
            raise DataError(
                f"Reversed prices have no returns: {list_names(keyed)}. Leave out reverse=, or "
                'pass transform="differences".'
            )
        are_levels = table.design is not None and autocorrelations(table.design).min() > SMOOTH
        return cls(name, features, bool(are_levels))

    def apply(self, table: Table) -> Table:
        """Return the transformed table. Counts are overwritten, since they may fill the memory."""
        return self._normalised(table) if self.name == "counts" else self._changes(table)

    def _normalised(self, table: Table) -> Table:
        values, totals = table.values, _totals(table)
        sizes, profile = totals / self.depth, np.array(self.profile)
        if profile.any():
            ratios = pd.DataFrame(values[:, profile > 0] / profile[profile > 0], copy=False)
            medians = ratios.median(axis=1).to_numpy()
            sizes = np.where(medians > 0, medians, sizes)
        values /= np.where(sizes > 0, sizes, np.nan)[:, None]
        return replace(table, values=np.log1p(values, out=values))

    def _changes(self, table: Table) -> Table:
        # The first row has no change and is lost, as is the first of each cluster.
        changed = pd.Index(table.features).isin(self.features)
        levels = table.values[:, changed]
        if self.name == "returns":
            if (refused := (levels <= 0).any(axis=0)).any():
                names = list_names(table.names(np.flatnonzero(changed)[refused]))
                raise DataError(
                    f"Returns need prices above zero, which {names} are not. Correct them, or "
                    'pass transform="differences".'
                )
            levels = np.log(levels)
        values = table.values[1:].copy()
        values[:, changed] = np.diff(levels, axis=0)
        later = replace(table.take_rows(np.s_[1:]), values=values)
        if self.with_covariates and table.design is not None:
            later = replace(later, design=np.diff(table.design, axis=0))
        if table.clusters is None:
            return later
        if (follows := np.diff(table.clusters) == 0).mean() < 0.5:
            raise DataError("Changes are taken within clusters. Sort the rows by cluster and time.")
        return later.take_rows(follows)

    def note(self, *, is_asked: bool) -> Note:
        """Say what was done, and if nobody asked for it, why and how to prevent it."""
        text = f"Analysed as {TRANSFORMS[self.name]}: {list_names(self.features)}."
        text += " The covariates were differenced too." * self.with_covariates
        if not is_asked:
            reason = COUNTS_REASON if self.name == "counts" else WALKS_REASON
            text = f"{reason} {text} {OVERRIDE}"
        return Note(Kind.TRANSFORMED, text, self.features)


def _profile(table: Table) -> tuple[float, ...]:
    is_reference = table.extremes[0] >= REFERENCE_COUNT
    if is_reference.mean() < REFERENCE_SHARE:
        return ()
    profile = np.zeros(len(is_reference))
    profile[is_reference] = np.exp(np.nanmean(np.log(table.values[:, is_reference]), axis=0))
    return tuple(profile.tolist())


def _totals(table: Table) -> Array:
    """Return the rows' total counts. A missing count is taken to have its column's usual share."""
    if (negative := table.extremes[0] < 0).any():
        names = list_names(table.names(negative))
        raise DataError(
            f"Counts cannot be negative, as in {names}. Leave out with exclude= what is no count, "
            'or pass transform="none".'
        )
    if not table.has_missing:
        return table.values.sum(axis=1)
    seen = np.isfinite(table.values)
    usual = np.nansum(table.values, axis=0) / seen.sum(axis=0).clip(1)
    return np.nansum(table.values, axis=1) * usual.sum() / (seen @ usual).clip(np.finfo(float).tiny)


def autocorrelations(values: Array) -> Array:
    """Return each column's correlation with its next value, as 1 − E(Δx)²/(2 Var x)."""
    steps = np.diff(values, axis=0)
    squares = np.nansum(steps * steps, axis=0) / np.isfinite(steps).sum(axis=0).clip(1)
    counts = np.isfinite(values).sum(axis=0).clip(1)
    variances = np.nansum((values - np.nansum(values, axis=0) / counts) ** 2, axis=0) / counts
    return 1 - squares / (2 * variances).clip(np.finfo(float).tiny)
