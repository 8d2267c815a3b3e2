"""`predict`: scores, filled values and densities of new rows, with intervals."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, ndtri, stdtrit

from spikefactor.arguments import interval_level
from spikefactor.errors import DataError, list_names
from spikefactor.factor.labels import row_coordinates
from spikefactor.notes import notes_as_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.numerics.threads import blas_threads_for
from spikefactor.parallel import generator
from spikefactor.posterior.prediction import mixtures
from spikefactor.posterior.prediction.conditional import Moments, condition, mixed, volatilities
from spikefactor.posterior.prediction.new_rows import NewRows
from spikefactor.sample import Data
from spikefactor.sample.preparation import beside

SUFFIXES = ("", "_lower", "_upper")


def predict(
    result: xr.DataTree | mixtures.Analysed,
    rows: Any,
    *,
    ci_prob: float | None = None,
    groups: Any = None,
    covariates: Any = None,
    data: Data | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> xr.Dataset:
    """Score new rows, fill their missing values, and say how likely each row is.

    Parameters
    ----------
    result
        A posterior, or an analysis. With an analysis, the filled values and the densities are
        averaged over the plausible numbers of factors, and the scores are those of its `fit`.
    rows
        A table, or one row as a Series, a dict or a vector. Columns are matched by name. They are
        read as the fitted rows were, so pass them as they were recorded.
    ci_prob
        The intervals' probability. By default, ArviZ's.
    groups
        For a model of several groups, a column's name or a label for each row. A row with no
        label is averaged over the groups, by the probability that it belongs to each.
    covariates
        The new rows' covariates, if the sample had any and they are not columns of `rows`.
    data
        The fitted rows, needed only where the result does not record their means and scales.
    random_seed
        The same seed gives the same result.

    Returns
    -------
    xarray.Dataset
        `rows` over `obs` and `feature`, in the data's units, and `scores` over `obs` and `factor`,
        each with `_lower` and `_upper`. `log_density` is that of each row's observed values.

    Examples
    --------
    >>> import spikefactor as sf
    >>> tests = sf.datasets.holzinger_swineford().filter(like="t0")
    >>> analysis = sf.analyze(tests[:250], sampling_seconds=0)
    >>> pupil = tests.iloc[260].mask(tests.columns == "t02_cubes")
    >>> cubes = predict(analysis, pupil).sel(feature="t02_cubes").squeeze()
    >>> bool(cubes["rows_lower"] < tests["t02_cubes"].iloc[260] < cubes["rows_upper"])
    True
    """
    level = interval_level(ci_prob)
    if not (
        isinstance(result, mixtures.Analysed) or "posterior" in getattr(result, "children", ())
    ):
        raise DataError(
            "Pass a posterior from sample_posterior or an analysis from analyze, and then the rows."
        )
    preprocessing = mixtures.preprocessing_for(result, data)
    new, df = NewRows(rows, preprocessing, covariates), preprocessing.attrs["df"]
    if isinstance(result, xr.DataTree):
        mixture = mixtures.posterior_mixture(result, preprocessing)
    else:
        mixture = mixtures.analysis_mixture(result, data, df, generator(random_seed))
    log_weights = _log_weights(mixture, new.frame, groups)
    n_obs = preprocessing.attrs["n_effective"]
    with blas_threads_for(new.lower.size):
        parts = [
            condition(mixtures.with_uncertain_mean(distribution, n_obs), new.lower, new.upper)
            for distribution in mixture.parts
        ]
    found, weights = _combined(parts, log_weights, new.missing, is_by_group=bool(mixture.groups))
    reach = _reach(level, mixture.parts[0].df.mean() + (~new.missing).sum(axis=1))
    spreads = np.sqrt(found.cell_variances)
    if new.is_series:
        exact = np.where(new.lower == new.upper, new.lower, np.nan)
        spreads *= volatilities(mixture.parts[0], exact)[new.missing]
    filled = new.filled(found.cells, spreads, reach[np.nonzero(new.missing)[0]] * spreads, level)
    margin = reach[:, None] * np.sqrt(found.score_variances)
    scores = found.scores, found.scores - margin, found.scores + margin
    arrays = {
        **{f"rows{end}": (("obs", "feature"), filled[at]) for at, end in enumerate(SUFFIXES)},
        **{f"scores{end}": (("obs", "factor"), scores[at]) for at, end in enumerate(SUFFIXES)},
        "log_density": ("obs", found.log_density + new.log_jacobian),
    }
    labels = {"feature": list(new.given.columns), "factor": mixture.factors}
    if mixture.groups:
        arrays["group_probability"], labels["group"] = (("obs", "group"), weights.T), mixture.groups
    attrs = {"ci_prob": level, **notes_as_attrs([*mixture.notes, *new.notes])}
    coords = row_coordinates(new.given.index, labels)
    return xr.Dataset(arrays, coords, attrs).assign_coords(labels)


def _log_weights(mixture: mixtures.Mixture, frame: pd.DataFrame, groups: Any) -> Array:
    """Return the log of each part's weight in each row, before the row's values are seen."""
    weights = np.outer(mixture.weights, np.ones(len(frame)))
    if groups is not None:
        if not mixture.groups:
            raise DataError("This is no model of several groups. Leave out groups=.")
        if pd.api.types.is_scalar(groups) and groups not in frame.columns:
            groups = pd.Series(groups, frame.index)
        given = beside(frame, groups, "groups")[0].iloc[:, 0]
        is_known, codes = given.notna().to_numpy(), pd.Index(mixture.groups).get_indexer(given)
        if len(unknown := given[is_known & (codes < 0)].unique()):
            raise DataError(
                f"The model has no group {list_names(unknown)}. Its groups are "
                f"{list_names(mixture.groups)}."
            )
        weights = np.where(is_known, np.arange(len(weights))[:, None] == codes, weights)
    with np.errstate(divide="ignore"):
        return np.log(weights)


def _combined(
    parts: list[Moments], log_weights: Array, missing: np.ndarray, *, is_by_group: bool
) -> tuple[Moments, Array]:
    """Mix the parts. A row's values tell of its group, but one row does not change P(k)."""
    densities, scores, score_variances, cells, cell_variances = map(list, zip(*parts, strict=True))
    joint = log_weights + densities
    density = logsumexp(joint, axis=0)
    weights = np.exp(joint - density if is_by_group else log_weights)
    of_scores = scores[0], score_variances[0]
    if is_by_group:
        of_scores = mixed(scores, score_variances, weights[:, :, None])
    of_cells = mixed(cells, cell_variances, weights[:, np.nonzero(missing)[0]])
    return Moments(density, *of_scores, *of_cells), weights


def _reach(level: float, df: Array) -> Array:
    """Return the standard deviations to each side that hold this much of a t or a normal."""
    tail = (1 + level) / 2
    return np.where(np.isinf(df), ndtri(tail), stdtrit(df, tail) * np.sqrt(1 - 2 / df))
