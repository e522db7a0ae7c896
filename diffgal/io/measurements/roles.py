"""Find which column of a mass function table plays which role."""

import difflib
import re
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa

from diffgal.errors import InputError, keyword
from diffgal.io.columns.doubts import require_no_doubt
from diffgal.io.columns.errors import ErrorColumns, find_errors
from diffgal.io.columns.finder import CENTRAL, MASS_NAMES, Columns
from diffgal.io.columns.units import is_log
from diffgal.io.formats.cells import simplified
from diffgal.io.formats.units import parse_heading
from diffgal.io.measurements.layouts import ROLES, TableLayout

_LOG = "(log10|log|lg)"
_DENSITY = f"(phi|phim|smf|gsmf){CENTRAL}?"
# The names that mean one role and nothing else, besides the role's own.
_NAMES = {
    "z": "redshift",
    "z_min": "(z|redshift)(lo|low|lower|min)",
    "z_max": "(z|redshift)(hi|high|up|upper|max)",
    "z_range": "(z|redshift)(bin|range)",
    "log_mstar_min": f"{_LOG}(m|mstar|mass)(min|lo|low)",
    "log_mstar_max": f"{_LOG}(m|mstar|mass)(max|hi|high)",
}
_DENSITY_STEMS = [log + name for log in ("log", "log10", "lg", "") for name in ("phi", "smf")] + [""]


@dataclass(frozen=True)
class RoleColumns:
    """A table's columns by role.

    Attributes:
        rows: The rows that are read, numbered as in the file: from 1, below the header.
        told: The roles that the user or the format gave, and that were not found by name.
    """

    table: Columns
    names: dict[str, str]
    rows: np.ndarray
    layout: TableLayout
    told: set[str]

    @property
    def where(self) -> str:
        return self.table.where

    @property
    def unused(self) -> list[str]:
        """The columns that have no role, and are not empty."""
        chunk, used = self.table.chunk, self.names.values()
        return [n for n in chunk.names if n not in used and chunk.cells(n).null_count < len(chunk)]

    def __contains__(self, role: str) -> bool:
        return role in self.names

    def __getitem__(self, role: str) -> np.ndarray:
        """The role's numbers, NaN where a cell, or the whole column, is missing."""
        if role not in self:
            return np.full(len(self.rows), self.layout.get(role, np.nan))
        # A count of 99, or a lower error of -1, is a value.
        piles = role in ("log_mstar", "log_phi", "log_phi_err", "log_phi_err_hi")
        values = self.table.numbers(self.names[role], piles=piles)[self.rows - 1]
        # Widened as it stands, a FITS table's 0.2 would be 0.200000003, and a shell of its own.
        narrow = self.table.cells(self.names[role]).type == pa.float32()
        return values.astype(np.float32).astype(str).astype(float) if narrow else values

    def limits(self) -> np.ndarray:
        """The densities that are written as upper limits, such as `<-4.2`; NaN for the rest."""
        if (role := self.first("log_phi", "phi")) is None:
            return np.full(len(self.rows), np.nan)
        return self.table.upper_limits(self.names[role])[self.rows - 1]

    def texts(self, role: str) -> list[str]:
        return self.table.texts(self.names[role]).take(self.rows - 1).to_pylist()

    def flags(self, role: str) -> np.ndarray:
        """False where blank."""
        return self.table.flags(self.names[role])[self.rows - 1] == 1 if role in self else self[role] == 1

    def first(self, *roles: str) -> str | None:
        """The first of these roles that has a column."""
        return next((role for role in roles if role in self), None)

    def require_no_doubt(self, role: str, topic: str, need: str) -> None:
        """Refuse a role that was only found by its column's name, if the header speaks against it."""
        if role not in self.told:
            remedy = f"{need}; if {self.names[role]!r} is so, give {self.recast(role, role)}"
            require_no_doubt(self.table, self.names[role], topic, remedy)

    def recast(self, role: str, other: str) -> str:
        """The argument that gives a role's column another role."""
        kept = {key: name for key, name in self.layout["columns"].items() if key != role}
        return keyword("columns", kept | {other: self.names[role]})

    def refuse(self, wrong: np.ndarray, role: str, problem: str) -> None:
        """Stop at the first wrong row, if any, naming it and its cell."""
        if wrong.any():
            raise InputError(
                f"{self.table.cell(self.names[role], self.rows[np.argmax(wrong)] - 1)} {problem}"
            )

    def lack(self, what: str, remedy: str = "") -> NoReturn:
        """Stop for want of a column."""
        unused = self.unused[:30]
        others = f" (columns not understood: {', '.join(unused)})" if unused else ""
        example = keyword("columns", "log_mstar,log_phi,log_phi_err_hi,log_phi_err_lo")
        raise InputError(
            f"{self.where} has no {what}{others}; {remedy}say what each column is, as in {example}"
        )


