"""The description of a mass function table's layout: what each column is, and what the file leaves out."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError, known_name
from diffgal.io.formats.atomic import input_path
from diffgal.io.formats.cells import simplified
from diffgal.mass_functions.base import POPULATIONS
from diffgal.mass_functions.conventions import imf_name

Layout = dict[str, Any]

_ERRORS = {
    "err": "err error",
    "err_lo": "errlo errlow errlower errdown errminus errorlo errorlow errorlower",
    "err_hi": "errhi errhigh errup errupp errupper errplus errorhi errorhigh errorup errorupp errorupper",
    "lower_bound": "",
    "upper_bound": "",
}

# Each role that a column can play, and the other headers that mean nothing else. Headers such as phi_lo,
# an offset to some authors and a bound to others, are left out on purpose.
ROLES = {
    "survey": "",
    "population": "",
    "z": "redshift",
    "z_min": "zlo zlow",
    "z_max": "zhi zhigh",
    "z_width": "",
    "z_range": "zbin",
    "log_mstar": "logm logmass log10m log10mass log10mstar logstellarmass lgm lmass",
    "mstar": "",
    "log_mstar_min": "logmmin logmlo",
    "log_mstar_max": "logmmax logmhi",
    "bin_width": "",
    "half_width": "",
    "log_phi": "log10phi lgphi",
    "phi": "",
    **{
        f"{density}_{suffix}": " ".join(stem + word for stem in stems for word in words.split())
        for density, stems in {"log_phi": ("logphi", "log10phi"), "phi": ("phi",)}.items()
        for suffix, words in _ERRORS.items()
    },
    "upper_limit": "",
    "lower_limit": "",
    "count": "",
    "volume": "",
    "eddington_corrected": "",
}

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


def _number(low: float, high: float) -> Callable[[Any], float]:
    def convert(value: Any) -> float:
        try:
            number = float(value.replace(",", ".") if isinstance(value, str) else value)
        except (TypeError, ValueError):
            number = np.nan
        if not low <= number <= high:
            raise InputError(f"{value!r} is not a number from {low:g} to {high:g}")
        return number

    return convert


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def _pair(low: float, high: float, fewest: int) -> Callable[[Any], tuple[float, float]]:
    def convert(value: Any) -> tuple[float, float]:
        ends = [_number(low, high)(item) for item in _items(value)]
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
            for position, item in enumerate(map(str, _items(value)), 1)
            if item not in ("", "-", "_")
        ]
    columns = {role_name(role): column for role, column in pairs}
    if len(columns) < len(pairs):
        raise InputError("a role is given twice")
    return columns


KEYS: dict[str, Callable[[Any], Any]] = {
    "file": str,
    "extension": str,
    "rows": _pair(1, np.inf, fewest=2),
    "columns": _columns,
    "survey": str,
    "citation": str,
    "imf": imf_name,
    "h": _number(0.4, 1),
    "omega_m": _number(0.1, 1),
    "area_deg2": _number(0, 41253),
    "eddington_corrected": _flag,
    "population": lambda value: population_name(str(value)),
    "redshift": _pair(0, 30, fewest=1),
    "bin_width": _number(0, 3),
    "phi_scale": _number(1e-30, 1e30),
    "missing": lambda value: [_number(-np.inf, np.inf)(item) for item in _items(value)],
    "unbounded": _number(0, np.inf),
    "zero_errors": lambda value: known_name(str(value), ("skip", "unbounded"), "treatment"),
    "sha256": str,
}


def checked(entries: Mapping[str, Any], where: str) -> Layout:
    """The entries that are not None, under their proper keys and in their proper types."""
    layout = {}
    for spelt, value in entries.items():
        if value is None:
            continue
        try:
            key = known_name(spelt.replace("-", "_"), KEYS, "key")
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        try:
            layout[key] = KEYS[key](value)
        except InputError as error:
            raise InputError(f"{where}: {key}: {error}") from None
    return layout


def load_toml(path: Path) -> dict[str, Any]:
    """A layout file's entries, unchecked."""
    try:
        return tomllib.loads(input_path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def load_parts(layout: str | os.PathLike | Mapping[str, Any] | None) -> list[Layout]:
    """One layout for each `[[part]]`, holding the shared entries too; one in all where there is no part."""
    if isinstance(layout, str | os.PathLike):
        entries, where = load_toml(Path(layout).expanduser()), str(layout)
    else:
        entries, where = dict(layout or {}), "layout"
    parts: Any = next((entries.pop(key) for key in list(entries) if key.lower() == "part"), [{}])
    if not (parts and isinstance(parts, list) and all(isinstance(part, Mapping) for part in parts)):
        raise InputError(f"{where}: start each part with the line [[part]]")
    shared = checked(entries, where)
    own = [checked(part, f"{where}, part {number}") for number, part in enumerate(parts, 1)]
    return [shared | part | {"columns": shared.get("columns", {}) | part.get("columns", {})} for part in own]
