"""Figures of a factor model: its loadings, their intervals, and its residuals."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spikefactor.errors import DataError
from spikefactor.factor import FactorFit, loading_tables
from spikefactor.factor.inference.residuals import worst_residuals
from spikefactor.plots import style
from spikefactor.plots.style import BLUE, GREY, PALE

if TYPE_CHECKING:
    from spikefactor.analysis import Analysis

# A page has room to name this many rows. Of more features, those that matter most are drawn.
MOST_FEATURES = 60
# The same for a figure that is repeated for each factor, or is as wide as it is high.
FEWER_FEATURES = 40
# A smaller loading is not read, and gets no number.
NUMBERED = 0.2
MOST_FACTORS_NUMBERED = 16
# Past this share of the scale's end a cell is dark, and its number is white.
DARK = 0.6
# The colours span at least this residual, and this many standard errors, so that chance is pale.
LEAST_SPAN, LEAST_SPAN_IN_ERRORS = 0.2, 5
MOST_COLUMNS = 7
NO_FACTORS = "No factors, and so no loadings"


def plot_loadings(
    result: "Analysis | FactorFit", *, max_features: int = MOST_FEATURES, ax: Axes | None = None
) -> Axes:
    """Draw the standardised loadings as a heat map, with the features grouped by factor.

    Of more than `max_features` it draws those that load most on each factor.

    Examples
    --------
    >>> import spikefactor as sf
    >>> fit = sf.fit_factors(sf.datasets.harman(), 4)
    >>> ax = plot_loadings(fit)
    """
    fit = style.part(result, FactorFit, "fit")
    if not fit.k:
        return style.say(style.open_axes(ax), NO_FACTORS)
    pattern = fit.standardized_loadings.to_pandas()
    shown = pattern.loc[_leading(pattern, max_features)]
    ax = style.open_axes(ax, (3.2 + 0.48 * fit.k, 1 + style.ROW_HEIGHT * len(shown)))
    _heat_map(ax, shown, 1, "standardised loading")
    ax.set_xticks(range(fit.k), fit.factors, fontsize="small")
    ax.xaxis.tick_top()
    ax.set_xlabel(_selection_note(len(shown), len(pattern), "load most"), size="small", color=GREY)
    if fit.k <= MOST_FACTORS_NUMBERED:
        for row, column in np.argwhere(shown.abs() >= NUMBERED):
            value = shown.iat[row, column]
            colour = "white" if abs(value) > DARK else "black"
            text = f"{value:.2f}".replace("-", "−")
            ax.text(column, row, text, ha="center", va="center", color=colour, size="x-small")
    return ax


def plot_intervals(
    result: "Analysis | FactorFit | xr.DataTree",
    errors: xr.Dataset | None = None,
    *,
    max_features: int = FEWER_FEATURES,
    figure: Figure | None = None,
) -> Figure:
    """Draw the loadings with their intervals, in a panel for each factor.

    It takes a fit with its `standard_errors`, a posterior, or an analysis. Of an analysis it draws
    the semiparametric posterior, whose intervals do not assume normal rows, or else another.

    Examples
    --------
    >>> import spikefactor as sf
    >>> pupils = sf.datasets.holzinger_swineford()
    >>> fit = sf.fit_factors(pupils, 4)
    >>> len(plot_intervals(fit, sf.standard_errors(fit, pupils)).axes)
    4
    """
    centre, lower, upper, legend = _intervals(result, errors)
    if not (k := centre.shape[1]):
        figure = style.sized_figure(figure, style.PANEL)
        style.say(figure.add_subplot(), NO_FACTORS)
        return figure
    features = _leading(centre, max_features)
    bands, columns = shape = style.grid_shape(k, MOST_COLUMNS)
    height = 0.6 + bands * (0.6 + 0.8 * style.ROW_HEIGHT * len(features))
    figure = style.sized_figure(figure, (2.4 + 1.4 * columns, height))
    axes = style.panels(figure, k, shape, sharex=True, sharey=True)
    rows = np.arange(len(features))
    for ax, factor in zip(axes, centre, strict=True):
        middle, low, high = (each.loc[features, factor] for each in (centre, lower, upper))
        clear = ((low > 0) | (high < 0)).to_numpy()
        ax.axvline(0, color=GREY, linewidth=0.7)
        ax.hlines(rows, low, high, colors=np.where(clear, BLUE, GREY).tolist(), linewidth=1.4)
        ax.plot(middle[clear], rows[clear], "o", color=BLUE, markersize=4)
        ax.plot(middle[~clear], rows[~clear], "o", color=GREY, markersize=3, mfc="white")
        style.label_rows(ax, features)
        ax.grid(axis="y", color=PALE, linewidth=0.5)
        ax.set_axisbelow(True)
        ax.spines["left"].set_visible(False)
        ax.tick_params(labelsize="small")
        ax.set_title(str(factor), fontsize="medium")
    note = _selection_note(len(features), len(centre), "load most")
    figure.supxlabel(f"{legend}\n{note}".strip(), fontsize="small")
    return figure


def plot_residuals(
    result: "Analysis | FactorFit", *, max_features: int = FEWER_FEATURES, ax: Axes | None = None
) -> Axes:
    """Draw the correlations that the factors leave unexplained.

    Of more than `max_features` it draws those that fit worst, and forms no p x p matrix.

    Examples
    --------
    >>> import spikefactor as sf
    >>> fit = sf.fit_factors(sf.datasets.harman(), 4)
    >>> ax = plot_residuals(fit, max_features=12)
    """
    fit = style.part(result, FactorFit, "fit")
    residuals = worst_residuals(fit, max_features)
    names = residuals.index
    side = 2.4 + 0.15 * len(names)
    ax = style.open_axes(ax, (side + 1, side))
    span = max(residuals.abs().max().max(), LEAST_SPAN, LEAST_SPAN_IN_ERRORS / math.sqrt(fit.dof))
    _heat_map(ax, residuals, span, "residual correlation")
    ax.set_xticks(range(len(names)), list(map(style.as_label, names)), rotation=90)
    ax.tick_params(labelsize="x-small")
    note = _selection_note(len(names), len(fit.features), "fit worst")
    ax.set_xlabel(note, size="small", color=GREY)
    return ax


def _leading(pattern: pd.DataFrame, count: int) -> pd.Index:
    """Return at most about `count` features, the strongest of each factor, grouped by factor."""
    if len(pattern) > count:
        top = loading_tables.top_features(
            pattern, pattern.to_numpy(), max(count // pattern.shape[1], 1)
        )
        pattern = pattern.loc[top["feature"].unique()]
    return loading_tables.loading_table(
        pattern.copy(), pattern.to_numpy(), sort=True, cutoff=0
    ).index


def _selection_note(shown: int, total: int, why: str) -> str:
    return f"The {shown} of {total:,} features that {why}" if shown < total else ""


def _heat_map(ax: Axes, table: pd.DataFrame, span: float, label: str) -> None:
    image = ax.imshow(
        table, style.DIVERGING, vmin=-span, vmax=span, aspect="auto", interpolation="none"
    )
    style.label_rows(ax, table.index)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(image, ax=ax, shrink=min(1, 16 / len(table)), aspect=25)
    bar.set_label(label, size="small")
    bar.ax.tick_params(labelsize="small")
    bar.ax.spines[:].set_visible(False)


def _intervals(
    result: object, errors: xr.Dataset | None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, str]:
    """Return the loadings, their lower and upper bounds, and what those are."""
    if errors is not None:
        fit = style.part(result, FactorFit, "fit")
        lower, upper = (errors[f"loadings_{end}"].to_pandas() for end in ("lower", "upper"))
        legend = f"Loading, with {errors.attrs['ci_prob']:.0%} {errors.attrs['method']} interval"
        return fit.loadings.to_pandas(), lower, upper, legend
    if not isinstance(result, xr.DataTree):
        posteriors = getattr(result, "posteriors", {})
        result = posteriors.get("semiparametric", next(iter(posteriors.values()), None))
    if not (isinstance(result, xr.DataTree) and "model" in result.attrs):
        raise DataError(
            "There are no intervals to draw. Pass a posterior, or a fit and its standard_errors."
        )
    from spikefactor.posterior.draw_summary import summarise

    if (loadings := result["posterior"].dataset.get("loadings")) is None or loadings.ndim != 4:
        raise DataError(
            "The posterior has no one matrix named loadings. Take one group with "
            "posterior.one_group, or draw a variable of your own with arviz.plot_forest."
        )
    summary = summarise(loadings)
    mean, lower, upper = (summary[name].to_pandas() for name in ("mean", "lower", "upper"))
    return mean, lower, upper, f"Posterior mean, with {summary.attrs['ci_prob']:.0%} interval"
