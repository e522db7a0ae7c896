"""Turn the columns of a mass function table into bins, still in their published IMF and cosmology."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.io.columns.masses import MassRemedies, mass_scale
from diffgal.io.columns.units import is_log, stated_factor
from diffgal.io.measurements import densities
from diffgal.io.measurements.layouts import population_name
from diffgal.io.measurements.roles import RoleColumns

_NOT_NUMBERS = {"survey", "population", "z", "z_range", "upper_limit", "lower_limit", "eddington_corrected"}


@dataclass
class Bins:
    """The columns of `Measurements`, with each row's origin, and why it can't be used ("" if it can)."""

    columns: dict[str, np.ndarray]
    origins: list[str]
    causes: np.ndarray


def _redshift_range(cell: str) -> tuple[float, float]:
    ends = [float(end.replace(",", ".")) for end in re.findall(r"\d+(?:\.\d+|,\d+(?![.\d]))?|\.\d+", cell)]
    return (ends[0], ends[1]) if len(ends) == 2 and re.search(r"[<–:z-]", cell) else (np.nan, np.nan)


def _redshifts(table: RoleColumns) -> tuple[np.ndarray, np.ndarray]:
    if "z_min" in table and "z_max" in table:
        return table["z_min"], table["z_max"]
    if "z_min" in table or "z_max" in table:
        table.lack("z_max" if "z_min" in table else "z_min")
    if role := table.first("z_range", "z"):
        low, high = np.array([_redshift_range(cell) for cell in table.texts(role)]).T
        if (np.isfinite(low) & table.table.words(table.names[role])[table.rows - 1]).any():
            return low, high
        half = table["z_width"] / 2 if "z_width" in table else 0
        return table[role] - half, table[role] + half
    if "redshift" not in table.layout:
        table.lack("redshifts", f"give them, as in {keyword('redshift', [1, 1.5])}, or ")
    low, high = (np.full(len(table.rows), end) for end in table.layout["redshift"])
    return low, high


def _log_masses(table: RoleColumns) -> np.ndarray:
    role = table.first("log_mstar", "mstar", "log_mstar_min")
    if role is None or (role == "log_mstar_min" and "log_mstar_max" not in table):
        table.lack("stellar masses")
    if role != "log_mstar_min":
        table.require_no_doubt(role, "bin edges", "a mass must be its bin's centre")
    unit = f"{keyword('mass_unit', '1e10 Msun')}, Msun/h2 or Msun"
    remedies = MassRemedies(unit, table.recast(role, "log_mstar"), table.recast(role, "mstar"))
    name, layout = table.names[role], table.layout
    log = role != "mstar" if role in table.told or is_log(table.table, name) else None
    scale = mass_scale(table.table, name, log, layout.get("mass_unit"), layout["h"], remedies)
    values = (table[role] + table["log_mstar_max"]) / 2 if role == "log_mstar_min" else table[role]
    return scale.log_mass(values) if scale else values * np.nan


def _widths(table: RoleColumns) -> np.ndarray | None:
    if "half_width" in table and "bin_width" not in table:
        return 2 * table["half_width"]
    if "log_mstar_min" in table and "log_mstar_max" in table and "bin_width" not in table:
        return table["log_mstar_max"] - table["log_mstar_min"]
    return table["bin_width"] if "bin_width" in table or "bin_width" in table.layout else None


def _spacings(table: RoleColumns, log_mass: np.ndarray, groups: list[tuple]) -> np.ndarray:
    """The median step in mass within each group of rows."""
    members: dict[tuple, list[int]] = {}
    for row in np.flatnonzero(np.isfinite(log_mass)):
        members.setdefault(groups[row], []).append(int(row))
    widths = np.full(len(log_mass), np.nan)
    for group, rows in members.items():
        steps = np.diff(np.unique(log_mass[rows]))
        if len(steps):
            widths[rows] = np.round(np.median(steps), 6)
        elif np.isfinite(group[-2:]).all():
            raise InputError(
                f"{table.where}, row {table.rows[rows[0]]}: the only bin at its redshift has no width; give "
                f"{keyword('bin_width')} in dex, or 0 for the value at a point"
            )
    return widths


def _labels(table: RoleColumns, role: str, default: str) -> np.ndarray:
    if role not in table:
        return np.full(len(table.rows), default)
    # Names that look alike are alike, whichever spaces and accents they were pasted with.
    return np.array([" ".join(unicodedata.normalize("NFKC", text).split()) for text in table.texts(role)])


def _populations(table: RoleColumns) -> np.ndarray:
    labels = _labels(table, "population", table.layout.get("population", "all"))
    names = {"": ""}
    for row, label in zip(table.rows, labels.tolist(), strict=True):
        try:
            names[label] = names[label] if label in names else population_name(label)
        except InputError as error:
            raise InputError(f"{table.where}, row {row}: {error}") from None
    return np.array([names[label] for label in labels.tolist()])


def _with_unread_cells(table: RoleColumns, causes: np.ndarray) -> np.ndarray:
    """The causes, each followed by the row's cells that are not numbers."""
    causes = causes.astype(object)
    for role in sorted(table.names.keys() - _NOT_NUMBERS):
        name, cells = table.names[role], table.texts(role)
        for row in np.flatnonzero(table.table.words(name)[table.rows - 1] & (causes != "")):
            causes[row] += f" ({name} = {cells[row]!r} is not a number)"
    return causes


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def read_bins(table: RoleColumns) -> Bins:
    """Every row of the table as a bin. Whatever is ambiguous is refused, with the option that settles it."""
    log_mass = _log_masses(table)
    z_min, z_max = _redshifts(table)
    survey, population = _labels(table, "survey", table.layout["survey"]), _populations(table)
    notes, width = table.table.notes, _widths(table)
    if width is None:
        width = _spacings(
            table, log_mass, list(zip(np.strings.lower(survey), population, z_min, z_max, strict=True))
        )
        notes.append(
            f"no bin widths, so each shell's median spacing is used ({keyword('bin_width')} sets them)"
        )
    count, volume = table["count"], table["volume"]
    if "volume" in table:
        volume = volume * stated_factor(table.table, table.names["volume"], "Mpc3", table.layout["h"])
    log_phi = densities.log_densities(table, volume, width)
    volume = np.where(np.isnan(volume) & (count > 0), count / (10**log_phi * width), volume)
    low, high = densities.interval(table, log_phi, 1 / (volume * width))
    empty = log_phi == -np.inf
    limit = empty | table.flags("upper_limit") | np.isfinite(table.limits())
    below, above, limit = densities.offsets(table, log_phi, (low, high), limit)
    log_phi = np.where(empty, high, log_phi)

    problems = {
        "no mass": ~((log_mass >= 2) & (log_mass <= 15)),
        "no redshift": ~np.isfinite(z_min + z_max),
        "redshifts negative, reversed or over 30": ~((z_min >= 0) & (z_min <= z_max) & (z_max <= 30)),
        "bin width missing, negative or over 3 dex": ~((width >= 0) & (width <= 3)),
        "no survey or population": (survey == "") | (population == ""),
        "a lower limit": table.flags("lower_limit"),
        "an empty bin with no upper limit or volume": empty & ~np.isfinite(log_phi),
        "no density": ~np.isfinite(log_phi),
        "no error": ~limit & (np.isnan(below) | ~(above < 9)),
        "a negative error": (below < 0) | (above < 0),
        "a zero error": (below == 0) | (above == 0),
        "a negative count or volume": (count < 0) | (volume <= 0),
    }
    if table.unused and not table.told:
        notes.append(f"columns not used: {', '.join(table.unused[:30])}")
    columns = {
        "survey": survey,
        "population": population,
        "z_min": z_min,
        "z_max": z_max,
        "log_mstar": log_mass,
        "bin_width": width,
        "log_phi": log_phi,
        "log_phi_err_lo": below,
        "log_phi_err_hi": above,
        "upper_limit": limit,
        "count": count,
        "volume": np.where(np.isfinite(volume), volume, np.nan),
        "eddington_corrected": table.flags("eddington_corrected"),
    }
    causes = _with_unread_cells(table, np.select(list(problems.values()), list(problems), default=""))
    return Bins(columns, [f"{table.where}, row {row}" for row in table.rows], causes)
