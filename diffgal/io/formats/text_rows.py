"""Write the rows of a CSV or ECSV file, at Arrow's speed."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, Table

from diffgal.errors import InputError
from diffgal.io.formats.cells import to_utf8
from diffgal.numerics.cores import usable_cores

# What starts a formula in a spreadsheet. An apostrophe before it keeps the cell as text.
_FORMULA = r"'*[=+\-@\t\r]"


def without_apostrophes(cells: pa.Array) -> pa.Array:
    """Text as it was before `csv_rows` guarded it."""
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")


def _text_cells(cells: pa.Array, separator: str, guarded: bool) -> pa.Array:
    if guarded:
        cells = pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1")
    # Some spreadsheets split at semicolons and tabs too.
    awkward = pc.match_substring_regex(cells, rf'[{separator};"\t\r\n]|^[#\s]|\s$|^$')
    if not pc.any(awkward).as_py():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(awkward, quoted, cells)


def _cells(column: Column, separator: str, guarded: bool) -> pa.Array:
    values = np.asarray(column)
    if values.ndim > 1:
        if guarded:
            raise InputError(f"a CSV can't hold the array column {column.name!r}; write .ecsv or .fits")
        return _text_cells(pa.array(map(json.dumps, column.tolist()), pa.string()), separator, guarded)
    mask = np.ma.getmaskarray(column)
    if values.dtype.kind not in "biuf":
        # Each distinct text is searched once.
        cells = pa.array(to_utf8(values.astype(str)), mask=mask).cast(pa.string()).dictionary_encode()
        return _text_cells(cells.dictionary, separator, guarded).take(cells.indices)
    cells = pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=mask)
    if values.dtype.kind == "b":
        return pc.if_else(cells, "True", "False")
    text = cells.cast(pa.string())
    if values.dtype.kind == "f" and (values == np.trunc(values)).all():
        # Arrow writes 1.0 as 1, and readers would take such a column for integers.
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    return text


def _joined(columns: list[pa.Array], separator: str, blank: str) -> pa.Buffer:
    lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace", null_replacement=blank)
    lines = pa.concat_arrays([lines, pa.array([""])])
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()


def _rows(table: Table, separator: str, blank: str, guarded: bool) -> pa.Buffer:
    with ThreadPoolExecutor(usable_cores()) as pool:
        columns = list(pool.map(lambda column: _cells(column, separator, guarded), table.itercols()))
    return _joined(columns, separator, blank)


def csv_header(table: Table) -> pa.Buffer:
    """The header line of a CSV."""
    return _joined([_text_cells(pa.array([name]), ",", guarded=True) for name in table.colnames], ",", "")


def csv_rows(table: Table) -> pa.Buffer:
    """The rows of a CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    return _rows(table, ",", "", guarded=True)


def ecsv_rows(table: Table) -> pa.Buffer:
    """The rows of an ECSV file."""
    return _rows(table, " ", '""', guarded=False)
