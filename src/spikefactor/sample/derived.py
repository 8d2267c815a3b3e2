"""Samples that come of another: with other rows, features, notes or another estimator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spikefactor.notes import Kind, Note
from spikefactor.sample.core import Sample
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.quantities import has_missing_values
from spikefactor.sample.source import CHOICES


def without_rows(sample: Sample) -> Sample:
    """Return the estimate as if it were the covariance of `n_effective` Gaussian rows."""
    estimate = Estimate(sample.mean, sample._estimate.root)
    return replace(sample, n_obs=round(sample.dof + 1), _estimate=estimate, _source=None)


def without_clusters(sample: Sample) -> Sample:
    """Return the same estimate, as if its rows were independent."""
    source = sample._require_rows()
    return replace(sample, _source=source._replace(table=replace(source.table, clusters=None)))


def with_estimator(sample: Sample, estimator: str, *, gaps: str = "auto") -> Sample:
    """Return the same rows, with any weights, covariates and clusters, under another estimator."""
    if estimator == sample.estimator and (gaps == "auto" or not has_missing_values(sample)):
        return sample
    source = sample._require_rows().with_estimator(estimator)
    notes = tuple(n for n in source.table.notes if n.kind not in (Kind.LATENT, Kind.HEAVY_TAILS))
    settled = tuple(each for each in CHOICES if each in (*source.settled, "estimator"))
    gaps = source.gaps if source.gaps == "listwise" else gaps
    source = source._replace(table=source.table.with_notes(notes), settled=settled, gaps=gaps)
    return sample._from_source(source, sample.labels)


def dropping_columns[S: Sample](sample: S, names: Sequence[str], reason: str) -> S:
    """Return the sample without these features, and with a note of the reason."""
    return sample._drop(names, reason)


def dropping_rows(
    sample: Sample, rows: np.ndarray, reason: str, kind: Kind = Kind.ROWS_LEFT_OUT
) -> Sample:
    """Return the sample without the rows that a mask marks, and with a note of the reason."""
    source = sample._require_rows()
    source = source.with_table(source.table.without_rows(rows, reason, kind))
    return sample._from_source(source, sample.labels)


def noting_first(sample: Sample, notes: Sequence[Note]) -> Sample:
    """Return the sample with notes on what was done before it, which `select` keeps too."""
    source = sample._source
    if source and notes:
        source = source._replace(table=source.table.with_notes((*notes, *source.table.notes)))
    return replace(sample, notes=(*notes, *sample.notes), _source=source)
