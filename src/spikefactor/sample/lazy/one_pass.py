"""The estimate that one pass over lazy data allows."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, look_up
from spikefactor.memory import require_square
from spikefactor.notes import Kind, Note
from spikefactor.numerics.covariance.moments import binary_tables
from spikefactor.numerics.linalg.roots import matrix_root
from spikefactor.sample.columns.column_names import Names, as_list
from spikefactor.sample.columns.frames import MOSTLY, column_names, declare
from spikefactor.sample.columns.keying import reflection, reverse_key
from spikefactor.sample.covariance.estimate import GAPS, PAIRWISE_NOTE, Estimate
from spikefactor.sample.covariance.estimators import UNSEEN_PAIRS, no_tetrachoric_note
from spikefactor.sample.covariance.given_matrix import repaired
from spikefactor.sample.covariance.overlap import require_linked, unseen_pair_notes
from spikefactor.sample.covariance.pearson import pairwise_covariance
from spikefactor.sample.decisions.counts import are_counts
from spikefactor.sample.decisions.time_order import Persistence, random_walks
from spikefactor.sample.lazy import streaming
from spikefactor.sample.lazy.parquet_folder import glance, parquet_partitions
from spikefactor.sample.preparation import Options, choose_features
from spikefactor.sample.screening.codes.missing_codes import refuse_missing_codes
from spikefactor.sample.screening.dominant_row import EXTREMES_NOTE, share_of_extremes
from spikefactor.sample.screening.identifiers import LONG_RUN
from spikefactor.sample.screening.lost_items import MOST_LONG_COLUMNS
from spikefactor.sample.table import FEWEST_ROWS, Table, left_out, require_finite, require_size
from spikefactor.sample.transforms import OVERRIDE

IN_MEMORY = "Load the rows, or a sample of them, into memory for that."
# A variance this close to the largest that its mean and range allow has two values only.
TWO_VALUES = 1e-9
# First rows are unlike the others at the first number of sds, and an end is far at the second.
UNLIKE, FAR = 0.5, 3.0


def estimate_lazily(
    data: Any, options: Options, estimator: str | None, gaps: str, transform: str | None
) -> tuple[tuple[str, ...], int, Estimate]:
    """Return the features, the number of rows and the estimate of `Sample.from_rows`."""
    weights, missing, covariates = options.weights, options.missing, options.covariates
    look_up(GAPS, gaps, "treatment of missing values")
    if estimator not in (None, "pearson") or GAPS[gaps] is not None or covariates is not None:
        raise DataError(
            'One pass over lazy data allows no covariates, no estimator but "pearson", and only '
            f"pairwise or listwise deletion. {IN_MEMORY}"
        )
    if options.answers is not None:
        raise DataError(f"Worded answers are not coded in lazy data. {IN_MEMORY}")
    if not isinstance(weights, str | None):
        raise DataError("The weights of lazy data must be one of their columns. Pass its name.")
    frame, parts, keys = (
        parquet_partitions(data) if isinstance(data, Path) else streaming.partitions(data)
    )
    roles = [role for role in (options.index_column, weights) if role is not None]
    declared = declare(missing, column_names(frame))
    named = [*roles, *as_list(() if options.columns is None else options.columns)]
    keys = [key for key in keys if key not in named]
    if isinstance(data, Path) and options.screen and frame.shape[1] <= MOST_LONG_COLUMNS:
        # This refuses a long table that is sorted by item, whose first rows have only one.
        choose_features(glance(parts), options, roles, declared, is_whole=False)
    head = choose_features(frame, options, roles + keys, declared, is_whole=False)
    if keys:
        head = head.noting(left_out("as the folder's partitions", keys))
    require_size(head.values.shape, head.notes)
    require_square(len(head.features))
    has_counts = are_counts(head.values)
    if transform is None:
        _refuse_levels(head, has_counts=has_counts)
    summary = streaming.summarise(
        parts, streaming.Plan(head.features, weights, declared, gaps == "listwise")
    )
    outline = _outline(head, summary, missing is not None)
    if options.screen and not has_counts:
        outline = outline.noting(*refuse_missing_codes(_judged(outline, summary)))
    return _estimate(outline, summary, options.reverse, tetrachoric=estimator is None)


def _refuse_levels(head: Table, *, has_counts: bool) -> None:
    """Refuse first rows that would be transformed in memory, as one pass cannot do."""
    what, varying = None, head.take_columns(np.less(*head.extremes) & (head.counts >= LONG_RUN))
    if has_counts:
        what = "raw counts, whose largest differences are those of depth"
    elif varying.features and (steps := random_walks(varying, Persistence())):
        is_most = len(steps.features) > MOSTLY * len(head.features)
        what = "random walks, whose correlations are spurious" if is_most else None
    if what:
        raise DataError(
            f"The first rows are {what}, and one pass transforms nothing. {IN_MEMORY} {OVERRIDE}"
        )


def _judged(outline: Table, summary: streaming.Summary) -> Table:
    """Return the columns to search for codes: all, unless the first rows are unlike the others.

    Sorted rows begin without the scale's other end, which then only seems to stand apart.
    """
    moments = summary.moments
    with np.errstate(all="ignore"):
        mean, sd = moments.own(moments.means), np.sqrt(moments.covariance().diagonal())
        is_unlike = np.abs(pd.DataFrame(outline.values[:-2]).mean().to_numpy() - mean) > UNLIKE * sd
        is_near = np.fmax(summary.high - mean, mean - summary.low) < FAR * sd
    return outline.take_columns(~(is_unlike & is_near)) if is_unlike.any() else outline


def _outline(head: Table, summary: streaming.Summary, has_codes: bool) -> Table:
    """Return the first rows with two more that hold the extremes, to screen in the data's place."""
    extremes = np.where(summary.low <= summary.high, [summary.low, summary.high], np.nan)
    index = pd.Index([*head.index, "past the first", "past the first"])
    notes = [note for note in head.notes if note.kind != Kind.MISSING_CODES]
    if has_codes:
        notes.append(Note(Kind.MISSING_CODES, "Read the declared codes as missing values."))
    n_seen, n_kept = summary.tally[:2]
    if n_kept < n_seen:
        text = f"Left out {n_seen - n_kept:,.0f} rows for missing values or their weight of 0."
        notes.append(Note(Kind.ROWS_LEFT_OUT, text))
    outline = Table(np.vstack([head.values, extremes]), head.features, index, notes=tuple(notes))
    require_finite(outline)
    return outline


