"""The description of a mass function table's layout: what each column is, and what the file leaves out."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError, known_name
from diffgal.io.columns.statements import FACTS, checked, items, number_within
from diffgal.io.formats.atomic import input_path
from diffgal.io.formats.cells import simplified
from diffgal.mass_functions.base import POPULATIONS

TableLayout = dict[str, Any]

_ERRORS = ("", "_err", "_err_lo", "_err_hi", "_lower_bound", "_upper_bound")

# What a column can be.
ROLES = (
    *("survey", "population", "z", "z_min", "z_max", "z_width", "z_range"),
    *("log_mstar", "mstar", "log_mstar_min", "log_mstar_max", "bin_width", "half_width"),
    *(density + error for density in ("log_phi", "phi") for error in _ERRORS),
    *("upper_limit", "lower_limit", "count", "volume", "eddington_corrected"),
)

_POPULATION_NAMES = {simplified(name): name for name in POPULATIONS} | {
    "total": "all",
    "sf": "star_forming",
    "sfg": "star_forming",
    "q": "quiescent",
    "qg": "quiescent",
    "passive": "quiescent",
    "quenched": "quiescent",
}


def population_name(text: str) -> str:
    """The member of `POPULATIONS` that `text` means."""
    return _POPULATION_NAMES.get(simplified(text)) or known_name(text, POPULATIONS, "population")


def role_name(text: str) -> str:
    """The role that `text` spells."""
    spelt = {simplified(role): role for role in ROLES}
    return spelt.get(simplified(text)) or known_name(text, ROLES, "column role")


def _pair(low: float, high: float, fewest: int) -> Callable[[Any], tuple[float, float]]:
    def convert(value: Any) -> tuple[float, float]:
        ends = [number_within(low, high)(item) for item in items(value)]
        if not fewest <= len(ends) <= 2 or ends[0] > ends[-1]:
            raise InputError(f"{value!r} is not a pair of numbers, the lower first")
        return ends[0], ends[-1]

    return convert


def _flag(value: Any) -> bool:
    return known_name(str(value), ("true", "false"), "answer") == "true"


def _columns(value: Any) -> dict[str, str | int]:
    """Roles to headers or to positions from 1. A list gives the roles in order, with - to pass a column."""
    if isinstance(value, Mapping):
        pairs: list[Any] = list(value.items())
    else:
        pairs = [
            tuple(item.split("=", 1)) if "=" in item else (item, position)
            for position, item in enumerate(map(str, items(value)), 1)
            if item not in ("", "-", "_")
        ]
    columns = {role_name(role): column for role, column in pairs}
    if len(columns) < len(pairs):
        raise InputError("a role is given twice")
    return columns


KEYS: dict[str, Callable[[Any], Any]] = FACTS | {
    "file": str,
    "extension": str,
    "rows": _pair(1, np.inf, fewest=2),
    "columns": _columns,
    "survey": str,
    "citation": str,
    "area_deg2": number_within(0, 41253),
    "eddington_corrected": _flag,
    "population": lambda value: population_name(str(value)),
    "redshift": _pair(0, 30, fewest=1),
    "bin_width": number_within(0, 3),
    "phi_scale": number_within(1e-30, 1e30),
    "phi_unit": str,
    "log_phi_err": number_within(1e-4, 3),
    "volume": number_within(1e-3, 1e14),
    "unbounded": number_within(0, np.inf),
    "zero_errors": lambda value: known_name(str(value), ("skip", "unbounded", "limit"), "treatment"),
    "sha256": str,
}


def load_toml(path: Path) -> dict[str, Any]:
    """A layout file's entries, unchecked."""
    try:
        return tomllib.loads(input_path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def load_parts(layout: str | os.PathLike | Mapping[str, Any] | None) -> list[TableLayout]:
    """One layout for each `[[part]]`, holding the shared entries too; one in all where there is no part."""
    if isinstance(layout, str | os.PathLike):
        entries, where = load_toml(Path(layout).expanduser()), str(layout)
    else:
        entries, where = dict(layout or {}), "layout"
    parts: Any = next((entries.pop(key) for key in list(entries) if key.lower() == "part"), [{}])
    if not (parts and isinstance(parts, list) and all(isinstance(part, Mapping) for part in parts)):
        raise InputError(f"{where}: start each part with the line [[part]]")
    shared = checked(entries, KEYS, where)
    own = [checked(part, KEYS, f"{where}, part {number}") for number, part in enumerate(parts, 1)]
    return [shared | part | {"columns": shared.get("columns", {}) | part.get("columns", {})} for part in own]
