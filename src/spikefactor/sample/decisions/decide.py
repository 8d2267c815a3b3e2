"""Make each open decision about a sample's rows, in order, with a note for each."""

from contextlib import suppress

import numpy as np

from spikefactor.errors import DataError
from spikefactor.notes import Kind, Note
from spikefactor.numerics.linalg.gram import column_squares
from spikefactor.sample.covariance.dependence import Dependence
from spikefactor.sample.covariance.estimate import Estimate
from spikefactor.sample.covariance.estimators import binary_columns
from spikefactor.sample.decisions.bounded_items import (
    FLOORED,
    are_bounded,
    have_difficulty_factors,
    ordinal_columns,
    some_have_floors,
)
from spikefactor.sample.decisions.counts import are_sparse_levels
from spikefactor.sample.decisions.outlying_rows import has_heavy_tails, stray_rows
from spikefactor.sample.decisions.series_repairs import in_date_order, without_bad_prices
from spikefactor.sample.decisions.time_order import (
    Persistence,
    noise_autocorrelation,
    random_walks,
    without_persistence,
)
from spikefactor.sample.screening.dominant_row import dominant_row
from spikefactor.sample.source import CHOICES, Source, estimate_of
from spikefactor.sample.table import Table
from spikefactor.sample.transforms import OVERRIDE

LATENT_NOTE = Note(
    Kind.LATENT,
    "The items are so skewed that Pearson's correlations would show differences in difficulty as "
    'factors, so latent correlations are used. Pass estimator="pearson" to keep the former.',
)
TAILS_NOTE = Note(
    Kind.HEAVY_TAILS,
    "The tails are heavier than Gaussian ones, so the rows get Student-t weights. Pass "
    'estimator="pearson" to weigh them equally.',
)


def decide(
    source: Source, estimate: Estimate, dependence: Dependence
) -> tuple[Source, Estimate] | None:
    """Return the prepared source and its estimate, or None if nothing needs to change."""
    if source.settled == CHOICES:
        return None
    if source.estimator != "polychoric":
        return _decide(source, estimate, dependence)
    binary = source.table.ordinal
    if binary is None or binary.all() or source.table.is_wide or "estimator" in source.settled:
        return None
    # The default gave some binary columns tetrachoric correlations, which settles nothing else.
    plain = source.with_estimator("pearson")
    decided = _decide(plain, estimate_of(plain), dependence, binary)
    if decided is None or decided[0].estimator != "pearson":
        return decided
    with suppress(DataError):
        latent = decided[0].with_estimator("polychoric")
        return latent, estimate_of(latent)
    return decided


def _decide(
    source: Source, estimate: Estimate, dependence: Dependence, binary: np.ndarray | None = None
) -> tuple[Source, Estimate] | None:
    """Decide for Pearson's estimate. No filter suits `binary` columns, and weights only a few."""
    given, raw = source, source.raw_table()
    is_sparse = are_sparse_levels(raw.values)
    is_bounded = not is_sparse and are_bounded(raw)
    may_be_latent = "estimator" not in source.settled and not (is_sparse or dependence.columns)
    if may_be_latent and is_bounded and (latent := _as_latent(source, raw, estimate)):
        return latent
    # Among bounded items and sparse counts, the rows that lie far out are those of interest: the
    # most depressed people, or a rare type of cell.
    has_tails = not (is_bounded or is_sparse)
    is_ordered = not (is_sparse or source.transform) and raw.clusters is None
    is_ordered &= "transform" not in source.settled
    if is_ordered and not is_bounded and (source := _as_series(source, raw)) is not given:
        estimate = estimate_of(source)
    if "strays" not in source.settled and not is_bounded:
        source = _without_dominant_row(source, estimate)
    persistence = noise_autocorrelation(source.table) if is_ordered else Persistence()
    before = source
    # If only the factors wander and the noise is independent, the levels are the better data.
    if persistence.first > 0 and not is_bounded:
        source = _without_walks(source, _recorded(source, given, raw), persistence)
    if has_tails and "strays" not in source.settled:
        strays = stray_rows(_measurements(source.table, _recorded(source, given, raw)))
        source = _without(source, strays, "that lie far out together")
    if is_ordered and source is not before:
        persistence = noise_autocorrelation(source.table)
    if is_filtered := persistence.fades and binary is None:
        table, phi = without_persistence(source.table, persistence.first)
        text = f"Each row's noise correlates {phi:.2f} with the next's"
        note = Note(Kind.PERSISTENCE, f"{text}, and that was filtered out. {OVERRIDE}")
        source = source._replace(table=table.noting(note)).cleaned()
    may_be_latent &= not (is_bounded or is_filtered or source.transform)
    final = _recorded(source, given, raw)
    if may_be_latent and some_have_floors(final):
        is_light = not has_heavy_tails(final.take_columns(~ordinal_columns(final)))
        if is_light and (latent := _as_latent(source, final, estimate_of(source))):
            return latent
    may_weigh = has_tails and "estimator" not in source.settled and source.gaps != "pairwise"
    may_weigh &= binary is None or bool(binary.mean() < FLOORED)
    if may_weigh and has_heavy_tails(_measurements(source.table, final)):
        source = source._replace(table=source.table.noting(TAILS_NOTE), estimator="student")
    if source is given:
        return None
    # Returns turn a product of prices, such as a cross rate, into a sum.
    still_holds = dependence.columns or source.transform is given.transform
    kept = dependence if still_holds and source.table.features == given.table.features else None
    return source._replace(settled=CHOICES, dependence=kept), estimate_of(source)


def _recorded(source: Source, given: Source, raw: Table) -> Table:
    """Return the raw table, which is a copy, and is built anew only if the rows have changed."""
    return raw if source is given else source.raw_table()


def _as_latent(source: Source, raw: Table, estimate: Estimate) -> tuple[Source, Estimate] | None:
    if have_difficulty_factors(raw, estimate.root):
        latent = source._replace(table=source.table.noting(LATENT_NOTE), settled=CHOICES)
        # Polychoric correlations are refused where some pair of items shares too few rows.
        with suppress(DataError):
            latent = latent.with_estimator("polychoric")
            return latent, estimate_of(latent)
    return None


def _measurements(table: Table, raw: Table) -> Table:
    """Return the table without its binary columns, whose rarer value is no outlier."""
    binary = binary_columns(raw)
    others = np.delete(np.arange(len(table.features)), binary)
    return table.take_columns(others) if len(binary) and len(others) else table


def _as_series(source: Source, raw: Table) -> Source:
    """Sort the rows by their dates if that shows a series, and leave out its bad prices."""
    table = in_date_order(raw)
    table = table if "strays" in source.settled else without_bad_prices(table)
    return source if table is raw else source._replace(slopes=None).with_table(table)


def _without_dominant_row(source: Source, estimate: Estimate) -> Source:
    row = dominant_row(source.table, estimate.mean, column_squares(estimate.root))
    is_dominant = np.arange(len(source.table.values)) == row
    return _without(source, is_dominant, "for carrying most of the variance")


def _without(source: Source, rows: np.ndarray, reason: str) -> Source:
    if not rows.any():
        return source
    reason += " (keep_strays=True keeps them)"
    return source.with_table(source.table.without_rows(rows, reason, Kind.STRAY_ROWS))


def _without_walks(source: Source, raw: Table, noise: Persistence) -> Source:
    if not (steps := random_walks(raw, noise)):
        return source
    table = steps.apply(raw).noting(steps.note(is_asked=False))
    return source._replace(slopes=None, transform=steps).with_table(table)
