"""A file's bytes as text, or else the name of the format that they have."""

import math
import re

from charset_normalizer import from_bytes

from spikefactor.errors import DataError

# What spreadsheets save. Any other encoding must be named.
ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# Text has at most this share of null characters, and random bytes have four times as many.
STRAY_NULS = 0.001
# How files that are no delimited text begin, or else their suffixes. Any other binary file is
# named by its suffix.
OTHER_FORMATS = {
    "a Parquet (.parquet)": rb"PAR1",
    "an R data": (".rds", ".rda", ".rdata"),
    "a SAS": (".sas7bdat", ".xpt"),
    "a pickle": (".pkl", ".pickle"),
    "a gzip (.gz)": rb"\x1f\x8b",
    "a ZIP (.zip) or Excel (.xlsx)": rb"PK\x03\x04",
    "an HDF5": rb"\x89HDF",
    "a PDF": rb"%PDF",
    "a Matrix Market": rb"%%MatrixMarket",
    "a JSON": rb'\s*(\[\s*[\[{]|\{\s*")',
    "an HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html|table)",
}


def decoded(content: bytes, suffix: str, encoding: str | None) -> str:
    """Return a file's text, and refuse a file that has another format."""
    for kind, sign in OTHER_FORMATS.items():
        if re.match(sign, content) if isinstance(sign, bytes) else suffix in sign:
            raise _other_format(kind, suffix)
    # A table is no prose, so the library is not asked how its words look.
    found = (
        content.decode(encoding)
        if encoding
        else from_bytes(
            content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS
        ).best()
    )
    if found is None and b"\0" not in content:
        raise DataError("The file is not Unicode or Western European text. Pass its encoding=.")
    text = str(found).strip("\ufeff\x1a\0")
    if found is None or text.count("\0") > STRAY_NULS * len(text):
        raise _other_format(f"a binary {suffix}".strip(), suffix)
    return text


def _other_format(kind: str, suffix: str) -> DataError:
    return DataError(
        f"This is {kind} file, which is not read under the suffix {suffix!r}. Save the table as "
        "CSV, Excel, Parquet, Feather, SPSS, Stata, NumPy or .h5ad, with the suffix of that format."
    )
