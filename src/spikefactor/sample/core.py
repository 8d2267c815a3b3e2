"""`Sample`, which owns every convention about the data."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.numerics.linalg.roots import matrix_root, trimmed_root
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.sample.columns.column_names import Names, find, require_distinct
from spikefactor.sample.columns.frames import Missing, is_lazy
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.covariance.given_matrix import given_matrix
from spikefactor.sample.decisions.decide import decide
from spikefactor.sample.preparation import Options, prepare
from spikefactor.sample.quantities import Quantities
from spikefactor.sample.screening.worded_answers import Answers
from spikefactor.sample.source import (
    CHOICES,
    Source,
    estimate_of,
    settle,
    source_notes,
    transformed,
)
from spikefactor.sample.table import FEWEST_ROWS, require_size
from spikefactor.sample.transforms import OVERRIDE

type Data = Sample | pd.DataFrame | xr.DataArray | np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Quantities):
    """A covariance estimate with its names and sample size, and its rows where there are any.

    Build one with `from_rows`, `from_covariance`, `from_root` or `read_data`.

    Attributes
    ----------
    features
        The columns' names.
    n_obs
        Rows kept.
    notes
        One line for everything that was dropped, imputed, repaired or substituted.
    labels
        Longer descriptions of features, such as a question's text.
    """

    @classmethod
    def from_rows(
        cls,
        table: Any,
        *,
        estimator: str | None = None,
        gaps: str = "auto",
        transform: str | None = None,
        keep_strays: bool = False,
        columns: Names | None = None,
        exclude: Names | None = None,
        index: str | None = None,
        missing: Missing | None = None,
        answers: Answers | None = None,
        reverse: Names | None = None,
        weights: Any = None,
        covariates: Any = None,
        clusters: Any = None,
        labels: Mapping[str, str] | None = None,
        screen: bool = True,
    ) -> Self:
        """Estimate the covariance of a table with observations in rows.

        Parameters
        ----------
        table
            A pandas, Polars or Dask frame, a DataArray, a NumPy, Dask or sparse array, or AnnData.
        estimator
            "pearson", "polychoric" or "student". By default binary items get tetrachoric
            correlations and all else Pearson's, which `prepared` may then replace.
        gaps
            "auto" keeps every row, by maximum likelihood ("ml") where that exists and otherwise
            by shrinking towards a factor structure ("shrink"). Or "listwise" or "pairwise".
        transform
            "differences" or "returns" analyse the changes from each row to the next, in the values
            or in their logarithms. "counts" scales each row to the median total and takes
            log(1 + x), as is done by default to raw counts of many features. "none" prevents
            that, and keeps `prepared` from differencing or filtering.
        keep_strays
            Whether to keep `prepared` from leaving out rows that lie far from the rest.
        columns, exclude, reverse
            The features to analyse, to leave out and to reverse key: names, patterns such as
            "Q*", or ranges such as "A1:O5".
        index
            The column that labels the rows. By default they keep the table's own index.
        missing
            Codes that mean a missing value, or a dict from names or patterns to such codes.
        answers
            Worded answers from the lowest to the highest, which become 1, 2, and so on, or several
            such lists. The usual English scales and answers such as "2 - Disagree" need none.
        weights, covariates
            Case weights, and variables to regress out: names of columns, or values for each row.
        clusters
            The group, such as a class, within which rows are not independent: a column's name, or
            a label for each row. Errors, tests, the choice of k and resampling allow for it.
        labels
            Longer descriptions of the features.
        screen
            Whether to look for what is no data, such as ids, totals, metadata and missing codes.

        Examples
        --------
        >>> from spikefactor.datasets import holzinger_swineford
        >>> sample = Sample.from_rows(holzinger_swineford(), columns="t0*")
        >>> sample.n_obs, sample.n_features, sample.drop("t02_cubes").n_features
        (301, 9, 8)
        """
        options = Options(
            columns,
            exclude,
            index,
            missing,
            reverse,
            weights,
            covariates,
            screen,
            answers,
            labels or {},
            clusters,
        )
        if is_lazy(table):
            if transform not in (None, "none") or clusters is not None:
                raise DataError("Lazy data take no transform and no clusters. Load the rows first.")
            from spikefactor.sample.lazy.one_pass import estimate_lazily

            features, n_obs, estimate = estimate_lazily(table, options, estimator, gaps, transform)
            return cls(features, n_obs, estimate.notes, estimate, None, dict(labels or {}))
        rows, coding = prepare(table, options)
        rows, change = transformed(
            rows, transform or ("none" if estimator == "polychoric" else None)
        )
        settled = tuple(compress(CHOICES, (estimator, transform, keep_strays)))
        # A gene that one cell has is no binary item.
        estimator = estimator or ("pearson" if change and change.name == "counts" else None)
        source = settle(rows, estimator, gaps, coding)._replace(transform=change, settled=settled)
        return cls._from_source(source, labels or {})

    @classmethod
    def from_covariance(cls, matrix: Any, *, n_obs: int, repair: bool = False) -> Self:
        """Wrap a covariance or correlation matrix, or one triangle of it, from `n_obs` rows.

        A matrix that is indefinite by no more than rounding in print is repaired, with a note.
        `repair` allows that for any other too, such as one of pairwise correlations.

        Examples
        --------
        >>> Sample.from_covariance([[1, 0.5], [0.5, 1]], n_obs=100).eigenvalues(standardize=True)
        array([1.5, 0.5])
        """
        _require_n_obs(n_obs)
        covariance, features, notes = given_matrix(matrix, repair=repair)
        estimate = Estimate(np.zeros(len(features)), trimmed_root(covariance, int(n_obs)))
        return cls(features, int(n_obs), tuple(notes), estimate)

    @classmethod
    def from_root(cls, root: Array, *, mean: Array, features: Sequence[str], n_obs: int) -> Self:
        """Wrap the covariance RᵀR of `n_obs` rows, given as R with at most p rows, and their mean.

        No p x p matrix is formed, which suits simulated and wide data.

        Examples
        --------
        >>> Sample.from_root(np.eye(2), mean=np.zeros(2), features=["a", "b"], n_obs=50).dof
        49.0
        """
        _require_n_obs(n_obs)
        root, mean, names = np.asarray(root, float), np.asarray(mean, float), tuple(features)
        require_distinct(names)
        p = len(names)
        if not (root.shape[1:] == mean.shape == (p,) and len(root) <= p):
            raise DataError(
                f"The root has shape {root.shape} and the mean {mean.shape}. Give each one column "
                f"for each of the {p:,} features, and the root no more rows than columns."
            )
        if not (np.isfinite(root).all() and np.isfinite(mean).all() and root.any(axis=0).all()):
            raise DataError("Give a finite root and mean, and leave out features that never vary.")
        return cls(names, int(n_obs), (), Estimate(mean, root))

    @classmethod
    def _from_source(
        cls, source: Source, labels: Mapping[str, str], estimate: Estimate | None = None
    ) -> Self:
        table, findings = source.table, source_notes(source)
        estimate = estimate or estimate_of(source)
        kept = {name: labels[name] for name in table.features if name in labels} if labels else {}
        notes = (*table.notes, *findings, *estimate.notes)
        sample = cls(table.features, len(table.values), notes, estimate, source, kept)
        return replace(sample, notes=(*notes, *more)) if (more := sample._cautions()) else sample

    def prepared(self) -> Self:
        """Return the sample on which `rank_posterior` and `analyze` work.

        Where the rows call for it, random walks are differenced, stray rows are left out,
        autocorrelated noise is filtered, heavy tails get Student-t weights, and skewed items get
        latent correlations. Each step adds a note. The options `transform`, `keep_strays` and
        `estimator` of `from_rows` override them. A sample that needs none is returned as it is.

        Examples
        --------
        >>> from spikefactor.datasets import holzinger_swineford
        >>> levels = Sample.from_rows(holzinger_swineford().apply(lambda x: x - x.mean()).cumsum())
        >>> levels.prepared().transform
        'differences'
        """
        return self._prepared or self

    @cached_property
    def _prepared(self) -> Self | None:
        if self._source is None:
            return None
        with blas_threads_for(self._source.table.values.size):
            decided = decide(self._source, self._estimate, self._dependence)
        prepared = decided and self._from_source(decided[0], self.labels, decided[1])
        if prepared and prepared.transform != self.transform:
            _refuse_totals(prepared, f"These features' {prepared.transform}", f" {OVERRIDE}")
        return prepared

    def select(self, *features: Names) -> Self:
        """Return the sample of these features, given by name or pattern, estimated afresh."""
        return self._take([j for each in features for j in find(each, self.features)], ())

    def drop(self, *features: Names) -> Self:
        """Return the sample without these features, given by name or pattern."""
        dropped = sorted({j for each in features for j in find(each, self.features)})
        return self._drop([self.features[j] for j in dropped], "Dropped on request")

    def _drop(self, names: Sequence[str], reason: str) -> Self:
        note = Note(Kind.COLUMNS_LEFT_OUT, f"{reason}: {list_names(names)}.", names)
        gone = set(names)
        kept = [j for j, name in enumerate(self.features) if name not in gone]
        return self._take(kept, (note,) * bool(names))

    def _take(self, positions: list[int], notes: tuple[Note, ...]) -> Self:
        columns = np.array(list(dict.fromkeys(positions)), int)
        require_size((self.n_obs, len(columns)), notes)
        if self._source:
            source = self._source.take_columns(columns)
            source = source._replace(table=source.table.noting(*notes)).cleaned()
            return self._from_source(source, self.labels)
        root = self._estimate.root[:, columns]
        root = matrix_root(root.T @ root) if len(root) > len(columns) else root
        features = tuple(self.features[column] for column in columns)
        labels = {name: self.labels[name] for name in features if name in self.labels}
        mean, efficiency = self.mean[columns], self.reliability[columns]
        estimate = replace(self._estimate, mean=mean, root=root, efficiency=efficiency)
        return type(self)(features, self.n_obs, (*self.notes, *notes), estimate, None, labels)


def _require_n_obs(n_obs: int) -> None:
    if not (isinstance(n_obs, numbers.Real) and n_obs >= FEWEST_ROWS and n_obs % 1 == 0):
        raise DataError(
            f"n_obs must be the number of rows behind the matrix, a whole number of at least "
            f"{FEWEST_ROWS}, not {n_obs!r}."
        )


def dependent_features(sample: Sample) -> tuple[str, ...]:
    """Return the fewest features to leave out so that none is a total or a copy of others."""
    found = sample._dependence
    return () if found.is_by_design else tuple(sample.features[j] for j in found.redundant)


def as_sample(data: Data) -> Sample:
    """Return the sample that a method works on, and refuse a total or a copy of other features.

    A `Sample` passes as it is, and anything else is read as rows.
    """
    sample = data if isinstance(data, Sample) else Sample.from_rows(data)
    _refuse_totals(sample, "These features")
    return sample


def _refuse_totals(sample: Sample, what: str, otherwise: str = "") -> None:
    if redundant := list(dependent_features(sample)):
        involved = list_names(sample.features[j] for j in sample._dependence.columns)
        raise DataError(
            f"{what} are exactly collinear: {involved}. But for any rounding, some are "
            f"sums or copies of others, as a total is of its items. Leave them out, as with "
            f"sample.drop({', '.join(map(repr, redundant))}) or exclude={redundant}.{otherwise}"
        )
