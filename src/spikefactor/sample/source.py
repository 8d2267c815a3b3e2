"""From a prepared table to its estimate: the default estimator, covariates and dependence."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.scatter import effective_rows
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample.columns.frames import match_columns
from spikefactor.sample.columns.keying import reflection
from spikefactor.sample.covariance.dependence import Dependence
from spikefactor.sample.covariance.estimate import GAPS, Estimate
from spikefactor.sample.covariance.estimators import ESTIMATORS, default_estimator
from spikefactor.sample.covariance.overlap import overlap_notes
from spikefactor.sample.covariates import Coding, slopes
from spikefactor.sample.decisions.bounded_items import ordinal_columns
from spikefactor.sample.decisions.counts import are_counts
from spikefactor.sample.decisions.series_repairs import in_date_order, without_bad_prices
from spikefactor.sample.influence.clusters import draw_clusters, random_half
from spikefactor.sample.table import FEWEST_ROWS, MOST_CATEGORIES, Table, require_size, usable
from spikefactor.sample.transforms import Transform

# A feature with less than this share of its range left is a function of the covariates.
EXPLAINED = 1e-6
# Draws after which a feature counts as too rare to resample.
MOST_DRAWS = 100
# What `Sample.prepared` decides, unless the user has.
CHOICES = ("estimator", "transform", "strays")
# Putting the covariates' part back leaves an error of rounding, well beyond this many digits.
ITEM_DIGITS = 9
# Below this many clusters, standard errors have a relative error of over 15%.
FEW_CLUSTERS = 20


class Source(NamedTuple):
    """The rows behind a sample, with all that it takes to estimate them again.

    `slopes` times the design is what has been subtracted from the values, after any `transform`.
    `settled` holds those of `CHOICES` that have been made. `dependence` is what the rows showed
    before they were filtered or differenced, which hides their rounding.
    """

    table: Table
    estimator: str
    gaps: str
    coding: Coding | None = None
    slopes: Array | None = None
    transform: Transform | None = None
    settled: tuple[str, ...] = ()
    dependence: Dependence | None = None

    def raw_table(self) -> Table:
        """Return the table with the covariates' part put back, and equal answers equal again."""
        table = self.table
        if self.slopes is None or table.design is None:
            return table
        values = table.values + table.design @ self.slopes
        decimals = ITEM_DIGITS - np.ceil(np.log10(np.nanmax(np.abs(values), axis=0)))
        return replace(table, values=np.rint(values * 10**decimals) / 10**decimals)

    def with_table(self, table: Table) -> "Source":
        """Return the source of other rows, with the covariates regressed out of them afresh."""
        source = self._replace(table=table)
        has_slopes = table.design is not None and self.estimator != "polychoric"
        return (regress(source) if has_slopes else source).cleaned()

    def with_estimator(self, estimator: str) -> "Source":
        """Return the source for another estimator. Polychoric ones regress on the latent scale."""
        look_up(ESTIMATORS, estimator, "estimator")
        source = self._replace(estimator=estimator)
        if estimator == "polychoric":
            return source._replace(table=with_ordinal_items(self.raw_table()), slopes=None)
        if self.estimator == "polychoric":
            return source.with_table(replace(self.table, ordinal=None))
        return source

    def take_columns(self, columns: np.ndarray) -> "Source":
        """Return these columns, under Pearson's estimator if no ordinal item is left."""
        kept = None if self.slopes is None else self.slopes[:, columns]
        source = self._replace(table=self.table.take_columns(columns), slopes=kept, dependence=None)
        if source.table.ordinal is None or source.table.ordinal.any():
            return source
        return source.with_estimator("pearson")

    def cleaned(self) -> "Source":
        """Return the source without rows and columns that hold no information."""
        table = usable(self.table)
        _require_freedom(table)
        if self.slopes is None:
            return self._replace(table=table)
        kept = np.isin(self.table.features, table.features)
        return self._replace(table=table, slopes=self.slopes[:, kept])

    def resample(self, rng: np.random.Generator) -> "Source":
        """Draw rows, or whole clusters, with replacement."""
        table, n_rows = self.table, len(self.table.values)

        def draw() -> list[Table]:
            if table.clusters is None:
                return [table.take_rows(rng.integers(n_rows, size=n_rows))]
            rows, clusters = draw_clusters(table.clusters, rng)
            return [replace(table.take_rows(rows), clusters=clusters)]

        return self._varying(draw, "for a bootstrap")[0]

    def split(self, rng: np.random.Generator) -> list["Source"]:
        """Deal the rows, or whole clusters, into two halves."""
        table = self.table
        units = np.arange(len(table.values)) if table.clusters is None else table.clusters
        require_size((len(units) // 2 - table.n_covariates, 1), ())

        def draw() -> list[Table]:
            half = random_half(units, rng)
            return [table.take_rows(half), table.take_rows(~half)]

        return self._varying(draw, "to split them in halves")

    def _varying(self, draw: Callable[[], list[Table]], purpose: str) -> list["Source"]:
        """Draw tables, and again for as long as that leaves a feature without variation."""
        for _ in range(MOST_DRAWS):
            sources = [self._replace(table=table) for table in draw()]
            sources = sources if self.slopes is None else list(map(regress, sources))
            flat = np.any([_lost_spread(self.table, each.table) for each in sources], axis=0)
            if not flat.any():
                return sources
        raise DataError(
            f"Too few rows differ from the rest in {list_names(self.table.names(flat))} {purpose}. "
            "Leave those features out."
        )

    def apply(self, rows: pd.DataFrame, covariates: pd.DataFrame) -> Table:
        """Reverse key and transform new rows, and subtract their covariates' part."""
        # A row's depth is the total of all that was counted, whichever features are kept.
        counted = self.transform.features if self.transform and self.transform.depth else None
        features = counted or self.table.features
        rows = match_columns(rows, features, self.table.codebook)
        offsets, signs = reflection(features, self.table.pivots)
        design = self.coding.design(covariates.rename(columns=str)) if self.coding else None
        table = Table(offsets + signs * rows.to_numpy(), features, rows.index, design=design)
        table = in_date_order(table) if self.transform and not self.transform.depth else table
        if any(note.kind is Kind.BAD_PRICES for note in self.table.notes):
            table = without_bad_prices(table)
        table = self.transform.apply(table) if self.transform else table
        if features != self.table.features:
            table = table.take_columns(pd.Index(features).get_indexer(self.table.features))
        if self.slopes is None or table.design is None:
            return table
        return replace(table, values=table.values - table.design @ self.slopes)


def transformed(table: Table, name: str | None) -> tuple[Table, Transform | None]:
    """Apply the transform that was asked for. By default, only raw counts are changed."""
    if name == "none" or (name is None and not are_counts(table.values)):
        return table, None
    table = table if name in (None, "counts") else in_date_order(table)
    transform = Transform.learn(name or "counts", table, table.features)
    return transform.apply(table).noting(transform.note(is_asked=bool(name))), transform


def settle(table: Table, estimator: str | None, gaps: str, coding: Coding | None) -> Source:
    """Clean the table, choose the estimator if none is named, and regress out the covariates."""
    look_up(GAPS, gaps, "treatment of missing values")
    table = usable(table)
    if gaps == "listwise" and table.has_missing:
        table = _listwise(table)
    if estimator is None:
        table, estimator = default_estimator(table, gaps)
    elif estimator == "polychoric":
        table = with_ordinal_items(table)
    look_up(ESTIMATORS, estimator, "estimator")
    _require_freedom(table)
    if table.weights is not None:
        rows = f"{effective_rows(table.weights):,.0f} of {len(table.values):,} rows"
        text = f"With the case weights, the estimate is as precise as from {rows}."
        table = table.noting(Note(Kind.WEIGHTS, text))
    source = Source(table, estimator, gaps, coding)
    if table.design is None or estimator == "polychoric":
        return source
    source = regress(source)
    explained = _lost_spread(table, source.table)
    if explained.any():
        table = source.table.without_columns(explained, "as explained in full by the covariates")
        return source.take_columns(~explained)._replace(table=table).cleaned()
    return source


def with_ordinal_items(table: Table) -> Table:
    """Mark the columns with few values, a floor or a ceiling as ordinal."""
    if not (ordinal := ordinal_columns(table)).any():
        raise DataError(
            f"Polychoric correlations need ordinal items, and every column has more than "
            f'{MOST_CATEGORIES} values. Pass estimator="pearson".'
        )
    return replace(table, ordinal=ordinal)


def _lost_spread(before: Table, after: Table) -> np.ndarray:
    """Return a mask of the columns that no longer vary."""
    ranges = [high - low for low, high in (before.extremes, after.extremes)]
    return ~(ranges[1] > EXPLAINED * ranges[0])


def source_notes(source: Source) -> list[Note]:
    """Say what the clusters cost, and which pairs of features are never observed."""
    table = source.table
    if table.clusters is None:
        return overlap_notes(table)
    count = int(table.clusters.max()) + 1
    text = (
        f"The rows come in {count:,} clusters, which make a correlation as precise as from "
        f"{effective_rows(table.case_weights) / table.design_effect:,.0f} independent rows."
    )
    text += " So few clusters make standard errors rough." * (count < FEW_CLUSTERS)
    return [Note(Kind.CLUSTERS, text), *overlap_notes(table)]


def regress(source: Source) -> Source:
    """Subtract the covariates' part from the values."""
    table = source.table
    assert table.design is not None
    found = slopes(table.values, table.design, table.weights)
    residuals = table.design @ -found
    residuals += table.values
    total = found if source.slopes is None else source.slopes + found
    return source._replace(table=replace(table, values=residuals), slopes=total)


def estimate_of(source: Source) -> Estimate:
    """Run the source's estimator, with the divisor reduced by the covariates."""
    table = source.table
    with blas_threads_for(table.values.size):
        result = ESTIMATORS[source.estimator](table, source.gaps)
    if source.slopes is not None:
        n = effective_rows(table.case_weights) - 1
        np.multiply(result.root, np.sqrt(n / (n - table.n_covariates)), out=result.root)
    return result


def _listwise(table: Table) -> Table:
    incomplete = np.isnan(table.values).any(axis=1)
    if (complete := np.count_nonzero(~incomplete)) < FEWEST_ROWS:
        raise DataError(f'Only {complete} rows are complete. Leave out gaps="listwise".')
    return usable(table.without_rows(incomplete, "for their missing values"))


def _require_freedom(table: Table) -> None:
    if table.clusters is not None and (count := table.clusters.max() + 1) < FEWEST_ROWS:
        raise DataError(
            f"Sampling errors need at least {FEWEST_ROWS} clusters, and the rows have {count}. "
            "Pass so few groups as covariates=."
        )
    rows = len(table.values) if table.weights is None else effective_rows(table.weights)
    if rows - table.n_covariates >= FEWEST_ROWS - 1e-9:
        return
    if table.n_covariates:
        raise DataError(
            f"The covariates take {table.n_covariates} degrees of freedom, and {rows:.0f} rows "
            "cannot spare them. Use fewer covariates, or fewer categories of them."
        )
    raise DataError(f"The weights leave the equivalent of {rows:.1f} rows. Trim the largest ones.")
