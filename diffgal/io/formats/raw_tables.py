"""The one boundary through which every table comes in, whole or in chunks."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from astropy.table import Table, represent_mixins_as_columns
from astropy.table.meta import YamlParseError, get_header_from_yaml

from diffgal.errors import InputError
from diffgal.io.formats.atomic import input_path
from diffgal.io.formats.binary_tables import (
    WHOLE,
    Chunking,
    astropy_read,
    fits_chunks,
    hdf5_chunks,
    parquet_chunks,
)
from diffgal.io.formats.cells import from_arrow, from_utf8, typed
from diffgal.io.formats.metadata import read_sidecar, restore, restore_astropy_header
from diffgal.io.formats.text_rows import without_apostrophes
from diffgal.io.formats.text_tables import Dialect, find_dialect, is_content, split, text_blocks

MAX_TABLE_BYTES = 20_000_000

_SAMPLE_LINES = 200
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def source_name(source: Any) -> str:
    """What messages call a source."""
    return str(source) if isinstance(source, str | os.PathLike) else "the table"


def read_table(source: Any, *, part: str | int | None = None, max_bytes: int = MAX_TABLE_BYTES) -> Table:
    """Read a table, with its units and metadata.

    Args:
        source: An astropy Table, a pandas frame, a dict of columns, or the path of an ECSV, CSV, white-space
            text, FITS, HDF5, Parquet, CDS/MRT, IPAC or VOTable file, which may end in .gz, .bz2 or .xz.
        part: The FITS extension or HDF5 path, where a file holds several tables.
        max_bytes: Refuse a larger file, counted after decompression.

    Returns:
        The table, in native byte order, with blank cells masked. The titles and comments of a text file
        are in `meta["comments"]`, and columns that have no header are col1, col2, ...
    """
    (table,) = _tables(source, part, max_bytes, WHOLE)
    return table


def iter_table(source: Any, *, part: str | int | None = None, rows: int | None = None) -> Iterator[Table]:
    """As `read_table`, for any size, in one or more chunks of up to `rows` rows (default: 2 million cells).

    A column of a plain text file is typed chunk by chunk, so its integers may give way to floats or text.
    """
    return _tables(source, part, None, Chunking(rows))


def _tables(
    source: Any, part: str | int | None, max_bytes: int | None, chunking: Chunking
) -> Iterator[Table]:
    if not isinstance(source, str | os.PathLike):
        yield from map(_native, chunking.slices(_from_memory(source)))
        return
    path = input_path(source)
    with _explained(path), _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
        if not file.seekable():
            raise InputError(f"{path} is a pipe; save the table to a file first")
        if max_bytes is not None and file.seek(max_bytes) == max_bytes and file.read(1):
            raise InputError(
                f"{path} is larger than the limit of {max_bytes / 1e6:g} MB; is it the right file?"
            )
        file.seek(0)
        start = file.read(512)
        file.seek(0)
        if start.startswith(b"SIMPLE  ="):
            chunks = fits_chunks(file, path, part, chunking)
        elif start.startswith(b"\x89HDF"):
            chunks = hdf5_chunks(file, path, part, chunking)
        elif start.startswith(b"PAR1"):
            chunks = parquet_chunks(file, chunking)
        elif b"<VOTABLE" in start:
            chunks = chunking.slices(astropy_read(file, format="votable", use_names_over_ids=True))
        elif b"\0" in start:
            raise InputError(f"{path} is not UTF-8 text, FITS, HDF5 or Parquet; save it as CSV in UTF-8")
        else:
            chunks = _text_chunks(io.TextIOWrapper(file, encoding="utf-8-sig"), path, chunking)
        yield from map(_native, chunks)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn the readers' complaints about a file into one line that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, OSError, EOFError, YamlParseError, csv.Error, lzma.LZMAError, zlib.error) as error:
        cause = (str(error.__cause__ or error).strip() or "its header is malformed").splitlines()[0]
        raise InputError(f"{path} is damaged or not a table ({cause}); save or download it again") from error


def _from_memory(source: Any) -> Table:
    if isinstance(source, Table | Mapping | np.ndarray):
        return Table(source, copy=False)
    if hasattr(source, "attrs") and hasattr(source, "columns"):
        table = Table.from_pandas(source, index=source.index.name is not None)
        table.meta.update(source.attrs)
        return table
    raise InputError(f"can't read a {type(source).__name__}; give a path, an astropy Table or a pandas frame")


def _native(table: Table) -> Table:
    """Text as str and numbers in this machine's byte order, which JAX and Arrow need."""
    if table.has_mixin_columns:
        # Sky coordinates and times become their plain columns.
        table = Table(represent_mixins_as_columns(table), meta=table.meta, copy=False)
    for name, column in list(table.columns.items()):
        kind = column.dtype.kind
        if kind == "S":
            text = np.strings.rstrip(from_utf8(np.asarray(column)))
            table[name] = column.copy(data=np.ma.array(text, mask=np.ma.getmask(column)))
        elif not column.dtype.isnative:
            table[name] = column.astype(column.dtype.newbyteorder("="))
    return table


