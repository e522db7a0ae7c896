"""Write FITS and HDF5 tables, whose rows are records of one fixed width."""

import io
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.io import fits
from astropy.table import Column, QTable
from astropy.utils.exceptions import AstropyWarning

from diffgal.errors import InputError
from diffgal.io.formats.cells import as_text
from diffgal.io.formats.metadata import DESCRIPTION_KEY, fits_cards
from diffgal.io.formats.spool import flattened, numpy_type

# Gives a table's chunks, afresh at each call.
Chunks = Callable[[], Iterable[Mapping[str, pa.Array]]]

_FITS_BLOCK, _FITS_COLUMNS, _FITS_NAME = 2880, 999, 68
_MOST_BYTES = 1 << 25


@dataclass
class _Field:
    """What all of a column's cells need: a type and a shape, a way to be blank, and their integers' range."""

    dtype: np.dtype
    shape: tuple[int, ...]
    blank: bool = False
    lowest: int = 0
    highest: int = 0


def _survey(chunks: Chunks) -> tuple[dict[str, _Field], int]:
    fields: dict[str, _Field] = {}
    rows = 0
    for chunk in chunks():
        rows += len(next(iter(chunk.values())))
        for name, column in chunk.items():
            cells, shape = flattened(column)
            if (dtype := numpy_type(cells.type)) is None:
                dtype = np.dtype(f"S{pc.max(pc.binary_length(as_text(cells))).as_py() or 1}")
            field = fields.setdefault(name, _Field(dtype, shape))
            field.dtype, field.blank = (
                np.promote_types(field.dtype, dtype),
                field.blank or cells.null_count > 0,
            )
            if dtype.kind in "iu":
                lowest, highest = (end or 0 for end in pc.min_max(cells).as_py().values())
                field.lowest, field.highest = min(field.lowest, lowest), max(field.highest, highest)
    return fields, rows


def _pieces(chunks: Chunks, record: np.dtype) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Records that hold the cells, and where each column is blank. One long text makes every record long."""
    step = max(_MOST_BYTES // record.itemsize, 1)
    for chunk in chunks():
        rows = len(next(iter(chunk.values())))
        for start in range(0, rows, step):
            records, blanks = np.zeros(min(step, rows - start), record), {}
            for name, column in chunk.items():
                cells, values = flattened(column.slice(start, step))[0], records[name]
                blanks[name] = np.asarray(cells.is_null()).reshape(values.shape)
                if values.dtype.kind == "S":
                    padded = pc.ascii_rpad(as_text(cells).fill_null(""), values.itemsize, "\0")
                    cells = np.frombuffer(padded.buffers()[2], values.dtype, values.size)
                elif values.dtype.kind != "f":
                    cells = cells.fill_null(pa.scalar(0).cast(cells.type))
                values[...] = np.asarray(cells).reshape(values.shape)
            yield records, blanks


def _fits_integers(name: str, field: _Field) -> tuple[np.dtype, int | None]:
    """A type that FITS has, and a value that no cell has, to stand for blank.

    TNULL is of the stored value, but astropy compares it after adding the offset of unsigned types. So a
    column with blanks takes a type without an offset, where one can hold it.
    """
    if not field.blank:
        return (np.dtype("i2") if field.dtype == "i1" else field.dtype), None
    for dtype in map(np.dtype, ("u1", "i2", "i4", "i8", "u8")):
        ends = np.iinfo(dtype)
        wide = dtype.itemsize >= field.dtype.itemsize and (dtype != "u1" or field.dtype == "u1")
        below, above = field.lowest - ends.min, ends.max - field.highest
        if wide and min(below, above) >= 0 and below + above:
            return dtype, ends.min if below else ends.max
    raise InputError(f"FITS can't mark blanks in {name!r}, which uses both ends of its type; write .parquet")


def _fits_header(record: np.dtype, description: Mapping[str, Any]) -> fits.Header:
    """astropy's, from which it reads back descriptions, and units such as dex that FITS lacks."""
    table, units = QTable(meta=fits_cards(description)), []
    for name, labels in description["columns"].items():
        table[name] = Column(np.empty(0, record)[name], description=labels.get("description"))
        units.append(text := labels.get("unit", ""))
        unit = u.Unit(text, parse_strict="silent")
        with suppress(ValueError, TypeError):
            if isinstance(unit, u.FunctionUnitBase) and record[name].base.kind == "f":
                table[name] = u.Quantity(table[name], unit, subok=True)
                table[name].info.description = labels.get("description")
            units[-1] = text if isinstance(unit, u.UnrecognizedUnit) else unit.to_string("fits")
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        table.write(image := io.BytesIO(), format="fits")
    image.seek(0)
    header = fits.getheader(image, 1)
    for number, (name, unit) in enumerate(zip(table.colnames, units, strict=True), 1):
        if unit and _fits_word(unit) and isinstance(table[name], Column):
            header[f"TUNIT{number}"] = unit
    return header


