"""From a user's frame to a `Table`: choose the columns and give each its role."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample.columns.column_names import ColumnError, Names, as_list, find
from spikefactor.sample.columns.frames import (
    Codebook,
    Declared,
    Missing,
    as_frame,
    as_numbers,
    blank_codes,
    codes_of,
    column_names,
    declare,
    is_numeric_array,
    numeric_columns,
)
from spikefactor.sample.columns.keying import reflection, reverse_key
from spikefactor.sample.covariance.dependence import dependence_in_rows
from spikefactor.sample.covariates import Coding
from spikefactor.sample.decisions.counts import are_counts
from spikefactor.sample.lazy.sparse import annotation
from spikefactor.sample.screening.codes.missing_codes import refuse_missing_codes
from spikefactor.sample.screening.identifiers import certain_ids
from spikefactor.sample.screening.lost_items import refuse_long_form, refuse_lost_items
from spikefactor.sample.screening.metadata import (
    background_notes,
    display_order,
    named_metadata,
    placed_metadata,
)
from spikefactor.sample.screening.square_matrix import refuse_square_matrix
from spikefactor.sample.screening.summary_rows import may_hold_summaries, rows_without_data
from spikefactor.sample.screening.worded_answers import Answers, code_answers
from spikefactor.sample.table import Table, left_out, require_finite, require_size, usable


class Options(NamedTuple):
    """The options of `Sample.from_rows` that come before any estimate."""

    columns: Names | None
    exclude: Names | None
    index_column: str | None
    missing: Missing | None
    reverse: Names | None
    weights: Any
    covariates: Any
    screen: bool
    answers: Answers | None
    labels: Mapping[str, str]
    clusters: Any = None


def choose_features(
    frame: pd.DataFrame,
    options: Options,
    roles: Iterable[str],
    declared: Declared,
    *,
    is_whole: bool = True,
    is_numeric: bool = False,
) -> Table:
    """Return the chosen numeric columns, less those with other roles, ids, text and metadata.

    A column that `columns` names in full is never second-guessed. Worded answers are coded only
    if the frame `is_whole`, since their coding depends on every row.
    """
    columns, exclude, screen = options.columns, options.exclude, options.screen
    names = column_names(frame)
    require_size(frame.shape, ())
    if screen and columns is not None and abs(len(frame) - len(names)) <= 1:
        # Some of a matrix's columns no longer show what it is.
        refuse_square_matrix(frame.select_dtypes("number").to_numpy(float, na_value=np.nan))
    named = set() if columns is None else set(as_list(columns))
    chosen = np.arange(len(names)) if columns is None else np.array(find(columns, names), int)
    if barred := [*roles, *as_list(() if exclude is None else exclude)]:
        chosen = chosen[~np.isin(chosen, find(barred, names))]
    metadata = named_metadata(frame, names, options.labels) if screen else []
    hidden = [j for j in metadata if names[j] not in named and j in chosen]
    notes, hidden_names = [], [names[j] for j in hidden]
    if hidden:
        notes.append(left_out("as export metadata", hidden_names, Kind.METADATA))
        chosen = chosen[~np.isin(chosen, hidden)]
    if columns is not None or len(chosen) < len(names):
        frame, names = frame.iloc[:, chosen], tuple(names[j] for j in chosen)
    codebook: Codebook = ()
    if is_whole and not (is_numeric and options.answers is None):
        frame, codebook, codings = code_answers(frame, options.answers, declared)
        notes += codings

    values, texts = as_numbers(frame, declared, is_numeric=is_numeric)
    if refused := [names[j] for j in texts if names[j] in named]:
        raise ColumnError(
            f"{list_names(refused)}: text or dates. Code them as numbers, or list the answers in "
            "order with answers=.",
            refused,
        )
    notes += blank_codes(values, declared, names)
    codebook += tuple(
        (tuple(sorted(columns)), {code: np.nan}) for code, columns in declared.items()
    )
    table = Table(values, names, frame.index, notes=tuple(notes), codebook=codebook)
    added, ids = [], []
    if screen:
        added = placed_metadata(frame, table, texts, hidden_names) if columns is None else []
        added += [j for j in display_order(table) if names[j] not in named and j not in added]
        ids = certain_ids(values, names, {*named, *(names[j] for j in texts + added)})
        if columns is None:
            refuse_long_form(frame, values, texts + ids)
        refuse_lost_items(frame, table, texts, len(ids + added))
    table = _without(table, added, texts, ids)
    if screen:
        refuse_square_matrix(table.values)
    return table


def _without(table: Table, metadata: list[int], texts: list[int], ids: list[int]) -> Table:
    """Leave out these columns, with a note for each kind."""
    if not (dropped := metadata + texts + ids):
        return table
    reasons = [
        (metadata, "as export metadata", Kind.METADATA),
        (texts, "as text or dates", Kind.COLUMNS_LEFT_OUT),
        (ids, "as an id", Kind.COLUMNS_LEFT_OUT),
    ]
    notes = [
        left_out(reason, [table.features[j] or "the unnamed column" for j in positions], kind)
        for positions, reason, kind in reasons
        if positions
    ]
    return table.take_columns(np.delete(range(len(table.features)), dropped)).noting(*notes)


def beside(frame: pd.DataFrame, given: Any, what: str) -> tuple[pd.DataFrame, list[str]]:
    """Return weights or covariates, one row for each of the frame's, and the columns they were.

    They are given as names of columns, as pandas objects that are matched by row label, or as
    arrays in the rows' order.
    """
    names = column_names(frame)
    if isinstance(given, str) or (
        isinstance(given, list | tuple)
        and len(given) != len(frame)
        and all(isinstance(entry, str) for entry in given)
    ):
        positions = find(given, names)
        taken = [names[position] for position in positions]
        return frame.iloc[:, positions].set_axis(taken, axis=1), taken
    extra = as_frame(given) if np.ndim(given) == 2 else pd.DataFrame(given).infer_objects()
    labelled = isinstance(given, pd.Series | pd.DataFrame)
    if labelled and extra.index.is_unique and frame.index.isin(extra.index).all():
        extra = extra.loc[frame.index]
    elif labelled and not (
        extra.index.equals(frame.index)
        or any(isinstance(each.index, pd.RangeIndex) for each in (extra, frame))
    ):
        absent = list_names(frame.index.difference(extra.index, sort=False))
        raise DataError(f"The {what} must have each row's label once. They lack: {absent}.")
    if len(extra) != len(frame):
        raise DataError(f"There are {len(extra)} {what} for {len(frame)} rows. Give one per row.")
    return extra.set_axis(column_names(extra), axis=1).infer_objects(), []


def case_weights(weights: pd.DataFrame) -> Array:
    """Return one column of case weights as numbers."""
    values, texts = as_numbers(weights)
    if texts or values.shape[1] != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise DataError(
            "The weights must be one column of finite numbers, none negative or missing. Give "
            "a row the weight 0 to leave it out."
        )
    return values[:, 0]


def cluster_numbers(labels: pd.DataFrame) -> np.ndarray:
    """Return a number for each row's cluster, which is its combination of labels."""
    if (unknown := labels.isna().any(axis=1)).any():
        rows = list_names(labels.index[unknown])
        raise DataError(f"These rows have no cluster: {rows}. Label them, or leave them out.")
    return labels.groupby(list(labels.columns), sort=False, observed=True).ngroup().to_numpy()


