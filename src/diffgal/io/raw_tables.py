"""The one boundary through which every table comes in, whole or in chunks."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import astropy.units as u
import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.table import Table, represent_mixins_as_columns
from astropy.table.meta import YamlParseError, get_header_from_yaml
from astropy.utils.exceptions import AstropyWarning

from diffgal.errors import InputError, known_name
from diffgal.io.cells import from_arrow, typed
from diffgal.io.metadata import DESCRIPTION_KEY, plain, read_sidecar, restore, restore_astropy_header
from diffgal.io.text_rows import without_apostrophes
from diffgal.io.text_tables import Dialect, find_dialect, is_content, split, text_blocks

MAX_TABLE_BYTES = 20_000_000

_CHUNK_CELLS = 2**21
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
    (table,) = _tables(source, part, max_bytes, rows=None, whole=True)
    return table


def iter_table(source: Any, *, part: str | int | None = None, rows: int | None = None) -> Iterator[Table]:
    """As `read_table`, for any size, in one or more chunks of up to `rows` rows (default: 2 million cells).

    A column of a plain text file is typed chunk by chunk, so its integers may give way to floats or text.
    """
    return _tables(source, part, None, rows, whole=False)


def _chunk_rows(rows: int | None, width: int) -> int:
    return rows or max(_CHUNK_CELLS // max(width, 1), 1)


def _spans(length: int, width: int, rows: int | None, whole: bool) -> Iterator[tuple[int, int]]:
    step = max(length, 1) if whole else _chunk_rows(rows, width)
    return ((start, min(start + step, length)) for start in range(0, max(length, 1), step))


def _slices(table: Table, rows: int | None, whole: bool) -> Iterator[Table]:
    return (table[start:stop] for start, stop in _spans(len(table), len(table.columns), rows, whole))


def _tables(
    source: Any, part: str | int | None, max_bytes: int | None, rows: int | None, whole: bool
) -> Iterator[Table]:
    if not isinstance(source, str | os.PathLike):
        yield from map(_native, _slices(_from_memory(source), rows, whole))
        return
    path = Path(source).expanduser()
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
            chunks = _fits_chunks(file, path, part, rows, whole)
        elif start.startswith(b"\x89HDF"):
            chunks = _hdf5_chunks(file, path, part, rows, whole)
        elif start.startswith(b"PAR1"):
            chunks = _parquet_chunks(file, rows, whole)
        elif b"<VOTABLE" in start:
            chunks = _slices(_astropy_read(file, format="votable", use_names_over_ids=True), rows, whole)
        elif b"\0" in start:
            raise InputError(f"{path} is not UTF-8 text, FITS, HDF5 or Parquet; save it as CSV in UTF-8")
        else:
            chunks = _text_chunks(io.TextIOWrapper(file, encoding="utf-8-sig"), path, rows, whole)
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


def _astropy_read(source: Any, **options: Any) -> Table:
    with warnings.catch_warnings():
        # Real files break their standards in many harmless ways, chiefly in units that are never used.
        warnings.simplefilter("ignore", AstropyWarning)
        return Table.read(source, **options)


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
            text = np.strings.rstrip(np.strings.decode(np.asarray(column), "utf-8", "replace"))
            table[name] = column.copy(data=np.ma.array(text, mask=np.ma.getmask(column)))
        elif not column.dtype.isnative:
            table[name] = column.astype(column.dtype.newbyteorder("="))
    return table


def _pick(names: list[str], part: str | int | None, path: Path) -> str:
    if part is not None:
        return known_name(str(part), names, f"table in {path}")
    if len(names) != 1:
        raise InputError(
            f"{path} holds the tables {', '.join(names)}; choose one with --part"
            if names
            else f"{path} holds no table"
        )
    return names[0]


def _fits_chunks(
    file: IO[bytes], path: Path, part: str | int | None, rows: int | None, whole: bool
) -> Iterator[Table]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        hdus = list(fits.open(file, memmap=False))
    tables = {str(i): hdu for i, hdu in enumerate(hdus) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)}
    named = {hdu.name.lower(): index for index, hdu in tables.items()}
    hdu = tables[_pick(list(tables), named.get(str(part).lower(), part), path)]
    header, offset = hdu.header.copy(), hdu.fileinfo()["datLoc"]
    # Rows that point into a heap can't be read apart from it.
    for start, stop in _spans(header["NAXIS2"], header["TFIELDS"], rows, whole or header["PCOUNT"] > 0):
        header["NAXIS2"] = stop - start
        size = header["NAXIS2"] * header["NAXIS1"] + header["PCOUNT"]
        file.seek(offset + start * header["NAXIS1"])
        if len(data := file.read(size)) < size:
            raise EOFError("it ends early")
        piece = type(hdu).fromstring(b"".join([header.tostring().encode(), data, bytes(-size % 2880)]))
        table = Table(_astropy_read(piece, mask_invalid=False), copy=False)
        if DESCRIPTION_KEY in table.meta:
            restore(table, json.loads(table.meta[DESCRIPTION_KEY]))
        yield table


def _hdf5_chunks(
    file: IO[bytes], path: Path, part: str | int | None, rows: int | None, whole: bool
) -> Iterator[Table]:
    import h5py

    with h5py.File(file) as root:
        # A table is a dataset of records, or a group of equally long datasets.
        tables: dict[str, Any] = {}

        def visit(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and node.ndim and not name.endswith("__table_column_meta__"):
                holder = node if node.dtype.names else node.parent
                tables[holder.name] = holder

        root.visititems(visit)
        node = tables[_pick(list(tables), None if part is None else "/" + str(part).lstrip("/"), path)]
        columns = {}
        if isinstance(node, h5py.Group):
            columns = {name: item for name, item in node.items() if getattr(item, "ndim", 0)}
        lengths = {len(item) for item in columns.values() or [node]}
        if len(lengths) > 1:
            raise InputError(f"{path}: the datasets in {node.name} differ in length, so they are not a table")
        meta = plain(dict(root.attrs) | dict(node.attrs))
        astropy_header = root.get(f"{node.name}.__table_column_meta__")
        for start, stop in _spans(lengths.pop(), len(columns or node.dtype.names), rows, whole):
            cells = {name: item[start:stop] for name, item in columns.items()} or node[start:stop]
            table = Table(cells, meta=meta, copy=False)
            for name in table.colnames:
                if table[name].dtype.kind == "O":
                    table[name] = table[name].astype(bytes)
                if name in columns and (
                    unit := columns[name].attrs.get("unit", columns[name].attrs.get("units"))
                ):
                    table[name].unit = u.Unit(plain(unit), parse_strict="silent")
            if astropy_header is not None:
                restore_astropy_header(table, get_header_from_yaml(plain(astropy_header[:])))
            if DESCRIPTION_KEY in meta:
                restore(table, json.loads(meta[DESCRIPTION_KEY]))
            yield table


def _parquet_chunks(file: IO[bytes], rows: int | None, whole: bool) -> Iterator[Table]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file)
    meta = {key.decode(): value for key, value in (parquet.schema_arrow.metadata or {}).items()}
    batch_rows = _chunk_rows(rows, len(parquet.schema_arrow))
    for batch in (
        [parquet.read()] if whole or not parquet.metadata.num_rows else parquet.iter_batches(batch_rows)
    ):
        table = Table([from_arrow(column) for column in batch.columns], names=batch.schema.names, copy=False)
        table.meta.update(json.loads(meta.get("PANDAS_ATTRS", "{}")))
        if "table_meta_yaml" in meta:
            restore_astropy_header(table, get_header_from_yaml(meta["table_meta_yaml"].decode().splitlines()))
        if DESCRIPTION_KEY in meta:
            restore(table, json.loads(meta[DESCRIPTION_KEY]))
        yield table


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
    if column["datatype"] == "string":
        return cells
    try:
        return cells.cast(pa.from_numpy_dtype(np.dtype(column["datatype"])))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, TypeError):
        return typed(cells)


def _text_chunks(text: IO[str], path: Path, rows: int | None, whole: bool) -> Iterator[Table]:
    head = _first_lines(text)
    if not any(line.strip(" \t\n#") for line in head):
        raise InputError(f"{path} is empty; a table needs at least its header")
    readme = path.with_name("ReadMe")
    if any(line.lower().startswith("byte-by-byte description") for line in head):
        yield from _slices(_astropy_read(head + text.readlines(), format="ascii.cds"), rows, whole)
        return
    if readme.is_file() and re.search(rf"(?mi)^byte-by-byte.*\s{re.escape(path.name)}", readme.read_text()):
        yield from _slices(_astropy_read(str(path), format="ascii.cds", readme=str(readme)), rows, whole)
        return
    if path.suffix.lower() in (".tbl", ".ipac") and head[0].startswith(("\\", "|")):
        yield from _slices(_astropy_read(head + text.readlines(), format="ascii.ipac"), rows, whole)
        return

    ecsv = any(re.match(r"#\s*%ECSV", line) for line in head)
    dialect, header = _ecsv_dialect(head, path) if ecsv else (find_dialect(head), None)
    if repeated := [name for index, name in enumerate(dialect.names) if name in dialect.names[:index]]:
        raise InputError(f"{path}: two columns are called {repeated[0]!r}; rename one")
    sidecar = read_sidecar(path)
    blocks = text_blocks(chain(head, text), dialect, _chunk_rows(rows, len(dialect.names)), str(path))
    if whole:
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
        elif dialect.comments:
            table.meta["comments"] = list(dialect.comments)
        yield table
