"""`Estimate`, which every estimator returns, and the checks and notes that they share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spikefactor.errors import DataError
from spikefactor.memory import require_square
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import Structure
from spikefactor.numerics.linalg.roots import SINGULAR
from spikefactor.sample.table import FEWEST_ROWS, Table

if TYPE_CHECKING:
    from spikefactor.numerics.covariance.polychoric import Items

# What each value of `gaps` asks of the full likelihood: always, never, or where it suits.
GAPS: dict[str, bool | None] = {
    "auto": None,
    "ml": True,
    "shrink": False,
    "listwise": None,
    "pairwise": None,
}
PAIRWISE_NOTE = Note(Kind.MISSING_VALUES, "Each correlation uses the rows that have both values.")


class Latent(NamedTuple):
    """The ordinal columns' positions and scores, and the joint estimate before any repair.

    `joint` is the covariance of the features followed by the coded covariates, if there are any.
    It is empty where the features outnumber the rows.
    """

    columns: np.ndarray
    items: "Items"
    joint: Array

    def scores(self, rows: Array) -> Array:
        """Return the rows with each item's value replaced by its expected latent score."""
        scored = rows.copy()
        for column, levels, scores in zip(self.columns, *self.items[:2], strict=True):
            used = ~np.isnan(levels)
            scored[:, column] = np.interp(rows[:, column], levels[used], scores[used])
        return scored

    def reliability(self, size: int) -> Array:
        """Return the items' reliabilities among ones for the continuous columns."""
        reliability = np.ones(size)
        reliability[self.columns] = self.items.reliability
        return reliability

    def slopes(self, n_features: int) -> Array:
        """Return the features' slopes on the covariates."""
        return slopes_in(self.joint, n_features)


def slopes_in(joint: Array, p: int) -> Array:
    """Return the slopes of a covariance's first p variables on the rest."""
    return np.linalg.lstsq(joint[p:, p:], joint[p:, :p], rcond=SINGULAR)[0]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean and a root of the covariance, with what it took to get them.

    `efficiency` is each feature's reliability apart from any missing values in the rows kept.
    `n_weighted` is set where weighted rows were not kept. `is_iterated` marks the one maximum of
    a full likelihood that EM found.
    """

    mean: Array
    root: Array
    notes: tuple[Note, ...] = ()
    efficiency: Array | float = 1.0
    estimator: str = "pearson"
    n_weighted: float | None = None
    row_weights: Array | None = None
    df: float | None = None
    is_iterated: bool = False
    structure: Structure | None = None
    latent: Latent | None = None


def require_tall(table: Table, what: str, remedy: str) -> None:
    """Refuse an estimate that needs a p x p matrix where the rows cannot support one."""
    n_rows, p = table.values.shape
    if table.is_wide:
        raise DataError(
            f"{what} need more rows than features, and the data are {n_rows} x {p}. {remedy}"
        )
    require_square(p)


def require_overlap(
    table: Table, counts: Array, remedy: str = 'pass estimator="pearson", gaps="auto"'
) -> None:
    """Refuse a pair of features that too few rows have both of."""
    if (counts < FEWEST_ROWS).any():
        first, second = table.names(np.argwhere(counts < FEWEST_ROWS)[0])
        raise DataError(
            f"Fewer than {FEWEST_ROWS} rows have both {first} and {second}, so the pair has no "
            f"correlation of its own. Leave one out, or {remedy}."
        )


def missing_note(table: Table, treatment: str) -> Note:
    """Say how many cells are missing, and what was done about them."""
    count, size = np.count_nonzero(np.isnan(table.values)), table.values.size
    text = f"Missing: {count:,} of {size:,} cells ({count / size:.1%}). {treatment}"
    return Note(Kind.MISSING_VALUES, text)
