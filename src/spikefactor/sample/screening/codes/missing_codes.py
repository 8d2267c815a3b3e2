"""Refuse numbers that stand for a missing value, but were not declared."""

from dataclasses import replace

import numpy as np

from spikefactor.errors import list_names
from spikefactor.notes import Kind, Note
from spikefactor.sample.columns.column_names import ColumnError
from spikefactor.sample.screening.codes.padding import padding_zeros
from spikefactor.sample.screening.codes.scale_ends import false_ends
from spikefactor.sample.screening.codes.stray_values import (
    MOST_CODES,
    MOST_COLUMNS,
    Finding,
    stray_values,
)
from spikefactor.sample.table import Table


def refuse_missing_codes(table: Table) -> list[Note]:
    """Refuse every value that is likely a missing code, and return notes on doubtful ones."""
    findings = _findings(table)
    texts = {
        code: f"{code:.7g} {'is likely' if each.is_certain else 'may be'} a missing code or a "
        f"typing error: {each.evidence} of {list_names(table.names(each.columns))}."
        for code, each in findings.items()
    }
    if certain := {code: each for code, each in findings.items() if each.is_certain}:
        remedy = f"Pass missing={_declaration(table, certain)} to read it as missing"
        causes = " ".join(texts[code] for code in certain)
        raise ColumnError(f"{causes} {remedy}, or screen=False if it is a real value.")
    return [
        Note(Kind.ASSUMPTION, f"{texts[code]} It was kept as an answer.", table.names(each.columns))
        for code, each in findings.items()
    ]


def _declaration(table: Table, findings: dict[float, Finding]) -> str:
    """Write the codes as `missing` takes them, for their own columns if others have such values."""
    codes = f"[{', '.join(f'{code:.7g}' for code in findings)}]"
    columns = np.unique(np.concatenate([each.columns for each in findings.values()]))
    if not np.delete(np.isin(table.values, list(findings)).any(axis=0), columns).any():
        return codes
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
    keys = [":".join(dict.fromkeys(table.names(run[[0, -1]]))) for run in runs]
    return "{" + ", ".join(f"{key!r}: {codes}" for key in keys) + "}"


def _findings(table: Table) -> dict[float, Finding]:
    """Search again without the codes found, since 99 hides a 9, and 9 hides the end of a scale."""
    findings: dict[float, Finding] = {}
    while len(findings) <= MOST_CODES and (strays := list(stray_values(table))):
        values = table.values.copy()
        for each in (_in_all_columns(table, it) for it in strays):
            findings.setdefault(each.code, each)
            cells = values[:, each.columns]
            values[:, each.columns] = np.where(cells == each.code, np.nan, cells)
        table = replace(table, values=values)
    findings |= {each.code: each for each in padding_zeros(table)}
    return {each.code: _in_all_columns(table, each) for each in false_ends(table)} | findings


def _in_all_columns(table: Table, finding: Finding) -> Finding:
    """Add the columns with the same range, where there are too many for each to be examined."""
    if len(table.features) <= MOST_COLUMNS:
        return finding
    ranges = table.extremes[0] + 1j * table.extremes[1]
    return finding._replace(columns=np.flatnonzero(np.isin(ranges, ranges[finding.columns])))
