"""What can be read off a sample: its sizes, its covariance in several forms, and its rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.memory import require_square
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.scatter import effective_rows
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.numerics.linalg.spectra import spectrum
from spikefactor.results import as_text
from spikefactor.sample.columns.frames import as_frame, match_columns
from spikefactor.sample.covariance import completion
from spikefactor.sample.covariance.dependence import (
    Dependence,
    dependence_in_root,
    dependence_in_rows,
)
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.covariates import Coding
from spikefactor.sample.decisions.bounded_items import are_bounded
from spikefactor.sample.decisions.counts import are_sparse_levels
from spikefactor.sample.lazy.sparse import is_annotated
from spikefactor.sample.preparation import beside
from spikefactor.sample.screening.dominant_row import dominant_row, dominant_row_note
from spikefactor.sample.source import Source
from spikefactor.sample.table import FEWEST_ROWS, Table


@dataclass(frozen=True, eq=False, repr=False)
class Quantities:
    """The read-only half of `Sample`, which adds the ways to build one and to derive another."""

    features: tuple[str, ...]
    n_obs: int
    notes: tuple[Note, ...]
    _estimate: Estimate
    _source: Source | None = None
    labels: dict[str, str] = field(default_factory=dict)
    _is_replicate: bool = False

    @property
    def n_features(self) -> int:
        """The number of features, p."""
        return len(self.features)

    @property
    def _n_covariates(self) -> int:
        """Degrees of freedom spent on covariates."""
        return self._source.table.n_covariates if self._source else 0

    @property
    def estimator(self) -> str:
        """The estimator's name: "pearson", "polychoric" or "student"."""
        return self._estimate.estimator

    @property
    def mean(self) -> Array:
        """The features' means: zero for ordinal items' latent variables and for a given matrix."""
        return self._estimate.mean

    @property
    def rows(self) -> Array | None:
        """N x p values, reverse keyed and less the covariates' part, with NaN if missing.

        Ordinal items keep their codes. None where the sample has no rows.
        """
        return self._source.table.values if self._source else None

    @property
    def index(self) -> pd.Index | None:
        """The rows' labels."""
        return self._source.table.index if self._source else None

    @property
    def weights(self) -> Array | None:
        """Case weights with mean one, or None."""
        return self._source.table.weights if self._source else None

    @property
    def clusters(self) -> np.ndarray | None:
        """Each row's cluster, numbered from zero, or None."""
        return self._source.table.clusters if self._source else None

    @property
    def transform(self) -> str:
        """The transform of the rows: "none", "differences", "returns" or "counts"."""
        change = self._source.transform if self._source else None
        return change.name if change else "none"

    @property
    def row_weights(self) -> Array | None:
        """The weight that a Student-t estimate gave each row, or None."""
        return self._estimate.row_weights

    @property
    def df(self) -> float | None:
        """A Student-t estimate's degrees of freedom, or None."""
        return self._estimate.df

    @property
    def n_weighted(self) -> float:
        """The rows kept, or as many as would be as precise with no case weights and no clusters."""
        if self._source and (self.weights is not None or self.clusters is not None):
            table = self._source.table
            return effective_rows(table.case_weights) / table.design_effect
        return self._estimate.n_weighted or self.n_obs

    @cached_property
    def reliability(self) -> Array:
        """The share of a complete Gaussian column's information that each feature carries.

        A weak correlation has a sampling variance near 1/(`n_weighted` relᵢ relⱼ).
        """
        reliability = np.ones(self.n_features) * self._estimate.efficiency
        if self.rows is not None and has_missing_values(self):
            reliability *= np.average(~np.isnan(self.rows), axis=0, weights=self.weights)
        return reliability.clip(max=1)

    @cached_property
    def n_effective(self) -> float:
        """How many complete, unweighted Gaussian rows would give an estimate as precise.

        It is `n_weighted` times the mean information of a pair, relᵢ relⱼ.
        """
        fewest = FEWEST_ROWS + self._n_covariates
        return max(self.n_weighted * float(self.reliability.mean()) ** 2, fewest)

    @property
    def dof(self) -> float:
        """The covariance's degrees of freedom, n: effective rows less the mean and covariates."""
        return self.n_effective - 1 - self._n_covariates

    @property
    def max_rank(self) -> int:
        """The most dimensions that the covariance can have, given its rows and its relations."""
        free = self.n_features - len(self._dependence.redundant)
        return min(free, self.n_obs - 1 - self._n_covariates)

    @cached_property
    def _variances(self) -> Array:
        """The diagonal of the covariance."""
        return column_squares(self._estimate.root)

    @property
    def covariance(self) -> xr.DataArray:
        """The labelled p x p covariance, built when asked for."""
        names = list(self.features)
        return xr.DataArray(
            matrix_of(self, standardize=False), coords={"feature": names, "feature_bis": names}
        )

    def eigenvalues(self, *, standardize: bool) -> Array:
        """Return the eigenvalues that can be positive, min(n, p) of them, in falling order."""
        if standardize not in self._spectra:
            values = spectrum(root_of(self, standardize=standardize))
            self._spectra[standardize] = values[: self.max_rank]
        return self._spectra[standardize].copy()

    @cached_property
    def _spectra(self) -> dict[bool, Array]:
        return {}

    @cached_property
    def _dependence(self) -> Dependence:
        if is_wide(self) or self._is_replicate:
            return Dependence()
        if (source := self._source) and source.dependence:
            return source.dependence
        # Rounding shows only in the values as they were before the covariates were regressed out.
        if source and source.coding and (raw := dependence_in_rows(source.raw_table())).columns:
            return raw
        if source and (has_missing_values(self) or self.estimator != "pearson"):
            return dependence_in_rows(source.table)
        return dependence_in_root(self._estimate.root, self.rows)

    def completed(self, *, standardize: bool, rows: Any = None, covariates: Any = None) -> Array:
        """Return the centred rows with each missing value replaced by its conditional expectation.

        This serves scores and predictions only: its covariance is too small. Given new `rows`, it
        completes those instead, after `align`.
        """
        table = self._require_rows().table if rows is None else self._aligned(rows, covariates)
        centred = completion.centre(table.values, self._estimate, table.design)
        return completion.complete(centred, self._estimate) / scale_of(
            self, standardize=standardize
        )

    def align(self, rows: Any, *, covariates: Any = None) -> pd.DataFrame:
        """Return new rows in the form of `rows`, for projecting them on a fit of this sample.

        Columns are matched by name, reverse keyed, transformed, and relieved of the covariates'
        part by this sample's slopes. The covariates are columns of the new rows unless they are
        given. A filter of autocorrelation keeps the loadings and the scale, so new rows skip it.

        Examples
        --------
        >>> from spikefactor import Sample, datasets
        >>> tests = datasets.holzinger_swineford()
        >>> Sample.from_rows(tests[:250], columns="t0*").align(tests[250:]).shape
        (51, 9)
        """
        table = self._aligned(rows, covariates)
        return pd.DataFrame(table.values, table.index, list(self.features))

    def _aligned(self, rows: Any, covariates: Any) -> Table:
        frame = as_frame(rows)
        if self._source is None:
            matched = match_columns(frame, self.features)
            return Table(matched.to_numpy(), self.features, matched.index)
        if covariates is None and self._source.coding and is_annotated(rows):
            covariates = rows.obs
        extra = frame if covariates is None else beside(frame, covariates, "covariates")[0]
        return self._source.apply(frame, extra)

    def _require_rows(self) -> Source:
        if self._source is None:
            raise DataError("This sample holds a covariance but no rows. Pass the rows themselves.")
        return self._source

    def _cautions(self) -> list[Note]:
        """Name a row that outweighs all others, and columns that are dependent by design."""
        notes, table = [], self._require_rows().table
        if self.estimator == "pearson":
            row = dominant_row(table, self.mean, self._variances)
            notes += [] if row is None else [dominant_row_note(table.index[row])]
        if self._dependence.is_by_design:
            names = table.names(np.array(self._dependence.columns))
            text = (
                f"These features depend on each other by design, as shares, allele counts and "
                f"points on a curve do, so the data have at most {self.max_rank:,} dimensions: "
                f"{list_names(names)}."
            )
            notes.append(Note(Kind.DEPENDENT_COLUMNS, text, names))
        return notes

    def __repr__(self) -> str:
        rows = f"{self.n_obs:,} rows"
        if round(self.n_effective) != self.n_obs:
            rows += f" (effectively {self.n_effective:,.0f})"
        kind = f"{self.estimator} estimate" if self._source else "covariance only"
        head = f"Sample of {rows} and {self.n_features:,} features, {kind}"
        lines = [head, f"Features: {list_names(self.features)}", *self.notes]
        return "\n".join(map(as_text, lines))


