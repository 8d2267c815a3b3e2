"""GCT files and GEO's series matrices, which say where their annotations end."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from spikefactor.errors import DataError
from spikefactor.reading.layout.row_buffer import Cells
from spikefactor.reading.sheet import Record, Sheet, distinct_names

GCT_START = re.compile(rb"(\xef\xbb\xbf)?\"?#1\.[23]\b")
GEO_START = re.compile(rb"(\xef\xbb\xbf)?\"?(![Ss]eries_|!Sample_|\^DATABASE|\^DATASET)")


def read_gct(records: Iterator[Record], decimal: str) -> Sheet:
    """Read version 1.2 or 1.3.

    The second line counts the genes and the samples, and in 1.3 the columns that annotate the
    genes and the lines that annotate the samples. In 1.2 there is one such column and no such line.
    """
    records = filter(any, records)
    _, counts, header = islice(records, 3)
    sizes = [int(size) for size in " ".join(counts).split()]
    n_genes, n_samples, n_columns, n_lines = sizes if len(sizes) == 4 else (*sizes, 1, 0)
    first = 1 + n_columns
    lines = {record[0]: record[first:] for record in islice(records, n_lines)}
    samples = list(filter(None, header[first:]))
    sheet = _matrix(records, samples, first, lines, decimal)
    if sheet.frame.shape != (n_genes, n_samples):
        raise DataError(
            f"The second line of the GCT file gives {n_genes:,} genes and {n_samples:,} samples, "
            f"but it holds {len(sheet.frame):,} and {len(samples):,}. Correct that line, or fetch "
            "the whole file."
        )
    return sheet


def read_geo(records: Iterator[Record], decimal: str) -> Sheet:
    """Read the table that starts at the column ID_REF, or after the line `table_begin`."""
    records, lines, above, header = filter(any, records), dict[str, list[str]](), [], [""]
    for record in records:
        if record[0] == "ID_REF" or record[0].endswith("table_begin"):
            header = record if record[0] == "ID_REF" else next(records, header)
            break
        above.append(record)
    first = 1 + (header[1:2] == ["IDENTIFIER"])
    samples = list(takewhile(lambda name: re.match("GSM", name), header[first:])) or header[first:]
    for name, *cells in (record for record in above if record[0].startswith("!Sample_")):
        if not name.startswith("!Sample_characteristics"):
            lines.setdefault(name.removeprefix("!Sample_"), cells)
            continue
        # A characteristic, such as "age: 45", may be on another line for each sample.
        for position, cell in enumerate(cells[: len(samples)]):
            key, _, value = cell.partition(": ")
            if value:
                lines.setdefault(key, [""] * len(samples))[position] = value
    rows = takewhile(lambda record: not record[0].endswith("table_end"), records)
    return _matrix(rows, samples, first, lines, decimal)


def _matrix(
    records: Iterable[Record],
    samples: list[str],
    first: int,
    lines: dict[str, Record],
    decimal: str,
) -> Sheet:
    """Return the genes by the samples, whose values start in the column `first`."""
    size = len(samples)
    cells, genes = Cells(size), []
    for record in records:
        genes.append(record[0])
        cells.add(record[first:])
    if not genes:
        raise DataError(
            "The file describes the samples but has no table of values. For a sequencing study, "
            "GEO keeps the counts in a supplementary file. Read that one."
        )
    names, notes = distinct_names(samples)
    frame = cells.to_frame(decimal).reindex(range(len(genes)))
    lines = {key: [*line, *[""] * size][:size] for key, line in lines.items()}
    frame = frame.set_axis(genes).set_axis(names, axis=1)
    return Sheet(frame, {}, notes, lines, features_in_rows=True)
