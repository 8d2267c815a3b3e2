"""Factor scores and residuals, for the fitted rows or for new ones."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from spikefactor.errors import DataError, list_names, look_up
from spikefactor.factor.fit import FactorFit, require_fit
from spikefactor.factor.labels import labelled_dataset, row_coordinates
from spikefactor.factor.scores.score_weights import (
    WEIGHTS,
    matrix_scores,
    score_quality,
    score_rows,
    scored_model,
)
from spikefactor.notes import Kind, Note, notes_as_attrs
from spikefactor.numerics.arrays import DEFAULT_SEED, Array, Seed
from spikefactor.parallel import generator
from spikefactor.sample import Data, Sample, centred_rows, pivots_of, table_of
from spikefactor.sample.columns.frames import match_columns
from spikefactor.sample.columns.keying import reflection
from spikefactor.sample.covariance.given_matrix import require_centred
from spikefactor.sample.quantities import change_of_slopes, coding_of
from spikefactor.suitability import require


class _Rows(NamedTuple):
    """Centred rows on the fit's scale, with NaN for a missing value."""

    values: Array
    index: pd.Index


def factor_scores(
    fit: FactorFit,
    data: Data,
    *,
    method: str = "regression",
    sample: Data | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> xr.DataArray:
    """Return each row's scores, over `obs` and `factor`, under the rows' own labels.

    The attribute `determinacy` holds each score's correlation with its factor.

    Parameters
    ----------
    data
        The fitted rows or new ones. Columns are matched by name, and others are ignored. A row
        with missing values is scored from the values that it has.
    method
        "regression", "bartlett", "ten_berge", or "mdfa" for the F of `mdfa_scores`.
    sample
        The fitted sample. New rows need it if it reversed items, removed covariates, normalised
        counts or scored ordinal items, so that the same is done to them.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford()
    >>> factor_scores(sf.fit_factors(pupils, 4), pupils).shape
    (301, 4)
    """
    require_fit(fit)
    look_up({**WEIGHTS, "mdfa": None}, method, "kind of scores")
    if method == "mdfa":
        scores = mdfa_scores(fit, data, random_seed=random_seed)["common"].rename("scores")
        # F is one of the sets of factors that fit, so its determinacy is the model's own.
        return scores.assign_attrs(method=method, determinacy=score_quality(fit).determinacy)
    rows = _new_rows(fit, data, sample)
    values = score_rows(rows.values, *scored_model(fit), method)
    scores = _label(fit, rows.index, scores=("factor", values))["scores"]
    return scores.assign_attrs(
        method=method,
        determinacy=score_quality(fit, method).determinacy,
        **notes_as_attrs(_missing_value_notes(rows, values)),
    )


def factor_residuals(
    fit: FactorFit, data: Data, *, method: str = "regression", sample: Data | None = None
) -> xr.DataArray:
    """Return x − mean − Λf for each row, in the data's units. A missing value stays so.

    With polychoric correlations, x is an answer's expected latent value. The options are those of
    `factor_scores`.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford()
    >>> factor_residuals(sf.fit_factors(pupils, 4), pupils).shape
    (301, 24)
    """
    require_fit(fit)
    look_up(WEIGHTS, method, "kind of scores")
    rows = _new_rows(fit, data, sample)
    root, rotated, uniquenesses = scored_model(fit)
    scores = score_rows(rows.values, root, rotated, uniquenesses, method)
    residuals = (rows.values - scores @ rotated.loadings.T) * fit.scale.values
    return _label(fit, rows.index, residuals=("feature", residuals))["residuals"]


def mdfa_scores(fit: FactorFit, data: Data, *, random_seed: Seed = DEFAULT_SEED) -> xr.Dataset:
    """Return MDFA's own scores of the fitted rows: F as `common` and E as `unique`.

    They have mean zero, FᵀF/n = Φ, EᵀE/n = I and FᵀE = 0, and ‖X − FΛᵀ − EΨ‖²/n is the loss.
    The data leave k of their p + k directions free, and `random_seed` fills those.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford()
    >>> list(mdfa_scores(sf.fit_factors(pupils, 4), pupils))
    ['common', 'unique']
    """
    require_fit(fit)
    sample = fit.fitted_sample(data)
    require("mdfa_scores", sample)
    if sample.dof < (needed := sample.n_features + fit.k):
        raise DataError(
            f"MDFA's own scores need p + k = {needed:,} degrees of freedom, and the rows have "
            f'{sample.dof:,.0f}. Use method="regression".'
        )
    common, unique = matrix_scores(
        centred_rows(sample, standardize=fit.standardize),
        fit.rotated.orthogonal(),
        fit.psi2.values,
        sample.dof,
        generator(random_seed),
    )
    common = common @ np.linalg.cholesky(fit.factor_correlation.values).T
    return _label(fit, sample.index, common=("factor", common), unique=("feature", unique))


def _new_rows(fit: FactorFit, data: Data, sample: Data | None) -> _Rows:
    rows = _centred_rows(fit, data, sample)
    if not fit.has_means:
        require_centred(rows.values / np.linalg.norm(fit.root.values, axis=0))
    return rows


def _centred_rows(fit: FactorFit, data: Data, sample: Data | None) -> _Rows:
    if isinstance(data, Sample):
        require("scores", data)
        if not _must_be_read_again(fit, data, sample):
            return _of_sample(fit, data, sample)
        data = _as_recorded(fit, data)
    if sample is not None:
        fitted = fit.fitted_sample(sample)
        aligned = fitted.align(data)
        completed = fitted.completed(standardize=fit.standardize, rows=data)
        return _Rows(np.where(aligned.isna(), np.nan, completed), aligned.index)
    if fit.takes_raw_rows:
        frame = match_columns(data, fit.features, fit.codebook)
        return _Rows((frame.to_numpy() - fit.mean.values) / fit.scale.values, frame.index)
    try:
        fitted = fit.fitted_sample(data)
    except DataError as error:
        raise DataError(
            "The fitted sample reversed, transformed or scored items, or removed covariates, and "
            "these rows need the same. Pass that Sample as the data to score its own rows, or "
            "as sample= to score new ones."
        ) from error
    return _centred_rows(fit, data, fitted)


def _must_be_read_again(fit: FactorFit, new: Sample, fitted: Data | None) -> bool:
    """Whether these are new rows whose values need the fitted sample's thresholds or slopes.

    By their own, they would be centred on themselves, and differ from the fitted rows in nothing.
    But rows from new batches have only slopes of their own.
    """
    if (coding := coding_of(new)) is not None:
        is_alone = fitted is None and fit.estimator != "polychoric"
        if is_alone or (isinstance(fitted, Sample) and coding_of(fitted) is coding):
            return False
    elif not (_is_rescaled(fit) or _is_rescaled(new) or fit.has_note(Kind.COVARIATES)):
        return False
    try:
        fit.fitted_sample(new)
    except DataError:
        return True
    return False


def _is_rescaled(source: Sample | FactorFit) -> bool:
    return source.estimator == "polychoric" or source.transform == "counts"


def _as_recorded(fit: FactorFit, sample: Sample) -> pd.DataFrame:
    """Return a sample's rows before reverse keying. Counts come back at a common depth."""
    table, are_counts = table_of(sample), sample.transform == fit.transform == "counts"
    if table.n_covariates or not (are_counts or sample.transform == "none"):
        raise DataError(
            "This Sample was adjusted by its own covariates or transform, so its values are on "
            "different scales from the fitted ones. Pass the new rows as a table, with the fitted "
            "Sample as sample=."
        )
    offsets, signs = reflection(sample.features, table.pivots)
    values = np.expm1(table.values) if are_counts else table.values
    return pd.DataFrame(offsets + signs * values, table.index, list(sample.features))


def _kind_of_values(source: Sample | FactorFit) -> tuple[str, bool]:
    return source.transform, source.estimator == "polychoric"


def _of_sample(fit: FactorFit, sample: Sample, fitted: Data | None) -> _Rows:
    if _kind_of_values(sample) != _kind_of_values(fit):
        sample = sample.prepared()
    if _kind_of_values(sample) != _kind_of_values(fit):
        raise DataError(
            f"The fit has estimator={fit.estimator!r} and transform={fit.transform!r}, so this "
            "sample's values are on different scales. Build both with the same estimator and "
            "transform."
        )
    columns = pd.Index(sample.features).get_indexer(pd.Index(fit.features))
    if (columns < 0).any():
        absent = list_names(np.array(fit.features)[columns < 0])
        raise DataError(f"The sample lacks the features {absent}. Add them, or pass a table.")
    values = centred_rows(sample, standardize=False)[:, columns]
    values += sample.mean[columns]
    if coding_of(sample) is not None:
        # The fit may have left out stray rows, and with them their part in the slopes.
        with suppress(DataError):
            values += change_of_slopes(
                sample, fit.fitted_sample(sample if fitted is None else fitted)
            )
    if (own := pivots_of(sample)) != fit.pivots:
        # Undo the sample's reversal of what the fit reversed, and then make the fit's.
        for pivots in ({name: own[name] for name in own.keys() & fit.pivots}, fit.pivots):
            offsets, signs = reflection(fit.features, pivots)
            values = offsets * (fit.transform == "none") + signs * values
    values -= fit.mean.values
    values /= fit.scale.values
    return _Rows(values, sample.index)


def _missing_value_notes(rows: _Rows, scores: Array) -> list[Note]:
    partial = np.count_nonzero(np.isnan(rows.values).any(axis=1))
    unscored = np.count_nonzero(np.isnan(scores).any(axis=1))
    text = f"{partial:,} rows with missing values were scored from the values that they have."
    text += f" {unscored:,} of them have too few, and have no scores." * bool(unscored)
    return [Note(Kind.MISSING_VALUES, text)] * bool(partial)


def _label(fit: FactorFit, index: pd.Index, **variables: tuple[str, Array]) -> xr.Dataset:
    arrays = {name: (("obs", dim), values) for name, (dim, values) in variables.items()}
    coords = row_coordinates(index, [dim for dim, _ in variables.values()])
    return labelled_dataset(arrays, fit.features, fit.factors).assign_coords(coords)