def scale_of(sample: Quantities, *, standardize: bool) -> Array:
    """Return what each feature is divided by: its standard deviation, or one."""
    return np.sqrt(sample._variances) if standardize else np.ones(sample.n_features)


def root_of(sample: Quantities, *, standardize: bool) -> Array:
    """Return R with RᵀR the covariance or correlation matrix, in at most min(N, p) rows."""
    root = sample._estimate.root
    return root / scale_of(sample, standardize=True) if standardize else root


def matrix_of(sample: Quantities, *, standardize: bool) -> Array:
    """Return the p x p covariance or correlation matrix."""
    require_square(sample.n_features)
    root = root_of(sample, standardize=standardize)
    return root.T @ root


def centred_rows(sample: Quantities, *, standardize: bool) -> Array:
    """Return the rows less their mean, on the covariance's scale, with NaN if missing.

    An ordinal item's value becomes its expected latent score.
    """
    table = sample._require_rows().table
    centred = completion.centre(table.values, sample._estimate, table.design)
    centred /= scale_of(sample, standardize=standardize)
    return centred


def has_missing_values(sample: Quantities) -> bool:
    """Whether any row has a missing value."""
    return sample._source is not None and sample._source.table.has_missing


def missing_treatment(sample: Quantities) -> str | None:
    """Return how missing values were treated: "ml", "shrink" or "pairwise". None if none are."""
    if not has_missing_values(sample):
        return None
    if sample._estimate.structure is not None:
        return "shrink"
    return "ml" if sample._estimate.is_iterated else "pairwise"


