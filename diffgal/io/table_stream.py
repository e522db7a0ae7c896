"""Write a table larger than memory, a chunk at a time and atomically."""

import io
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.table import Column, MaskedColumn, Table

from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.cells import from_utf8, to_utf8
from diffgal.io.formats.metadata import DESCRIPTION_KEY, describe, plain, write_sidecar
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES
from diffgal.io.formats.text_rows import csv_header, csv_rows, ecsv_rows
from diffgal.io.formats.whole_tables import write_fits

_FITS_BLOCK = 2880
_NUMBER_WIDTH = 32


class TableWriter:
    """Takes chunks with the same columns. `meta` may be filled at any time, and overrides the first chunk's.

    Every format's header depends on all the rows: their number, the longest text, and whether a column of
    integers later holds a float. So chunks wait in a binary spool on disk until the last has come.
    """

    def __init__(self, spool: IO[bytes]) -> None:
        self.meta: dict[str, Any] = {}
        self.rows = 0
        self._spool = spool
        self._chunks = 0
        self._first = Table()
        self._dtypes: dict[str, np.dtype] = {}
        self._text_bytes: dict[str, int] = {}
        self._masked: set[str] = set()

    def write(self, chunk: Table) -> None:
        """Append the chunk's rows."""
        chunk = Table(chunk, copy=False)
        if not self._chunks:
            self._first = chunk[:0].copy()
        if chunk.colnames != self._first.colnames:
            raise ValueError(
                f"a chunk has the columns {chunk.colnames}, but the first had {self._first.colnames}"
            )
        for name, column in chunk.columns.items():
            values, mask = _storable(np.asarray(column)), np.ma.getmaskarray(column)
            spooled = to_utf8(values) if values.dtype.kind == "U" else values
            np.save(self._spool, spooled, allow_pickle=False)
            np.save(self._spool, mask if mask.any() else False)
            self._masked |= {name} if mask.any() else set()
            # Cells that are all blank say nothing of their column's type.
            if not mask.all():
                self._dtypes[name] = np.promote_types(self._dtypes.get(name, values.dtype), values.dtype)
                self._text_bytes[name] = max(self._text_bytes.get(name, 1), _longest(spooled))
        self._chunks += 1
        self.rows += len(chunk)

    def _replay(self, text_as_bytes: bool) -> Iterator[Table]:
        """The chunks again, each column in the one type that holds all its values."""
        self._spool.seek(0)
        meta = plain(dict(self._first.meta) | self.meta)
        for _ in range(self._chunks):
            columns = []
            for name, first in self._first.columns.items():
                values, mask = np.load(self._spool), np.load(self._spool)
                dtype = self._dtypes.get(name, _storable(np.asarray(first)).dtype)
                if dtype.kind == "U" and text_as_bytes:
                    dtype = np.dtype(f"S{self._text_bytes.get(name, 1)}")
                elif values.dtype.kind == "S":
                    values = from_utf8(values)
                values = np.zeros(values.shape, dtype) if mask.all() else values.astype(dtype, copy=False)
                labels = {"name": name, "unit": first.unit, "description": first.description, "copy": False}
                masked = name in self._masked
                columns.append(
                    MaskedColumn(values, mask=mask, **labels) if masked else Column(values, **labels)
                )
            yield Table(columns, meta=meta, copy=False)


