"""A file whose features are in its rows, such as an expression matrix."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from spikefactor.errors import DataError
from spikefactor.numerics.arrays import Array
from spikefactor.reading.layout.numerals import is_number
from spikefactor.reading.layout.records import GLANCE, is_missing
from spikefactor.reading.layout.row_buffer import numbers_if_all
from spikefactor.reading.sheet import Record, Sheet, distinct_names
from spikefactor.sample.columns.frames import MOSTLY, Missing, as_numbers, column_names, declare
from spikefactor.sample.decisions.counts import are_counts
from spikefactor.sample.screening.first_rows import NEARLY_ALL
from spikefactor.sample.screening.identifiers import find_ids
from spikefactor.sample.table import FEWEST_ROWS, left_out

# Columns of numbers that say where a gene lies, as featureCounts writes them.
GENE_POSITION = re.compile(r"(?i)chr(om(osome)?)?|start|end|strand|(gene[\W_]?)?length|entrez.*")
# Lines in which HTSeq and STAR count the reads that they gave to no gene.
NO_GENE = re.compile(r"__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)")
# A table of genes has at least so many. Their mean logarithms have more than this variance, and
# those of the samples less.
FEWEST_GENES, LOG_VARIANCE = 1000, 0.25
# What the Broad Institute's tools write for an annotation that is missing.
NO_ANNOTATION = ["", "na", "NA", "-666", "-666.0"]


def without_word_lines(
    records: Iterable[Record], names: Sequence[object], found: dict[str, list[str]]
) -> Iterator[Record]:
    """Move named lines of words, such as each sample's batch, to `found`, and leave them empty."""
    for record in records:
        if record and record[0] in names and not any(map(is_number, record)):
            found[record[0]], record = list(filter(None, map(str.strip, record[1:]))), []
        yield record


def transposed(table: Sheet, missing: Missing | None, named: Sequence[object]) -> Sheet:
    """Turn rows into features, and add the annotations of the observations that are named."""
    frame, notes = table.frame, [*table.notes]
    located = [name for name in frame.columns[1:] if GENE_POSITION.fullmatch(str(name))]
    frame = frame.drop(columns=located) if located else frame
    first = frame.iloc[:, 0]
    # Names may be a mixture of words and numbers, which is no column of values with a slip in it.
    if (
        isinstance(frame.index, pd.RangeIndex)
        and first.dtype == "str"
        and not all(is_number(cell) or is_missing(cell) for cell in first.dropna())
    ):
        frame = frame.iloc[:, 1:].set_axis(first)
    names = column_names(frame)
    declared = {} if isinstance(missing, Mapping) else declare(missing, names)
    values, texts = as_numbers(frame, declared)
    features, spare = frame.index, texts
    if not table.features_in_rows:
        spare = sorted({*texts, *chain(*find_ids(values, names)), *_among_counts(values)})
    annotations = [names[position] for position in spare]
    if spare and isinstance(features, pd.RangeIndex):
        column = frame.iloc[:, spare[0]].convert_dtypes()
        features, annotations = pd.Index(column.tolist()), annotations[1:]
    if annotations or located:
        notes.append(left_out("as annotations of the features", [*annotations, *located]))
    rows, index = np.delete(values, spare, axis=1).T, pd.Index(names).delete(spare)
    distinct, renamed = distinct_names(features)
    turned = pd.DataFrame(rows, index, distinct, copy=False)
    if unassigned := list(filter(NO_GENE.fullmatch, distinct)):
        turned = turned.drop(columns=unassigned)
        notes.append(left_out("as reads of no gene", unassigned))
    for name, words in table.lines.items():
        if len(words) != len(index):
            raise DataError(
                f"The line {name} has {len(words):,} values for {len(index):,} observations. "
                "Give one for each, and leave its other cells empty."
            )
        if name in named:
            column = pd.Series(words, index, "str")
            turned[name] = numbers_if_all(column.mask(column.isin(NO_ANNOTATION)))
    return Sheet(turned, {}, notes + renamed)


def refuse_genes_in_rows(frame: pd.DataFrame) -> None:
    """Refuse counts whose named rows differ in size as genes do, and alike in every column."""
    if len(frame) < max(FEWEST_GENES, frame.shape[1]) or frame.index.dtype.kind != "O":
        return
    counts = frame.iloc[:: len(frame) // FEWEST_GENES].select_dtypes("number").iloc[:, :GLANCE]
    if counts.shape[1] < FEWEST_ROWS or not are_counts(values := counts.to_numpy(float).T):
        return
    logs = pd.DataFrame(np.log1p(values.clip(0)))
    between_rows, within_rows = logs.mean().var(), logs.var().mean()
    if logs.T.mean().var() < LOG_VARIANCE < between_rows > within_rows:
        raise DataError(
            "The rows look like the genes of a table of raw counts. Pass transpose=True to make "
            "them the features, or transpose=False if they are the observations."
        )


def _among_counts(values: Array) -> list[int]:
    """Return the few columns of fractions, such as GC content, in a table of whole numbers."""
    shares = (values[:GLANCE] % 1 > 0).mean(axis=0)
    is_apart = shares > MOSTLY
    is_few = not shares[~is_apart].any() and is_apart.mean() < 1 - NEARLY_ALL
    return np.flatnonzero(is_apart & is_few).tolist()