def _fits_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and len(text.replace("'", "''")) <= _FITS_NAME


def write_fits(chunks: Chunks, description: Mapping[str, Any], path: Path) -> None:
    """Blanks are as the standard has them: NaN, TNULL, a zero byte for a logical, and empty text."""
    fields, rows = _survey(chunks)
    if len(fields) > _FITS_COLUMNS:
        raise InputError(f"FITS holds {_FITS_COLUMNS} columns, not {len(fields)}; write .parquet or .ecsv")
    nulls = {}
    for name, field in fields.items():
        if not _fits_word(name) or not name or name.endswith(" "):
            raise InputError(
                f"FITS can't hold the column name {name!r}, only up to {_FITS_NAME} ASCII characters; rename "
                "it, or write .parquet or .ecsv"
            )
        if field.dtype.kind in "iu":
            field.dtype, nulls[name] = _fits_integers(name, field)
    record = np.dtype([(name, field.dtype.newbyteorder(">"), field.shape) for name, field in fields.items()])
    header = _fits_header(record.newbyteorder("="), description)
    header["NAXIS2"] = rows
    offsets = {name: header.get(f"TZERO{number}", 0) for number, name in enumerate(fields, 1)}
    for number, name in enumerate(fields, 1):
        if nulls.get(name) is not None:
            header[f"TNULL{number}"] = nulls[name] - offsets[name]
    with path.open("wb") as file:
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        for records, blanks in _pieces(chunks, record):
            for name, blank in blanks.items():
                values = records[name]
                if values.dtype.kind == "b":
                    values.view("S1")[...] = np.where(blank, b"", np.where(values, b"T", b"F"))
                if nulls.get(name) is not None:
                    values[blank] = nulls[name]
                if offsets[name]:
                    values -= offsets[name]
            file.write(records.data)
        file.write(bytes(-file.tell() % _FITS_BLOCK))


def write_hdf5(chunks: Chunks, description: Mapping[str, Any], path: Path) -> None:
    """HDF5 has no blank: floats become NaN, and other columns get a `name.mask`, as in astropy."""
    import h5py

    fields, rows = _survey(chunks)
    masked = [name for name, field in fields.items() if field.blank and field.dtype.kind != "f"]
    layout = [(name, field.dtype, field.shape) for name, field in fields.items()]
    placed = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    placed.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as store:
        try:
            record = np.dtype(
                [*layout, *((f"{name}.mask", np.dtype(bool), fields[name].shape) for name in masked)]
            )
            dataset = store.create_dataset("catalog", (rows,), record, dcpl=placed)
        except ValueError as error:
            raise InputError(
                f"HDF5 can't hold these {len(fields)} columns in one table ({error}); write .parquet"
            ) from None
        dataset.attrs[DESCRIPTION_KEY] = json.dumps({**description, "masked": masked})
        start = dataset.id.get_offset() if rows else 0
    # HDF5 only lays the file out: on a full disk it drops rows, or crashes.
    with path.open("rb+") as file:
        file.seek(start)
        for records, blanks in _pieces(chunks, record):
            for name in masked:
                records[f"{name}.mask"] = blanks[name]
            file.write(records.data)