def is_wide(sample: Quantities) -> bool:
    """Whether p > n, so that no p x p matrix should be formed."""
    return sample.n_features > sample.n_obs - 1 - sample._n_covariates


def pivots_of(sample: Quantities) -> dict[str, float]:
    """Return the reverse-keyed features, each with the number that it was subtracted from."""
    pivots = sample._source.table.pivots if sample._source else {}
    return {name: pivots[name] for name in sample.features if name in pivots} if pivots else {}


def coding_of(sample: Quantities) -> Coding | None:
    """Return how the covariates were coded, if there are any."""
    return sample._source.coding if sample._source else None


def change_of_slopes(sample: Quantities, other: Quantities) -> Array | float:
    """Return what gives a sample's rows the slopes of another that came of it, in its features."""
    own, theirs = sample._require_rows(), other._require_rows()
    if own.slopes is None or theirs.slopes is None or own.coding is not theirs.coding:
        return 0.0
    assert own.table.design is not None
    columns = pd.Index(sample.features).get_indexer(pd.Index(other.features))
    return own.table.design @ (own.slopes[:, columns] - theirs.slopes)


def is_recoded(sample: Quantities) -> bool:
    """Whether new rows need more than centring and scaling to be comparable with `rows`."""
    is_changed = sample.transform != "none" or sample.estimator == "polychoric"
    return bool(pivots_of(sample)) or is_changed or sample._n_covariates > 0


def table_of(sample: Quantities) -> Table:
    """Return the table behind a sample that has rows."""
    return sample._require_rows().table


def recorded_table(sample: Quantities) -> Table:
    """Return that table with the covariates' part put back."""
    return sample._require_rows().raw_table()


def has_bounded_items(sample: Quantities) -> bool:
    """Whether the sample has rows, and most features are answers on a bounded scale."""
    return sample._source is not None and are_bounded(sample._source.raw_table())


def has_sparse_levels(sample: Quantities) -> bool:
    """Whether the sample has rows that are often zero and otherwise positive, as cells' are."""
    return sample._source is not None and are_sparse_levels(sample._source.raw_table().values)
