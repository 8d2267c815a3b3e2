"""From a path to bytes: decompress within the limits of memory."""

import bz2
import gzip
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from spikefactor.errors import DataError
from spikefactor.memory import BYTES_PER_ENTRY, require_memory

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Reading takes about this many times a file's size in memory.
MEMORY_PER_BYTE = 8
# A file may unpack to so many bytes however well it shrank. It is measured block by block.
UNCHECKED_BYTES, BLOCK_BYTES = 2**24, 2**20
# Even sparse counts shrink by less than this, and a run of one line shrinks by 1,000.
MOST_COMPRESSION = 300


def unpack(path: Path) -> tuple[bytes, str]:
    """Return a file's bytes after any decompression, and the suffix that gives their format."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
            if len(names) != 1:
                raise DataError(f"The archive holds {len(names)} files. Unpack it, and name one.")
            return _measured(path, archive.open(names[0])), Path(names[0]).suffix.lower()
    if suffix in DECOMPRESSORS:
        return _measured(path, DECOMPRESSORS[suffix](path)), Path(path.stem).suffix.lower()
    _require_room(path, path.stat().st_size)
    return path.read_bytes(), suffix


def _measured(path: Path, file: IO[bytes]) -> bytes:
    """Decompress a file twice, and the first time only to learn that its size is safe."""
    size, limit = 0, max(UNCHECKED_BYTES, MOST_COMPRESSION * path.stat().st_size)
    with file:
        while block := file.read(BLOCK_BYTES):
            _require_room(path, size := size + len(block))
            if size > limit:
                raise DataError(
                    f"{path.name} unpacks to over {MOST_COMPRESSION} times its size, as no table "
                    "of data does. If it is one, unpack it yourself and read that file."
                )
        file.seek(0)
        return file.read()


def _require_room(path: Path, size: int) -> None:
    entries = MEMORY_PER_BYTE * size / BYTES_PER_ENTRY
    require_memory(entries, f"Reading {path.name}", "Pass it as a folder of Parquet files.")