def _storable(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return from_utf8(values)
    if values.dtype.kind not in "biufU":
        return np.array([str(value) for value in values.flat], str).reshape(values.shape)
    return values.astype("f4" if values.dtype == "f2" else values.dtype.newbyteorder("="), copy=False)


def _longest(values: np.ndarray) -> int:
    """At least the bytes that the longest cell takes as UTF-8 text."""
    return int(np.strings.str_len(values).max()) if values.dtype.kind == "S" else _NUMBER_WIDTH


def _write_csv(chunks: Iterator[Table], rows: int, path: Path) -> None:
    with path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            file.writelines([b"" if index else csv_header(chunk), csv_rows(chunk)])


def _write_ecsv(chunks: Iterator[Table], rows: int, path: Path) -> None:
    with path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            if not index:
                header = io.StringIO()
                chunk[:0].write(header, format="ascii.ecsv")
                file.write(header.getvalue().encode())
            file.write(ecsv_rows(chunk))


def _write_fits(chunks: Iterator[Table], rows: int, path: Path) -> None:
    with path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            piece = io.BytesIO()
            write_fits(chunk, piece)
            piece.seek(0)
            primary, header = fits.Header.fromfile(piece), fits.Header.fromfile(piece)
            if not index:
                header["NAXIS2"] = rows
                file.write((primary.tostring() + header.tostring()).encode())
            file.write(piece.read(len(chunk) * header["NAXIS1"]))
        file.write(bytes(-file.tell() % _FITS_BLOCK))


def _write_hdf5(chunks: Iterator[Table], rows: int, path: Path) -> None:
    """HDF5 lays the file out, and the rows are written directly: on a full disk it drops them, or crashes."""
    import h5py

    first = next(chunks)
    records, placed = _with_mask_columns(first).as_array(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    placed.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as layout:
        dataset = layout.create_dataset("catalog", (rows,), records.dtype, dcpl=placed)
        masked = [name for name in first.colnames if f"{name}.mask" in records.dtype.names]
        dataset.attrs[DESCRIPTION_KEY] = json.dumps(describe(first) | {"masked": masked})
        start = dataset.id.get_offset() if rows else 0
    with path.open("rb+") as file:
        file.seek(start)
        file.write(records.data)
        file.writelines(_with_mask_columns(chunk).as_array().data for chunk in chunks)


def _with_mask_columns(chunk: Table) -> Table:
    """HDF5 has no blank: floats become NaN, and other columns get a `name.mask`, as in astropy."""
    columns = {}
    for name, column in chunk.columns.items():
        columns[name] = np.ma.filled(column.data, np.nan) if column.dtype.kind == "f" else np.asarray(column)
        if isinstance(column, MaskedColumn) and column.dtype.kind != "f":
            columns[f"{name}.mask"] = np.ma.getmaskarray(column)
    return Table(columns, copy=False)


def _to_arrow(column: Column) -> pa.Array:
    cells = pa.array(np.asarray(column).ravel(), mask=np.ma.getmaskarray(column).ravel())
    for size in reversed(column.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def _write_parquet(chunks: Iterator[Table], rows: int, path: Path) -> None:
    import pyarrow.parquet

    def as_arrow(chunk: Table) -> pa.Table:
        metadata = {DESCRIPTION_KEY: json.dumps(describe(chunk))}
        # astropy warns unless it is told the length of each column of text.
        lengths = {
            name: column.itemsize // 4 for name, column in chunk.columns.items() if column.dtype.kind == "U"
        }
        metadata |= {f"table::len::{name}": str(length) for name, length in lengths.items()}
        return pa.table([_to_arrow(column) for column in chunk.itercols()], chunk.colnames, metadata=metadata)

    first = as_arrow(next(chunks))
    # A dictionary only slows down columns of measured numbers.
    text = [field.name for field in first.schema if pa.types.is_string(field.type)]
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=text) as file:
        file.write_table(first)
        for chunk in chunks:
            file.write_table(as_arrow(chunk))


_WRITERS: dict[str, Callable[[Iterator[Table], int, Path], None]] = dict(
    zip(
        CATALOG_SUFFIXES,
        (_write_ecsv, _write_csv, _write_fits, _write_hdf5, _write_hdf5, _write_parquet),
        strict=True,
    )
)


@contextmanager
def table_writer(path: str | Path) -> Iterator[TableWriter]:
    """Yield a `TableWriter` for ECSV, CSV, FITS, HDF5 or Parquet. `path` appears only if the block finishes.

    Memory is bounded by a chunk. Until the end, the folder holds a binary copy of the rows too.
    """
    path = Path(path)
    check_output(path, CATALOG_SUFFIXES)
    write = _WRITERS[path.suffix.lower()]
    with atomic_path(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as spool:
        writer = TableWriter(spool)
        yield writer
        if not writer._chunks:
            raise ValueError("no chunk was written; write an empty one to give the columns")
        write(writer._replay(text_as_bytes=write in (_write_fits, _write_hdf5)), writer.rows, scratch)
        if write is _write_csv:
            write_sidecar(next(writer._replay(text_as_bytes=False)), path, scratch)
