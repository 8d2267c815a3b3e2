"""From data, a pattern and the rows' groups to the sample that a confirmatory model reads."""

from typing import Any

import numpy as np
import pandas as pd

from spikefactor.errors import DataError, list_names
from spikefactor.factor.key import Key, key_signs
from spikefactor.models.confirmatory.identification import (
    bifactor_notes,
    require_identified_pattern,
)
from spikefactor.notes import Kind, Note
from spikefactor.sample import Data, Sample, as_sample, pivots_of, with_estimator
from spikefactor.sample.columns.frames import as_frame, column_names, is_lazy
from spikefactor.sample.derived import dropping_rows
from spikefactor.sample.preparation import beside

# With fewer rows, a group's own variances and correlations come from the priors alone.
FEWEST_IN_GROUP = 10


def pattern_sample(
    data: Data, pattern: Key, k: int | None = None
) -> tuple[Sample, pd.DataFrame, list[Note]]:
    """Return the sample of the pattern's items, their signs, and a note on other columns."""
    data = Sample.from_rows(data) if is_lazy(data) else data
    names = data.features if isinstance(data, Sample) else column_names(as_frame(data))
    signs = key_signs(pattern, names, pivots_of(data) if isinstance(data, Sample) else ())
    if k not in (None, signs.shape[1]):
        raise DataError(f"k is {k!r}, and the pattern has {signs.shape[1]} factors. Leave out k.")
    is_used = signs.any(axis=1)
    items, others = list(signs.index[is_used]), list(signs.index[~is_used])
    require_identified_pattern(signs[is_used])
    data = items_of(data, items)
    if lost := [name for name in items if name not in data.features]:
        reasons = " ".join(note for note in data.notes if set(note.names) & set(lost))
        raise DataError(f"The pattern cannot use {list_names(lost)}. {reasons} Leave them out.")
    note = Note(Kind.COLUMNS_LEFT_OUT, f"In no factor, so left out: {list_names(others)}.", others)
    notes = [note] * bool(others) + bifactor_notes(signs)
    return as_sample(data), signs.loc[list(data.features)], notes


def items_of(data: Data, items: list[str]) -> Sample:
    """Return the sample of these columns. A table's other columns are never read."""
    if not isinstance(data, Sample):
        return Sample.from_rows(data, columns=items)
    return data if list(data.features) == items else data.select(items)


def grouped(sample: Sample, data: Data, groups: Any) -> tuple[Sample, pd.Categorical, list[Note]]:
    """Return the rows that have a group, as Pearson's sample, and each one's group.

    The groups are in their order of appearance, or in that of a categorical's categories.
    """
    if sample.index is None:
        raise DataError("A model of several groups needs the rows, not only their covariance.")
    frame = pd.DataFrame(index=data.index) if isinstance(data, Sample) else as_frame(data)
    if isinstance(groups, str) and isinstance(data, Sample):
        raise DataError("A Sample has no column of groups. Pass groups= as a label for each row.")
    given, columns = beside(frame, groups, "groups")
    if given.shape[1] != 1 or set(columns) & set(sample.features):
        raise DataError("Give groups= as one label for each row, or as one column that is no item.")
    labels = given.iloc[:, 0].set_axis(frame.index)
    if len(labels) != sample.n_obs:
        if not frame.index.is_unique:
            raise DataError("Some rows were left out, and row labels repeat. Reset the index.")
        labels = labels.loc[sample.index]
    notes = []
    if sample.estimator == "polychoric":
        text = "The groups are compared on the answers as numbers, not on latent correlations."
        notes.append(Note(Kind.ESTIMATOR, text))
    elif sample.estimator == "student":
        text = 'The Student-t weights are not used. For heavy tails pass likelihood="student".'
        notes.append(Note(Kind.ESTIMATOR, text))
    sample = with_estimator(sample, "pearson")
    if (lacking := labels.isna().to_numpy()).any():
        sample, labels = dropping_rows(sample, lacking, "for having no group"), labels[~lacking]
    is_ordered = isinstance(labels.dtype, pd.CategoricalDtype)
    order = labels.cat.remove_unused_categories().cat.categories if is_ordered else labels.unique()
    membership = pd.Categorical(np.asarray(labels), order)
    _require_comparable(sample, membership)
    return sample, membership, notes


def _require_comparable(sample: Sample, membership: pd.Categorical) -> None:
    sizes = membership.value_counts()
    if len(sizes) < 2:
        raise DataError("All rows are in one group. Leave out groups=.")
    if len(small := sizes.index[sizes < FEWEST_IN_GROUP]):
        raise DataError(
            f"These groups have fewer than {FEWEST_IN_GROUP} rows: {list_names(small)}. Merge "
            "them with others, or leave their rows out."
        )
    counts = pd.DataFrame(sample.rows, columns=list(sample.features)).groupby(membership).nunique()
    for group, flat in (counts < 2).iterrows():
        if flat.any():
            raise DataError(
                f"In the group {group}, {list_names(counts.columns[flat])} never vary or are never "
                "observed. Leave out those items, or that group."
            )
