"""Carry a table's units and nested metadata through formats that have no place for them."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, MaskedColumn, Table

from diffgal.io.formats.atomic import atomic_path, input_path

# The FITS card, HDF5 attribute or Parquet key that holds `describe`'s text.
DESCRIPTION_KEY = "DIFFGAL"


def plain(value: Any) -> Any:
    """`value` as dicts, lists, strings, numbers and None, which every format can hold."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, u.Quantity):
        return str(value)
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def _describe_column(column: Column) -> dict[str, str]:
    entries = {
        "datatype": column.dtype.name if column.dtype.kind in "biuf" else "string",
        "unit": column.info.unit,
        "description": column.info.description,
    }
    return {key: str(value) for key, value in entries.items() if value is not None}


def describe(table: Table) -> dict[str, Any]:
    """Everything about a table but its cells."""
    columns = {name: _describe_column(column) for name, column in table.columns.items()}
    return {"meta": plain(table.meta), "columns": columns}


def restore(table: Table, description: Mapping[str, Any]) -> None:
    """Put back what `describe` recorded."""
    table.meta = dict(description["meta"])
    for name in description.get("masked", ()):
        if {name, f"{name}.mask"} <= set(table.colnames):
            table[name] = MaskedColumn(table[name], mask=table[f"{name}.mask"])
            table.remove_column(f"{name}.mask")
    for name, column in description["columns"].items():
        if name in table.colnames:
            table[name].description = column.get("description")
            if column.get("unit"):
                table[name].unit = u.Unit(str(column["unit"]), parse_strict="silent")


def astropy_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """The YAML header that astropy gives ECSV, HDF5 and Parquet files, in the form that `restore` takes."""
    meta = dict(header.get("meta") or {})
    columns = {column["name"]: column for column in header["datatype"]}
    return {"masked": meta.pop("__serialized_columns__", {}), "meta": meta, "columns": columns}


def fits_cards(description: Mapping[str, Any]) -> dict[str, Any]:
    """Header cards: all of `describe` as JSON, and the simple entries again for readers of headers."""
    structural = r"T[A-Z]{3,4}\d+|NAXIS\d*|THEAP|XTENSION|BITPIX|[PG]COUNT|TFIELDS|SIMPLE|EXTEND|END|CONTINUE"
    cards = {}
    for key, value in description["meta"].items():
        card = key.upper()
        text = isinstance(value, str) and value.isascii() and value.isprintable()
        simple = text or isinstance(value, int) or (isinstance(value, float) and np.isfinite(value))
        named = re.fullmatch(r"\w{1,40}", key, re.ASCII) and not re.fullmatch(structural, card)
        if simple and named and (len(key) <= 8 or len(card) + len(repr(value)) < 62):
            cards[card] = value
    # Quotes and ampersands are FITS's own syntax where a long string continues over several cards.
    cards[DESCRIPTION_KEY] = json.dumps(description).replace("'", r"\u0027").replace("&", r"\u0026")
    return cards


def sidecar_path(csv: Path) -> Path:
    """Where a CSV's units and metadata are kept, so that the CSV itself stays plain."""
    return csv.with_name(f"{csv.name}.meta.json")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_sidecar(description: Mapping[str, Any], csv: Path, written: Path) -> None:
    """Put what `describe` gave beside `csv`, whose future content is now at `written`."""
    with atomic_path(sidecar_path(csv)) as scratch:
        scratch.write_text(json.dumps({**description, "sha256": _digest(written)}, indent=1) + "\n")


def read_sidecar(csv: Path) -> dict[str, Any] | None:
    """The description beside a CSV, unless the CSV has changed since and it may no longer be true."""
    if not sidecar_path(csv).is_file():
        return None
    description = json.loads(input_path(sidecar_path(csv)).read_text())
    return description if description.get("sha256") == _digest(csv) else None
