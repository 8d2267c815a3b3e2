"""The data as every method sees them: `Sample` and the estimators of its covariance."""

from spikefactor.sample.columns.frames import match_columns
from spikefactor.sample.core import Data, Sample, as_sample, dependent_features
from spikefactor.sample.derived import noting_first, with_estimator, without_rows
from spikefactor.sample.influence.units import influence_of
from spikefactor.sample.quantities import (
    centred_rows,
    has_bounded_items,
    has_missing_values,
    is_recoded,
    is_wide,
    matrix_of,
    missing_treatment,
    pivots_of,
    root_of,
    scale_of,
    table_of,
)
from spikefactor.sample.resampling import random_halves, resample, reweighted

__all__ = [
    "Data",
    "Sample",
    "as_sample",
    "centred_rows",
    "dependent_features",
    "has_bounded_items",
    "has_missing_values",
    "influence_of",
    "is_recoded",
    "is_wide",
    "match_columns",
    "matrix_of",
    "missing_treatment",
    "noting_first",
    "pivots_of",
    "random_halves",
    "resample",
    "reweighted",
    "root_of",
    "scale_of",
    "table_of",
    "with_estimator",
    "without_rows",
]
