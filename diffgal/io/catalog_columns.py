"""Find a galaxy catalogue's redshift, mass and error columns, and tell logarithms from masses."""

from collections.abc import Sequence

import numpy as np
from astropy.table import Column, Table

from diffgal.errors import InputError
from diffgal.io.formats.cells import bare_header, column_named, numbers, simplified

# Each in two ranks: a name of the second is taken only where there is none of the first.
_REDSHIFTS = ("z redshift", "zbest zphot zspec zpeak photoz specz zphoto zobs lpzbest lpzpdf ezzphot zfinal")
_LOG_MASSES = (
    "logmstar log10mstar logmass log10mass logm log10m lmass lgm lmstar lgmstar logms logstellarmass "
    "log10stellarmass logmstellar"
)
_MASSES = (f"{_LOG_MASSES} mass mstar mstellar stellarmass", "lpmassbest lpmassmed massbest massmed ezmass")

_OFFSETS = (
    ("{}errlo", "{}errhi"),
    ("{}errlow", "{}errhigh"),
    ("{}errlow", "{}errup"),
    ("{}errdown", "{}errup"),
)
_SYMMETRIC = ("{}err", "{}error", "e{}", "err{}", "{}sigma", "sigma{}")
_BOUNDS = (("l68{}", "u68{}"), ("{}l68", "{}u68"), ("{}16", "{}84"), ("{}p16", "{}p84"))
_OFFSETS_OR_BOUNDS = (("{}lo", "{}hi"), ("{}low", "{}high"), ("{}lower", "{}upper"))


def _find(table: Table, given: str | None, ranks: Sequence[str], what: str, option: str, where: str) -> str:
    if given is not None:
        return column_named(table, given, where)
    for rank in ranks:
        found = [name for name in table.colnames if bare_header(name) in rank.split()]
        if len(found) > 1:
            raise InputError(f"{where}: {' and '.join(found)} could each be the {what}; choose with {option}")
        if found:
            return found[0]
    shown = ", ".join(table.colnames[:30]) + (", ..." if len(table.columns) > 30 else "")
    raise InputError(f"{where}: no column is named as a {what}; give {option} (columns: {shown})")


def redshift_column(table: Table, given: str | None, where: str) -> str:
    """The column that `given` names, or else the one that is named as a redshift."""
    return _find(table, given, _REDSHIFTS, "redshift", "--z-column", where)


def mass_column(table: Table, given: str | None, where: str) -> str:
    """The column that `given` names, or else the one that is named as a stellar mass."""
    return _find(table, given, _MASSES, "stellar mass", "--mass-column", where)


def mass_unit(column: Column, where: str) -> float:
    """The column's unit, or the unit inside its dex(...), in Msun; 1 where it has none."""
    unit = getattr(column.unit, "physical_unit", column.unit)
    spelt = simplified(str(unit))
    if unit is None or unit.is_equivalent("solMass"):
        return 1.0 if unit is None else float(unit.to("solMass"))
    if spelt.removeprefix("log10").removeprefix("log") in (
        "",
        "dex",
        "msun",
        "msol",
        "solmass",
        "mmsun",
        "mo",
    ):
        return 1.0
    raise InputError(
        f"{where}: column {column.name!r} is in {column.unit}, not Msun; convert it, or its unit"
    )


def holds_logarithms(column: Column, values: np.ndarray, told: str | None, where: str) -> bool | None:
    """Whether a mass column is log10, by which reading gives galaxies; None if it has no value."""
    positive = values[values > 0]
    if not len(positive):
        return None
    typical, unit = float(np.median(positive)), mass_unit(column, where)
    as_log, as_linear = 4 <= typical + np.log10(unit) <= 13.5, 1e4 <= typical * unit <= 3e13
    if told is None and as_log != as_linear:
        return bool(as_log)
    if told is not None and (as_log if told == "log" else as_linear):
        return told == "log"
    wanted = {None: "Msun or its log10", "log": "log10 Msun", "linear": "Msun"}[told]
    raise InputError(
        f"{where}: column {column.name!r} is typically {typical:.3g}, which is no galaxy's mass in {wanted}; "
        "correct --mass-column or --mass-scale, or give the column a unit such as 1e10 solMass"
    )


def error_columns(table: Table, mass: str, is_log: bool, where: str) -> tuple[list[str], bool]:
    """The (lower, upper) columns named after the mass's, if any, and whether they are bounds or offsets."""
    names, stem = {bare_header(name): name for name in table.colnames}, bare_header(mass)
    for pair in (*_OFFSETS, *((one, one) for one in _SYMMETRIC), *_BOUNDS, *_OFFSETS_OR_BOUNDS):
        found = [names[key] for key in (pattern.format(stem) for pattern in pair) if key in names]
        if len(found) == 2 and pair not in _OFFSETS_OR_BOUNDS:
            return found, pair in _BOUNDS
        if len(found) == 2 and is_log:
            # No error is 4 dex, and no logarithm of a galaxy's mass is less.
            return found, bool((numbers(table[found[1]], where) > 4).any())
    return [], False
