"""Read FITS, HDF5, Parquet and VOTable files, whole or a chunk at a time."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.io import fits
from astropy.table import Table, represent_mixins_as_columns
from astropy.table.meta import get_header_from_yaml
from astropy.utils.exceptions import AstropyWarning

from diffgal.errors import InputError, keyword, known_name
from diffgal.io.formats.cells import from_utf8
from diffgal.io.formats.chunks import WHOLE, Chunk, Chunking
from diffgal.io.formats.metadata import DESCRIPTION_KEY, astropy_header, describe, plain, restore
from diffgal.io.formats.text_tables import distinct

Part = str | int | None


@contextmanager
def quietly() -> Iterator[None]:
    """Real files break their standards in many harmless ways, chiefly in units that are never used."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        yield


def astropy_chunk(table: Table, remarks: list[str]) -> Chunk:
    """With text as str, numbers in this machine's byte order, and coordinates and times as plain columns."""
    if table.has_mixin_columns:
        table = Table(represent_mixins_as_columns(table), meta=table.meta, copy=False)
    for name, column in list(table.columns.items()):
        if column.dtype.kind == "S":
            text = np.strings.rstrip(from_utf8(np.asarray(column)))
            table[name] = column.copy(data=np.ma.array(text, mask=np.ma.getmask(column)))
        elif not column.dtype.isnative:
            table[name] = column.astype(column.dtype.newbyteorder("="))
    return Chunk(table, describe(table), remarks=remarks)


def arrow_chunk(table: pa.Table, header: dict[str, Any], text: pa.Table | None = None) -> Chunk:
    """With the masks that astropy stores as columns of their own applied."""
    for name in header.get("masked", ()):
        if {name, f"{name}.mask"} <= set(table.column_names):
            cells = pc.if_else(table[f"{name}.mask"], None, table[name])
            table = table.set_column(table.column_names.index(name), name, cells).drop([f"{name}.mask"])
            text = None
    return Chunk(table, header, text)


def _pick(names: list[str], part: Part, path: Path) -> str:
    if part is not None:
        return known_name(str(part), names, f"table in {path}")
    if not names:
        raise InputError(f"{path} holds no table")
    if len(names) > 1:
        listed = ", ".join(names)
        raise InputError(f"{path} holds the tables {listed}; choose one, as by {keyword('part', names[0])}")
    return names[0]


def fits_chunks(file: IO[bytes], path: Path, part: Part, chunking: Chunking) -> Iterator[Chunk]:
    with quietly():
        hdus = list(fits.open(file, memmap=False))
        remarks = [f"{key} = {value}" for key, value in hdus[0].header.items()]
    tables = {str(i): hdu for i, hdu in enumerate(hdus) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)}
    named = {hdu.name.lower(): index for index, hdu in tables.items()}
    hdu = tables[_pick(list(tables), named.get(str(part).lower(), part), path)]
    header, offset = hdu.header.copy(), hdu.fileinfo()["datLoc"]
    for number in range(1, header["TFIELDS"] + 1):
        # The standard's TNULL is a stored value, but astropy compares it after an unsigned type's offset.
        zero = header.get(f"TZERO{number}")
        if zero in (2**15, 2**31, 2**63) and header.get(f"TNULL{number}") in (-int(zero), int(zero) - 1):
            header[f"TNULL{number}"] += int(zero)
    # Rows that point into a heap can't be read apart from it.
    for start, stop in (WHOLE if header["PCOUNT"] else chunking).spans(header["NAXIS2"], header["TFIELDS"]):
        header["NAXIS2"] = stop - start
        size = header["NAXIS2"] * header["NAXIS1"] + header["PCOUNT"]
        file.seek(offset + start * header["NAXIS1"])
        if len(data := file.read(size)) < size:
            raise EOFError("it ends early")
        with quietly():
            image = b"".join([header.tostring().encode(), data, bytes(-size % 2880)])
            table = Table(Table.read(type(hdu).fromstring(image, uint=True), mask_invalid=False), copy=False)
        for number, column in enumerate(table.itercols(), 1):
            comment = header.comments[f"TTYPE{number}"] if f"TTYPE{number}" in header else None
            column.info.description = column.info.description or header.get(f"TCOMM{number}", comment) or None
        if DESCRIPTION_KEY in table.meta:
            restore(table, json.loads(table.meta[DESCRIPTION_KEY]))
        yield astropy_chunk(table, remarks)


