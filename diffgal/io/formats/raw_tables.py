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
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from astropy.io.fits import VerifyError
from astropy.table import Table
from astropy.table.meta import YamlParseError, get_header_from_yaml

from diffgal.errors import InputError, keyword
from diffgal.io.formats import binary_tables as binary
from diffgal.io.formats.atomic import input_path
from diffgal.io.formats.cells import Cells, typed
from diffgal.io.formats.chunks import WHOLE, Chunk, Chunking
from diffgal.io.formats.latex import LATEX, latex_lines
from diffgal.io.formats.metadata import astropy_header, read_sidecar
from diffgal.io.formats.text_blocks import TextRows
from diffgal.io.formats.text_rows import without_apostrophes
from diffgal.io.formats.text_tables import (
    Dialect,
    count_numbers,
    find_dialect,
    is_content,
    split,
    uncommented,
)

MAX_TABLE_BYTES = 20_000_000

_SAMPLE_LINES = 200
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What the formats' libraries raise for a malformed file.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError, EOFError, csv.Error)
_CDS_TITLE = r"(?im)^byte-by-byte description(?: of file:(.*))?"


def source_name(source: Any) -> str:
    """What messages call a source."""
    return str(source) if isinstance(source, str | os.PathLike) else "the table"


def read_table(source: Any, *, part: binary.Part = None, max_bytes: int = MAX_TABLE_BYTES) -> Table:
    """Read a table, with its units and metadata.

    Args:
        source: An astropy Table, a pandas frame, a dict of columns, or the path of a text, ECSV, LaTeX, CDS,
            IPAC, VOTable, FITS, HDF5 or Parquet file, which may end in .gz, .bz2 or .xz.
        part: The FITS extension, HDF5 path or VOTable's name, where a file holds several tables.
        max_bytes: Refuse a larger file, counted after decompression.

    Returns:
        The table, in native byte order, with blank cells masked. The titles and comments of a text file
        are in `meta["comments"]`, and columns that have no header are col1, col2, ...
    """
    (chunk,) = read_chunks(source, part, WHOLE, max_bytes)
    return chunk.table


def read_chunks(
    source: Any, part: binary.Part, chunking: Chunking, max_bytes: int | None = None
) -> Iterator[Chunk]:
    """At least one chunk of anything that `read_table` reads."""
    if not isinstance(source, str | os.PathLike):
        yield from (binary.astropy_chunk(table, []) for table in chunking.slices(_from_memory(source)))
        return
    path = input_path(source)
    with _explained(path), _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
        if not file.seekable():
            raise InputError(f"{path} is a pipe; save the table to a file first")
        if max_bytes is not None and _bytes_at(file, max_bytes, 1):
            raise InputError(f"{path} is over the limit of {max_bytes / 1e6:g} MB; is it the right file?")
        start = _bytes_at(file, 0, 2**17)
        if start.startswith(b"SIMPLE  ="):
            yield from binary.fits_chunks(file, path, part, chunking)
        # HDF5 may follow a user block, whose size is a power of two.
        elif any(start.startswith(b"\x89HDF", size) for size in (0, *(2**n for n in range(9, 17)))):
            yield from binary.hdf5_chunks(file, path, part, chunking)
        elif re.match(rb"\W*<", start) and b"VOTABLE" in start:
            yield from binary.votable_chunks(file, path, part, chunking)
        elif b"\0" in start[:8] and not start.startswith(b"PAR1"):
            raise InputError(f"{path} is not UTF-8 text, FITS, HDF5 or Parquet; save it as CSV in UTF-8")
        else:
            is_parquet = start.startswith(b"PAR1")
            chunks = binary.parquet_chunks(file, chunking) if is_parquet else _text(file, path, chunking)
            idle = [] if part is None else [f"it holds one table, so {keyword('part')} is not used"]
            yield from (replace(chunk, notes=chunk.notes + idle) for chunk in chunks)


def _bytes_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    found = file.read(size)
    file.seek(0)
    return found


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
    except (*_DAMAGE, VerifyError, YamlParseError, lzma.LZMAError, zlib.error) as error:
        cause = (str(error.__cause__ or error).strip() or "its header is malformed").splitlines()[0]
        cause = f"its header lacks {cause}" if isinstance(error, KeyError) else cause
        raise InputError(f"{path} is damaged or not a table ({cause}); save or download it again") from error


def _from_memory(source: Any) -> Table:
    if isinstance(source, Table | Mapping | np.ndarray):
        return Table(source, copy=False)
    if hasattr(source, "attrs") and hasattr(source, "columns"):
        table = Table.from_pandas(source, index=source.index.name is not None)
        table.meta.update(source.attrs)
        return table
    raise InputError(f"can't read a {type(source).__name__}; give a path, an astropy Table or a pandas frame")


def _first_lines(text: IO[str]) -> list[str]:
    head, content = [], 0
    while content < _SAMPLE_LINES and (line := text.readline()):
        head.append(line)
        content += is_content(line)
    return head


