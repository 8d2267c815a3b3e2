"""Tell whether data are those that a fit was made from, or new ones that are treated alike."""

from collections.abc import Iterator

import numpy as np

from spikefactor.errors import DataError, list_names
from spikefactor.factor.factor_model import FactorModel
from spikefactor.notes import Kind
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.sample import Data, Sample, as_sample, pivots_of, root_of, with_estimator

# Two covariances are the same data's if they agree to this share of the standard deviations.
SAME_DATA = 1e-6
# A fit does not record these options of its sample, so a plain table cannot be treated alike.
UNRECORDED = (Kind.RECODED, Kind.COVARIATES, Kind.MISSING_CODES, Kind.WEIGHTS, Kind.CLUSTERS)
OTHER_DATA = (
    "These data do not give the covariance that was fitted. Pass the same table as to fit_factors, "
    "or the same Sample if it was built with options, such as weights or clusters. The fit of an "
    "analysis is of its `sample`."
)


def fitted_sample(fit: FactorModel, data: Data) -> Sample:
    """Return the `Sample` that was fitted, and refuse any other data."""
    for sample in _readings(fit, data):
        if _was_fitted(fit, sample):
            return sample
    raise DataError(OTHER_DATA)


def matched_sample(fit: FactorModel, data: Data) -> tuple[Sample, bool]:
    """Return the fitted sample, or else new data estimated in its way, and whether they are new."""
    alike = []
    for sample in _readings(fit, data):
        if _was_fitted(fit, sample):
            return sample, False
        is_alike = (sample.estimator, sample.transform) == (fit.estimator, fit.transform)
        if sample.features == fit.features and (is_alike or sample.rows is None):
            alike.append(sample)
    if not isinstance(data, Sample) and fit.has_note(*UNRECORDED):
        raise DataError(f"{OTHER_DATA} Held-out rows need a Sample with the same options too.")
    if not alike:
        if absent := [name for name in fit.features if name not in sample.features]:
            raise DataError(
                f"The held-out data lack these features, or are constant in them: "
                f"{list_names(absent)}. Add them, or fit the model without them."
            )
        raise DataError(
            "Held-out data must be treated as the fitted ones were. Pass a Sample with "
            f"estimator={fit.estimator!r} and transform={fit.transform!r}."
        )
    if alike[0].rows is not None and (plain := sorted(fit.pivots.keys() - pivots_of(alike[0]))):
        raise DataError(
            f"The fitted sample reversed {list_names(plain)}, and the held-out one did not. Build "
            "both with the same reverse=."
        )
    return alike[0], True


def _readings(fit: FactorModel, data: Data) -> Iterator[Sample]:
    """Yield the data as they are, as `analyze` prepares them, and under the fit's own options."""
    yield (sample := _of_features(fit, as_sample(data)))
    yield sample.prepared()
    if not isinstance(data, Sample) and sample.transform != fit.transform:
        yield (sample := _of_features(fit, Sample.from_rows(data, transform=fit.transform)))
    if sample.rows is not None and sample.estimator != fit.estimator:
        yield with_estimator(sample, fit.estimator)


def _of_features(fit: FactorModel, sample: Sample) -> Sample:
    has_more = sample.features != fit.features and set(fit.features) <= set(sample.features)
    return sample.select(fit.features) if has_more else sample


def _was_fitted(fit: FactorModel, sample: Sample) -> bool:
    if sample.features != fit.features or sample.n_obs != fit.n_obs:
        return False
    if fit.has_note(Kind.CLUSTERS) and sample.rows is not None and sample.clusters is None:
        return False
    roots = root_of(sample, standardize=fit.standardize), fit.root.values
    deviations = np.sqrt(column_squares(fit.root.values))
    probe = np.cos(np.arange(sample.n_features)) / deviations
    given, fitted = (root.T @ (root @ probe) / deviations for root in roots)
    return bool(np.linalg.norm(given - fitted) <= SAME_DATA * np.linalg.norm(fitted))
