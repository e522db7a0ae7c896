"""Read FITS, HDF5 and Parquet tables, whole or a chunk at a time."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import astropy.units as u
from astropy.io import fits
from astropy.table import Table
from astropy.table.meta import get_header_from_yaml
from astropy.utils.exceptions import AstropyWarning

from diffgal.errors import InputError, known_name
from diffgal.io.formats.cells import from_arrow
from diffgal.io.formats.metadata import DESCRIPTION_KEY, plain, restore, restore_astropy_header

_CHUNK_CELLS = 2**21


@dataclass(frozen=True)
class Chunking:
    """How to cut a table: not at all if `whole`, else every `rows` rows (default: 2 million cells)."""

    rows: int | None = None
    whole: bool = False

    def rows_for(self, width: int) -> int:
        return self.rows or max(_CHUNK_CELLS // max(width, 1), 1)

    def spans(self, length: int, width: int) -> Iterator[tuple[int, int]]:
        """The first row of each chunk and the one past its last. An empty table has one chunk."""
        step = max(length, 1) if self.whole else self.rows_for(width)
        return ((start, min(start + step, length)) for start in range(0, max(length, 1), step))

    def slices(self, table: Table) -> Iterator[Table]:
        return (table[start:stop] for start, stop in self.spans(len(table), len(table.columns)))


WHOLE = Chunking(whole=True)


def astropy_read(source: Any, **options: Any) -> Table:
    with warnings.catch_warnings():
        # Real files break their standards in many harmless ways, chiefly in units that are never used.
        warnings.simplefilter("ignore", AstropyWarning)
        return Table.read(source, **options)


def _pick(names: list[str], part: str | int | None, path: Path) -> str:
    if part is not None:
        return known_name(str(part), names, f"table in {path}")
    if len(names) != 1:
        raise InputError(
            f"{path} holds the tables {', '.join(names)}; choose one with --part NAME"
            if names
            else f"{path} holds no table"
        )
    return names[0]


def fits_chunks(file: IO[bytes], path: Path, part: str | int | None, chunking: Chunking) -> Iterator[Table]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        hdus = list(fits.open(file, memmap=False))
    tables = {str(i): hdu for i, hdu in enumerate(hdus) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)}
    named = {hdu.name.lower(): index for index, hdu in tables.items()}
    hdu = tables[_pick(list(tables), named.get(str(part).lower(), part), path)]
    header, offset = hdu.header.copy(), hdu.fileinfo()["datLoc"]
    # Rows that point into a heap can't be read apart from it.
    for start, stop in (WHOLE if header["PCOUNT"] else chunking).spans(header["NAXIS2"], header["TFIELDS"]):
        header["NAXIS2"] = stop - start
        size = header["NAXIS2"] * header["NAXIS1"] + header["PCOUNT"]
        file.seek(offset + start * header["NAXIS1"])
        if len(data := file.read(size)) < size:
            raise EOFError("it ends early")
        piece = type(hdu).fromstring(b"".join([header.tostring().encode(), data, bytes(-size % 2880)]))
        table = Table(astropy_read(piece, mask_invalid=False), copy=False)
        if DESCRIPTION_KEY in table.meta:
            restore(table, json.loads(table.meta[DESCRIPTION_KEY]))
        yield table


def hdf5_chunks(file: IO[bytes], path: Path, part: str | int | None, chunking: Chunking) -> Iterator[Table]:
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
        for start, stop in chunking.spans(lengths.pop(), len(columns or node.dtype.names)):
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


def parquet_chunks(file: IO[bytes], chunking: Chunking) -> Iterator[Table]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file)
    meta = {key.decode(): value for key, value in (parquet.schema_arrow.metadata or {}).items()}
    batch_rows = chunking.rows_for(len(parquet.schema_arrow))
    for batch in (
        [parquet.read()]
        if chunking.whole or not parquet.metadata.num_rows
        else parquet.iter_batches(batch_rows)
    ):
        table = Table([from_arrow(column) for column in batch.columns], names=batch.schema.names, copy=False)
        table.meta.update(json.loads(meta.get("PANDAS_ATTRS", "{}")))
        if "table_meta_yaml" in meta:
            restore_astropy_header(table, get_header_from_yaml(meta["table_meta_yaml"].decode().splitlines()))
        if DESCRIPTION_KEY in meta:
            restore(table, json.loads(meta[DESCRIPTION_KEY]))
        yield table
