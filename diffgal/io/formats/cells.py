"""Turn the cells of a table, as people type them, into numbers, flags and text."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn, Table

from diffgal.errors import InputError, known_name

# How people and spreadsheets write "no value".
BLANKS = (
    "",
    "-",
    "--",
    "---",
    "–",
    "—",
    "...",
    "…",
    "?",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    r"\n",
    r"\nodata",
)
# How catalogues write it as a number.
SENTINELS = (-99.0, -99.9, -99.99, -999.0, -9999.0)
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"
COMMA_NUMBER = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", *BLANKS, "nan"), False
)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        # A failing cast is slow, so the first few cells go ahead.
        cells[:100].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _respelt(cells: pa.Array, decimal_comma: bool = False) -> pa.Array:
    """Text with numbers spelt as Arrow reads them, and blanks as nulls."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.if_else(pc.is_in(cells, pa.array(BLANKS)), None, cells)
    cells = pc.replace_substring(cells, "−", "-")
    return pc.replace_substring(cells, ",", ".") if decimal_comma else cells


def typed(cells: pa.Array, decimal_comma: bool = False) -> pa.Array:
    """A column of text as integers, floats or booleans where every cell is one, else as it is."""
    # Identifiers such as 007 or 0x1F would lose their spelling as numbers, and very long ones their digits.
    padded = cells.filter(pc.starts_with(cells, "0"))
    if pc.any(_matches(padded, r"0\d+|0[xX].*")).as_py():
        return cells
    for respell in (False, True):
        spelt = _respelt(cells, decimal_comma) if respell else cells
        for kind in (pa.int64(), pa.float64()):
            if (numeric := _cast(spelt, kind)) is not None:
                huge = kind == pa.float64() and (pc.max(pc.abs(numeric)).as_py() or 0) > 2**53
                return cells if huge and pc.all(_matches(spelt, r"\d+")).as_py() else numeric
    flags = _cast(spelt, pa.bool_())
    return cells if flags is None else flags


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> Column:
    """An Arrow column as astropy's, with nulls masked."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    missing = np.asarray(cells.is_null())
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        values = np.array(cells.fill_null(pa.scalar(0).cast(cells.type)))
    elif pa.types.is_floating(cells.type):
        values = np.array(cells)
    elif pa.types.is_nested(cells.type):
        items = cells.to_pylist()
        regular = all(isinstance(item, list) and len(item) == len(items[0]) for item in items)
        values = np.array(items if regular else [str(item) for item in items])
    else:
        values = np.asarray(cells.cast(pa.string()).fill_null("")).astype(str)
    return MaskedColumn(values, mask=missing, copy=False) if missing.any() else Column(values, copy=False)


def texts(column: Column) -> np.ndarray:
    """The cells as stripped text, empty where masked."""
    return np.strings.strip(np.where(np.ma.getmaskarray(column), "", np.asarray(column).astype(str)))


def numbers(column: Column, where: str, first_row: int = 1) -> np.ndarray:
    """The cells as native float64, NaN where masked, blank or a word. An ambiguous number is refused."""
    if column.ndim != 1:
        raise InputError(f"{where}: column {column.name!r} holds arrays; give a column of single numbers")
    if column.dtype.kind in "biuf":
        return np.where(np.ma.getmaskarray(column), np.nan, np.asarray(column, float))
    # Fortran writes its exponents with a D.
    cells = pc.replace_substring_regex(_respelt(pa.array(texts(column))), r"([\d.])d([+-]?\d)", r"\1e\2")
    readable = _matches(cells, NUMBER)
    unclear = pc.and_not(_matches(cells, r"[+-]?\d[\d.,' \x{a0}\x{202f}]*\d(e[+-]?\d+)?"), readable)
    if pc.any(unclear).as_py():
        row = pc.index(unclear, True).as_py()
        raise InputError(
            f"{where}, row {row + first_row}: {str(column[row])!r} in column {column.name!r} is ambiguous; "
            "use one decimal mark throughout, and no thousands separators"
        )
    return np.array(pc.if_else(readable, cells, None).cast(pa.float64()))


def words(column: Column, values: np.ndarray) -> np.ndarray:
    """Where a cell that `numbers` made NaN holds some word, and is not merely blank."""
    if column.dtype.kind in "biuf":
        return np.zeros(len(column), bool)
    return np.isnan(values) & ~np.isin(np.strings.lower(texts(column)), [*BLANKS, "nan"])


def flags(column: Column, where: str) -> np.ndarray:
    """The cells as booleans, false where blank."""
    cells = np.strings.lower(texts(column)).tolist()
    for row, cell in enumerate(cells, 1):
        if cell not in _FLAGS:
            raise InputError(f"{where}, row {row}: {cell!r} in column {column.name!r} must be true or false")
    return np.array([_FLAGS[cell] for cell in cells], bool)


def simplified(name: str) -> str:
    """A name without what people vary freely: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def bare_header(header: str) -> str:
    """A header simplified, and without a plain unit after it. A unit with a factor or an h has to stay."""
    unit = r"(log(10)?\s*)?(dex|m_?sun|m_?sol|solmass|1/mpc\^?3/dex|mpc\^?-3 dex\^?-1)"
    return simplified(re.sub(rf"(?i)[\s_][\[(]\s*{unit}\s*[\])]\s*$|\[{unit}]$", "", header))


def column_named(table: Table, column: str | int, where: str) -> str:
    """The header that a name in any letter case, or a position from 1, stands for."""
    if column in table.colnames:
        return str(column)
    if not str(column).isdecimal():
        return known_name(str(column), table.colnames, f"column in {where}:")
    if not 1 <= int(column) <= len(table.columns):
        raise InputError(f"{where} has {len(table.columns)} columns, so no column {column}")
    return table.colnames[int(column) - 1]


def to_utf8(text: np.ndarray) -> np.ndarray:
    """An array of str as bytes. ASCII, the usual case, is only narrowed, which is many times faster."""
    points = np.ascontiguousarray(text)[..., None].view(np.uint32)
    if (points < 128).all():
        return points.astype(np.uint8).view(f"S{points.shape[-1]}")[..., 0]
    return np.strings.encode(text, "utf-8")


def from_utf8(data: np.ndarray) -> np.ndarray:
    """An array of bytes as str, likewise."""
    octets = np.ascontiguousarray(data)[..., None].view(np.uint8)
    if (octets < 128).all():
        return octets.astype(np.uint32).view(f"U{octets.shape[-1]}")[..., 0]
    return np.strings.decode(data, "utf-8", "replace")
