"""Find which column of a mass function table plays which role."""

import difflib
from dataclasses import dataclass
from typing import NoReturn

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from diffgal.errors import InputError
from diffgal.io.formats.cells import SENTINELS, bare_header, column_named, numbers, simplified, texts
from diffgal.io.measurements.layouts import ROLES, Layout

_ROLE_OF_HEADER = {
    header: role for role, others in ROLES.items() for header in (simplified(role), *others.split())
}


@dataclass(frozen=True)
class RoleColumns:
    """A table's columns by role. `rows` numbers their cells as in the file, from 1, below the header."""

    columns: dict[str, Column]
    rows: np.ndarray
    where: str
    layout: Layout
    unused: list[str]

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> np.ndarray:
        """The role's numbers, NaN where a cell, or the whole column, is missing."""
        if role not in self:
            return np.full(len(self.rows), np.nan)
        values = numbers(self.columns[role], self.where, first_row=int(self.rows[0]))
        if self.columns[role].dtype == np.float32:
            # Widened as it stands, a FITS table's 0.2 would be 0.200000003, and a shell of its own.
            values = values.astype(np.float32).astype(str).astype(float)
        return np.where(np.isin(values, [*SENTINELS, *self.layout.get("missing", ())]), np.nan, values)

    def scale(self, role: str, *units: str) -> float:
        """The factor that the column's own unit, or the unit inside its dex(...), is of one of these."""
        unit = self.columns[role].unit if role in self else None
        physical = getattr(unit, "physical_unit", unit)
        if physical in (None, u.one, u.dex):
            return 1.0
        for wanted in units:
            if not isinstance(physical, u.UnrecognizedUnit) and physical.is_equivalent(wanted):
                return float(physical.to(wanted))
        raise InputError(
            f"{self.where}: column {self.columns[role].name!r} is in {unit}, not {units[0]}; correct "
            "or remove its unit" + (", or give the factor with --phi-scale" if "phi" in role else "")
        )

    def refuse(self, wrong: np.ndarray, role: str, problem: str) -> None:
        """Stop at the first wrong row, if any, naming it and its cell."""
        if wrong.any():
            index = int(np.argmax(wrong))
            column = self.columns[role]
            cell = texts(column)[index]
            raise InputError(f"{self.where}, row {self.rows[index]}: {column.name} = {cell} {problem}")

    def lack(self, what: str, remedy: str = "") -> NoReturn:
        """Stop for want of a column."""
        others = f" (columns not understood: {', '.join(self.unused)})" if self.unused else ""
        raise InputError(
            f"{self.where} has no {what}{others}; {remedy}say what each column is with --columns, such as "
            "--columns log_mstar,log_phi,log_phi_err_hi,log_phi_err_lo"
        )


def _family(role: str) -> str:
    """Roles that give the same fact, of which a layout's choice displaces those found by header."""
    if "phi" in role:
        return "density" if role.endswith("phi") else "errors"
    return "mass" if "mstar" in role else "width" if role in ("bin_width", "half_width") else role


def find_roles(table: Table, layout: Layout, where: str) -> RoleColumns:
    """Assign the roles that the layout names, and then those that the headers name."""
    headers = {role: column_named(table, column, where) for role, column in layout["columns"].items()}
    settled, unused = {_family(role) for role in headers}, []
    for header in [name for name in table.colnames if name not in headers.values()]:
        role = _ROLE_OF_HEADER.get(bare_header(header))
        if role is None or _family(role) in settled:
            unused += [header] if (texts(table[header]) != "").any() else []
        elif role in headers:
            raise InputError(
                f"{where}: columns {headers[role]!r} and {header!r} could both be {role}; "
                f"choose with --columns {role}=NAME"
            )
        else:
            headers[role] = header
    if not layout["columns"]:
        absent = {simplified(role): role for role in ROLES if role not in headers}
        for header in unused:
            if close := difflib.get_close_matches(simplified(header), absent, n=1, cutoff=0.86):
                raise InputError(
                    f"{where}: is column {header!r} meant to be {absent[close[0]]!r}? Rename it, or say what "
                    "the columns are with --columns ROLE=NAME"
                )
    first, last = layout.get("rows", (1, len(table)))
    if last > len(table):
        raise InputError(f"{where} has {len(table)} rows, but its layout asks for row {last:g}")
    rows = np.arange(int(first), int(last) + 1)
    columns = {role: table[header][rows - 1] for role, header in headers.items()}
    return RoleColumns(columns, rows, where, layout, unused)
