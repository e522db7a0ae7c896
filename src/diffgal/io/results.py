"""Write a table whole, with its units and metadata, in the format that its suffix names."""

import warnings
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Column, QTable, Table
from astropy.utils.exceptions import AstropyUserWarning

from diffgal.errors import InputError
from diffgal.io.atomic import atomic_path, check_output
from diffgal.io.metadata import fits_cards, plain, write_sidecar

TABLE_SUFFIXES = (".ecsv", ".csv", ".fits")

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
                without_formulas(table).write(scratch, format="ascii.csv", fast_writer=False)
                write_sidecar(table, path, scratch)
            case ".fits":
                write_fits(table, scratch)


def _as_text(cells: np.ndarray) -> np.ndarray:
    return np.where(np.isin(cells.astype("U1"), FORMULA_STARTS), np.strings.add("'", cells), cells)


def without_formulas(table: Table) -> Table:
    """The cells alone, with an apostrophe before any text that a spreadsheet would run as a formula."""
    columns = []
    for column in table.itercols():
        cells = np.ma.getdata(column.data if isinstance(column, Column) else column)
        if cells.ndim > 1:
            raise InputError(f"a CSV can't hold the array column {column.info.name!r}; write .ecsv or .fits")
        cells = _as_text(cells.astype(str)) if cells.dtype.kind in "OSU" else cells
        columns.append(np.ma.array(cells, mask=column.mask) if np.ma.is_masked(column) else cells)
    return Table(columns, names=_as_text(np.array(table.colnames, str)).tolist(), copy=False)


def write_fits(table: Table, path: Path) -> None:
    """Write a FITS table from which astropy, too, reads back units such as dex that FITS lacks."""
    stored = QTable(meta={})
    for name, column in table.columns.items():
        if not (name.isascii() and name.isprintable()):
            raise InputError(f"FITS can't hold the column name {name!r}; rename it, or write .ecsv")
        unit = column.info.unit
        if column.dtype.kind in "OU":
            stored[name] = np.strings.encode(np.ma.filled(column.data.astype(str), ""), "utf-8")
        elif unit is not None and column.dtype.kind == "f" and not isinstance(unit, u.UnrecognizedUnit):
            stored[name] = u.Quantity(np.ma.filled(column.data, np.nan), unit, subok=True, copy=False)
        else:
            stored[name] = column.data
        stored[name].info.description = column.info.description
    with warnings.catch_warnings():
        # Those units are kept in the header's comments instead, and in our own card.
        warnings.filterwarnings("ignore", "The unit .* could not be saved", AstropyUserWarning)
        warnings.filterwarnings("ignore", category=fits.verify.VerifyWarning)
        stored.meta.update(fits_cards(table))
        stored.write(path, format="fits")