def _first_lines(text: IO[str]) -> list[str]:
    head, content = [], 0
    while content < _SAMPLE_LINES and (line := text.readline()):
        head.append(line)
        content += is_content(line)
    return head


def _ecsv_dialect(head: list[str], path: Path) -> tuple[Dialect, dict[str, Any]]:
    first = next(index for index, line in enumerate(head) if "%ECSV" in line)
    last = next((i for i in range(first, len(head)) if is_content(head[i])), len(head))
    comments = (line.strip() for line in head[first + 1 : last])
    header = get_header_from_yaml([line[1:] for line in comments if re.match("#($|[^#])", line)])
    names = [column["name"] for column in header.get("datatype", [])]
    separator = header.get("delimiter", " ")
    if last == len(head) or split(head[last], separator) != [name.strip() for name in names]:
        raise InputError(
            f"{path}, line {last + 1}: the column names differ from the ECSV header's; make them agree"
        )
    return Dialect(separator, names, last + 1), header


def _declared(cells: pa.Array, column: Mapping[str, Any]) -> pa.Array:
    """An ECSV column in the type that its header declares, or else as a person has retyped it."""
    if re.fullmatch(r"(float|u?int)\d+\[\d+]", column.get("subtype", "")):
        return pa.array([json.loads(cell) for cell in cells.to_pylist()])
    if column["datatype"] == "string":
        return cells
    try:
        return cells.cast(pa.from_numpy_dtype(np.dtype(column["datatype"])))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, TypeError):
        return typed(cells)


def _text_chunks(text: IO[str], path: Path, chunking: Chunking) -> Iterator[Table]:
    head = _first_lines(text)
    if not any(line.strip(" \t\n#") for line in head):
        raise InputError(f"{path} is empty; a table needs at least its header")
    readme = path.with_name("ReadMe")
    if any(line.lower().startswith("byte-by-byte description") for line in head):
        yield from chunking.slices(astropy_read(head + text.readlines(), format="ascii.cds"))
        return
    if readme.is_file() and re.search(rf"(?mi)^byte-by-byte.*\s{re.escape(path.name)}", readme.read_text()):
        yield from chunking.slices(astropy_read(str(path), format="ascii.cds", readme=str(readme)))
        return
    if path.suffix.lower() in (".tbl", ".ipac") and head[0].startswith(("\\", "|")):
        yield from chunking.slices(astropy_read(head + text.readlines(), format="ascii.ipac"))
        return

    ecsv = any(re.match(r"#\s*%ECSV", line) for line in head)
    dialect, header = _ecsv_dialect(head, path) if ecsv else (find_dialect(head), None)
    if repeated := [name for index, name in enumerate(dialect.names) if name in dialect.names[:index]]:
        raise InputError(f"{path}: two columns are called {repeated[0]!r}; rename one")
    sidecar = read_sidecar(path)
    blocks = text_blocks(chain(head, text), dialect, chunking.rows_for(len(dialect.names)), str(path))
    if chunking.whole:
        blocks = iter([[pa.concat_arrays(parts) for parts in zip(*blocks, strict=True)]])
    for cells in blocks:
        names = dialect.names
        if header:
            cells = [_declared(*pair) for pair in zip(cells, header["datatype"], strict=True)]
        elif sidecar:
            names = list(sidecar["columns"])
            cells = [
                _declared(without_apostrophes(text) if column["datatype"] == "string" else text, column)
                for text, column in zip(cells, sidecar["columns"].values(), strict=True)
            ]
        else:
            cells = [typed(column, dialect.decimal_comma) for column in cells]
        table = Table([from_arrow(column) for column in cells], names=names, copy=False)
        if header:
            restore_astropy_header(table, header)
        elif sidecar:
            restore(table, sidecar)
        else:
            columns = {name: {"unit": unit} for name, unit in dialect.units.items()}
            restore(
                table,
                {
                    "meta": {"comments": list(dialect.comments)} if dialect.comments else {},
                    "columns": columns,
                },
            )
        yield table