def _readme_lines(path: Path) -> list[str]:
    """What a CDS ReadMe beside this file says of its columns, which may name it by a wildcard."""
    readme = path.with_name("ReadMe")
    text = input_path(readme).read_text("utf-8", "replace") if readme.is_file() else ""
    names = (path.name, path.stem) if path.suffix.lower() in _DECOMPRESSORS else (path.name,)
    for title in re.finditer(_CDS_TITLE, text):
        if any(fnmatch(name, pattern) for name in names for pattern in re.split("[, ]+", title[1] or "")):
            lines = text[title.start() :].splitlines()
            rules = [index for index, line in enumerate(lines) if re.fullmatch(r"[-=]{6,}\s*", line)]
            return lines[: rules[2] + 1]
    return []


def _text(file: IO[bytes], path: Path, chunking: Chunking) -> Iterator[Chunk]:
    text: IO[str] = io.TextIOWrapper(file, encoding="utf-8-sig")
    head = _first_lines(text)
    start = "".join(head)
    if not start.strip(" \t\n#"):
        raise InputError(f"{path} is empty; a table needs at least its header")
    if re.search(r"(?m)^#\s*%ECSV", start):
        return _delimited(text, head, path, chunking, *_ecsv_dialect(head, path))
    readme = [] if re.search(_CDS_TITLE, start) else _readme_lines(path)
    is_cds = readme or re.search(_CDS_TITLE, start)
    if is_cds or re.match(r"(\\.*\n| *\n)*(\|.*\| *\n)+ ", start):
        with binary.quietly():
            table = Table.read(
                readme + head + text.readlines(), format="ascii.cds" if is_cds else "ascii.ipac"
            )
        # The lines that describe single columns speak for those alone.
        prose = path.with_name("ReadMe").read_text("utf-8", "replace") if readme else start
        remarks = re.findall(r"(?m)^(?! *\d).*[a-z]{3}.*", prose) if is_cds else []
        return (binary.astropy_chunk(piece, remarks) for piece in chunking.slices(table))
    if "\\" in start and LATEX.search(start):
        head, text = latex_lines(start + text.read(), str(path)), io.StringIO()
    return _delimited(text, head, path, chunking, find_dialect(head), None)


def _ecsv_dialect(head: list[str], path: Path) -> tuple[Dialect, dict[str, Any]]:
    first = next(index for index, line in enumerate(head) if "%ECSV" in line)
    last = next((i for i in range(first, len(head)) if is_content(head[i])), len(head))
    comments = (line.strip() for line in head[first + 1 : last])
    header = get_header_from_yaml([line[1:] for line in comments if re.match("#($|[^#])", line)])
    names, separator = [column["name"] for column in header["datatype"]], header.get("delimiter", " ")
    if last == len(head) or split(head[last], separator) != [name.strip() for name in names]:
        raise InputError(
            f"{path}, line {last + 1}: the column names differ from the ECSV header's; make them agree"
        )
    named_rows = header["datatype"][0]["datatype"] == "string"
    return Dialect(separator, names, last + 1, numbered_rows=named_rows), astropy_header(header)


def _declared(cells: Cells, column: Mapping[str, Any]) -> Cells:
    """A column in the type that its header declares, or else as a person has retyped it."""
    if array := re.fullmatch(r"((?:float|u?int)\d+|bool)(\[.*])", column.get("subtype", "")):
        kind = pa.from_numpy_dtype(np.dtype(array[1]))
        for size in reversed(json.loads(array[2])):
            kind = pa.list_(kind, size or -1)
        return pa.array([cell and json.loads(cell) for cell in cells.to_pylist()], kind)
    if (datatype := column["datatype"]) == "string":
        return cells
    try:
        return cells.cast(pa.from_numpy_dtype(np.dtype(datatype)))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, TypeError):
        return typed(cells)


def _delimited(
    file: IO[str], head: list[str], path: Path, chunking: Chunking, dialect: Dialect, header: Any
) -> Iterator[Chunk]:
    sidecar = None if header else read_sidecar(path)
    rows, width = TextRows(file, head, dialect, str(path)), len(dialect.names)
    for text in rows.chunks(chunking.rows_for(width)):
        if described := header or sidecar:
            names, columns = list(described["columns"]), described["columns"].values()
            cells = [
                without_apostrophes(each) if sidecar and column["datatype"] == "string" else each
                for each, column in zip(text.columns, columns, strict=True)
            ]
            table = pa.table(list(map(_declared, cells, columns)), names)
            chunk = binary.arrow_chunk(table, described, pa.table(cells, names))
        else:
            meta = {"comments": list(dialect.comments)} if dialect.comments else {}
            labels = {"meta": meta, "columns": {name: {"unit": unit} for name, unit in dialect.units.items()}}
            chunk = Chunk(text, labels, None if dialect.decimal_comma else text, True, dialect.decimal_comma)
        passed, rows.passed = rows.passed, []
        chunk.remarks = [uncommented(line).strip() for line in passed]
        pairs = zip(passed, (split(line, dialect.separator) for line in chunk.remarks), strict=True)
        if lost := [line for line, cells in pairs if is_content(line) or _could_be_a_row(cells, width)]:
            example = lost[0].strip()[:60]
            chunk.notes = [f"{len(lost)} line(s) among the rows left out as comments, such as {example!r}"]
        yield chunk


def _could_be_a_row(cells: list[str], width: int) -> bool:
    return len(cells) == width and 2 * count_numbers(cells) >= width
