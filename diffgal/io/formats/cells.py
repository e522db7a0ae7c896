"""Turn the cells of a table, as people type them, into numbers, flags and text."""

import json
import re
import unicodedata
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from astropy.table import Column, MaskedColumn

Cells: TypeAlias = pa.Array | pa.ChunkedArray

# How people and spreadsheets write "no value".
BLANKS = ("", *r"- -- --- – — ... … ? na n/a #n/a null none \n \nodata".split())  # noqa: SIM905
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"
COMMA_NUMBER = r"[+-]?\d*,\d+([eE][+-]?\d+)?"

# Names such as 007, +5, 0x1F and 12E3 would lose their spelling as numbers.
_IDENTIFIER = r"-?0\d+|\+\d+|0[xX].*|\d+E\d+|\d\d+e\d+"
_SAMPLE = 1000


def matches(cells: Cells, pattern: str) -> Cells:
    """Whether each cell is, as a whole, what the regular expression describes."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def respelt(cells: Cells, decimal_comma: bool = False) -> Cells:
    """Text with numbers spelt as Arrow reads them, and blanks as nulls."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.if_else(pc.is_in(cells, pa.array(BLANKS)), None, cells)
    cells = pc.replace_substring(cells, "−", "-")
    return pc.replace_substring(cells, ",", ".") if decimal_comma else cells


def _cast(cells: Cells, decimal_comma: bool) -> Cells:
    for spell in (lambda text: text, lambda text: respelt(text, decimal_comma)):
        for kind in (pa.int64(), pa.float64(), pa.bool_()):
            try:
                # A failing cast is slow, so the first few cells go ahead.
                spell(cells[:100]).cast(kind)
                return spell(cells).cast(kind)
            except pa.ArrowInvalid:
                continue
    return cells


def _loses_spelling(cells: Cells, values: Cells) -> bool:
    """Whether a column would lose a name's spelling or digits as numbers, or two of its cells become one."""
    sample = pc.unique(cells[:_SAMPLE].drop_null())
    if pa.types.is_integer(values.type):
        suspects = cells.filter(pc.less(cells, "1"))
    else:
        huge = pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
        suspects = cells if huge else sample
    fractions = sample.filter(matches(sample, r"-?\d*\.\d*[1-9]0*"))
    return bool(
        pc.any(matches(suspects, _IDENTIFIER + (r"|-?\d{16,}" * (values.type != pa.int64())))).as_py()
    ) or len(pc.unique(fractions.cast(pa.float64()))) < len(fractions)


def typed(cells: Cells, decimal_comma: bool = False, *, carried: bool = True) -> Cells:
    """Text as integers, floats or booleans if every cell is one, and a `carried` column loses nothing."""
    values = _cast(cells, decimal_comma)
    return cells if carried and values is not cells and _loses_spelling(cells, values) else values


def as_text(cells: Cells) -> Cells:
    """Any column as text: lists as JSON, and bytes that are not UTF-8 in hexadecimal."""
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        spelt = (x.hex() if isinstance(x, bytes) else json.dumps(x, default=str) for x in cells.to_pylist())
        return pc.if_else(cells.is_null(), None, pa.array(spelt, pa.string()))


def list_size(cells: Cells) -> int | None:
    """The length that all of a column's lists share, if it holds lists and they do."""
    sizes = pc.unique(pc.list_value_length(cells)) if hasattr(cells.type, "value_type") else []
    return sizes[0].as_py() if len(sizes) == 1 else None


def from_arrow(cells: Cells) -> Column:
    """An Arrow column as astropy's, with nulls masked."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        values = np.array(cells.fill_null(pa.scalar(0).cast(cells.type)))
    elif pa.types.is_floating(cells.type):
        values = np.array(cells)
    elif size := list_size(cells):
        items = from_arrow(pc.list_flatten(cells))
        return items.reshape(len(cells), size, *items.shape[1:])
    else:
        text = as_text(cells).fill_null("")
        values, lengths = np.array(text), np.asarray(pc.binary_length(text))
        # At a fixed width, one long cell would cost its length in every row.
        values = values if len(text) and lengths.max() > 64 + 8 * lengths.mean() else values.astype(str)
    missing = np.asarray(cells.is_null())
    return MaskedColumn(values, mask=missing, copy=False) if missing.any() else Column(values, copy=False)


def to_arrow(column: Column) -> pa.Array:
    """An astropy column, with its masked cells as nulls and its arrays as lists of a fixed size."""
    values, mask = np.asarray(column).ravel(), np.ma.getmaskarray(column).ravel()
    if values.dtype.kind in "biuf":
        cells = pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=mask)
    elif values.dtype.kind in "SU":
        text = from_utf8(values) if values.dtype.kind == "S" else values
        cells = pa.array(to_utf8(text), mask=mask).cast(pa.string())
    else:
        cells = pa.array(list(map(str, values)), pa.string(), mask=mask)
    for size in reversed(column.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def simplified(name: str) -> str:
    """A name without what people vary freely: letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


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
