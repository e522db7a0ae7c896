"""Write a table whole, with its units and metadata, in the format that its suffix names."""

import warnings
from pathlib import Path
from typing import IO

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.exceptions import AstropyUserWarning

from diffgal.errors import InputError
from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.cells import to_utf8
from diffgal.io.formats.metadata import fits_cards, plain, write_sidecar
from diffgal.io.formats.suffixes import TABLE_SUFFIXES
from diffgal.io.formats.text_rows import csv_header, csv_rows


def write_table(table: Table, path: str | Path) -> None:
    """Write ECSV, CSV or FITS atomically. `read_table` gets the units and all the metadata back.

    A CSV stays plain: its units and metadata go beside it, in `<name>.csv.meta.json`. FITS holds the
    metadata as JSON in the header card DIFFGAL, and the simple entries as cards of their own too.
    """
    path = Path(path)
    check_output(path, TABLE_SUFFIXES)
    table = Table(table, meta=plain(table.meta), copy=False)
    table.convert_bytestring_to_unicode()
    with atomic_path(path) as scratch:
        match path.suffix.lower():
            case ".ecsv":
                table.write(scratch, format="ascii.ecsv")
            case ".csv":
                with scratch.open("wb") as file:
                    file.writelines([csv_header(table), csv_rows(table)])
                write_sidecar(table, path, scratch)
            case ".fits":
                write_fits(table, scratch)


def write_fits(table: Table, target: Path | IO[bytes]) -> None:
    """Write a FITS table from which astropy, too, reads back units such as dex that FITS lacks."""
    stored = QTable(meta=fits_cards(table))
    for name, column in table.columns.items():
        if not (name.isascii() and name.isprintable()):
            raise InputError(f"FITS can't hold the column name {name!r}; rename it, or write .ecsv")
        unit, kind = column.unit, column.dtype.kind
        if kind in "OU":
            stored[name] = to_utf8(np.ma.filled(column.data.astype(str), ""))
        elif kind == "f" and unit is not None and not isinstance(unit, u.UnrecognizedUnit):
            stored[name] = u.Quantity(np.ma.filled(column.data, np.nan), unit, subok=True, copy=False)
        elif kind in "iu":
            # astropy writes int8 as logical, and marks masked cells with 999999, which may well be an ID.
            cells = column.data.astype(
                np.promote_types(column.dtype, np.int16) if column.itemsize == 1 else column.dtype
            )
            null = np.iinfo(cells.dtype).min if cells.dtype.kind == "i" else np.iinfo(cells.dtype).max
            stored[name] = MaskedColumn(cells, fill_value=null) if np.ma.isMA(cells) else cells
        else:
            stored[name] = np.ma.filled(column.data, np.nan if kind == "f" else column.dtype.type())
        stored[name].info.description = column.description
    with warnings.catch_warnings():
        # Those units are kept in the header's comments instead, and in our own card.
        warnings.filterwarnings("ignore", "The unit .* could not be saved", AstropyUserWarning)
        warnings.filterwarnings("ignore", category=fits.verify.VerifyWarning)
        stored.write(target, format="fits")
