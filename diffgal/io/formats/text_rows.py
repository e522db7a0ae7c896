"""Write the rows of a CSV or ECSV file, at Arrow's speed."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from diffgal.errors import InputError
from diffgal.io.formats.cells import NUMBER, Cells, as_text, matches
from diffgal.io.formats.spool import Columns, contiguous, numpy_type
from diffgal.numerics.cores import usable_cores

# What starts a formula in a spreadsheet. An apostrophe before it keeps the cell as text.
_FORMULA = r"'*[=+\-@\t\r]"
# Negative numbers, declinations and dashes can do no harm there, and keep their text.
_HARMLESS = r"""^[+-][-\d .,:eEdms°'"]*$"""


def without_apostrophes(cells: pa.Array) -> pa.Array:
    """Text as it was before `text_rows` guarded it."""
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")


def _text_cells(cells: pa.Array, csv: bool) -> pa.Array:
    if csv:
        guarded = pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1")
        cells = pc.if_else(pc.match_substring_regex(cells, _HARMLESS), cells, guarded)
    # Some spreadsheets split at semicolons and tabs too.
    awkward = pc.match_substring_regex(cells, rf'[{"," if csv else " "};"\t\r\n]|^[#\s]|\s$|^$')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(awkward, quoted, cells)


def _cells(cells: Cells, typed_as: Cells | None, csv: bool) -> pa.Array:
    cells = contiguous(cells)
    if (dtype := numpy_type(cells.type)) is None:
        # Each distinct text is searched once.
        cells = as_text(cells).dictionary_encode()
        return _text_cells(cells.dictionary, csv).take(cells.indices)
    if typed_as is not None:
        # Numbers keep their spelling, if any reader would understand it; a CSV keeps its NA and its like too.
        text, blank = contiguous(typed_as), cells.is_null()
        numbers = pc.if_else(blank, None, text)
        if (csv and dtype.kind == "b") or pc.all(matches(numbers, f"(?i){NUMBER}"), min_count=0).as_py():
            return pc.coalesce(numbers, _text_cells(pc.if_else(blank, text, None), csv)) if csv else numbers
    if dtype.kind == "b":
        return pc.if_else(cells, "True", "False")
    cells = cells.cast(pa.from_numpy_dtype(dtype))
    text = cells.cast(pa.string())
    if dtype.kind == "f" and pc.all(pc.equal(cells, pc.trunc(cells))).as_py():
        # Arrow writes 1.0 as 1, and readers would take such a column for integers.
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    return text


def _joined(columns: list[pa.Array], csv: bool) -> pa.Buffer:
    # A line with nothing on it would be no row.
    blank = "" if csv and len(columns) > 1 else '""'
    lines = pc.binary_join_element_wise(
        *columns, "," if csv else " ", null_handling="replace", null_replacement=blank
    )
    lines = pa.concat_arrays([lines, pa.array([""])])
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()


def csv_header(names: Iterable[str]) -> pa.Buffer:
    """The header line of a CSV."""
    return _joined([_text_cells(pa.array([name]), csv=True) for name in names], csv=True)


def text_rows(columns: Columns, typed_as: Columns, csv: bool) -> pa.Buffer:
    """The rows of an ECSV file; or of a CSV, with an apostrophe before text that a spreadsheet would run."""
    for name, cells in columns.items():
        if csv and pa.types.is_fixed_size_list(cells.type):
            raise InputError(f"a CSV can't hold the array column {name!r}; write .ecsv, .fits or .parquet")
    with ThreadPoolExecutor(usable_cores()) as pool:
        return _joined(
            list(pool.map(lambda name: _cells(columns[name], typed_as.get(name), csv), columns)), csv
        )
