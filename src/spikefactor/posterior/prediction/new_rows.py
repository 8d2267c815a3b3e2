"""New rows on their way to a model's variables, and predictions on their way back."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial.hermite_e import hermegauss
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr, ndtri

from spikefactor.errors import DataError
from spikefactor.factor.scores.ordinal_likelihood import FAR
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample import Sample
from spikefactor.sample.columns.frames import as_frame, match_columns
from spikefactor.sample.columns.keying import reflection
from spikefactor.sample.covariance.given_matrix import require_centred
from spikefactor.sample.decisions.series_repairs import date_order
from spikefactor.sample.lazy.sparse import is_annotated
from spikefactor.sample.preparation import beside
from spikefactor.sample.preprocessing import source_of
from spikefactor.sample.transforms import TRANSFORMS

# Points of the quadrature for the mean of a continuous feature with a margin of its own.
QUADRATURE = hermegauss(21)
# Equally likely values of a standard normal, which stand for the rows that an item may be in.
TYPICAL = ndtri((np.arange(40) + 0.5) / 40)


class NewRows:
    """Rows as a model reads them: between `lower` and `upper`, which are equal unless ordinal.

    `log_jacobian` turns a density of the model's variables into one of the values.
    """

    def __init__(self, rows: Any, preprocessing: xr.Dataset, covariates: Any) -> None:
        self._source = source = source_of(preprocessing)
        frame, features = as_table(rows), source.table.features
        if covariates is None and source.coding and is_annotated(rows):
            covariates = rows.obs
        extra = frame if covariates is None else beside(frame, covariates, "covariates")[0]
        # Covariates that come as an array are in the order that they had.
        if source.coding and list(extra) == list(map(str, range(len(source.coding.names)))):
            extra = extra.set_axis(source.coding.names, axis=1)
        given = match_columns(frame, features, source.table.codebook)
        self._change = source.transform.name if source.transform else "none"
        self.is_series = self._change in ("differences", "returns")
        if self.is_series and (order := date_order(given.to_numpy(), given.index)) is not None:
            frame, extra, given = (each.iloc[order] for each in (frame, extra, given))
        self.frame, self.given = frame, given
        if self.is_series and len(frame) < 2:
            raise DataError(
                f"The model is of the {TRANSFORMS[self._change]}. Pass the row before this one too."
            )
        table = source.apply(frame.copy() if self._change == "counts" else frame, extra)
        # The first row of a series has no change, and so counts as wholly missing.
        lead = ((int(self.is_series), 0), (0, 0))
        self._values = np.pad(table.values, lead, constant_values=np.nan)

        def part(slopes: str) -> Any:
            if slopes not in preprocessing:
                return np.zeros(len(features))
            return np.pad(table.design @ preprocessing[slopes].values, lead)

        self._removed, self._scale = part("slopes"), preprocessing["scale"].values
        self._location = preprocessing["location"].values + part("latent_slopes")
        self._margins = _margins(preprocessing)
        bounds = np.array([self._values, self._values])
        slopes = np.ones(self._values.shape) / self._scale
        for j, margin in self._margins.items():
            bounds[:, :, j], slopes[:, j] = margin.forward(self._values[:, j], slopes[:, j])
        self.missing = np.isnan(self._values)
        self.lower, self.upper = (
            np.where(self.missing, np.nan, bounds - self._location) / self._scale
        )
        is_of_matrix = "reading" not in preprocessing.attrs and not self._location.any()
        if is_of_matrix and np.isfinite(preprocessing.attrs["n_effective"]):
            require_centred(self.lower)
        self.log_jacobian = np.where(self.missing, 0, np.log(slopes)).sum(axis=1)

    @property
    def notes(self) -> list[Note]:
        """Say if the densities are of transformed values."""
        text = f"The scores and densities are those of the {TRANSFORMS[self._change]}."
        return [Note(Kind.TRANSFORMED, text)] * (self._change != "none")

    def filled(self, means: Array, spreads: Array, reach: Array, level: float) -> Array:
        """Return the rows, their lower and their upper bounds, in the units that they came in.

        The missing cells' variables have these `means` and standard deviations, and their
        intervals extend by `reach` to each side.
        """
        rows, columns = np.nonzero(self.missing)
        scale = self._scale[columns]
        means = np.broadcast_to(self._location, self.missing.shape)[self.missing] + scale * means
        cells = means + np.outer([0, -1, 1], scale * reach)
        for j, margin in self._margins.items():
            if (own := columns == j).any():
                cells[:, own] = margin.backward(cells[:, own], scale[own] * spreads[own], level)
        result = np.array([self._values] * 3)
        result[:, rows, columns] = cells
        offsets, signs = reflection(self._source.table.features, self._source.table.pivots)
        result = self._untransformed(result + self._removed, offsets + signs * self.given.values)
        result = np.where(self.given.isna(), (result - offsets) * signs, self.given)
        return np.array([result[0], result[1:].min(axis=0), result[1:].max(axis=0)])

    def _untransformed(self, result: Array, given: Array) -> Array:
        if self._change == "counts":
            scaled = np.expm1(result).clip(0)
            total = np.where(self.missing, 0, scaled[0]).sum(axis=1)
            depths = np.nansum(given, axis=1) / np.where(total > 0, total, np.nan)
            return scaled * depths[:, None]
        if self._source.transform:
            changed = np.isin(self._source.table.features, self._source.transform.features)
            levels, changes = given[:, changed], result[:, :, changed]
            if self._change == "returns":
                result[:, :, changed] = np.exp(_bridged(np.log(levels), changes))
            else:
                result[:, :, changed] = _bridged(levels, changes)
        return result


def as_table(rows: Any) -> pd.DataFrame:
    """Return a table, or one row given as a Series, a dict or a vector, as a DataFrame."""
    if isinstance(rows, Sample):
        raise DataError("Pass the new rows as a table, not as a Sample.")
    if isinstance(rows, xr.DataArray) and rows.ndim == 1:
        rows = rows.to_series()
    if isinstance(rows, dict) and all(map(pd.api.types.is_scalar, rows.values())):
        rows = pd.Series(rows)
    if isinstance(rows, pd.Series):
        rows = pd.DataFrame([rows]).infer_objects()
    elif isinstance(rows, np.ndarray | list | tuple) and np.ndim(rows) == 1:
        rows = [list(rows)]
    frame = as_frame(rows)
    if not len(frame):
        raise DataError("There are no rows to predict. Pass at least one.")
    return frame


def _bridged(levels: Array, changes: Array) -> Array:
    """Fill a series from its predicted changes and their bounds, tied to the levels on each side.

    Between known levels a and b, a random walk with drift C and variance V has at t the mean
    x_a + C_t − C_a + w (x_b − x_a − C_b + C_a) and the variance (1 − w)(V_t − V_a), where
    w = (V_t − V_a) / (V_b − V_a).
    """
    drift, variance = changes[0].cumsum(axis=0), (((changes[2] - changes[1]) / 2) ** 2).cumsum(0)
    known = [
        pd.DataFrame(np.where(np.isnan(levels), np.nan, v)) for v in (levels - drift, variance)
    ]
    start, since = (each.ffill().to_numpy() for each in known)
    end, until = (each.bfill().to_numpy() for each in known)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.nan_to_num((variance - since) / (until - since))
    is_leading = np.isnan(start)
    mean = drift + np.where(is_leading, end, start + share * np.nan_to_num(end - start))
    reach = np.sqrt(np.where(is_leading, until - variance, (1 - share) * (variance - since)))
    return np.array([mean, mean - reach, mean + reach])


class _Continuous:
    """A feature that is a piecewise linear function of a normal variable."""

    def __init__(self, values: Array, scores: Array) -> None:
        self._score = make_interp_spline(values, scores, k=1)
        self._line = make_interp_spline(scores, values, k=1)
        self._lowest = 0 if values[0] >= 0 else -np.inf

    def _value(self, scores: Array) -> Array:
        """Continue the last pieces, but keep counts and other amounts from turning negative."""
        return self._line(scores).clip(self._lowest)

    def forward(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        return self._score(values), slopes * self._score(values, nu=1)

    def backward(self, cells: Array, spreads: Array, level: float) -> Array:
        nodes, weights = QUADRATURE
        mean = self._value(cells[0, :, None] + spreads[:, None] * nodes) @ weights / weights.sum()
        return _around(mean, *self._value(cells[1:]))


class _Ordinal:
    """An item whose answer says between which thresholds a normal variable lies."""

    def __init__(self, values: Array, scores: Array) -> None:
        self._levels, self._thresholds = values, np.append(-FAR, scores.clip(max=FAR))

    def forward(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        """Return the thresholds. An answer that the sample never had counts as the nearest."""
        codes = np.searchsorted((self._levels[1:] + self._levels[:-1]) / 2, values)
        return self._thresholds[[codes, codes + 1]], np.ones(len(values))

    def backward(self, cells: Array, spreads: Array, level: float) -> Array:
        """Return the expected answer, and the run of the likeliest answers.

        Whole answers cannot hold just the level in one row. So a run takes in each answer above
        a height, at which the runs of all rows that leave the item as uncertain hold the level
        on average. Those are the shortest such sets (Sadinle, Lei and Wasserman 2019).
        """
        rounded, alike = np.unique(spreads.round(2).clip(0.01), return_inverse=True)
        means = np.sqrt((1 - rounded**2).clip(0))[:, None] * TYPICAL
        chances, heights = (
            it.reshape(len(means), -1) for it in self._chances(means, rounded[:, None])
        )
        order = np.argsort(-heights, axis=1)
        chances, heights = (np.take_along_axis(it, order, axis=1) for it in (chances, heights))
        # Only the last of equal heights is a place to stop.
        is_stop = np.diff(heights, axis=1, append=-1) < 0
        misses = np.where(is_stop, np.abs(chances.cumsum(axis=1) / len(TYPICAL) - level), np.inf)
        stops = misses.argmin(axis=1)
        lowest = (heights + np.pad(heights[:, 1:], [(0, 0), (0, 1)]))[range(len(stops)), stops] / 2
        chances, heights = self._chances(cells[0], spreads)
        kept = np.where(heights > lowest[alike, None], self._levels, np.nan)
        return _around(chances @ self._levels, np.nanmin(kept, axis=1), np.nanmax(kept, axis=1))

    def _chances(self, means: Array, spreads: Array) -> tuple[Array, Array]:
        """Return the answers' chances, and their heights, which fill dips and peak at one."""
        chances = np.diff(ndtr((self._thresholds - means[..., None]) / spreads[..., None]))
        sides = (np.maximum.accumulate(chances[..., ::way], axis=-1)[..., ::way] for way in (1, -1))
        heights = np.minimum(*sides)
        return chances, np.where(heights == heights.max(axis=-1, keepdims=True), 1, heights)


def _around(mean: Array, lower: Array, upper: Array) -> Array:
    return np.array([mean, np.minimum(lower, mean), np.maximum(upper, mean)])


def _margins(preprocessing: xr.Dataset) -> dict[int, _Continuous | _Ordinal]:
    if "margin_values" not in preprocessing:
        return {}
    names = "margin_values", "margin_scores", "is_ordinal"
    each = zip(*(preprocessing[name].values for name in names), strict=True)
    return {
        j: (_Ordinal if is_ordinal else _Continuous)(values[used], scores[used])
        for j, (values, scores, is_ordinal) in enumerate(each)
        if (used := ~np.isnan(values)).any()
    }