def _estimate(
    outline: Table, summary: streaming.Summary, reverse: Names | None, *, tetrachoric: bool
) -> tuple[tuple[str, ...], int, Estimate]:
    _, n_obs, total, squares = summary.tally
    counts = summary.moments.own(summary.moments.counts)
    kept = (summary.high > summary.low) & (counts >= FEWEST_ROWS)
    outline = outline.without_columns(~kept, "as constant or empty")
    require_size((int(n_obs), int(kept.sum())), outline.notes)
    if n_obs <= kept.sum():
        raise DataError(f"Lazy data need more rows than features. {IN_MEMORY}")
    moments, low, high = summary.moments.take(kept), summary.low[kept], summary.high[kept]
    require_linked(outline, moments.counts > 0)
    outline = outline.noting(*unseen_pair_notes(outline, moments.counts))
    n_weighted = total**2 / squares
    mean = moments.own(moments.means)
    covariance = pairwise_covariance(outline, moments, "load the rows into memory")
    reliability = moments.own(moments.totals) / total
    notes = [*outline.notes, *[PAIRWISE_NOTE] * bool((moments.counts < n_obs).any())]
    if share_of_extremes((low, high), mean, covariance.diagonal(), counts[kept]) > 0.5:
        notes.append(EXTREMES_NOTE)
    binary = covariance.diagonal() > (1 - TWO_VALUES) * (mean - low) * (high - mean)
    covariance *= n_weighted / (n_weighted - 1)
    estimator = "pearson"
    pivots, keyed = reverse_key(() if reverse is None else reverse, outline.features, (low, high))
    offsets, signs = reflection(outline.features, pivots)
    mean = offsets + signs * mean
    tetrachoric &= bool(binary.sum() > 1)
    if tetrachoric and not moments.counts.all():
        notes.append(no_tetrachoric_note(UNSEEN_PAIRS, outline.names(binary)))
    elif tetrachoric:
        from spikefactor.sample.covariance.ordinal import latent_from_tables

        tables = binary_tables(moments.take(binary), low[binary], high[binary]) * n_obs / total
        covariance, efficiency, more = latent_from_tables(outline, tables, covariance, binary)
        reliability, notes, estimator = reliability * efficiency, notes + more, "polychoric"
        mean[binary] = 0
    covariance, repairs = repaired(covariance * np.outer(signs, signs))
    estimate = Estimate(
        mean,
        matrix_root(covariance),
        (*notes, *keyed, *repairs),
        reliability,
        estimator,
        n_weighted,
    )
    return outline.features, int(n_obs), estimate
