"""Replicates of a sample: drawn with replacement, split into halves or groups, or reweighted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from spikefactor.numerics.arrays import Array
from spikefactor.numerics.covariance.row_influence import outer_products
from spikefactor.numerics.random_matrix import wishart_root
from spikefactor.sample.core import Sample
from spikefactor.sample.quantities import table_of
from spikefactor.sample.source import Source, estimate_of


def resample(sample: Sample, rng: np.random.Generator) -> Sample:
    """Return a bootstrap replicate with the same features, estimated in the same way.

    Clusters are drawn whole. Without rows, it is the covariance of `n_effective` Gaussian rows.
    """
    if sample._source:
        return _replicate(sample, sample._source.resample(rng))
    root = sample._estimate.root
    root = wishart_root(round(sample.dof), len(root), rng)[0] @ root
    return replace(sample, _estimate=replace(sample._estimate, root=root), _is_replicate=True)


def random_halves(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """Return two random halves of the rows, with the same features and each cluster whole."""
    first, second = sample._require_rows().split(rng)
    return _replicate(sample, first), _replicate(sample, second)


def group_samples(sample: Sample, membership: pd.Categorical) -> list[Sample]:
    """Return each group's own sample, of the values from which any covariates were removed."""
    source, table = sample._require_rows(), replace(table_of(sample), design=None, notes=())
    parts = (
        table.take_rows(membership.codes == code) for code in range(len(membership.categories))
    )
    return [_replicate(sample, source._replace(table=part, slopes=None)) for part in parts]


def _replicate(sample: Sample, source: Source) -> Sample:
    rows, estimate = len(source.table.values), estimate_of(source)
    return replace(sample, n_obs=rows, _estimate=estimate, _source=source, _is_replicate=True)


def reweighted(sample: Sample, weights: Array) -> Array:
    """Return Pearson's p x p covariance of complete rows under each row of `weights`."""
    table, p = table_of(sample), sample.n_features
    shares = weights / weights.sum(axis=1, keepdims=True)
    centred, result = table.values - sample.mean, np.empty((len(shares), p, p))
    for share, matrix in zip(shares, result, strict=True):
        scaled = centred * np.sqrt(share)[:, None]
        np.matmul(scaled.T, scaled, out=matrix)
    return (result - outer_products(shares @ centred)) * (sample.n_obs / sample.dof)
