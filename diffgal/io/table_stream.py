"""Write a table of any size, a chunk at a time and atomically, in the format that its suffix names."""

import io
import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, Table

from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.cells import from_arrow, to_arrow
from diffgal.io.formats.metadata import DESCRIPTION_KEY, describe, plain, restore, write_sidecar
from diffgal.io.formats.records import write_fits, write_hdf5
from diffgal.io.formats.spool import Columns, Spool, flattened, numpy_type, with_arrays
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES
from diffgal.io.formats.text_rows import csv_header, text_rows

# A chunk's columns, and those that came from a text file as they were typed.
_Chunk = tuple[Columns, Columns]
# They were true of the file that the rows came from.
_STALE = ("CHECKSUM", "DATASUM")


def _arrow_table(table: Table) -> pa.Table:
    return pa.table({name: to_arrow(column) for name, column in table.columns.items()})


class TableWriter:
    """Takes chunks with the same columns. `meta` may be filled at any time, and overrides the first chunk's.

    Every format's header depends on all the rows: their number, the longest text, and whether a column of
    integers later holds a float. So chunks wait in a binary spool on disk until the last has come.
    """

    def __init__(self, spool: Spool, scratch: Path | None) -> None:
        self.meta: dict[str, Any] = {}
        self.rows = 0
        self._spool, self._scratch = spool, scratch
        self._filling: Callable[[], Iterable[Sequence[pa.Array]]] = lambda: itertools.repeat(())
        self._description: Mapping[str, Any] = {}
        self._reserved = Table()

    def write(self, chunk: Table) -> None:
        """Append an astropy table's rows."""
        chunk = Table(chunk, copy=False)
        self.write_arrow(_arrow_table(chunk), describe(chunk))

    def write_arrow(
        self, cells: pa.Table, description: Mapping[str, Any], typed_as: pa.Table | None = None
    ) -> None:
        """Append rows, with what `describe` gives, and their text if they came from a text file.

        At the first chunk, what the format can't hold is refused.
        """
        if self._scratch and self._scratch.suffix.lower() != ".parquet":
            cells = with_arrays(cells)
        self._spool.add(cells, typed_as)
        self.rows += len(cells)
        if len(self._spool) == 1:
            self._description = description
            empty = {name: pa.array([], cells[name].type) for name in cells.column_names}
            empty |= {name: to_arrow(column) for name, column in self._reserved.columns.items()}
            if self._scratch:
                self._save(lambda: iter([(empty, {})]), self._scratch)

    def reserve(self, columns: Table) -> None:
        """Before the first chunk, declare further columns, in a table with no rows, for `fill` to give."""
        self._reserved = columns

    def fill(self, cells: Callable[[], Iterable[Sequence[pa.Array]]]) -> None:
        """Give a function that yields the reserved columns of each chunk in turn, afresh at each call."""
        self._filling = cells

    def _chunks(self) -> Iterator[_Chunk]:
        if not len(self._spool):
            raise ValueError("no chunk was written; write an empty one to give the columns")
        for (columns, typed_as), added in zip(self._spool.replay(), self._filling(), strict=False):
            yield columns | dict(zip(self._reserved.colnames, added, strict=True)), typed_as

    def _text_lengths(self) -> dict[str, int]:
        lengths = {
            name: each.itemsize // 4 for name, each in self._reserved.items() if each.dtype.kind == "U"
        }
        for columns, _ in self._spool.replay():
            for name, cells in columns.items():
                if cells.type in (pa.string(), pa.large_string(), pa.binary()):
                    lengths[name] = max(lengths.get(name, 1), pc.max(pc.binary_length(cells)).as_py() or 0)
        return lengths

    def _describe(self, columns: Mapping[str, pa.Array]) -> dict[str, Any]:
        stated = self._description["columns"] | describe(self._reserved)["columns"]
        types = {name: numpy_type(flattened(cells)[0].type) for name, cells in columns.items()}
        meta = plain(self._description["meta"] | self.meta)
        return {
            "meta": {key: value for key, value in meta.items() if key.upper() not in _STALE},
            "columns": {
                name: stated.get(name, {}) | {"datatype": "string" if dtype is None else dtype.name}
                for name, dtype in types.items()
            },
        }

    def _save(self, chunks: Callable[[], Iterator[_Chunk]], path: Path) -> dict[str, Any]:
        first, suffix = next(chunks())[0], path.suffix.lower()
        description = self._describe(first)
        if suffix in (".csv", ".ecsv"):
            with path.open("wb") as file:
                file.write(csv_header(first) if suffix == ".csv" else _ecsv_header(first, description))
                file.writelines(text_rows(*chunk, csv=suffix == ".csv") for chunk in chunks())
        elif suffix == ".parquet":
            _write_parquet((columns for columns, _ in chunks()), description, self._text_lengths(), path)
        else:
            write = write_fits if suffix == ".fits" else write_hdf5
            write(lambda: (columns for columns, _ in chunks()), description, path)
        return description

    def table(self) -> Table:
        """All the rows so far, in memory."""
        whole = pa.concat_tables(pa.table(columns) for columns, _ in self._chunks())
        table = Table({name: from_arrow(whole[name]) for name in whole.column_names}, copy=False)
        restore(table, self._describe(next(self._chunks())[0]))
        return table


