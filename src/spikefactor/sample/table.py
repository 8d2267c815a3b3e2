"""`Table`: numeric rows with everything that travels beside them."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.factor_em import FactorEM, Factors, Structure
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.student_t import STARTING_DF
from spikefactor.sample.columns.column_names import ColumnError
from spikefactor.sample.columns.frames import LARGEST, SMALLEST, Codebook
from spikefactor.sample.influence.clusters import design_effect

# Two rows make every correlation ±1, and two values say nothing of a column's spread.
FEWEST_ROWS = 3
# Scales from 0 to 10 are the longest in common use. Beyond them, little is lost as continuous.
MOST_CATEGORIES = 11
# So many columns with the same answers are the items of a scale.
FEWEST_ITEMS = 3
# A table with more columns is no survey, and ids and metadata are sought among the first so many.
MOST_SCREENED = 1000
# A range this small beside the values' size is rounding, as in 0.1 + 0.2 against 0.3.
ROUNDING = 1e-14
# A column with one value in less than this share of its rows may be a box that was ticked.
TICKED = 0.9
# So many columns and cells show any tails or persistence that could matter.
PROBE_COLUMNS, PROBE_CELLS = 1000, 4_000_000


@dataclass(frozen=True, eq=False)
class Table:
    """N x p values with NaN where one is missing, before any covariance is estimated.

    `design` holds the coded covariates. `ordinal` marks the ordinal items, once they are settled.
    `pivots` maps each reverse-keyed feature to the number that its values were subtracted from.
    `clusters` numbers each row's cluster from zero. `codebook` says how words and codes were read.
    """

    values: Array
    features: tuple[str, ...]
    index: pd.Index
    weights: Array | None = None
    design: Array | None = None
    ordinal: np.ndarray | None = None
    pivots: dict[str, float] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    clusters: np.ndarray | None = None
    codebook: Codebook = ()

    @cached_property
    def _plain_minima(self) -> Array:
        return self.values.min(axis=0)

    @cached_property
    def has_missing(self) -> bool:
        """Whether any value is missing."""
        return bool(np.isnan(self._plain_minima).any())

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """Each column's smallest and largest value, or NaN if it has none."""
        if self.has_missing:
            return np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        return self._plain_minima, self.values.max(axis=0)

    @cached_property
    def counts(self) -> Array:
        """The number of values in each column."""
        n_rows, p = self.values.shape
        return np.isfinite(self.values).sum(axis=0) if self.has_missing else np.full(p, n_rows)

    @property
    def case_weights(self) -> Array:
        """The weights, or ones."""
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @property
    def n_covariates(self) -> int:
        """The number of coded covariates."""
        return 0 if self.design is None else self.design.shape[1]

    @property
    def is_wide(self) -> bool:
        """Whether the features outnumber the degrees of freedom."""
        return len(self.features) > len(self.values) - 1 - self.n_covariates

    @cached_property
    def few_valued(self) -> np.ndarray:
        """A mask of the columns with few enough values to be ordinal items."""
        few = np.ones(len(self.features), bool)
        # A glance at the first rows clears nearly every continuous column.
        for rows in (self.values[: 2 * MOST_CATEGORIES], self.values[:1000], self.values):
            steps = np.diff(np.sort(rows[:, few], axis=0), axis=0)
            few[few] = np.count_nonzero(steps > 0, axis=0) < MOST_CATEGORIES
            if not few.any():
                break
        return few

    def standardised(self) -> Array:
        """Return a copy of the values in which each column has mean zero and variance one."""
        if self.has_missing:
            return (self.values - np.nanmean(self.values, axis=0)) / np.nanstd(self.values, axis=0)
        rows = self.values - self.values.mean(axis=0)
        rows /= np.sqrt(column_squares(rows) / len(rows))
        return rows

    @cached_property
    def rough_fit(self) -> tuple[Structure, Factors]:
        """A Student-t factor model of `standardised`, whose residuals stand for the noise."""
        return FactorEM(self.standardised(), self.case_weights).fit(STARTING_DF)

    @cached_property
    def design_effect(self) -> float:
        """The factor by which the clusters raise the variance of a correlation, or one."""
        if self.clusters is None:
            return 1.0
        return design_effect(self.standardised(), self.clusters, self.case_weights)

    @property
    def probe(self) -> "Table":
        """The table, or if it is huge enough of its columns to show how the rows behave."""
        return self._some_columns or self

    @cached_property
    def _some_columns(self) -> "Table | None":
        n_rows, p = self.values.shape
        step = p // max(PROBE_COLUMNS, PROBE_CELLS // n_rows)
        return self.take_columns(np.arange(0, p, step)) if step > 1 else None

    def names(self, columns: np.ndarray) -> tuple[str, ...]:
        """Return the names of the columns given by position or by mask."""
        return tuple(np.array(self.features, dtype=object)[columns])

    def noting(self, *notes: Note) -> Self:
        """Return the table with more notes."""
        return self.with_notes((*self.notes, *notes))

    def with_notes(self, notes: tuple[Note, ...]) -> Self:
        """Return the table with other notes, and with all that has been computed of it."""
        noted = copy(self)
        vars(noted)["notes"] = notes
        return noted

    def take_columns(self, columns: np.ndarray) -> Self:
        """Return the columns given by position or by mask."""
        ordinal = None if self.ordinal is None else self.ordinal[columns]
        values = self.values[:, columns]
        return replace(self, values=values, features=self.names(columns), ordinal=ordinal)

    def take_rows(self, rows: np.ndarray | slice) -> Self:
        """Return the rows given by position or by mask, their weights rescaled to mean one."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self,
            values=self.values[rows],
            index=self.index[rows],
            weights=weights / weights.mean() if weights is not None and len(weights) else None,
            design=None if self.design is None else self.design[rows],
            clusters=None if self.clusters is None else pd.factorize(self.clusters[rows])[0],
        )

    def without_rows(
        self, dropped: np.ndarray, reason: str, kind: Kind = Kind.ROWS_LEFT_OUT
    ) -> Self:
        """Return the table less the rows in the mask, with a note that names them."""
        if not dropped.any():
            return self
        count = f"{dropped.sum():,} of {len(dropped):,} rows"
        return self.take_rows(~dropped).noting(
            left_out(f"{count} {reason}", self.index[dropped], kind)
        )

    def without_columns(self, dropped: np.ndarray, reason: str) -> Self:
        """Return the table less the columns in the mask, with a note that names them."""
        if not dropped.any():
            return self
        return self.take_columns(~dropped).noting(left_out(reason, self.names(dropped)))


def left_out(reason: str, names: Collection[object], kind: Kind = Kind.COLUMNS_LEFT_OUT) -> Note:
    """Word the note about columns or rows that are not analysed."""
    return Note(kind, f"Left out {reason}: {list_names(names)}.", names)


def usable(table: Table) -> Table:
    """Drop the rows and columns that hold no information, and refuse what leaves too little."""
    require_size(table.values.shape, table.notes)
    require_finite(table)
    if table.has_missing:
        table = table.without_columns(table.counts < FEWEST_ROWS, f"for under {FEWEST_ROWS} values")
    low, high = table.extremes
    is_constant = high - low <= ROUNDING * np.abs(high)
    are_ticks = table.has_missing and (table.counts[is_constant] < len(table.values) * TICKED).any()
    table = table.without_columns(
        is_constant, "as constant" + " (if a blank means no, fill in 0)" * bool(are_ticks)
    )
    if table.has_missing:
        table = table.without_rows(np.isnan(table.values).all(axis=1), "with no value at all")
    require_size(table.values.shape, table.notes)
    return table


def require_size(shape: tuple[int, ...], notes: tuple[Note, ...]) -> None:
    """Refuse too few rows or features, and repeat the notes that say where the others went."""
    n_rows, n_features = shape
    if n_rows < FEWEST_ROWS:
        problem = f"A covariance needs at least {FEWEST_ROWS} rows, and the data have {n_rows}."
        raise DataError(" ".join([problem, *notes, "Pass a table with one row per observation."]))
    if n_features < 1:
        problem = "The data have no numeric column that varies."
        raise DataError(" ".join([problem, *notes, "Pass a table with one column per feature."]))


def require_finite(table: Table) -> None:
    """Refuse infinities, and values whose squares cannot be represented."""
    size = np.abs(table.extremes).max(axis=0)
    if (infinite := np.isinf(size)).any():
        row = table.index[np.isinf(table.values[:, infinite]).any(axis=1)][0]
        raise ColumnError(
            f"Infinite values in {list_names(table.names(infinite))}, first in row {row}. Correct "
            "them, or declare them with missing=[inf, -inf].",
            table.names(infinite),
        )
    if (extreme := (size > LARGEST) | ((size > 0) & (size < SMALLEST))).any():
        raise ColumnError(
            f"The values of {list_names(table.names(extreme))} are too large or too small to be "
            "squared. Change their units.",
            table.names(extreme),
        )