def prepare(data: Any, options: Options) -> tuple[Table, Coding | None]:
    """Return the table that the options describe, and the coding of its covariates.

    After a refusal it goes on without the columns at fault, so that one message has all causes.
    """
    try:
        return _prepare(data, options)
    except ColumnError as first:
        errors = [first]
    given = as_list(() if options.exclude is None else options.exclude)
    excluded, n_tried = given, 0
    with suppress(DataError):
        while len(errors) > n_tried:
            excluded, n_tried = list(dict.fromkeys([*excluded, *errors[-1].columns])), len(errors)
            # The refusal of missing codes names no column to leave out.
            seeks_codes = all(each.columns for each in errors)
            try:
                table, _ = _prepare(data, options._replace(exclude=excluded), seeks_codes)
                _refuse_dependence(usable(table))
            except ColumnError as error:
                errors += [error] * all(error.cause != each.cause for each in errors)
    raise ColumnError(" ".join(each.cause for each in errors), excluded * (excluded != given))


def _refuse_dependence(table: Table) -> None:
    found = dependence_in_rows(table)
    if found.redundant and not found.is_by_design:
        names = table.names(np.array(found.redundant))
        raise ColumnError(f"These are sums or copies of other columns: {list_names(names)}.", names)


def _prepare(data: Any, options: Options, seeks_codes: bool = True) -> tuple[Table, Coding | None]:
    frame, weights, covariates = (
        as_frame(data),
        annotation(data, options.weights),
        annotation(data, options.covariates),
    )
    if options.index_column is not None:
        position = find(options.index_column, column_names(frame))[0]
        frame = frame.set_index(frame.columns[position])
    roles: list[str] = []
    if weights is not None:
        weights, roles = beside(frame, weights, "weights")
    if covariates is not None:
        covariates, taken = beside(frame, covariates, "covariates")
        roles += taken
    clusters = None
    if options.clusters is not None:
        clusters, taken = beside(frame, annotation(data, options.clusters), "clusters")
        roles += taken
    names = () if options.missing is None else column_names(frame)
    declared = declare(options.missing, [*names, *([] if covariates is None else covariates)])
    # A table of numbers is searched for rows that are no data only if a glance finds a sign.
    table, notes = None, list[Note]()
    if is_numeric_array(data) or all(numeric_columns(frame)):
        table = choose_features(frame, options, roles, declared, is_numeric=True)
    if options.screen and (table is None or may_hold_summaries(table)):
        summaries, notes = rows_without_data(frame, declared)
    if notes:
        frame, weights, covariates, clusters = (
            None if each is None else each[~summaries]
            for each in (frame, weights, covariates, clusters)
        )
    table = table if table and not notes else choose_features(frame, options, roles, declared)
    table = table.noting(*notes) if notes else table
    require_size(table.values.shape, table.notes)
    require_finite(table)
    if options.screen:
        notes = refuse_missing_codes(table) if seeks_codes and not are_counts(table.values) else []
        notes += background_notes(table) if options.columns is None else []
        table = table.noting(*notes) if notes else table
    if options.reverse is not None:
        pivots, notes = reverse_key(options.reverse, table.features, table.extremes, table.codebook)
        offsets, signs = reflection(table.features, pivots)
        table = replace(table, values=offsets + signs * table.values, pivots=pivots).noting(*notes)
    if clusters is not None:
        table = replace(table, clusters=cluster_numbers(clusters))
    return _with_roles(table, weights, covariates, declared)


def _with_roles(
    table: Table, weights: pd.DataFrame | None, covariates: pd.DataFrame | None, declared: Declared
) -> tuple[Table, Coding | None]:
    """Attach the weights and the design, and drop the rows that lack either."""
    dropped = np.zeros(len(table.values), bool)
    if weights is not None:
        table = replace(table, weights=(case := case_weights(weights)))
        dropped = case == 0
        table = table.without_rows(dropped, "with the weight 0").take_rows(np.s_[:])
    if covariates is None:
        return table, None
    covariates = covariates[~dropped]
    covariates = covariates.mask(covariates.isin({j: codes_of(j, declared) for j in covariates}))
    unknown = covariates.isna().any(axis=1).to_numpy()
    table, covariates = table.without_rows(unknown, "that lack a covariate"), covariates[~unknown]
    require_size(table.values.shape, table.notes)
    coding = Coding.learn(covariates)
    table = replace(table, design=coding.design(covariates))
    cost = f"{table.n_covariates} degree{'s' * (table.n_covariates != 1)} of freedom"
    text = f"Regressed out {list_names(coding.names)}, at a cost of {cost}."
    return table.noting(Note(Kind.COVARIATES, text, coding.names)), coding