def _ecsv_header(columns: Mapping[str, pa.Array], description: Mapping[str, Any]) -> bytes:
    table = Table(meta=description["meta"])
    for name, labels in description["columns"].items():
        dtype, shape = labels["datatype"].replace("string", "U1"), flattened(columns[name])[1]
        unit = u.Unit(labels["unit"], parse_strict="silent") if "unit" in labels else None
        table[name] = Column(np.empty((0, *shape), dtype), unit=unit, description=labels.get("description"))
    table.write(header := io.StringIO(), format="ascii.ecsv")
    return header.getvalue().encode()


def _write_parquet(
    chunks: Iterator[Columns], description: Mapping[str, Any], lengths: Mapping[str, int], path: Path
) -> None:
    import pyarrow.parquet

    first = pa.table(next(chunks))
    # astropy warns unless it is told the length of each column of text.
    metadata = {f"table::len::{name}": str(length) for name, length in lengths.items()}
    schema = first.schema.with_metadata(metadata | {DESCRIPTION_KEY: json.dumps(description)})
    # A dictionary only slows down columns of measured numbers.
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=list(lengths)) as file:
        for table in itertools.chain([first], map(pa.table, chunks)):
            file.write_table(table)


@contextmanager
def spooled_table(scratch: Path | None = None) -> Iterator[TableWriter]:
    """A `TableWriter` that saves nothing, but whose `table` gives the rows."""
    with tempfile.TemporaryFile(dir=scratch and scratch.parent) as rows:
        yield TableWriter(Spool(rows), scratch)


@contextmanager
def table_writer(path: str | Path) -> Iterator[TableWriter]:
    """Yield a `TableWriter` for ECSV, CSV, FITS, HDF5 or Parquet. `path` appears only if the block finishes.

    Memory is bounded by a chunk. Until the end, the folder holds a binary copy of the rows too.
    A CSV stays plain: its units and metadata go beside it, in `<name>.csv.meta.json`. The binary formats hold
    them as JSON under the key DIFFGAL, and FITS has the simple entries as cards of their own too.
    """
    path = check_output(path, CATALOG_SUFFIXES)
    with atomic_path(path) as scratch, spooled_table(scratch) as writer:
        yield writer
        description = writer._save(writer._chunks, scratch)
        if path.suffix.lower() == ".csv":
            write_sidecar(description, path, scratch)


def write_table(table: Table, path: str | Path) -> None:
    """Write a table that is in memory. `read_table` gets the units and all the metadata back."""
    with table_writer(path) as writer:
        writer.write(table)