def _error_roles(table: Columns, name: str, log: bool, given: dict[str, str]) -> dict[str, str]:
    """The roles of the columns that are named as the density's errors."""

    def roles(errors: ErrorColumns) -> dict[str, str]:
        # An error that is named after a column of logarithms, however that is called, is in dex too.
        heading = parse_heading(name)
        alike = log and not heading.log and heading.stem in parse_heading(errors.high).stem
        density = "log_phi" if is_log(table, errors.high) or alike else "phi"
        low, high = ("lower_bound", "upper_bound") if errors.kind == "bounds" else ("err_lo", "err_hi")
        sides = {"err": errors.low} if errors.low == errors.high else {low: errors.low, high: errors.high}
        return {f"{density}_{side}": column for side, column in sides.items()}

    def naming(errors: ErrorColumns) -> str:
        return keyword("columns", given | roles(errors))

    errors = find_errors(table, name, _DENSITY_STEMS, naming)
    if errors and errors.kind == "either":
        raise InputError(
            f"{table.where}: {errors.low} and {errors.high} may be offsets or the ends of an interval; give "
            f"{naming(errors)} or {naming(replace(errors, kind='bounds'))}"
        )
    return roles(errors) if errors else {}


def find_roles(table: Columns, layout: TableLayout) -> RoleColumns:
    """Assign the roles that the layout names, and then those that the columns' names give."""
    given = {role: table.named(column) for role, column in layout["columns"].items()}
    names = dict(given)

    def find(role: str, pattern: str) -> str | None:
        found = [name for name in table.matching(pattern) if name not in names.values()]
        return table.only(found, role, keyword("columns", given | {role: (found or [""])[0]}))

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, role) for role in names)

    for role in ROLES:
        # A role that is given displaces the others that tell the same thing.
        kin = (
            ".*mstar.*"
            if "mstar" in role
            else "(bin|half)_width"
            if role in ("bin_width", "half_width")
            else role
        )
        is_open = not re.fullmatch("(log_)?(mstar|phi.*)", role) and not any(
            re.fullmatch(kin, g) for g in given
        )
        if is_open and (name := find(role, "|".join(filter(None, [simplified(role), _NAMES.get(role)])))):
            names[role] = name
    # Where a table has both, the logarithm is used.
    if not any("mstar" in role for role in given) and (
        name := find("log_mstar", "logmstar") or find("log_mstar", f"m|{MASS_NAMES}")
    ):
        names["log_mstar"] = name
    if not has("(log_)?phi") and (name := find("log_phi", f"({_LOG}|l){_DENSITY}") or find("phi", _DENSITY)):
        names["log_phi" if is_log(table, name) else "phi"] = name
    if has("(log_)?phi") and not has(".*phi_.*"):
        names |= _error_roles(table, names.get("log_phi") or names["phi"], "log_phi" in names, given)

    first, last = layout.get("rows", (1, len(table.chunk)))
    if last > len(table.chunk):
        raise InputError(f"{table.where} has {len(table.chunk)} rows, but its layout asks for row {last:g}")
    roles = RoleColumns(table, names, np.arange(int(first), int(last) + 1), layout, set(given))
    if not given:
        _check_spelling(roles)
    return roles


def _check_spelling(roles: RoleColumns) -> None:
    """A misspelt name of a column that may be absent would pass unnoticed."""
    absent = {
        simplified(role): role for role in ROLES if role not in roles and not re.search("phi|mstar$", role)
    }
    for name in roles.unused:
        for close in difflib.get_close_matches(simplified(name), absent, n=1, cutoff=0.86):
            if simplified(name) not in close[1:]:
                remedy = keyword("columns", {absent[close]: name})
                raise InputError(f"{roles.where}: is {name!r} meant to be {absent[close]!r}? Give {remedy}")