def hdf5_chunks(file: IO[bytes], path: Path, part: Part, chunking: Chunking) -> Iterator[Chunk]:
    import h5py

    with h5py.File(file) as root:
        # A table is a dataset of records, or a group of equally long datasets.
        tables: dict[str, Any] = {}
        remarks: list[str] = []

        def visit(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and node.ndim and not name.endswith("__table_column_meta__"):
                holder = node if node.dtype.names else node.parent
                tables[holder.name] = holder
            elif isinstance(node, h5py.Group) and not len(node):
                # A group such as a simulation's Header holds only attributes.
                remarks.extend(f"{key} = {value}" for key, value in plain(dict(node.attrs)).items())

        root.visititems(visit)
        node = tables[_pick(list(tables), None if part is None else "/" + str(part).lstrip("/"), path)]
        columns = {}
        if isinstance(node, h5py.Group):
            columns = {name: item for name, item in node.items() if getattr(item, "ndim", 0)}
        lengths = {len(item) for item in columns.values() or [node]}
        if len(lengths) > 1:
            raise InputError(f"{path}: the datasets in {node.name} differ in length, so they are not a table")
        meta = plain(dict(root.attrs) | dict(node.parent.attrs) | dict(node.attrs))
        attributes = {
            name: plain({k.lower(): v for k, v in item.attrs.items()}) for name, item in columns.items()
        }
        labels = {name: {"unit": each.get("units")} | each for name, each in attributes.items()}
        header = {"meta": meta, "columns": labels}
        if DESCRIPTION_KEY in meta:
            header = json.loads(meta[DESCRIPTION_KEY])
        elif (yaml := root.get(f"{node.name}.__table_column_meta__")) is not None:
            header = astropy_header(get_header_from_yaml(plain(yaml[:])))
            header["meta"] = meta | header["meta"]
        for start, stop in chunking.spans(lengths.pop(), len(columns or node.dtype.names)):
            cells = {name: item[start:stop] for name, item in columns.items()} or node[start:stop]
            table = Table(cells, copy=False)
            for name in table.colnames:
                if table[name].dtype.kind == "O" and all(isinstance(cell, bytes) for cell in table[name][:1]):
                    table[name] = table[name].astype(bytes)
            restore(table, header)
            yield astropy_chunk(table, remarks)


def parquet_chunks(file: IO[bytes], chunking: Chunking) -> Iterator[Chunk]:
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(file)
    stored = plain({key.decode(): value for key, value in (parquet.schema_arrow.metadata or {}).items()})
    own = {key: text for key, text in stored.items() if key.lower() not in ("pandas", "pandas_attrs")}
    header = {"meta": own | json.loads(stored.get("PANDAS_ATTRS", "{}")), "columns": {}}
    for column in parquet.schema_arrow:
        header["columns"][column.name] = {k.decode(): plain(v) for k, v in (column.metadata or {}).items()}
    if DESCRIPTION_KEY in stored:
        header = json.loads(stored[DESCRIPTION_KEY])
    elif "table_meta_yaml" in stored:
        header = astropy_header(get_header_from_yaml(stored["table_meta_yaml"].splitlines()))
    whole = chunking.whole or not parquet.metadata.num_rows
    for batch in [parquet.read()] if whole else parquet.iter_batches(chunking.rows_for(len(parquet.schema))):
        yield arrow_chunk(pa.table(batch.columns, distinct(batch.schema.names)), header)


def votable_chunks(file: IO[bytes], path: Path, part: Part, chunking: Chunking) -> Iterator[Chunk]:
    from astropy.io import votable

    with quietly():
        document = votable.parse(file)
        tables = {each.name or str(number): each for number, each in enumerate(document.iter_tables(), 1)}
        table = tables[_pick(list(tables), part, path)].to_table(use_names_over_ids=True)
    entries = (*document.iter_fields_and_params(), *document.iter_info())
    remarks = [f"{entry.name} = {entry.value}" for entry in entries if hasattr(entry, "value")]
    return (astropy_chunk(piece, remarks) for piece in chunking.slices(table))
