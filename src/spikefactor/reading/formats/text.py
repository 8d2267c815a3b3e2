"""A file's bytes as text, or else the name of the format that they have."""

import math
import re

from charset_normalizer import from_bytes

from spikefactor.errors import DataError

# What spreadsheets save. Any other encoding must be named.
ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# What a file may have around its text: a byte-order mark, and an end mark or padding.
MARKS = "\ufeff\x1a\0"
# How files that are no delimited text begin, or else their suffixes.
OTHER_FORMATS = {
    "a Parquet (.parquet)": rb"PAR1",
    "an R data": (".rds", ".rda", ".rdata"),
    "a SAS": (".sas7bdat", ".xpt"),
    "an SPSS portable": (".por",),
    "a pickle": (".pkl", ".pickle"),
    "a MATLAB": rb"MATLAB \d",
    "a gzip (.gz)": rb"\x1f\x8b",
    "a ZIP (.zip) or Excel (.xlsx)": rb"PK\x03\x04",
    "an HDF5": rb"\x89HDF",
    "a tar": rb"(?s).{257}ustar",
    "a PDF": rb"%PDF",
    "a Matrix Market": rb"%%MatrixMarket",
    "a JSON": rb'\s*(\[\s*[\[{]|\{\s*")',
    "an HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html|table)",
    # Text has no control characters but those of its layout, unless it is UTF-16 or UTF-32.
    "a binary {suffix}": rb"(?s)(?!\xff\xfe|\xfe\xff|\0\0\xfe)"
    rb".{0,999}?([\x01-\x08\x0e-\x19]|\0[^\0]\0)",
}


def refuse_other_formats(content: bytes, suffix: str) -> None:
    """Name a format that is not read, before it is mistaken for text."""
    for kind, sign in OTHER_FORMATS.items():
        if re.match(sign, content) if isinstance(sign, bytes) else suffix in sign:
            raise DataError(
                f"This is {kind.format(suffix=suffix).strip()} file, which is not read under the "
                f"suffix {suffix!r}. Save the table as CSV, Excel, Parquet, Feather, SPSS, Stata, "
                "NumPy or .h5ad, with the suffix of that format."
            )


def decoded(content: bytes, encoding: str | None) -> str:
    """Return a file's text. A table is no prose, so the library does not judge its words."""
    if encoding:
        return content.decode(encoding).strip(MARKS)
    found = from_bytes(content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS)
    if not found:
        raise DataError("The file is not Unicode or Western European text. Pass its encoding=.")
    return str(found.best()).strip(MARKS)
