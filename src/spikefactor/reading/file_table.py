"""From a file's bytes to its table: choose the reader, and find the layout."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from spikefactor.errors import DataError
from spikefactor.reading.formats import expression, spss_and_stata, typed_tables, workbooks
from spikefactor.reading.formats.delimited import split_text
from spikefactor.reading.formats.text import decoded, refuse_other_formats
from spikefactor.reading.layout import printed_matrix
from spikefactor.reading.layout.header import given_lines
from spikefactor.reading.layout.numerals import decimal_mark
from spikefactor.reading.layout.records import GLANCE
from spikefactor.reading.layout.tables import tabulate
from spikefactor.reading.layout.transposing import without_word_lines
from spikefactor.reading.sheet import Record, Request, Sheet, refuse_layout
from spikefactor.reading.unpacking import unpack
from spikefactor.sample.screening.square_matrix import refuse_square_matrix

# Unless its line is given, the header must lie within this many records.
HEAD_RECORDS = 200
# Formats that know their own columns and types. Any other file is a workbook or text.
TYPED_READERS: dict[str, Callable[[bytes, Request], Sheet]] = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], typed_tables.read_parquet),
    **dict.fromkeys([".npy", ".npz"], typed_tables.read_numpy),
    **dict.fromkeys([".sav", ".zsav", ".dta"], spss_and_stata.read_labelled),
    **dict.fromkeys([".feather", ".arrow"], typed_tables.read_feather),
}


def file_table(path: Path, request: Request) -> Sheet:
    """Return a file's table. The libraries have no common error for a damaged file."""
    try:
        if ".h5ad" in map(str.lower, path.suffixes[-2:]):
            return typed_tables.read_h5ad(path, request)
        return _from_bytes(*unpack(path), request)
    except (DataError, MemoryError):
        raise
    except UnicodeError as error:
        raise DataError(f"Cannot read {path} as text: {error}. Pass its encoding=.") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise DataError(
            f"Cannot read {path}: {cause}. Check the path, and that the file is whole and of the "
            "kind that its name says."
        ) from error


def _from_bytes(content: bytes, suffix: str, request: Request) -> Sheet:
    if suffix in TYPED_READERS:
        refuse_layout(request, f"A {suffix} file")
        return TYPED_READERS[suffix](content, request)
    if suffix in workbooks.SUFFIXES:
        records, notes = workbooks.workbook_records(content, request.sheet)
        try:
            table = _from_records(records, request)
        except DataError as error:
            raise DataError(" ".join([str(error), *notes])) from None
        return table._replace(notes=notes + table.notes)
    refuse_layout(Request(sheet=request.sheet), "The file")
    if request.encoding is None:
        refuse_other_formats(content, suffix)
    is_geo = expression.GEO_START.match(content)
    separator = request.separator or ("\t" if is_geo else None)
    records, separator = split_text(decoded(content, request.encoding), separator)
    if is_geo or expression.GCT_START.match(content):
        refuse_layout(request, "A GCT or GEO file")
        reader = expression.read_geo if is_geo else expression.read_gct
        return reader(records, request.decimal or ("," if separator == ";" else "."))
    return _from_records(records, request._replace(separator=separator))


def _from_records(records: Iterator[Record], request: Request) -> Sheet:
    if request.n_obs is not None:
        refuse_layout(request._replace(sheet=None), "A matrix")
        return printed_matrix.read_matrix(list(records))
    lines: dict[str, Record] = {}
    if request.transpose and request.named:
        records = without_word_lines(records, request.named, lines)
    head = list(islice(records, HEAD_RECORDS + max(given_lines(request.header) or [0])))
    if request.screen and printed_matrix.could_be_matrix(head):
        matrix = None
        with suppress(DataError):
            matrix = printed_matrix.read_matrix(head).frame.to_numpy()
        if matrix is not None:
            refuse_square_matrix(matrix)
    cells = chain.from_iterable(record[:GLANCE] for record in head)
    decimal = request.decimal or decimal_mark(cells, request.separator)
    return tabulate(head, records, decimal, request)._replace(lines=lines)
