"""Find the rows that hold a dimension alone or in pairs, as an odd patient or a duplicate does."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.numerics.arrays import Array
from spikefactor.sample import Sample, has_missing_values, scale_of
from spikefactor.sample.derived import dropping_rows
from spikefactor.sample.quantities import table_of

# A row holds a dimension if it has this share of the scores' sum of squares. Three equal rows have
# well over that each, so a group of three is seen to have three holders.
HOLDER = 0.15
# One or two holders must together have this share.
MOST = 0.5
# The chance that Gaussian scores have such a row or pair anywhere.
FALSE_ALARM = 0.01


def lone_rows(sample: Sample, score_weights: Array, row_weights: Array) -> list[int]:
    """Return the places of the lone rows, given the standardised features' weights in m scores.

    With H the hat matrix of the scores, column i of H is the combination of them that rests most
    on row i. The share of any fixed direction that m Gaussian scores span is Beta(m/2, (n − m)/2).
    """
    assert sample.rows is not None
    rows = sample.rows
    if has_missing_values(sample):
        rows = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    scores = rows @ (score_weights / scale_of(sample, standardize=True)[:, None])
    scores -= np.average(scores, axis=0, weights=row_weights)
    basis = np.linalg.qr(scores * np.sqrt(row_weights)[:, None]).Q
    n, m = basis.shape
    leverage = np.vecdot(basis, basis)
    suspects = np.flatnonzero(leverage > MOST / 2)
    shares = (basis[suspects] @ basis.T) ** 2 / leverage[suspects, None]
    holds = shares > HOLDER
    held = np.vecdot(shares, holds)
    is_lone = (holds.sum(axis=1) <= 2) & (held > MOST)
    if not is_lone.any() or m >= n - 1:
        return []
    from scipy.special import betaincc

    is_lone &= betaincc(m / 2, (n - 1 - m) / 2, held.clip(max=1)) * n**2 < FALSE_ALARM
    return np.flatnonzero(holds[is_lone].any(axis=0)).tolist()


def uncounted_note(sample: Sample, places: list[int]) -> Note:
    """Word the note that names the lone rows."""
    names = _row_names(sample)[places]
    text = "Dimensions were counted without these rows, which hold one alone or in pairs"
    return Note(Kind.UNCOUNTED_ROWS, f"{text}: {list_names(names)}.", names)


def without_lone_rows(sample: Sample, notes: Iterable[Note]) -> Sample:
    """Leave out the rows that a count left out, or a fit at k would spend a factor on them."""
    names = [name for note in notes if note.kind is Kind.UNCOUNTED_ROWS for name in note.names]
    if not names or sample.rows is None or any(n.kind is Kind.LONE_ROWS for n in sample.notes):
        return sample
    reason = "that hold a dimension alone or in pairs"
    return dropping_rows(sample, _row_names(sample).isin(names), reason, Kind.LONE_ROWS)


def _row_names(sample: Sample) -> pd.Index:
    """Return each row's label, and its place too where other rows have the same label."""
    labels = pd.Index(map(str, table_of(sample).index))
    placed = [f"{label} (row {place:,})" for place, label in enumerate(labels, 1)]
    return labels.where(~labels.duplicated(keep=False), pd.Index(placed))
